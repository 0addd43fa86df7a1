"""One convolution, three ways to compute it, and the choice between them."""

import math
from collections.abc import Callable

from keras import ops

from keras_capsnet.aliases import Tensor
from keras_capsnet.ops.device import on_cpu, on_tensorflow
from keras_capsnet.ops.geometry import Axis, gather_pixels
from keras_capsnet.ops.short_batches import on_two_or_more
from keras_capsnet.ops.toom_cook import plan, toom_cook_conv
from keras_capsnet.ops.vectors import dtype_of

ALGORITHMS = ("auto", "direct", "fast")

# What it costs to transform one number, in multiply-adds of a large matrix product.
# `benchmarks/convolution.py` shows how well they predict the winner.
_KERNEL_COST = 70
_DATA_COST = 120

# An estimated saving of less than a fifth is lost to transposes.
_WORTHWHILE = 0.8

# Up to this many numbers, the patches of one image are worth laying out as a matrix.
_MAX_PATCH_VALUES = 2**20


def convolve(
    x: Tensor,
    kernel: Tensor,
    strides: tuple[int, int],
    padding: str,
    algorithm: str = "auto",
    finish: Callable[[Tensor], Tensor] = lambda y: y,
) -> Tensor:
    """Return `finish` of the cross-correlation of (B, H, W, C) with a `Conv2D` kernel.

    A `Conv1D` kernel counts as one row.

    The matrix-product methods keep the batch next to the channels. `finish`, which may mix
    nothing but channels, runs before they return to (B, H, W, C). The transposes between two
    such convolutions then meet, and the graph optimiser removes both.
    """
    batch, height, width, _ = x.shape
    *taps, channels, filters = shape = (1, *kernel.shape)[-4:]
    dtype = dtype_of(x)

    def stock(images: Tensor) -> Tensor:
        weights = ops.reshape(ops.cast(kernel, dtype), shape)
        return on_two_or_more(
            lambda some: ops.conv(some, weights, strides, padding, "channels_last"), images
        )

    if algorithm == "direct" or height is None or width is None:
        return finish(stock(x))
    # Half precision and the TF32 of GPUs are too coarse for Toom-Cook.
    if algorithm == "auto" and not (on_cpu() and dtype in ("float32", "float64")):
        return finish(stock(x))

    axes = (Axis(height, taps[0], strides[0], padding), Axis(width, taps[1], strides[1], padding))
    threshold = 0 if algorithm == "fast" else break_even_batch(axes, channels, filters)
    if isinstance(batch, int):
        threshold = 0 if batch >= threshold else math.inf
    elif threshold > 0 and not on_tensorflow():
        threshold = math.inf
    by_patches = _patches_pay(axes, channels, filters)
    if threshold == math.inf and not by_patches:
        return finish(stock(x))

    x = ops.transpose(x, (1, 2, 0, 3))

    def fast() -> Tensor:
        return ops.cast(ops.reshape(toom_cook_conv(x, kernel, axes), (-1, filters)), dtype)

    def plain() -> Tensor:
        if by_patches:
            return _patch_conv(x, kernel, axes)
        y = stock(ops.transpose(x, (2, 0, 1, 3)))
        return ops.reshape(ops.transpose(y, (1, 2, 0, 3)), (-1, filters))

    if threshold in (0, math.inf):
        rows = plain() if threshold else fast()
    else:
        rows = ops.cond(ops.shape(x)[2] >= int(threshold), fast, plain)
    y = ops.reshape(finish(rows), (axes[0].outputs, axes[1].outputs, -1, filters))
    return ops.transpose(y, (2, 0, 1, 3))


def break_even_batch(axes: tuple[Axis, Axis], channels: int, filters: int) -> float:
    """Return the smallest batch at which Toom-Cook wins on a CPU; infinity if it never does.

    It saves a fixed amount on each image, and pays once for the transformed kernel.
    """
    products = math.prod(plan(axis).products for axis in axes)
    tiles = math.prod(plan(axis).tiles for axis in axes)
    direct = math.prod(axis.outputs * axis.taps for axis in axes) * channels * filters
    fast = products * tiles * (channels * filters + _DATA_COST * (channels + filters))
    if fast >= _WORTHWHILE * direct:
        return math.inf
    return math.ceil(_KERNEL_COST * products * channels * filters / (direct - fast))


def _patches_pay(axes: tuple[Axis, Axis], channels: int, filters: int) -> bool:
    """Copying the patches pays if they are few, and each is used by many filters.

    With many channels it pays only on small batches, so Toom-Cook must take over for large ones.
    """
    if channels > 4 and break_even_batch(axes, channels, filters) == math.inf:
        return False
    values = math.prod(axis.outputs * axis.taps for axis in axes) * channels
    return values <= _MAX_PATCH_VALUES and filters >= 128


def _patch_conv(x: Tensor, kernel: Tensor, axes: tuple[Axis, Axis]) -> Tensor:
    """Convolve x as (H, W, B, C) by one matrix product. Return (rows·columns·B, filters)."""
    rows, columns = (axis.windows(axis.taps, axis.stride, axis.outputs) for axis in axes)
    channels, filters = kernel.shape[-2:]
    positions, taps = len(rows) * len(columns), axes[0].taps * axes[1].taps
    x = ops.reshape(x, (*x.shape[:2], -1))
    patches = gather_pixels(x, rows[:, None, :, None], columns[None, :, None, :])
    patches = ops.transpose(ops.reshape(patches, (positions, taps, -1, channels)), (0, 2, 1, 3))
    patches = ops.reshape(patches, (-1, taps * channels))
    return ops.matmul(patches, ops.reshape(kernel, (-1, filters)))
