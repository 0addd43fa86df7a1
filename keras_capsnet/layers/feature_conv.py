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
            return self.activation(y + ops.convert_to_tensor(self.bias))

        return convolve(inputs, self.kernel, self.strides, self.padding, self.algorithm, finish)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "algorithm": self.algorithm}
