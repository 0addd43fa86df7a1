"""Convolution by Toom-Cook (Winograd) products.

Along one axis, m outputs of an r-tap filter g over data d take n = m + r - 1 multiplications
instead of m·r. With V(k) the n×k Vandermonde matrix of any n distinct points,

    y = V(m)ᵀ [(V(r) g) ⊙ (V(n)⁻ᵀ d)].

A strided filter is a sum of unstrided ones, one for each phase of the stride. For the paper's
primary capsules that makes 10 + 9 products an axis instead of 54. On two axes, each matrix is
the Kronecker product of those of one axis.

Each pair of phases is computed by itself. Its tensors are then small enough for the allocator to
reuse their memory, and the pairs keep both cores busy even without oneDNN.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from keras import name_scope, ops

from keras_capsnet import _compat
from keras_capsnet.ops.device import in_keras_step_on_cpu
from keras_capsnet.ops.fast.derived import derive
from keras_capsnet.ops.geometry import Axis, gather_groups, pixel_numbers
from keras_capsnet.ops.vectors import add_all, dtype_of, widen
from keras_capsnet.utils.aliases import Tensor

# Rounding error grows quickly with the points, of which these allow 10. Longer axes are covered
# with tiles, and longer filters are cut into pieces.
_MAX_OUTPUTS = 6
_MAX_TAPS = 5


def _vandermonde(points: int, columns: int) -> np.ndarray:
    """Return V(columns) in homogeneous coordinates, which treat infinity as any other point.

    The points are tangents of evenly spaced angles, nudged towards ±1. The nudge fits the
    numerical minimum of the error amplification for 9 and 10 points.
    """
    angle = np.pi * np.arange(points)[:, None] / points
    angle += 0.085 * np.sin(4 * angle)
    power = np.arange(columns)
    return np.sin(angle) ** power * np.cos(angle) ** power[::-1]


def _short_filters(axis: Axis) -> list[np.ndarray]:
    """Split the taps into short unstrided filters."""
    phases = [np.arange(p, axis.taps, axis.stride) for p in range(min(axis.stride, axis.taps))]
    return [piece for taps in phases for piece in np.array_split(taps, -(-len(taps) // _MAX_TAPS))]


@dataclass(frozen=True, eq=False)
class Piece:
    """One short filter along one axis, with its float64 matrices."""

    taps: np.ndarray  # (r,): which taps of the kernel it is
    pixels: np.ndarray  # (n, tiles): which pixels each tile reads
    data: np.ndarray  # (n, n)
    kernel: np.ndarray  # (n, r)
    output: np.ndarray  # (m, n)


@dataclass(frozen=True, eq=False)
class Tiling:
    """How one axis is computed: in `tiles` of m `outputs`, each the sum of its `pieces`."""

    tiles: int
    outputs: int
    pieces: list[Piece]

    @property
    def products(self) -> int:
        return sum(len(piece.data) for piece in self.pieces)


@cache
def tiling(axis: Axis) -> Tiling:
    """Cover `axis` with the fewest equal tiles that keep the rounding error small."""
    filters = _short_filters(axis)
    tiles = -(-axis.outputs // _MAX_OUTPUTS)
    m = -(-axis.outputs // tiles)
    windows = axis.windows((m - 1) * axis.stride + axis.taps, m * axis.stride, tiles)

    def piece(taps: np.ndarray) -> Piece:
        n = m + len(taps) - 1
        return Piece(
            taps,
            pixels=windows.T[taps[0] + axis.stride * np.arange(n)],
            data=np.linalg.inv(_vandermonde(n, n)).T,
            kernel=_vandermonde(n, len(taps)),
            output=_vandermonde(n, m).T,
        )

    return Tiling(tiles, m, [piece(taps) for taps in filters])


#: One pair of pieces: the matrix of each axis, and its tiles' pixels as (n, n, tiles).
_Pair = tuple[np.ndarray, np.ndarray, np.ndarray]


def toom_cook_conv(x: Tensor, kernel: Tensor, axes: tuple[Axis, Axis]) -> Tensor:
    """Convolve x as (H, W, B, C), in float32 or wider. Return (rows, columns, B, filters)."""
    channels, filters = kernel.shape[-2:]
    transform = _transform_by_ops
    matmul = ops.matmul
    back = _back_by_ops
    is_suited = dtype_of(kernel) == "float32" and channels % 32 == filters % 32 == 0
    if is_suited and in_keras_step_on_cpu():
        from keras_capsnet.ops.fast.kernel import op  # Numba takes a moment to import.

        transform, back = _transform_by_kernel, _back_by_kernel
        matmul = ops.matmul if _compat.has_onednn() else op.matmul

    # The scopes name the stages in a profile.
    with name_scope("data_transform"):
        pairs = [(a.data, b.data, _tiles(a.pixels, b.pixels, x.shape)) for a, b in _pieces(axes)]
        data = transform(widen(x), pairs)
    with name_scope("kernel_transform"):
        weights = derive(_KernelTransform(axes, transform), kernel)
    with name_scope("products"):
        products = [
            matmul(ops.reshape(d, (w.shape[0], -1, channels)), w)
            for d, w in zip(data, weights, strict=True)
        ]
    with name_scope("output_transform"):
        return back(products, axes)


@dataclass(frozen=True)
class _KernelTransform:
    axes: tuple[Axis, Axis]
    transform: Callable[[Tensor, list[_Pair]], list[Tensor]]

    def __call__(self, kernel: Tensor) -> list[Tensor]:
        size = [axis.taps for axis in self.axes]  # A sequence's kernel has no axis of rows.
        pairs = [
            (a.kernel, b.kernel, _tiles(a.taps[:, None], b.taps[:, None], size))
            for a, b in _pieces(self.axes)
        ]
        transformed = self.transform(ops.reshape(widen(kernel), (*size, -1)), pairs)
        return [ops.reshape(each, (-1, *kernel.shape[-2:])) for each in transformed]


def _pieces(axes: tuple[Axis, Axis]) -> Iterator[tuple[Piece, Piece]]:
    return itertools.product(tiling(axes[0]).pieces, tiling(axes[1]).pieces)


def _tiles(rows: np.ndarray, columns: np.ndarray, size: Any) -> np.ndarray:
    """Combine each axis's (n, tiles) into the pixels' numbers, as (n, n, tiles)."""
    numbers = pixel_numbers(rows[:, None, :, None], columns[None, :, None, :], size)
    return numbers.reshape(len(rows), len(columns), -1)


# The transforms by stock ops, which any back end and any export has.


def _transform_by_ops(image: Tensor, pairs: list[_Pair]) -> list[Tensor]:
    tiles = gather_groups(image, [pixels for _, _, pixels in pairs])
    return [_times(a, b, x) for (a, b, _), x in zip(pairs, tiles, strict=True)]


def _back_by_ops(products: list[Tensor], axes: tuple[Axis, Axis]) -> Tensor:
    rows, columns = map(tiling, axes)
    pieces = zip(_pieces(axes), products, strict=True)
    y = add_all(_times(a.output, b.output, product) for (a, b), product in pieces)
    y = ops.reshape(y, (rows.outputs, columns.outputs, rows.tiles, columns.tiles, -1))
    size = (rows.tiles * rows.outputs, columns.tiles * columns.outputs)
    y = ops.reshape(ops.transpose(y, (2, 0, 3, 1, 4)), (*size, -1, products[0].shape[-1]))
    return y[: axes[0].outputs, : axes[1].outputs]


def _times(a: np.ndarray, b: np.ndarray, x: Tensor) -> Tensor:
    """Multiply x from the left by the Kronecker product, with its later axes as one."""
    matrix = np.kron(a, b).astype(dtype_of(x))
    return ops.matmul(matrix, ops.reshape(x, (matrix.shape[1], -1)))


# The same by our own kernel.


def _transform_by_kernel(image: Tensor, pairs: list[_Pair]) -> list[Tensor]:
    from keras_capsnet.ops.fast.kernel import op

    linear = op.Transform(image.shape[0] * image.shape[1], pairs, op.thread_count())
    return list(op.transform(linear, ops.reshape(image, (linear.pixels, -1))))


def _back_by_kernel(products: list[Tensor], axes: tuple[Axis, Axis]) -> Tensor:
    from keras_capsnet.ops.fast.kernel import op

    size = [axis.outputs for axis in axes]
    places = [np.arange(x.tiles * x.outputs).reshape(x.tiles, -1).T for x in map(tiling, axes)]
    pixels = _tiles(places[0], places[1], size)
    pairs = [(a.output.T, b.output.T, pixels) for a, b in _pieces(axes)]
    flat = [ops.reshape(each, (each.shape[0] * pixels.shape[-1], -1)) for each in products]
    image = op.transposed(op.Transform(math.prod(size), pairs, op.thread_count()), flat)
    return ops.reshape(image, (*size, -1, products[0].shape[-1]))
