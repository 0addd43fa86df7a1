"""Convolution by Toom-Cook (Winograd) products.

Along one axis, m outputs of an r-tap filter g over data d take n = m + r - 1 multiplications
instead of m·r. With V(k) the n×k Vandermonde matrix of any n distinct points,

    y = V(m)ᵀ [(V(r) g) ⊙ (V(n)⁻ᵀ d)].

A strided filter is a sum of unstrided ones, one for each phase of the stride, and their
matrices stack. For the paper's primary capsules that makes 19 products an axis instead of 54.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from keras import name_scope, ops

from keras_capsnet.aliases import Tensor
from keras_capsnet.ops.fast.derived import derive
from keras_capsnet.ops.geometry import Axis, gather_pixels
from keras_capsnet.ops.vectors import dtype_of, widen

# Rounding error doubles with every two further points. Longer axes are covered with tiles,
# and longer filters are cut into pieces.
_MAX_POINTS = 10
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


def _pieces(axis: Axis) -> list[np.ndarray]:
    """Split the taps into short unstrided filters."""
    phases = [np.arange(p, axis.taps, axis.stride) for p in range(min(axis.stride, axis.taps))]
    return [piece for taps in phases for piece in np.array_split(taps, -(-len(taps) // _MAX_TAPS))]


@dataclass(frozen=True, eq=False)
class Tiling:
    """The float64 matrices for one tile of one axis."""

    data: np.ndarray  # (products, pixels that the tile reads)
    kernel: np.ndarray  # (products, taps)
    output: np.ndarray  # (outputs of the tile, products)
    windows: np.ndarray  # (tiles, pixels that the tile reads)

    @property
    def products(self) -> int:
        return len(self.data)

    @property
    def tiles(self) -> int:
        return len(self.windows)


@cache
def tiling(axis: Axis) -> Tiling:
    """Cover `axis` with the fewest equal tiles that keep the rounding error small."""
    pieces = _pieces(axis)
    tiles = -(-axis.outputs // (_MAX_POINTS + 1 - max(map(len, pieces))))
    m = -(-axis.outputs // tiles)
    span = (m - 1) * axis.stride + axis.taps
    data, kernel, output = [], [], []
    for taps in pieces:
        n = m + len(taps) - 1
        pixels = taps[0] + axis.stride * np.arange(n)
        data.append(np.linalg.inv(_vandermonde(n, n)).T @ np.eye(span)[pixels])
        kernel.append(_vandermonde(n, len(taps)) @ np.eye(axis.taps)[taps])
        output.append(_vandermonde(n, m).T)
    windows = axis.windows(span, m * axis.stride, tiles)
    return Tiling(np.vstack(data), np.vstack(kernel), np.hstack(output), windows)


def _on_both_axes(rows: np.ndarray, columns: np.ndarray, x: Tensor) -> Tensor:
    """Multiply the first two axes of x, which is (h, w, n), by one matrix each."""
    left, right = (ops.convert_to_tensor(m.astype(dtype_of(x))) for m in (rows, columns))

    def along_rows(t: Tensor, width: int) -> Tensor:
        product = ops.matmul(left, ops.reshape(t, (rows.shape[1], -1)))
        return ops.reshape(product, (len(rows), width, -1))

    # One plain product is faster than a batch of them, so it gets the larger operand.
    if len(rows) > rows.shape[1]:
        return along_rows(ops.matmul(right, x), len(columns))
    return ops.matmul(right, along_rows(x, columns.shape[1]))


@dataclass(frozen=True)
class _KernelTransform:
    rows: Tiling
    columns: Tiling

    def __call__(self, kernel: Tensor) -> Tensor:
        taps = (self.rows.kernel.shape[1], self.columns.kernel.shape[1])
        flat = ops.reshape(widen(kernel), (*taps, -1))
        transformed = _on_both_axes(self.rows.kernel, self.columns.kernel, flat)
        return ops.reshape(transformed, (-1, *kernel.shape[-2:]))


def toom_cook_conv(x: Tensor, kernel: Tensor, axes: tuple[Axis, Axis]) -> Tensor:
    """Convolve x as (H, W, B, C), in float32 or wider. Return (rows, columns, B, filters)."""
    rows, columns = map(tiling, axes)
    # The scopes name the stages in a profile.
    with name_scope("data_transform"):
        data = _data_transform(widen(x), axes)
    with name_scope("kernel_transform"):
        weights = derive(_KernelTransform(rows, columns), kernel)
    with name_scope("products"):
        products = ops.matmul(data, weights)
    with name_scope("output_transform"):
        return _output_transform(products, axes)


def _data_transform(x: Tensor, axes: tuple[Axis, Axis]) -> Tensor:
    """Turn (H, W, B, C) into (products, tiles·B, C)."""
    rows, columns = map(tiling, axes)
    height, width, _, channels = x.shape
    x = ops.reshape(x, (height, width, -1))
    if rows.tiles == columns.tiles == 1:
        # Padding and cropping cost nothing when they are part of the matrices.
        matrices = [
            p.data @ (np.arange(axis.size) == p.windows.T)
            for p, axis in zip((rows, columns), axes, strict=True)
        ]
    else:
        matrices = [rows.data, columns.data]
        x = gather_pixels(x, rows.windows.T[:, None, :, None], columns.windows.T[None, :, None, :])
        x = ops.reshape(x, (rows.data.shape[1], columns.data.shape[1], -1))
    data = _on_both_axes(matrices[0], matrices[1], x)
    return ops.reshape(data, (rows.products * columns.products, -1, channels))


def _output_transform(products: Tensor, axes: tuple[Axis, Axis]) -> Tensor:
    """Turn (products, tiles·B, filters) into (rows, columns, B, filters)."""
    rows, columns = map(tiling, axes)
    height, width, filters = len(rows.output), len(columns.output), products.shape[-1]
    y = ops.reshape(products, (rows.products, columns.products, -1))
    y = _on_both_axes(rows.output, columns.output, y)
    y = ops.reshape(y, (height, width, rows.tiles, columns.tiles, -1))
    y = ops.transpose(y, (2, 0, 3, 1, 4))
    y = ops.reshape(y, (rows.tiles * height, columns.tiles * width, -1, filters))
    return y[: axes[0].outputs, : axes[1].outputs]
