"""The two steps between a U-shaped network's levels, for inputs of any size."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_capsnet.ops.grids import as_channels, spread
from keras_capsnet.utils.aliases import Shape, Tensor


@keras.saving.register_keras_serializable(package="keras_capsnet")
class Join(keras.layers.Layer):
    """Enlarges the first input by `factor`, cuts it to the size of the second, and adds them."""

    def __init__(self, factor: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.factor = factor

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        x, skip = inputs
        for axis in range(len(x.shape) - 2, 0, -1):
            x = spread(x, axis, self.factor, lambda each: each)
        return skip + x[(slice(None), *map(slice, ops.shape(skip)[1:-1]))]

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return input_shape[1]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "factor": self.factor}


@keras.saving.register_keras_serializable(package="keras_capsnet")
class AsChannels(keras.layers.Layer):
    """Lays the capsules at each place of a grid end to end, for a convolution to read."""

    def call(self, inputs: Tensor) -> Tensor:
        return as_channels(inputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        *others, types, dim = input_shape
        return (*others, types * dim)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "trainable": self.trainable, "dtype": self.dtype_policy.name}
