"""The decoder that reconstructs an input from its masked class capsules."""

import math
from collections.abc import Sequence
from typing import Any

import keras

from keras_capsnet.aliases import Shape

# The paper's last layer has 1,024 weights for each value it draws. Larger inputs are drawn at a
# lower resolution and interpolated, which caps that layer at 8.4 million weights.
_MAX_VALUES = 8192


def _canvas(input_shape: Shape) -> Shape:
    """Return the shape at which the decoder draws."""
    *sizes, channels = input_shape
    while math.prod(sizes) * channels > _MAX_VALUES and max(sizes) > 1:
        sizes = [-(-size // 2) for size in sizes]
    return (*sizes, channels)


def decoder_parameters(features: int, hidden: Sequence[int], input_shape: Shape) -> int:
    """Return the size of `build_decoder`'s model without building it."""
    widths = (features, *hidden, math.prod(_canvas(input_shape)))
    return sum((inputs + 1) * outputs for inputs, outputs in zip(widths, widths[1:], strict=False))


def build_decoder(
    features: int, hidden: Sequence[int], input_shape: Shape, bounded: bool, dtype: Any
) -> keras.Model:
    """Return dense layers of the `hidden` widths, and one that draws: from 0 to 1 if `bounded`."""
    canvas = _canvas(input_shape)
    layers = [
        keras.Input((features,)),
        *(keras.layers.Dense(width, "relu", dtype=dtype) for width in hidden),
        keras.layers.Dense(math.prod(canvas), "sigmoid" if bounded else None, dtype=dtype),
    ]
    if canvas != input_shape:
        # A signal is resized as an image with one row.
        layers.append(keras.layers.Reshape((1, *canvas)[-3:], dtype=dtype))
        size = (1, *input_shape)[-3:-1]
        layers.append(keras.layers.Resizing(*size, data_format="channels_last", dtype=dtype))
    layers.append(keras.layers.Reshape(input_shape, dtype=dtype))
    return keras.Sequential(layers, name="decoder")
