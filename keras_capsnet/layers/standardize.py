"""Standardising each sample by itself."""

from typing import Any

import keras
from keras import ops

from keras_capsnet.ops.vectors import widen
from keras_capsnet.utils.aliases import Shape, Tensor


@keras.saving.register_keras_serializable(package="keras_capsnet")
class Standardize(keras.layers.Layer):
    """Gives each sample a mean of 0 and a variance of 1, over all its positions and channels.

    Args:
        span: The width of the input's range. A deviation under 1/255 of it is not magnified.
    """

    def __init__(self, span: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.span = span

    def call(self, inputs: Tensor) -> Tensor:
        x, axes = widen(inputs), tuple(range(1, len(inputs.shape)))
        x = x - ops.mean(x, axes, keepdims=True)
        variance = ops.mean(ops.square(x), axes, keepdims=True)
        x = x * ops.rsqrt(ops.maximum(variance, (self.span / 255) ** 2))
        return ops.cast(x, self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "span": self.span}
