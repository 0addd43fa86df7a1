"""The networks for segmentation: one with capsules at the bottom of its U, and one without.

input → block ──────────────────────────────────────────────→ + → block → classes
           └→ halved → block ───────────────────────→ + → block ┘
                          └→ halved → block → capsules ┘
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import keras

from keras_capsnet.layers.conv_capsule import ConvCapsule, ConvCapsuleTranspose
from keras_capsnet.layers.normalization import ChannelScale
from keras_capsnet.layers.primary_cap import PrimaryCap
from keras_capsnet.layers.reshaping import AsChannels, Join
from keras_capsnet.models.cnns import nearest
from keras_capsnet.models.segmenter import Segmenter
from keras_capsnet.models.stack import Stack
from keras_capsnet.utils.aliases import Shape, Tensor


def capsule_u_net(
    patch: Shape,
    classes: int,
    routings: int = 3,
    router: str = "dynamic",
    primary_types: int = 4,
    **options: Any,
) -> Segmenter:
    """Return the capsule network for patches of that shape. It takes inputs of any size."""
    dtype = options.get("dtype")
    routed: Any = {"padding": "same", "routings": routings, "router": router, "dtype": dtype}

    def capsules(x: Tensor) -> Tensor:
        parts = PrimaryCap(8, primary_types, 1, 1, "same", "direct", flatten=False, dtype=dtype)(x)
        parts = ConvCapsule(primary_types, 8, 3, **routed)(parts)
        wholes = ConvCapsule(2 * primary_types, 8, 2, strides=2, **routed)(parts)
        wholes = ConvCapsule(2 * primary_types, 8, 3, **routed)(wholes)
        expected = ConvCapsuleTranspose(primary_types, 8, 2, strides=2, **routed)(wholes)
        return Join(1, dtype=dtype)([AsChannels(dtype=dtype)(each) for each in (expected, parts)])

    return _u_net(patch, classes, capsules, **options)


def plain_u_net(patch: Shape, classes: int, parameters: int, **options: Any) -> Segmenter:
    """Return the same U with a convolution for each capsule layer, of about that size in all."""
    dtype = options.get("dtype")

    def convolutions(width: int, x: Tensor) -> Tensor:
        parts = _block(_block(x, dtype, width, 1), dtype, width)
        wholes = _block(_block(parts, dtype, 2 * width, 2, 2), dtype, 2 * width)
        return Join(2, dtype=dtype)([_block(wholes, dtype, width, 1), parts])

    def built(width: int) -> Segmenter:
        return _u_net(patch, classes, partial(convolutions, width), **options)

    # The size is a square function of the width, so three trials tell it.
    one, two, three = (built(width).count_params() for width in (1, 2, 3))
    rise = two - one
    bend = three - 2 * two + one
    width = nearest(lambda w: one + (w - 1) * rise + (w - 1) * (w - 2) // 2 * bend, parameters)
    return built(width)


def _u_net(
    patch: Shape,
    classes: int,
    bottom: Callable[[Tensor], Tensor],
    conv_filters: int = 16,
    value_range: tuple[float, float] | None = (0, 1),
    dtype: Any = None,
    **options: Any,
) -> Segmenter:
    """Larger patches get more levels. Windows of 2 halve a size without moving the pixels."""
    *size, channels = patch
    levels = min(max(int(math.log2(max(size) / 16)), 2), 5)
    x = images = keras.Input((*[None] * len(size), channels), name="images")
    if value_range is None:
        x = ChannelScale(dtype=dtype)(x)
    skips = [_block(x, dtype, conv_filters)]
    for level in range(1, levels + 1):
        width = conv_filters * min(2**level, 2 * level)
        skips.append(_block(_block(skips[-1], dtype, width, 2, 2), dtype, width))
    x = bottom(skips.pop())
    for skip in reversed(skips):
        x = Join(2, dtype=dtype)([_block(x, dtype, skip.shape[-1], 1), skip])
        x = _block(x, dtype, skip.shape[-1])
    scores = Stack(patch, dtype).conv(classes, 1)(x)
    network = keras.Model(images, scores)
    return Segmenter(network, margin=8 * 2**levels, value_range=value_range, dtype=dtype, **options)


def _block(x: Tensor, dtype: Any, filters: int, kernel: int = 3, stride: int = 1) -> Tensor:
    return Stack(x.shape[1:], dtype).block(filters, kernel, stride)(x)
