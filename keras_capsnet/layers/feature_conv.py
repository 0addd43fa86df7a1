"""Keras's convolutions and pooling, made fast and safe for use below the capsules."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_capsnet.ops.device import on_two_or_more, serves_one
from keras_capsnet.ops.fast.convolution import convolve
from keras_capsnet.utils.aliases import Tensor


@keras.saving.register_keras_serializable(package="keras_capsnet")
class FeatureConv(keras.layers.Conv2D):
    """A `Conv2D` that picks its algorithm as `PrimaryCap` does, unless it is dilated or grouped."""

    def __init__(self, *args: Any, algorithm: str = "auto", **kwargs: Any) -> None:
        super().__init__(*args, **{**kwargs, "data_format": "channels_last"})
        self.algorithm = algorithm

    def call(self, inputs: Tensor) -> Tensor:
        if not _is_plain(self):
            return on_two_or_more(super().call, inputs)
        window = (self.kernel, self.strides, self.padding)
        return convolve(inputs, *window, self.algorithm, lambda y: _finish(self, y))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "algorithm": self.algorithm}


@keras.saving.register_keras_serializable(package="keras_capsnet")
class FeatureConv1D(keras.layers.Conv1D):
    """A `Conv1D` that is safe on batches of one sample or none."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{**kwargs, "data_format": "channels_last"})

    def call(self, inputs: Tensor) -> Tensor:
        if not _is_plain(self):
            return on_two_or_more(super().call, inputs)
        return _finish(self, convolve(inputs, self.kernel, self.strides, self.padding, "direct"))


@keras.saving.register_keras_serializable(package="keras_capsnet")
class FeatureConv3D(keras.layers.Conv3D):
    """A `Conv3D` that is fast with AVX2, and safe on batches of one sample or none."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{**kwargs, "data_format": "channels_last"})

    def call(self, inputs: Tensor) -> Tensor:
        if not _is_plain(self):
            return on_two_or_more(super().call, inputs)
        return _finish(self, convolve(inputs, self.kernel, self.strides, self.padding))


@keras.saving.register_keras_serializable(package="keras_capsnet")
class FeaturePool(keras.layers.MaxPooling2D):
    """A `MaxPooling2D` that is safe on a batch of no samples."""

    def call(self, inputs: Tensor) -> Tensor:
        _, height, width, channels = inputs.shape
        is_usual = (self.pool_size, self.strides, self.padding) == ((2, 2), (2, 2), "same")
        if not (serves_one(inputs) and is_usual and height and width):
            return on_two_or_more(super().call, inputs)
        # oneDNN's pooling takes longer to start than this takes to finish.
        rows, columns = (
            np.minimum(np.arange(n + n % 2), n - 1).reshape(-1, 2) for n in (height, width)
        )
        corners = rows.T[:, None, :, None] * width + columns.T[None, :, None, :]
        pixels = ops.take(ops.reshape(inputs, (-1, channels)), corners.ravel(), axis=0)
        return ops.max(ops.reshape(pixels, (4, 1, len(rows), len(columns), channels)), axis=0)


def feature_conv(rank: int, *args: Any, algorithm: str = "auto", **kwargs: Any) -> keras.Layer:
    """Return a convolution over one, two or three axes. Only images have a choice of algorithm."""
    if rank == 2:
        return FeatureConv(*args, algorithm=algorithm, **kwargs)
    return {1: FeatureConv1D, 3: FeatureConv3D}[rank](*args, **kwargs)


def _is_plain(conv: keras.Layer) -> bool:
    return conv.groups == 1 and set(conv.dilation_rate) == {1} and conv.padding != "causal"


def _finish(conv: keras.Layer, y: Tensor) -> Tensor:
    return conv.activation(ops.add(y, ops.convert_to_tensor(conv.bias)) if conv.use_bias else y)
