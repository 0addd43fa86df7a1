"""The paper's decoder: dense layers from one capsule back to the input."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras

from keras_capsnet.utils.aliases import Shape

# The paper's decoder has 1,024 weights for each value that it draws. Larger inputs are drawn at a
# lower resolution and interpolated, which caps that layer at 8.4 million weights.
_MAX_DRAWN_VALUES = 8192

# How a quick decoder starts. The sigmoid of −2 is 0.12, which is about MNIST's mean pixel.
_QUICK_GAIN, _DARK = 4.0, -2.0


def decoder_layers(
    widths: Sequence[int], input_shape: Shape, bounded: bool, quick: bool, dtype: Any
) -> Iterator[keras.Layer]:
    """Yield dense layers of these `widths`, and one that draws: from 0 to 1 if `bounded`.

    A `quick` decoder starts out dark, and with a first layer that is scaled for the few values
    that masking leaves. Keras's default scale counts the zeros too.
    """
    if None in input_shape:
        raise ValueError(
            "The decoder draws inputs of one size. Pass `decoder=False` for inputs of varying "
            f"size. Received: input_shape={input_shape}"
        )
    *sizes, channels = input_shape
    while math.prod(sizes) * channels > _MAX_DRAWN_VALUES and max(sizes, default=1) > 1:
        sizes = [-(-size // 2) for size in sizes]
    for number, width in enumerate(widths):
        gain = _QUICK_GAIN if quick and number == 0 else 1.0
        start = keras.initializers.VarianceScaling(gain**2, "fan_avg", "uniform")  # 1 is Glorot's.
        yield keras.layers.Dense(width, "relu", kernel_initializer=start, dtype=dtype)
    activation = "sigmoid" if bounded else None
    grey = keras.initializers.Constant(_DARK if quick and bounded else 0.0)
    values = math.prod(sizes) * channels
    yield keras.layers.Dense(values, activation, bias_initializer=grey, dtype=dtype)
    if (*sizes, channels) != input_shape:
        yield from _enlarging((*sizes, channels), input_shape, dtype)
    yield keras.layers.Reshape(input_shape, dtype=dtype)


def _enlarging(small: Shape, large: Shape, dtype: Any) -> Iterator[keras.Layer]:
    """Yield layers that interpolate. Keras resizes nothing but images, of two axes."""
    if len(small) == 4:  # A volume is resized twice: with its width as channels, then row by row.
        (depth, height, width, channels), rows = small, large[0] * large[1]
        yield from _enlarging((depth, height, width * channels), (*large[:2], None), dtype)
        yield from _enlarging((rows, width, channels), (rows, *large[2:]), dtype)
        return
    yield keras.layers.Reshape((1, *small)[-3:], dtype=dtype)  # A signal is one row.
    yield keras.layers.Resizing(*(1, *large)[-3:-1], data_format="channels_last", dtype=dtype)
