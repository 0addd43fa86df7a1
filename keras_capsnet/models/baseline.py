"""The networks without capsules that capsules are compared with: ours, and users' own."""

from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

import keras
from keras import ops

from keras_capsnet.models import sizing
from keras_capsnet.models.classifier import Classifier, graph_of
from keras_capsnet.models.front import unit_scaling
from keras_capsnet.models.stacks import stack_layers
from keras_capsnet.ops.labels import as_multi_hot
from keras_capsnet.recipe.presets import PRESETS, Step
from keras_capsnet.utils import arguments
from keras_capsnet.utils.aliases import Shape, Tensor


@keras.saving.register_keras_serializable(package="keras_capsnet")
class Baseline(Classifier):
    """A convolutional network without capsules.

    Args:
        experiment: `"mnist"`, `"multimnist"` or `"affnist"` for the paper's. `"compact"`,
            `"affine"`, `"overlap"`, `"deep"` or `"toys"` for one with the stem of that preset.
        input_shape: By default the experiment's.
        num_classes, value_range, class_names, algorithm, max_parameters, dtype: As in `CapsNet`.
        steps: The layers, in the place of the experiment's. A saved model records its own here,
            so that it outlives a change of the preset.

    Example:

    >>> kc.Baseline("multimnist").count_params()
    24563978
    """

    def __init__(
        self,
        experiment: str,
        input_shape: Shape | None = None,
        num_classes: int = 10,
        *,
        value_range: Sequence[float] | None = (0, 1),
        class_names: Sequence[str] | None = None,
        algorithm: str = "auto",
        max_parameters: int | None = sizing.MAX_PARAMETERS,
        steps: Sequence[Sequence[Any]] | None = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        self._refuse_unknown(kwargs)
        cnns = {name.removesuffix("-cnn"): each for name, each in PRESETS.items() if each.cnn}
        preset = cnns[arguments.one_of("experiment", experiment, list(cnns))]
        config: dict[str, Any] = {
            "experiment": experiment,
            "input_shape": arguments.picture_shape(input_shape or preset.network["input_shape"]),
            "num_classes": arguments.positive_int("num_classes", num_classes),
            "algorithm": arguments.one_of("algorithm", algorithm, arguments.ALGORITHMS),
            "max_parameters": arguments.optional_positive_int("max_parameters", max_parameters),
            "steps": [list(step) for step in steps or preset.cnn],
        }
        policy, bounds = keras.dtype_policies.get(dtype), arguments.bounds(value_range)
        shape, objects = config["input_shape"], preset.network.get("objects", 1)

        layers = [
            *unit_scaling(bounds, policy),
            *stack_layers([Step(*step) for step in config["steps"]], shape, policy, algorithm),
            keras.layers.Dense(
                config["num_classes"], "softmax" if objects == 1 else "sigmoid", dtype="float32"
            ),
        ]
        x = images = keras.Input(shape, name="images")
        sizing.require_within(max_parameters, layers, images.shape)
        for layer in layers:
            x = layer(x)
        super().__init__(images, x, bounds, class_names, False, objects, policy, **kwargs)
        self.experiment, self.algorithm = experiment, algorithm
        self._config = MappingProxyType(config)

    def _default_loss(self) -> Any:
        return _softmax_entropy if self.objects == 1 else _sigmoid_entropy

    def get_config(self) -> dict[str, Any]:
        return {**self._config, **self._shared_config()}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "Baseline":
        return super().from_config({"max_parameters": None, **config})  # Format 1 had no limit.


@keras.saving.register_keras_serializable(package="keras_capsnet")
class PlainModel(Classifier):
    """Any Keras classifier, as a run trains it. If it returns logits, they become probabilities."""

    def __init__(
        self,
        network: keras.Model,
        value_range: Sequence[float] | None = (0, 1),
        class_names: Sequence[str] | None = None,
        multi_label: bool = False,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        inputs, scores = graph_of("network", network, "(batch, classes)")
        last = network
        while getattr(last, "layers", None):
            last = last.layers[-1]
        own = getattr(getattr(last, "activation", last), "__name__", type(last).__name__).lower()
        if multi_label and own == "softmax":
            raise ValueError("With several labels a sample, end the network in a sigmoid.")
        if own not in ("softmax", "sigmoid"):
            activation = "sigmoid" if multi_label else "softmax"
            scores = keras.layers.Activation(activation, dtype="float32")(scores)
        bounds, policy = arguments.bounds(value_range), keras.dtype_policies.get(dtype)
        super().__init__(inputs, scores, bounds, class_names, multi_label, 1, policy, **kwargs)

    def _default_loss(self) -> Any:
        return _sigmoid_entropy if self.multi_label else _softmax_entropy

    def get_config(self) -> dict[str, Any]:
        graph = keras.Model(self.input, self.output, name=f"{self.name}_network")
        network = keras.saving.serialize_keras_object(graph)
        return {"network": network, "multi_label": self.multi_label, **self._shared_config()}


@keras.saving.register_keras_serializable("keras_capsnet", "softmax_entropy")
def _softmax_entropy(y_true: Tensor, y_pred: Tensor) -> Tensor:
    return ops.categorical_crossentropy(as_multi_hot(y_true, y_pred.shape[-1], "float32"), y_pred)


@keras.saving.register_keras_serializable("keras_capsnet", "sigmoid_entropy")
def _sigmoid_entropy(y_true: Tensor, y_pred: Tensor) -> Tensor:
    present = as_multi_hot(y_true, y_pred.shape[-1], "float32")
    return ops.sum(ops.binary_crossentropy(present, y_pred), axis=-1)
