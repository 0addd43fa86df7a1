"""Stacks of ordinary layers: the stems in front of capsules, the plain CNNs and the decoder."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras

from keras_capsnet.layers.feature_conv import FeatureConv, FeaturePool
from keras_capsnet.layers.shared_norm import SharedNorm
from keras_capsnet.layers.standardize import Standardize
from keras_capsnet.recipe.presets import Step
from keras_capsnet.utils.aliases import Shape

# A "shrink" step halves a picture until it is as if no side were longer than this.
_SHRUNK_SIDE = 32

# The paper's decoder has 1,024 weights for each value that it draws. Larger inputs are drawn at a
# lower resolution and interpolated, which caps that layer at 8.4 million weights.
_MAX_DRAWN_VALUES = 8192

# How a quick decoder starts. The sigmoid of −2 is 0.12, which is about MNIST's mean pixel.
_QUICK_GAIN, _DARK = 4.0, -2.0


def stack_layers(
    steps: Sequence[Step], input_shape: Shape, dtype: Any, algorithm: str = "auto"
) -> Iterator[keras.Layer]:
    """Yield the layers that a preset's `steps` describe."""
    convolutions = 0
    for kind, size, kernel, stride in steps:
        match kind:
            case "block":
                yield from _block(int(size), kernel, stride, dtype)
            case "shrink":
                side = max(_SHRUNK_SIDE, *(each or 0 for each in input_shape[:-1]))
                for _ in range(math.ceil(math.log2(side / _SHRUNK_SIDE))):
                    yield from _block(int(size), kernel, 2, dtype)
            case "conv":
                convolutions += 1
                options = {"algorithm": algorithm, "dtype": dtype, "name": f"conv{convolutions}"}
                yield FeatureConv(int(size), kernel, stride, "same", activation="relu", **options)
            case "pool":
                yield FeaturePool(padding="same", data_format="channels_last", dtype=dtype)
            case "average":
                yield keras.layers.GlobalAveragePooling2D("channels_last", True, dtype=dtype)
            case "flatten":
                yield keras.layers.Flatten("channels_last", dtype=dtype)
            case "dense":
                yield keras.layers.Dense(int(size), "relu", dtype=dtype)
            case "dropout":
                yield keras.layers.Dropout(size, dtype=dtype)
            case "standardize":
                yield Standardize(dtype=dtype)
            case _:
                raise ValueError(f"A stack has no step of the kind {kind!r}.")


def _block(filters: int, kernel: int, stride: int, dtype: Any) -> Iterator[keras.Layer]:
    yield FeatureConv(filters, kernel, stride, "same", algorithm="direct", dtype=dtype)
    yield SharedNorm(momentum=0.9, dtype=dtype)
    yield keras.layers.ReLU(dtype=dtype)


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
