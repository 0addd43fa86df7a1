"""A network that predicts numbers, in the units of its targets."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_capsnet.models import head
from keras_capsnet.models.classifier import Classifier, graph_of
from keras_capsnet.models.input_checks import InputChecks
from keras_capsnet.ops.vectors import widen
from keras_capsnet.tasks import Numbers
from keras_capsnet.utils import arguments
from keras_capsnet.utils.aliases import Shape, Tensor


@keras.saving.register_keras_serializable(package="keras_capsnet")
class TargetScale(keras.layers.Layer):
    """Turns standard deviations from the training targets' mean into the targets' own units."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})

    def build(self, input_shape: Shape) -> None:
        options = {"shape": (input_shape[-1],), "trainable": False}
        self.mean = self.add_weight(name="mean", initializer="zeros", **options)
        self.deviation = self.add_weight(name="deviation", initializer="ones", **options)

    def call(self, inputs: Tensor) -> Tensor:
        return inputs * self.deviation + self.mean

    def standardized(self, values: Tensor) -> Tensor:
        return (widen(values) - self.mean) / self.deviation

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "trainable": self.trainable}


@keras.saving.register_keras_serializable(package="keras_capsnet")
class Regressor(Classifier):
    """Predicts one or several numbers. The first `fit` takes their means and deviations.

    The loss sees standardised numbers, so that each counts alike. All else is in their own units.
    The log's `r2` is 1 less the mean squared error over the training targets' variance.

    Args:
        estimator: A Keras model that returns `(batch, numbers)`, or capsules as
            `(batch, capsules, dim)`, such as the `encoder()` of a `CapsNet`.
        numbers: How many numbers a dense layer makes of those capsules.
        value_range: As in `CapsuleModel`.
        class_names: One name for each number.
        **kwargs: `name`, `trainable` and `dtype`, as for any Keras model.

    Example:
    >>> capsules = kc.CapsNet((20, 20, 1), 4, conv_filters=4, primary_types=2, decoder=False)
    >>> kc.Regressor(capsules.encoder(), numbers=2).output_shape
    (None, 2)
    """

    def __init__(
        self,
        estimator: keras.Model,
        numbers: int = 1,
        *,
        value_range: Sequence[float] | None = (0, 1),
        class_names: Sequence[str] | None = None,
        **kwargs: Any,
    ) -> None:
        has_capsules = len(getattr(estimator, "output_shape", ())) == 3
        shape = "(batch, capsules, dim)" if has_capsules else "(batch, numbers)"
        inputs, x = graph_of("estimator", estimator, shape)
        if has_capsules:
            x = keras.layers.Flatten("channels_last", dtype="float32")(x)
            x = keras.layers.Dense(arguments.positive_int("numbers", numbers), dtype="float32")(x)
        bounds = arguments.bounds(value_range)
        scale = TargetScale(name="target_scale")
        super().__init__(inputs, scale(x), Numbers(), bounds, class_names, **kwargs)
        self.scale = scale
        self.r2: Any = None

    def adapt_to_targets(self, y: np.ndarray) -> None:
        if ops.all((self.scale.mean == 0) & (self.scale.deviation == 1)):
            values = np.reshape(y, (-1, self.num_classes)).astype("float64")
            self.scale.mean.assign(values.mean(axis=0))
            self.scale.deviation.assign(np.where(np.ptp(values, axis=0), values.std(axis=0), 1))

    def _start_tracking(self) -> None:
        self.r2 = self.r2 or keras.metrics.Mean(name="r2")

    def _compiled_loss(
        self, x: Tensor, y: Tensor, y_pred: Tensor, sample_weight: Tensor, training: bool
    ) -> Tensor:
        truth = None if y is None else self.scale.standardized(self._labels(y))
        answers = self.scale.standardized(y_pred)
        loss = super()._compiled_loss(x, truth, answers, sample_weight, training)
        self.r2.update_state(1 - ops.mean(ops.square(answers - truth), axis=-1))
        return loss

    def _labels(self, y: Any) -> Tensor:
        return ops.reshape(ops.cast(y, "float32"), (-1, self.num_classes))

    @property
    def _check_data(self) -> InputChecks:
        return dataclasses.replace(super()._check_data, has_classes=False)

    def calibrate(self, x: Any, y: Any = None) -> None:
        raise ValueError("A `Regressor` gives numbers, and has no probabilities to calibrate.")

    @property
    def backbone(self) -> keras.Layer | None:
        """The pretrained network below the other layers, if there is one."""
        return head.pretrained_in(self)

    def on_features(self, first: keras.Layer, shape: Shape) -> "Regressor":
        """Return a copy of all that follows the backbone, behind the layer `first`."""
        estimator = head.after_backbone(self._estimator(), first, shape)
        return self.from_config({**self._own_config(), "estimator": estimator, "value_range": None})

    def _estimator(self) -> keras.Model:
        return keras.Model(self.input, self.scale.input, name=f"{self.name}_estimator")

    def _own_config(self) -> dict[str, Any]:
        config = self._shared_config()
        del config["multi_label"], config["objects"]
        return config

    def get_config(self) -> dict[str, Any]:
        estimator = keras.saving.serialize_keras_object(self._estimator())
        return {"estimator": estimator, "crop_from": self.contract.crop_from, **self._own_config()}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "Regressor":
        config = dict(config)
        frame = config.pop("crop_from", None)
        model = super().from_config(config, custom_objects)
        model.contract = dataclasses.replace(model.contract, crop_from=frame and tuple(frame))
        return model
