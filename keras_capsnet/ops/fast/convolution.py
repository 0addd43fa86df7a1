"""Ways to compute one convolution: the back end's own, by phases, by patches and by Toom-Cook."""

import itertools
import math
from collections.abc import Callable, Sequence

from keras import ops

from keras_capsnet.ops.device import exact_products, on_cpu, on_tensorflow, on_two_or_more
from keras_capsnet.ops.fast.choice import choose_convolution
from keras_capsnet.ops.fast.toom_cook import toom_cook_conv
from keras_capsnet.ops.geometry import Axis, gather_groups, pixel_numbers
from keras_capsnet.ops.grids import Window
from keras_capsnet.ops.vectors import add_all, dtype_of
from keras_capsnet.utils.aliases import Tensor

# With more columns, oneDNN has only a reference kernel for the gradient.
_MAX_COLUMNS = 13


def convolve(
    x: Tensor,
    kernel: Tensor,
    strides: Sequence[int],
    padding: str,
    algorithm: str = "auto",
    finish: Callable[[Tensor], Tensor] = lambda y: y,
) -> Tensor:
    """Return `finish` of the cross-correlation of (B, *positions, C) with a kernel as Keras's.

    A sequence counts as an image with one row. Volumes take the back end's own convolution.

    The matrix-product methods keep the batch next to the channels. `finish`, which may mix
    nothing but channels, runs before they return to (B, H, W, C). The transposes between two
    such convolutions then meet, and the graph optimiser removes both.
    """
    if len(strides) == 1:
        row = convolve(ops.expand_dims(x, 1), kernel, (1, *strides), padding, algorithm, finish)
        return ops.squeeze(row, 1)
    if len(strides) == 3:
        return finish(_by_back_end(x, kernel, tuple(strides), padding))

    *taps, _, filters = (1, *kernel.shape)[-4:]
    rows, columns = (Axis(x.shape[i + 1], taps[i], strides[i], padding) for i in (0, 1))
    choice = choose_convolution(algorithm, x, (rows, columns), filters)
    if choice.method == "stock" and not choice.toom_cook_from:
        return finish(_stock(x, kernel, (rows, columns)))

    x = _transposed(x, (1, 2, 0, 3))

    def by(method: str) -> Callable[[], Tensor]:
        return lambda: _METHODS[method](x, kernel, (rows, columns))

    if choice.toom_cook_from:
        y = ops.cond(ops.shape(x)[2] >= choice.toom_cook_from, by("toom-cook"), by(choice.method))
    else:
        y = by(choice.method)()
    y = ops.reshape(finish(y), (rows.outputs, columns.outputs, -1, filters))
    return _transposed(y, (2, 0, 1, 3))


def _transposed(x: Tensor, order: Sequence[int]) -> Tensor:
    """Moving only axes of size 1, such as a lone sample's, moves no data."""
    moved = [axis for axis in order if x.shape[axis] != 1]
    if moved == sorted(moved) and None not in x.shape:
        return ops.reshape(x, [x.shape[axis] for axis in order])
    return ops.transpose(x, order)


def _stock(images: Tensor, kernel: Tensor, axes: tuple[Axis, Axis]) -> Tensor:
    weights = ops.reshape(kernel, (1, *kernel.shape)[-4:])
    return _by_back_end(images, weights, (axes[0].stride, axes[1].stride), axes[0].padding)


def _by_back_end(x: Tensor, kernel: Tensor, strides: tuple[int, ...], padding: str) -> Tensor:
    """Use the back end's convolution, on shapes for which oneDNN has a fast gradient.

    It has none for a wide kernel. With AVX2, it also has none for a padded volume, or for a
    kernel that is larger than the input before its padding.
    """
    weights = ops.cast(kernel, dtype_of(x))
    taps = tuple(kernel.shape[:-2])

    def conv(x: Tensor, weights: Tensor, padding: str) -> Tensor:
        options = (strides, padding, "channels_last")
        return on_two_or_more(lambda some: ops.conv(some, weights, *options), x)

    if not (on_tensorflow() and on_cpu()) or max(taps) == 1:
        return conv(x, weights, padding)
    is_wide = taps[-1] > _MAX_COLUMNS
    overhangs = any(size and size < each for size, each in zip(x.shape[1:-1], taps, strict=True))
    if padding == "same" and (is_wide or overhangs or len(taps) == 3):
        x = Window(taps, strides, padding).padded(x)
        padding = "valid"
    if not is_wide:
        return conv(x, weights, padding)

    def part(first: int, end: int) -> Tensor:
        under = x[..., first : end - taps[-1] or None, :]
        return conv(under, weights[..., first:end, :, :], "valid")

    count = math.ceil(taps[-1] / _MAX_COLUMNS)
    edges = [taps[-1] * i // count for i in range(count + 1)]
    return add_all(part(first, end) for first, end in itertools.pairwise(edges))


def _by_stock(x: Tensor, kernel: Tensor, axes: tuple[Axis, Axis]) -> Tensor:
    y = _stock(ops.transpose(x, (2, 0, 1, 3)), kernel, axes)
    return ops.reshape(ops.transpose(y, (1, 2, 0, 3)), (-1, kernel.shape[-1]))


def _by_phases(x: Tensor, kernel: Tensor, axes: tuple[Axis, Axis]) -> Tensor:
    """Stack each stride × stride block of pixels as channels, which leaves a stride of 1."""
    kernel = ops.reshape(kernel, (1, *kernel.shape)[-4:])
    taps = [-(-axis.taps // axis.stride) for axis in axes]
    sizes = [axis.outputs + each - 1 for axis, each in zip(axes, taps, strict=True)]
    strides = [axis.stride for axis in axes]
    channels = math.prod(strides) * kernel.shape[2]

    def blocks(array: Tensor, counts: list[int], before: list[int]) -> Tensor:
        """Pad or cut the first two axes, and split them as (rows, columns, phase, phase, ...)."""
        height = counts[0] * strides[0]
        width = counts[1] * strides[1]
        array = ops.pad(array, ((before[0], height), (before[1], width), (0, 0), (0, 0)))
        split = (counts[0], strides[0], counts[1], strides[1], -1, array.shape[-1])
        return ops.swapaxes(ops.reshape(array[:height, :width], split), 1, 2)

    x = ops.moveaxis(blocks(x, sizes, [axis.before for axis in axes]), 4, 2)
    kernel = ops.reshape(blocks(kernel, taps, [0, 0]), (*taps, channels, -1))
    rows, columns = (Axis(size, each, 1, "valid") for size, each in zip(sizes, taps, strict=True))
    return _by_stock(ops.reshape(x, (*sizes, -1, channels)), kernel, (rows, columns))


def _by_toom_cook(x: Tensor, kernel: Tensor, axes: tuple[Axis, Axis]) -> Tensor:
    with exact_products():
        y = ops.reshape(toom_cook_conv(x, kernel, axes), (-1, kernel.shape[-1]))
    return ops.cast(y, dtype_of(x))


def _by_patches(x: Tensor, kernel: Tensor, axes: tuple[Axis, Axis]) -> Tensor:
    """Lay every patch out as a row, and multiply them all by the kernel at once."""
    rows, columns = (axis.windows(axis.taps, axis.stride, axis.outputs) for axis in axes)
    channels, filters = kernel.shape[-2:]
    positions = len(rows) * len(columns)
    taps = axes[0].taps * axes[1].taps
    numbers = pixel_numbers(rows[:, None, :, None], columns[None, :, None, :], x.shape)
    (patches,) = gather_groups(x, [numbers])
    patches = _transposed(ops.reshape(patches, (positions, taps, -1, channels)), (0, 2, 1, 3))
    patches = ops.reshape(patches, (-1, taps * channels))
    return ops.matmul(patches, ops.reshape(kernel, (-1, filters)))


# Each takes x as (H, W, B, C), and returns (rows·columns·B, filters).
_METHODS = {
    "stock": _by_stock,
    "phases": _by_phases,
    "patches": _by_patches,
    "toom-cook": _by_toom_cook,
}
