"""Our own presets. Most put a stem of a few convolutions in the place of the paper's Conv1.

    input → stem → PrimaryCap → CapsuleLayer → Length
                                     └→ Mask → decoder

Each function returns arguments of `CapsNet`. A block is a convolution, batch normalisation and
ReLU, and the width of each is a multiple of `conv_filters`.
"""

import math
from typing import Any

import keras

from keras_capsnet.layers.reshaping import ShapeAndSize
from keras_capsnet.models.paper_variants import mnist, weight_for_size
from keras_capsnet.models.stack import Stack
from keras_capsnet.recipe import PAPER_WEIGHT
from keras_capsnet.utils.aliases import Arguments, Shape
from keras_capsnet.utils.arguments import image_shape

# Signals, bands and volumes have no bounds, so the model learns a scale for each channel.
_UNBOUNDED = {"value_range": None, "scale_channels": True, "decoder": False}


def on_stem(stem: Stack, **others: Any) -> Arguments:
    """Return the arguments of a `CapsNet` that has `stem` in the place of Conv1."""
    return {
        "input_shape": stem.shape,
        "backbone": keras.Sequential(stem.layers, name="stem"),
        "conv_filters": stem.first_filters,
        "reconstruction_weight": weight_for_size(PAPER_WEIGHT, stem.shape),
        **others,
    }


def digits(input_shape: Shape = (28, 28, 1), **_: Any) -> Arguments:
    """The paper's network, with a decoder that is sharp after a minute."""
    return {
        **mnist(input_shape),
        "reconstruction_weight": weight_for_size(0.03, input_shape),
        "quick_decoder": True,
    }


def compact(
    input_shape: Shape = (28, 28, 1), conv_filters: int = 32, dtype: Any = None, **_: Any
) -> Arguments:
    """Few primary capsules on good features, for small images with the subject in the middle."""
    stem = Stack(image_shape(input_shape), dtype)
    stem.stages(conv_filters, 2 * conv_filters, 4 * conv_filters)
    return on_stem(
        stem,
        primary_types=12,
        primary_kernel_size=1 if 1 in stem.output_shape[:-1] else 2,
        primary_strides=1,
        decoder_widths=(128, 128),
        quick_decoder=True,
        reconstruction_weight=weight_for_size(0.01, input_shape),
    )


def affine(
    input_shape: Shape = (40, 40, 1), conv_filters: int = 32, dtype: Any = None, **_: Any
) -> Arguments:
    """One matrix for all positions, for digits in any place and pose.

    The capsules then do not know where the digit is, so the decoder puts it in the middle.
    """
    stem = Stack(image_shape(input_shape), dtype)
    stem.block(conv_filters, kernel=5, stride=2)
    stem.block(3 * conv_filters // 2).pool()
    stem.block(2 * conv_filters)
    stem.block(3 * conv_filters)
    return on_stem(
        stem,
        primary_types=12,
        primary_strides=1,
        padding="same",
        share_weights=True,
        decoder_widths=(128, 128),
        quick_decoder=True,
        centred_decoder=True,
        reconstruction_weight=0.01,
    )


def overlap(
    input_shape: Shape = (36, 36, 1), conv_filters: int = 64, dtype: Any = None, **_: Any
) -> Arguments:
    """A grid of 4×4 primary positions and the cosine router, to tell two digits' parts apart."""
    stem = Stack(image_shape(input_shape), dtype)
    stem.block(conv_filters, kernel=5, stride=2).block(conv_filters)
    stem.pooled_block(3 * conv_filters // 2)
    stem.block(2 * conv_filters).block(2 * conv_filters)
    return on_stem(
        stem,
        objects=2,
        router="cosine",
        primary_types=12,
        primary_strides=2,
        decoder_widths=(256, 256),
        quick_decoder=True,
        reconstruction_weight=0.01,
    )


def deep(
    input_shape: Shape = (32, 32, 3), conv_filters: int = 32, dtype: Any = None, **_: Any
) -> Arguments:
    """A wider and deeper `compact`, and each filter's strongest response, for many small photos."""
    stem = Stack(image_shape(input_shape), dtype)
    stem.block(conv_filters)
    stem.stages(2 * conv_filters, 4 * conv_filters, 8 * conv_filters).global_max()
    return on_stem(stem, primary_types=32, decoder=False)


def toys(
    input_shape: Shape = (48, 48, 1), conv_filters: int = 16, dtype: Any = None, **_: Any
) -> Arguments:
    """Features averaged over all positions, which carry over best to smallNORB's unseen toys."""
    stem = Stack(image_shape(input_shape), dtype)
    stem.block(conv_filters)
    stem.pooled_block(2 * conv_filters).block(2 * conv_filters)
    stem.pooled_block(4 * conv_filters).block(4 * conv_filters)
    stem.block(6 * conv_filters).average()
    return on_stem(stem, num_classes=5, standardize=True, primary_types=16, decoder=False)


def photos(
    input_shape: Shape = (48, 48, 3), conv_filters: int = 32, dtype: Any = None, **_: Any
) -> Arguments:
    """Features averaged over all positions, for photos whose subject may be anywhere."""
    stem = Stack(image_shape(input_shape), dtype)
    stem.block(conv_filters, kernel=5, stride=2).pool()
    stem.block(2 * conv_filters).pool()
    stem.block(3 * conv_filters).average()
    return on_stem(stem, decoder=False)


def signal(
    input_shape: Shape = (128, 1), conv_filters: int = 32, dtype: Any = None, **_: Any
) -> Arguments:
    """Shape and size, seen more widely the longer the signal is, and averaged over time."""
    stem = Stack(_with_axes(input_shape, 1), dtype)
    steps = stem.shape[0] or 1
    fold = min(math.ceil(steps / 256), 8)
    pooling = max(round((steps / fold / 32) ** (1 / 3)), 2)  # Over 2 only beyond 4,000 steps.
    stem.add(ShapeAndSize(fold, dtype=dtype)).norm()
    stem.block(conv_filters, kernel=5 if fold > 1 else 7)
    for level, width in enumerate((3 * conv_filters // 2, 2 * conv_filters, 2 * conv_filters)):
        if steps / fold / pooling**level > 23:
            stem.pool(pooling)
        stem.block(width, kernel=7)
    return on_stem(stem.average(), num_classes=2, primary_types=8, **_UNBOUNDED)


def bands(
    input_shape: Shape = (9, 9, 200), conv_filters: int = 64, dtype: Any = None, **_: Any
) -> Arguments:
    """Each pixel's spectrum is reduced first, and its neighbours come in after that."""
    stem = Stack(image_shape(input_shape), dtype)
    stem.block(conv_filters, kernel=1).shrink(conv_filters)
    stem.block(conv_filters).block(conv_filters, stride=2).block(conv_filters)
    return on_stem(stem.average(), num_classes=2, primary_types=16, **_UNBOUNDED)


def volume(
    input_shape: Shape = (32, 32, 32, 1), conv_filters: int = 16, dtype: Any = None, **_: Any
) -> Arguments:
    """Every layer halves the sides, which keeps three dimensions affordable."""
    stem = Stack(_with_axes(input_shape, 3), dtype)
    stem.block(conv_filters, kernel=4, stride=2)
    stem.block(2 * conv_filters, stride=2)
    stem.block(3 * conv_filters, stride=2)
    return on_stem(stem.average(), num_classes=2, primary_types=8, **_UNBOUNDED)


def _with_axes(input_shape: Shape, axes: int) -> Shape:
    if len(input_shape) != axes + 1:
        raise ValueError(
            f"This preset takes {axes} size(s) and the channels. Received: {input_shape=}"
        )
    return input_shape
