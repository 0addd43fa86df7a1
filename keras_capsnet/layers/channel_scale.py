"""Bringing each channel of a measurement to one scale."""

from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_capsnet.ops.vectors import widen
from keras_capsnet.utils.aliases import Shape, Tensor


@keras.saving.register_keras_serializable(package="keras_capsnet")
class ChannelScale(keras.layers.Layer):
    """Centres and scales each channel by two numbers, which `adapt` learns and the model stores.

    Unlike `keras.layers.Normalization`, it takes medians over the samples. One scan that is stored
    on another scale then does not flatten all the others. In one of our models, the first `fit`
    adapts it.

    Example:

    >>> x = np.random.default_rng(0).normal(500, 20, (64, 100, 3))
    >>> scale = kc.ChannelScale()
    >>> scale.adapt([x])
    >>> round(float(np.std(scale(x))), 1)
    1.0
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})

    def build(self, input_shape: Shape) -> None:
        options = {"shape": (input_shape[-1],), "trainable": False, "autocast": False}
        self.centre = self.add_weight(name="centre", initializer="zeros", **options)
        self.spread = self.add_weight(name="spread", initializer="ones", **options)

    @property
    def is_adapted(self) -> bool:
        return bool(ops.any(self.centre != 0) or ops.any(self.spread != 1))

    def adapt(self, batches: Iterable[np.ndarray]) -> None:
        """Learn from batches of training samples."""
        rows = (
            np.reshape(x, (-1, x.shape[-1])).astype("float64") for some in batches for x in some
        )
        means, variances = np.stack([[x.mean(0), x.var(0)] for x in rows], axis=1)
        if not self.built:
            self.build((None, means.shape[-1]))
        centre = np.median(means, axis=0)
        squares = variances + (means - centre) ** 2
        # A channel that is silent in most samples takes its scale from the others.
        usual = np.median(squares, axis=0)
        usual = np.where(usual > 0, usual, squares.mean(axis=0))
        self.centre.assign(centre)
        self.spread.assign(np.sqrt(np.where(usual > 0, usual, 1)))

    def call(self, inputs: Tensor) -> Tensor:
        return ops.cast(self.scaled(inputs), self.compute_dtype)

    def scaled(self, x: Tensor) -> Tensor:
        return (widen(x) - self.centre) / self.spread

    def unscaled(self, x: Tensor) -> Tensor:
        return widen(x) * self.spread + self.centre

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "trainable": self.trainable, "dtype": self.dtype_policy.name}
