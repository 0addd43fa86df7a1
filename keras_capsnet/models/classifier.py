"""What capsule networks and their baselines share: classes, answers and input checks."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_capsnet.aliases import Shape, Tensor
from keras_capsnet.arguments import positive_int
from keras_capsnet.metrics import THRESHOLD, CapsuleAccuracy, ObjectAccuracy
from keras_capsnet.models import replicas
from keras_capsnet.models.input_checks import InputChecks
from keras_capsnet.ops.labels import labels_of


class Classifier(keras.Model):
    """A model with one score from 0 to 1 for each class. `CapsNet` documents the arguments."""

    def __init__(
        self,
        *args: Any,
        value_range: tuple[float, float] | None,
        class_names: Sequence[str] | None,
        multi_label: bool,
        objects: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.num_classes = int(self.output_shape[-1])
        self.objects = positive_int("objects", objects)
        if self.objects > self.num_classes:
            raise ValueError(
                f"`objects` cannot exceed the {self.num_classes} classes. Received: {objects=}"
            )
        self.multi_label = bool(multi_label) or self.objects > 1
        # Keras would track and wrap these if they were attributes of their own.
        names = _checked_names(class_names, self.num_classes)
        self._own = SimpleNamespace(bounds=value_range, names=names, crop_from=None)

    @property
    def value_range(self) -> tuple[float, float] | None:
        """The lowest and highest input value, or `None` if there are no bounds."""
        return self._own.bounds

    @property
    def class_names(self) -> list[str] | None:
        """The name of each class, if names were given."""
        return None if self._own.names is None else list(self._own.names)

    @property
    def picture_shape(self) -> Shape:
        """The shape to which picture files are resized. The input is its centre, or all of it."""
        *size, channels = self.input_shape[1:]
        return (*(self._own.crop_from or size), channels)

    def present(self, scores: Tensor) -> Tensor:
        """Return the model's answer to `scores`, as a boolean for each sample and class."""
        if self.multi_label and self.objects == 1:
            return ops.greater(scores, THRESHOLD)
        best = ops.expand_dims(ops.top_k(scores, self.objects)[1], -1)
        return ops.any(ops.equal(best, ops.arange(self.num_classes, dtype="int32")), axis=1)

    def _default_metrics(self) -> list[keras.Metric]:
        if self.objects > 1:
            return [CapsuleAccuracy(), ObjectAccuracy()]
        if self.multi_label:
            return [CapsuleAccuracy(THRESHOLD), keras.metrics.F1Score("micro", THRESHOLD, "f1")]
        return [CapsuleAccuracy()]

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        if y is None:
            raise ValueError("Training and evaluation need labels: pass (x, y).")
        labels = labels_of(y, self.num_classes)
        loss = super().compute_loss(x, labels, y_pred, sample_weight, training)
        loss = self._complete_loss(loss, x, y, y_pred, sample_weight, training)
        return replicas.weigh_by_share(loss, ops.shape(y_pred)[0]) if training else loss

    def _complete_loss(self, loss: Tensor, *step: Any) -> Tensor:
        """Add to the compiled loss. `step` holds the arguments of `compute_loss`."""
        return loss

    def compute_metrics(
        self, x: Tensor, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None
    ) -> dict[str, Tensor]:
        labels = labels_of(y, self.num_classes)
        return replicas.reducible(super().compute_metrics(x, labels, y_pred, sample_weight))

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        # Keras would average the replicas' batches to get a sample. That fails on several
        # workers, and whenever the first batch does not divide evenly.
        strategy = getattr(self, "distribute_strategy", None)  # TensorFlow's models have one.
        if iterator is not None and strategy is not None and strategy.num_replicas_in_sync > 1:
            data_batch = replicas.first_local_batch(strategy, iterator)
            iterator = None
        super()._maybe_symbolic_build(iterator=iterator, data_batch=data_batch)

    def _checked(self, x: Any, y: Any = None) -> Any:
        return InputChecks(self.value_range, self.num_classes)(x, y)

    def fit(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Check the data against `value_range` and `num_classes`, then `keras.Model.fit`."""
        validation = kwargs.get("validation_data")
        if isinstance(validation, list | tuple):
            self._checked(*validation[:2])
        elif validation is not None:
            kwargs["validation_data"] = self._checked(validation)
        return super().fit(self._checked(x, y), y, *args, **kwargs)

    def evaluate(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Check the data as `fit` does, then `keras.Model.evaluate`."""
        return super().evaluate(self._checked(x, y), y, *args, **kwargs)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        """Return the scores, which for capsules are their lengths, as `(samples, num_classes)`."""
        return super().predict(self._checked(x), *args, **kwargs)

    def train_on_batch(self, x: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        return super().train_on_batch(self._checked(x, y), y, *args, **kwargs)

    def test_on_batch(self, x: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        return super().test_on_batch(self._checked(x, y), y, *args, **kwargs)

    def predict_on_batch(self, x: Any) -> Any:
        return super().predict_on_batch(self._checked(x))


def class_names(model: Classifier) -> list[str]:
    """Return a model's class names, or else its class numbers as text."""
    return model.class_names or [str(number) for number in range(model.num_classes)]


def to_unit_range(x: Tensor, value_range: tuple[float, float] | None, dtype: Any) -> Tensor:
    """Rescale a symbolic input to run from 0 to 1, unless it does so already or has no bounds."""
    if value_range is None or value_range == (0, 1):
        return x
    low, high = value_range
    return keras.layers.Rescaling(1 / (high - low), -low / (high - low), dtype=dtype)(x)


def checked_range(value_range: Sequence[float] | None) -> tuple[float, float] | None:
    """Return `value_range` as two floats, or raise."""
    if value_range is None:
        return None
    if np.shape(value_range) != (2,) or not -np.inf < value_range[0] < value_range[1] < np.inf:
        raise ValueError(
            "`value_range` must be (lowest, highest), such as (0, 255), or None. "
            f"Received: value_range={value_range!r}"
        )
    return float(value_range[0]), float(value_range[1])


def _checked_names(names: Sequence[str] | None, num_classes: int) -> tuple[str, ...] | None:
    if names is None:
        return None
    if isinstance(names, str) or len(names) != num_classes:
        raise ValueError(
            f"`class_names` must list one name for each of the {num_classes} classes. "
            f"Received: class_names={names!r}"
        )
    return tuple(map(str, names))
