"""The convolutional networks that capsules are compared with."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import keras
from keras import ops

from keras_capsnet.aliases import Shape, Tensor
from keras_capsnet.arguments import one_of, picture_shape
from keras_capsnet.layers.feature_conv import FeatureConv
from keras_capsnet.models import stems
from keras_capsnet.models.classifier import Classifier, checked_range, to_unit_range
from keras_capsnet.models.schedule import paper_period, paper_schedule, starting_rate
from keras_capsnet.ops.labels import as_multi_hot
from keras_capsnet.optimizers import FusedAdam


@dataclass(frozen=True)
class _PaperNetwork:
    side: int
    #: The filters and the kernel size of each.
    convolutions: Sequence[tuple[int, int]]
    pooling: bool
    dense: Sequence[int]
    dropout: float
    objects: int = 1

    def layers(self, input_shape: Shape, algorithm: str, dtype: Any) -> Iterator[keras.Layer]:
        for number, (filters, kernel) in enumerate(self.convolutions, 1):
            options = {"algorithm": algorithm, "dtype": dtype, "name": f"conv{number}"}
            yield FeatureConv(filters, kernel, padding="same", activation="relu", **options)
            if self.pooling:
                yield stems.halving(dtype)
        yield keras.layers.Flatten("channels_last", dtype=dtype)
        for width in self.dense:
            yield keras.layers.Dense(width, "relu", dtype=dtype)
        yield keras.layers.Dropout(self.dropout, dtype=dtype)


@dataclass(frozen=True)
class _StemNetwork:
    """A preset's stem, and a plain convolution as wide as its primary capsules."""

    side: int
    stem: stems.Stem
    #: Whether to average over the positions, as shared matrices do, or to weigh each by itself.
    pooling: bool
    objects: int = 1

    def layers(self, input_shape: Shape, algorithm: str, dtype: Any) -> Iterator[keras.Layer]:
        yield from self.stem(input_shape, stems.FILTERS, dtype)
        yield from stems.block(3 * stems.FILTERS, dtype, stride=1 if self.pooling else 2)
        last = keras.layers.GlobalAveragePooling2D if self.pooling else keras.layers.Flatten
        yield last("channels_last", dtype=dtype)


# A stored baseline is rebuilt from its name here, so none of these may change its weights' shapes.
# The paper gives no rate of dropout. Of the affNIST network it gives only the pooling, the
# dropout, and a size like that of the capsule network.
_NETWORKS: dict[str, _PaperNetwork | _StemNetwork] = {
    "mnist": _PaperNetwork(28, [(256, 5), (256, 5), (128, 5)], False, [328, 192], 0.5),
    "multimnist": _PaperNetwork(36, [(512, 9), (256, 5)], True, [1024], 0.0, objects=2),
    "affnist": _PaperNetwork(40, [(64, 5), (128, 5)], True, [1024], 0.5),
    "compact": _StemNetwork(28, stems.compact, pooling=False),
    "affine": _StemNetwork(40, stems.affine, pooling=True),
}


@keras.saving.register_keras_serializable(package="keras_capsnet")
class Baseline(Classifier):
    """A convolutional network without capsules.

    Args:
        experiment: `"mnist"`, `"multimnist"` or `"affnist"` for the paper's. `"compact"` or
            `"affine"` for one with the stem of that preset.
        input_shape: By default the experiment's.
        num_classes, value_range, class_names, algorithm: As in `CapsNet`.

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
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        network = _NETWORKS[one_of("experiment", experiment, list(_NETWORKS))]
        policy, bounds = keras.dtype_policies.get(dtype), checked_range(value_range)
        shape = picture_shape(input_shape or (network.side, network.side, 1))
        inputs = keras.Input(shape, name="images")
        x = to_unit_range(inputs, bounds, policy)
        for layer in network.layers(inputs.shape[1:], algorithm, policy):
            x = layer(x)
        activation = "softmax" if network.objects == 1 else "sigmoid"
        super().__init__(
            inputs=inputs,
            outputs=keras.layers.Dense(num_classes, activation, dtype="float32")(x),
            value_range=bounds,
            class_names=class_names,
            multi_label=False,
            objects=network.objects,
            **kwargs,
        )
        self.dtype_policy, self.experiment, self.algorithm = policy, experiment, algorithm

    def compile(
        self,
        optimizer: Any = "auto",
        loss: Any = "auto",
        loss_weights: Any = None,
        metrics: Any = "auto",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        """As `CapsNet.compile`, with cross-entropy as the default loss."""
        if optimizer == "auto":
            optimizer = FusedAdam(paper_schedule(starting_rate(self), paper_period(self.objects)))
        if loss == "auto":
            loss = _softmax_entropy if self.objects == 1 else _sigmoid_entropy
        if metrics == "auto":
            metrics = self._default_metrics()
        super().compile(optimizer, loss, loss_weights, metrics, *args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        return {
            "experiment": self.experiment,
            "input_shape": self.input_shape[1:],
            "num_classes": self.num_classes,
            "value_range": self.value_range,
            "class_names": self.class_names,
            "algorithm": self.algorithm,
            "dtype": self.dtype_policy.name,
            "name": self.name,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "Baseline":
        return cls(**config)


@keras.saving.register_keras_serializable("keras_capsnet", "softmax_entropy")
def _softmax_entropy(y_true: Tensor, y_pred: Tensor) -> Tensor:
    return ops.categorical_crossentropy(as_multi_hot(y_true, y_pred.shape[-1], "float32"), y_pred)


@keras.saving.register_keras_serializable("keras_capsnet", "sigmoid_entropy")
def _sigmoid_entropy(y_true: Tensor, y_pred: Tensor) -> Tensor:
    present = as_multi_hot(y_true, y_pred.shape[-1], "float32")
    return ops.sum(ops.binary_crossentropy(present, y_pred), axis=-1)
