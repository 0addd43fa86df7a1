"""Metrics for capsule lengths, which need not sum to 1."""

from typing import Any

import keras
from keras import ops

from keras_capsnet import _compat
from keras_capsnet.ops.labels import as_multi_hot, labelled_pixels, like_scores
from keras_capsnet.utils.aliases import Tensor

#: In a multi-label model, a class is present if its capsule is longer than this: the middle of
#: the two margins.
THRESHOLD = 0.5


@keras.saving.register_keras_serializable(package="keras_capsnet")
class CapsuleAccuracy(_compat.HigherIsBetter, keras.metrics.Mean):
    """The share of samples whose labels are all right, for integer, one-hot or multi-hot labels.

    Args:
        threshold: If given, the answer is every capsule longer than this. Otherwise it is the
            longest capsule, or the k longest for a sample with k labels. A lone capsule is
            held to 0.5.
    """

    def __init__(
        self, threshold: float | None = None, name: str = "accuracy", **kwargs: Any
    ) -> None:
        super().__init__(name=name, **kwargs)
        self.threshold = threshold

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        lengths = ops.cast(y_pred, self.dtype)
        present = like_scores(y_true, lengths) > 0.5
        if self.threshold is None and lengths.shape[-1] > 1:
            shortest_present = ops.min(ops.where(present, lengths, float("inf")), axis=-1)
            right = shortest_present > ops.max(ops.where(present, -1.0, lengths), axis=-1)
        else:
            threshold = THRESHOLD if self.threshold is None else self.threshold
            right = ops.all(ops.equal(present, lengths > threshold), axis=-1)
        super().update_state(ops.cast(right, self.dtype), sample_weight)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "threshold": self.threshold}


@keras.saving.register_keras_serializable(package="keras_capsnet")
class ObjectAccuracy(_compat.HigherIsBetter, keras.metrics.Mean):
    """The share of a sample's k labels that are among its k longest capsules."""

    def __init__(self, name: str = "object_accuracy", **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs)

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        lengths = ops.cast(y_pred, self.dtype)
        present = as_multi_hot(y_true, lengths.shape[-1], self.dtype)
        count = ops.sum(present, axis=-1, keepdims=True)
        rank = ops.sum(ops.cast(lengths[:, None, :] >= lengths[:, :, None], self.dtype), axis=-1)
        found = present * ops.cast(rank <= count, self.dtype) / ops.maximum(count, 1)
        super().update_state(ops.sum(found, axis=-1), sample_weight)


@keras.saving.register_keras_serializable(package="keras_capsnet")
class Dice(_compat.HigherIsBetter, keras.metrics.Mean):
    """The mean over batches of the Dice of the classes that occur, apart from the first."""

    def __init__(self, name: str = "dice", **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs)

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        truth, scores = labelled_pixels(y_true, ops.cast(y_pred, self.dtype))
        answers = ops.cast((scores > 0) & (scores == ops.max(scores, -1, True)), self.dtype)
        both = ops.sum(truth * answers, 0)[1:]
        either = ops.sum(truth + answers, 0)[1:]
        occurring = ops.sum(ops.cast(either > 0, self.dtype))
        dice = ops.sum(2 * both / ops.maximum(either, 1)) / ops.maximum(occurring, 1)
        super().update_state(ops.where(occurring > 0, dice, 1.0))


@keras.saving.register_keras_serializable(package="keras_capsnet")
class OnLabelRows(keras.metrics.Metric):
    """Gives `metric`, which takes nothing but one-hot or multi-hot rows, integer labels too."""

    def __init__(self, metric: Any, **kwargs: Any) -> None:
        metric = keras.metrics.get(metric)
        super().__init__(**{"name": metric.name, **kwargs})
        self.metric = metric
        _compat.copy_direction(metric, self)

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        rows = as_multi_hot(y_true, y_pred.shape[-1], self.dtype)
        self.metric.update_state(rows, y_pred, sample_weight)

    def result(self) -> Tensor:
        return self.metric.result()

    def reset_state(self) -> None:
        self.metric.reset_state()

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "metric": keras.metrics.serialize(self.metric)}


_NEED_ROWS = (
    "AUC",
    "F1Score",
    "FBetaScore",
    "Precision",
    "Recall",
    "TruePositives",
    "TrueNegatives",
    "FalsePositives",
    "FalseNegatives",
    "PrecisionAtRecall",
    "RecallAtPrecision",
    "SensitivityAtSpecificity",
    "SpecificityAtSensitivity",
)


def for_any_labels(metrics: Any) -> Any:
    """Return the `metrics` of `compile`, with those wrapped that cannot read integer labels."""

    def wrapped(metric: Any) -> Any:
        is_name = isinstance(metric, str) and metric not in ("accuracy", "acc")
        found = keras.metrics.get(metric) if is_name else metric
        needs_rows = isinstance(found, tuple(getattr(keras.metrics, n) for n in _NEED_ROWS))
        return OnLabelRows(found) if needs_rows else metric

    return keras.tree.map_structure(wrapped, metrics)
