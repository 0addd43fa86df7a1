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
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from keras import name_scope, ops

from keras_capsnet import _compat
from keras_capsnet.ops.device import in_keras_step_on_cpu
from keras_capsnet.ops.fast.derived import derive
from keras_capsnet.ops.geometry import Axis, gather_groups
from keras_capsnet.ops.vectors import add_all, dtype_of, widen
from keras_capsnet.utils.aliases import Shape, Tensor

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


def toom_cook_conv(x: Tensor, kernel: Tensor, axes: tuple[Axis, Axis]) -> Tensor:
    """Convolve x as (H, W, B, C), in float32 or wider. Return (rows, columns, B, filters)."""
    rows, columns = map(tiling, axes)
    pairs, (channels, filters) = _pairs(rows, columns), kernel.shape[-2:]
    is_suited = dtype_of(kernel) == "float32" and channels % 32 == filters % 32 == 0
    if is_suited and in_keras_step_on_cpu():
        return _by_kernels(widen(x), ops.convert_to_tensor(kernel), axes)
    # The scopes name the stages in a profile.
    with name_scope("data_transform"):
        places = [(a.pixels[:, None, :, None], b.pixels[None, :, None, :]) for a, b in pairs]
        pixels = gather_groups(ops.reshape(widen(x), (*x.shape[:2], -1)), places)
        data = _times([np.kron(a.data, b.data) for a, b in pairs], pixels)
    with name_scope("kernel_transform"):
        weights = derive(_KernelTransform(rows, columns), kernel)
    with name_scope("products"):
        products = [
            ops.matmul(ops.reshape(d, (w.shape[0], -1, channels)), w)
            for d, w in zip(data, weights, strict=True)
        ]
    with name_scope("output_transform"):
        y = add_all(_times([np.kron(a.output, b.output) for a, b in pairs], products))
        y = ops.reshape(y, (rows.outputs, columns.outputs, rows.tiles, columns.tiles, -1))
        size = (rows.tiles * rows.outputs, columns.tiles * columns.outputs)
        y = ops.reshape(ops.transpose(y, (2, 0, 3, 1, 4)), (*size, -1, filters))
        return y[: axes[0].outputs, : axes[1].outputs]


@dataclass(frozen=True)
class _KernelTransform:
    rows: Tiling
    columns: Tiling

    def __call__(self, kernel: Tensor) -> list[Tensor]:
        pairs, (*size, channels, filters) = _pairs(self.rows, self.columns), kernel.shape
        flat = ops.reshape(widen(kernel), (*(1, *size)[-2:], -1))  # A sequence's is one row.
        taps = gather_groups(flat, [(a.taps[:, None], b.taps) for a, b in pairs])
        transformed = _times([np.kron(a.kernel, b.kernel) for a, b in pairs], taps)
        return [ops.reshape(each, (-1, channels, filters)) for each in transformed]


def _by_kernels(x: Tensor, kernel: Tensor, axes: tuple[Axis, Axis]) -> Tensor:
    """Take the same four stages, with our own kernels where they are faster than stock ops."""
    from keras_capsnet.ops.fast.kernel import op  # Numba takes a moment to import.

    rows, columns = map(tiling, axes)
    pairs, (channels, filters) = _pairs(rows, columns), kernel.shape[-2:]
    sizes, taps, outputs = zip(*((x.size, x.taps, x.outputs) for x in axes), strict=True)

    def linear(shape: Shape, pieces: Sequence[tuple[np.ndarray, ...]]) -> op.Transform:
        listed = [(a, b, _pixel_numbers(down, across, shape)) for a, b, down, across in pieces]
        return op.Transform(math.prod(shape), listed, op.thread_count())

    with name_scope("data_transform"):
        to_data = linear(sizes, [(a.data, b.data, a.pixels, b.pixels) for a, b in pairs])
        data = op.transform(to_data, ops.reshape(x, (to_data.pixels, -1)))
    with name_scope("kernel_transform"):
        pieces = [(a.kernel, b.kernel, a.taps[:, None], b.taps[:, None]) for a, b in pairs]
        weights = op.transform(linear(taps, pieces), ops.reshape(kernel, (-1, channels * filters)))
    with name_scope("products"):
        matmul, products = ops.matmul if _compat.has_onednn() else op.matmul, []
        for d, w in zip(data, weights, strict=True):
            w = ops.reshape(w, (-1, channels, filters))
            product = matmul(ops.reshape(d, (w.shape[0], -1, channels)), w)
            products.append(ops.reshape(product, (d.shape[0], -1)))
    with name_scope("output_transform"):
        tiles = [np.arange(x.tiles * x.outputs).reshape(x.tiles, -1).T for x in (rows, columns)]
        from_output = linear(outputs, [(a.output.T, b.output.T, *tiles) for a, b in pairs])
        return ops.reshape(op.transposed(from_output, products), (*outputs, -1, filters))


def _pixel_numbers(rows: np.ndarray, columns: np.ndarray, shape: Shape) -> np.ndarray:
    """Combine each axis's (n, tiles) into (n, n, tiles). A place off the image is −1."""
    rows, columns = rows[:, None, :, None], columns[None, :, None, :]
    inside = (rows >= 0) & (rows < shape[0]) & (columns >= 0) & (columns < shape[1])
    numbers = np.where(inside, rows * shape[1] + columns, -1)
    return numbers.reshape(*numbers.shape[:2], -1)


def _pairs(rows: Tiling, columns: Tiling) -> list[tuple[Piece, Piece]]:
    return list(itertools.product(rows.pieces, columns.pieces))


def _times(matrices: list[np.ndarray], tensors: list[Tensor]) -> list[Tensor]:
    """Multiply each tensor by its matrix from the left, with its later axes as one."""
    return [
        ops.matmul(matrix.astype(dtype_of(x)), ops.reshape(x, (matrix.shape[1], -1)))
        for matrix, x in zip(matrices, tensors, strict=True)
    ]
