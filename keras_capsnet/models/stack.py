"""Chains of ordinary layers: the stems below capsules, and the plain CNNs."""

import math
from collections.abc import Sequence
from typing import Any

import keras

from keras_capsnet.layers.feature_conv import FeaturePool, feature_conv
from keras_capsnet.layers.normalization import SharedNorm
from keras_capsnet.models import sizing
from keras_capsnet.utils.aliases import Shape, Sizes, Tensor

# `shrink` halves an image until it is as if no side were longer than this.
_SHRUNK_SIDE = 32

_DEPTHWISE = {1: keras.layers.DepthwiseConv1D, 2: keras.layers.DepthwiseConv2D}
_POOLS = {1: keras.layers.MaxPooling1D, 2: FeaturePool, 3: keras.layers.MaxPooling3D}
_AVERAGES = {
    1: keras.layers.GlobalAveragePooling1D,
    2: keras.layers.GlobalAveragePooling2D,
    3: keras.layers.GlobalAveragePooling3D,
}


class Stack:
    """Collects layers for an input of `shape`. Each method adds some, and returns the stack."""

    def __init__(self, shape: Sequence[int | None], dtype: Any = None) -> None:
        self.shape = tuple(shape)
        self.rank = len(self.shape) - 1
        self.dtype = dtype
        self.layers: list[keras.Layer] = []

    @property
    def first_filters(self) -> int:
        """The width of the first convolution."""
        return int(next(layer.filters for layer in self.layers if hasattr(layer, "filters")))

    @property
    def output_shape(self) -> Shape:
        """One sample's shape after the layers so far."""
        return sizing.shape_after(self.layers, (None, *self.shape))[1:]

    def __call__(self, x: Tensor) -> Tensor:
        """Apply the layers to `x`, one after another."""
        for layer in self.layers:
            x = layer(x)
        return x

    def add(self, *layers: keras.Layer) -> "Stack":
        self.layers += layers
        return self

    def conv(self, filters: int, kernel: Sizes, stride: Sizes = 1, **options: Any) -> "Stack":
        """A convolution over the input's one, two or three axes. By default it is padded."""
        options = {"padding": "same", "algorithm": "direct", "dtype": self.dtype, **options}
        return self.add(feature_conv(self.rank, filters, kernel, stride, **options))

    def block(self, filters: int, kernel: Sizes = 3, stride: Sizes = 1, **options: Any) -> "Stack":
        """A convolution, batch normalisation and ReLU. Normalising would take a bias away again."""
        options.setdefault("use_bias", False)
        return self.conv(filters, kernel, stride, **options).norm().relu()

    def pooled_block(self, filters: int) -> "Stack":
        """A block that pools before it normalises, and so has a quarter as much left to do."""
        return self.conv(filters, 3, use_bias=False).pool().norm().relu()

    def depthwise_block(self, kernel: Sizes, stride: Sizes, padding: str) -> "Stack":
        """A block with one filter for each channel, of a sequence or an image."""
        kind = _DEPTHWISE[self.rank]
        options = {"data_format": "channels_last", "use_bias": False, "dtype": self.dtype}
        return self.add(kind(kernel, stride, padding, **options)).norm().relu()

    def stages(self, first: int, *others: int) -> "Stack":
        """A pooled block and a plain one for each width, as in Jordan's cifar10-airbench."""
        self.pooled_block(first).shrink(first).block(first)
        for width in others:
            self.pooled_block(width).block(width)
        return self

    def relu(self) -> "Stack":
        return self.add(keras.layers.ReLU(dtype=self.dtype))

    def norm(self) -> "Stack":
        """Batch normalisation."""
        return self.add(SharedNorm(momentum=0.9, dtype=self.dtype))

    def shrink(self, filters: int, **options: Any) -> "Stack":
        """A block of stride 2 for each time that the image's side doubles beyond 32."""
        side = max(_SHRUNK_SIDE, *(each or 0 for each in self.shape[:-1]))
        for _ in range(math.ceil(math.log2(side / _SHRUNK_SIDE))):
            self.block(filters, stride=2, **options)
        return self

    def pool(self, size: int = 2) -> "Stack":
        """Max pooling that divides each axis by `size`."""
        kind = _POOLS[self.rank]
        return self.add(kind(size, padding="same", data_format="channels_last", dtype=self.dtype))

    def average(self) -> "Stack":
        """The mean over all positions, as a grid of one."""
        kind = _AVERAGES[self.rank]
        return self.add(kind("channels_last", keepdims=True, dtype=self.dtype))

    def global_max(self) -> "Stack":
        """Each channel's highest value in an image, as a grid of one."""
        pooling = keras.layers.GlobalMaxPooling2D("channels_last", keepdims=True, dtype=self.dtype)
        return self.add(pooling)

    def flatten(self) -> "Stack":
        return self.add(keras.layers.Flatten("channels_last", dtype=self.dtype))

    def dense(self, units: int) -> "Stack":
        """A dense layer and ReLU."""
        return self.add(keras.layers.Dense(units, "relu", dtype=self.dtype))

    def classify(self, classes: int, activation: str) -> "Stack":
        """The last layer of a CNN, which gives each class's probability in float32."""
        return self.add(keras.layers.Dense(classes, activation, dtype="float32"))

    def dropout(self, share: float) -> "Stack":
        return self.add(keras.layers.Dropout(share, dtype=self.dtype))
