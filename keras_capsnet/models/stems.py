"""Small stacks of convolutions that presets put in front of the primary capsules."""

from collections.abc import Callable
from typing import Any

import keras

from keras_capsnet.aliases import Shape
from keras_capsnet.layers.feature_conv import FeatureConv
from keras_capsnet.layers.feature_pool import FeaturePool
from keras_capsnet.layers.shared_norm import SharedNorm

#: Makes the layers, given the input's shape, the first convolution's width and the dtype.
Stem = Callable[[Shape, int, Any], list[keras.Layer]]

#: The width of a stem's first convolution. The others are multiples of it.
FILTERS = 32

# The compact stem halves its maps until no side is longer than this.
_COMPACT_SIDE = 8


def block(filters: int, dtype: Any, kernel: int = 3, stride: int = 1) -> list[keras.Layer]:
    """Return a padded convolution, batch normalisation and ReLU."""
    return [
        FeatureConv(filters, kernel, stride, "same", algorithm="direct", dtype=dtype),
        SharedNorm(momentum=0.9, dtype=dtype),
        keras.layers.ReLU(dtype=dtype),
    ]


def halving(dtype: Any) -> keras.Layer:
    """Return a 2×2 max pooling that keeps an odd edge."""
    return FeaturePool(padding="same", data_format="channels_last", dtype=dtype)


def photos(input_shape: Shape, filters: int, dtype: Any) -> list[keras.Layer]:
    """Return layers that end in one position, pooled over the whole picture."""
    return [
        *block(filters, dtype, kernel=5, stride=2),
        halving(dtype),
        *block(2 * filters, dtype),
        halving(dtype),
        *block(3 * filters, dtype),
        keras.layers.GlobalAveragePooling2D("channels_last", keepdims=True, dtype=dtype),
    ]


def compact(input_shape: Shape, filters: int, dtype: Any) -> list[keras.Layer]:
    """Return layers that end in a map of at most 8×8. Each doubling past 32 pixels adds a block."""
    layers = block(filters, dtype, kernel=5, stride=2)
    side = max(size or 0 for size in input_shape[:-1]) / 4
    while side > _COMPACT_SIDE:
        layers += block(filters, dtype, stride=2)
        side /= 2
    return [
        *layers,
        *block(3 * filters // 2, dtype),
        *block(2 * filters, dtype),
        *block(3 * filters, dtype, stride=2),
    ]


def affine(input_shape: Shape, filters: int, dtype: Any) -> list[keras.Layer]:
    """Return layers of which each output sees a whole digit."""
    return [
        *block(filters, dtype, kernel=5, stride=2),
        *block(3 * filters // 2, dtype),
        halving(dtype),
        *block(2 * filters, dtype),
        *block(3 * filters, dtype),
    ]
