"""What every export asks of a model."""

import keras
import numpy as np

from keras_capsnet.errors import UserError
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.ops.device import on_tensorflow

# The sizes tried, in turn, for an axis whose size the model leaves open.
_OPEN_SIZES = (64, 256, 1024, 4096, 16384)


def require_exportable(model: CapsNet) -> None:
    """Raise a `UserError` unless `model` is a sound `CapsNet` on the TensorFlow back end."""
    if not isinstance(model, CapsNet):
        raise UserError(
            "Only a CapsNet can be exported this way. For other Keras models, use "
            f"`model.export`. Received: {type(model).__name__}"
        )
    if not on_tensorflow():
        raise UserError(
            f"Exporting needs the TensorFlow back end, not {keras.backend.backend()}. Save the "
            "model as a .keras file, and load and export it with KERAS_BACKEND=tensorflow."
        )
    for weight in model.weights:
        if not np.isfinite(weight.numpy()).all():
            raise UserError(f"The weight {weight.path} holds NaN or infinite values.")


def sample_inputs(model: CapsNet, count: int) -> np.ndarray:
    """Return `count` random inputs that the model accepts."""
    low, high = model.value_range or (0, 2)  # As tokens, these are 0 and 1.
    shape = model.input_shape[1:]
    if None in shape:
        shape = _accepted_shape(model, low)
    return np.random.default_rng(0).uniform(low, high, (count, *shape)).astype("float32")


def _accepted_shape(model: CapsNet, value: float) -> tuple[int, ...]:
    import tensorflow as tf

    for open_size in _OPEN_SIZES:
        shape = tuple(size or open_size for size in model.input_shape[1:])
        try:
            model(np.full((1, *shape), value, "float32"), training=False)
        except (ValueError, tf.errors.InvalidArgumentError) as error:
            refusal = error
        else:
            return shape
    raise UserError(
        f"The model runs on none of the input sizes {_OPEN_SIZES}. Build it with a fixed "
        "`input_shape` to export it."
    ) from refusal
