"""The convolution in front of the capsules."""

from typing import Any

import keras
from keras import ops

from keras_capsnet.aliases import Tensor
from keras_capsnet.ops.convolution import convolve


@keras.saving.register_keras_serializable(package="keras_capsnet")
class FeatureConv(keras.layers.Conv2D):
    """An undilated, ungrouped `Conv2D` that picks its algorithm as `PrimaryCap` does."""

    def __init__(self, *args: Any, algorithm: str = "auto", **kwargs: Any) -> None:
        super().__init__(*args, **{**kwargs, "data_format": "channels_last"})
        self.algorithm = algorithm

    def call(self, inputs: Tensor) -> Tensor:
        def finish(y: Tensor) -> Tensor:
            return self.activation(ops.add(y, ops.convert_to_tensor(self.bias)))

        return convolve(inputs, self.kernel, self.strides, self.padding, self.algorithm, finish)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "algorithm": self.algorithm}


@keras.saving.register_keras_serializable(package="keras_capsnet")
class FeatureConv1D(keras.layers.Conv1D):
    """An undilated, ungrouped `Conv1D` that is safe on batches of one sample or none."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{**kwargs, "data_format": "channels_last"})

    def call(self, inputs: Tensor) -> Tensor:
        row = ops.expand_dims(inputs, 1)
        y = convolve(row, self.kernel, (1, self.strides[0]), self.padding, "direct")
        return self.activation(ops.squeeze(y, 1) + ops.convert_to_tensor(self.bias))
