"""What every export begins with: a checked copy of the model that any CPU can run."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from keras_capsnet import _compat
from keras_capsnet.errors import NotExportable, UserError
from keras_capsnet.models.baseline import last_activation
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.ops.device import on_tensorflow, tracing_for
from keras_capsnet.tasks import Numbers
from keras_capsnet.utils import arguments
from keras_capsnet.utils.aliases import Shape

#: How far an export's scores may be from the model's.
TOLERANCE = 1e-3

# The sizes tried, in turn, for an axis whose size the model leaves open.
_OPEN_SIZES = (64, 256, 1024, 4096, 16384)


def exportable(
    model: keras.Model,
    class_names: Sequence[str] | None = None,
    value_range: Sequence[float] | None = None,
) -> Classifier:
    """Return a `Classifier` over the weights of `model`, made for any CPU.

    `model` itself is not changed, so other threads may go on using it.
    """
    _require_sound(model)
    copy = for_any_cpu(model)
    bounds = arguments.bounds(value_range)
    if not isinstance(copy, Classifier):
        copy = _as_classifier(copy, bounds)
        is_bounded = last_activation(model) in ("sigmoid", "length")
        if copy.output_shape[1] == 1 and not (is_bounded or class_names is not None):
            copy.task = Numbers()
    elif copy.value_range is None:
        copy.contract = dataclasses.replace(copy.contract, value_range=bounds)
    elif bounds not in (None, copy.value_range):
        raise UserError(f"This model was built for the range {copy.value_range}, not {bounds}.")
    if class_names is not None:
        copy.class_names = class_names
    return copy


def for_any_cpu(model: keras.Model) -> Any:
    """Return a copy over the same weights, which computes in float32 and without cuDNN."""
    copy = _compat.sharing_weights(model)
    for layer in _compat.all_layers(copy):
        if layer.compute_dtype in ("float16", "bfloat16"):  # Slow on CPUs, or without kernels.
            layer.dtype_policy = "float32"
        if hasattr(layer, "use_cudnn"):
            layer.use_cudnn = False
    return copy


def _require_sound(model: keras.Model) -> None:
    if not isinstance(model, keras.Model):
        raise UserError(f"Only a Keras model can be exported. Received: {type(model).__name__}")
    if not on_tensorflow():
        raise UserError(
            f"Exporting needs the TensorFlow back end, not {keras.backend.backend()}. Save the "
            "model as a .keras file, and load and export it with KERAS_BACKEND=tensorflow."
        )
    if not model.built:
        raise UserError("The model has no weights yet. Train it, or call it on a batch, first.")
    for weight in model.weights:
        if keras.backend.is_float_dtype(weight.dtype) and not np.isfinite(weight.numpy()).all():
            raise UserError(f"The weight {weight.path} holds NaN or infinite values.")


def _as_classifier(model: keras.Model, bounds: tuple[float, float] | None) -> Classifier:
    images = keras.Input(_sample_shape(model), name="images")
    scores = keras.tree.flatten(model(images))
    if len(scores) != 1 or len(scores[0].shape) != 2 or scores[0].shape[1] is None:
        raise UserError(
            "A classifier has one output, of (samples, classes). This model returns "
            f"{', '.join(str(each.shape) for each in scores)}. Use `model.export` for it."
        )
    classifier = Classifier(images, scores[0], value_range=bounds, dtype="float32")
    classifier.num_classes = max(classifier.num_classes, 2)  # One score tells two classes apart.
    return classifier


def _sample_shape(model: keras.Model) -> Shape:
    """Return the shape of one sample. A subclassed model knows it from its first call."""
    inputs = getattr(model, "inputs", None) or []
    shape = inputs[0].shape if inputs else (model.get_build_config() or {}).get("input_shape", ())
    is_one_shape = len(shape) > 0 and all(size is None or isinstance(size, int) for size in shape)
    if len(inputs) > 1 or not is_one_shape or any(each.dtype == "string" for each in inputs):
        raise UserError(
            "Only a model with one input of numbers can be exported this way. "
            "For others, use `model.export`."
        )
    return tuple(shape[1:])


def trial(model: Classifier, count: int, preprocessor: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return a random request of `count` samples, and the model's scores for it on a CPU."""
    import tensorflow as tf

    for open_size in _OPEN_SIZES:
        request = preprocessor.random_request(count, open_size)
        try:
            with tf.device("CPU"), tracing_for("cpu"):
                # XLA, which Keras uses for grouped convolutions, cannot read a GPU's variables.
                on_cpu = [(weight, tf.identity(weight.value)) for weight in model.weights]
                with keras.StatelessScope(on_cpu):
                    scores = model(preprocessor.from_request(request), training=False)
            return request, np.asarray(scores)
        except (ValueError, tf.errors.InvalidArgumentError) as error:
            if None not in model.input_shape[1:]:
                raise UserError(
                    f"The model fails on trial inputs from {request.min():.2g} to "
                    f"{request.max():.2g}. Is that its range?"
                ) from error
            refusal = error
    raise UserError(
        f"The model runs on none of the input sizes {_OPEN_SIZES}. Build it with a fixed "
        "`input_shape` to export it."
    ) from refusal


def require_same_scores(
    runtime: str,
    run: Callable[[np.ndarray], np.ndarray],
    inputs: np.ndarray,
    expected: np.ndarray,
    tolerance: float = TOLERANCE,
) -> None:
    """Raise unless the export, which `run` calls, gives the `expected` scores."""
    try:
        scores = run(inputs)
    except Exception as error:  # Each runtime has exceptions of its own.
        raise NotExportable(
            f"The export fails in {runtime}, and was not written. {error}"
        ) from error
    allowed = tolerance * max(1.0, np.abs(expected).max())  # Logits may be large.
    difference = np.abs(scores - expected).max() if scores.shape == expected.shape else np.inf
    if not difference <= allowed:
        raise NotExportable(
            f"The scores in {runtime} differ from those of `predict` by {difference:.2g}, "
            f"and {allowed:.2g} is allowed. Nothing was written."
        )
