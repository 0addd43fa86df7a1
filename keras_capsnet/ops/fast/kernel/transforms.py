"""Toom-Cook's transforms, A X Bᵀ for each tile X of an image, straight from the image's pixels.

Stock ops copy the tiles out, and multiply them by the Kronecker product of A and B. That takes
twice the memory traffic and five times the arithmetic.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_capsnet.ops.fast.kernel.lanes import LANES, Vector, empty, flat, inlined, spread, vectors
from keras_capsnet.ops.fast.kernel.threads import in_parallel, recycled, shares

# The longest side of a tile. That many vectors stay in registers.
_SIDE = 10

# The rows are taken in strips of this many vectors, so that a tile stays in the cache.
_STRIP = 64

# Waking a thread takes about as long as transforming this many numbers.
_WORK_OF_A_THREAD = 200_000


class Transform(NamedTuple):
    """A linear map from an image, as rows of pixels, to one array for each of its `pieces`.

    A piece is A (P, a), B (Q, b), and each tile's pixels as (a, b, tiles), with −1 for padding. Its
    array is (P·Q·tiles, columns). The columns must fill whole vectors.
    """

    pixels: int
    pieces: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]]
    threads: int

    def forward(self, image: np.ndarray) -> list[np.ndarray]:
        """Return each piece's array."""
        found = []
        for a, b, pixels in self.pieces:
            rows = _numbered(len(a), len(b), pixels.shape[-1])
            found.append(recycled(rows.size, image.shape[1]))
            self._run(a, b, image, pixels, found[-1], rows, np.zeros(rows.size, bool))
        return found

    def transposed(self, *arrays: np.ndarray) -> np.ndarray:
        """Apply the map's transpose, which adds the pieces up into one image."""
        image = recycled(self.pixels, arrays[0].shape[1])
        is_written = np.zeros(self.pixels, bool)
        for (a, b, pixels), array in zip(self.pieces, arrays, strict=True):
            rows = _numbered(len(a), len(b), pixels.shape[-1])
            self._run(a.T, b.T, array, rows, image, pixels, is_written)
            is_written[pixels[pixels >= 0]] = True
        image[~is_written] = 0
        return image

    def _run(
        self,
        a: np.ndarray,
        b: np.ndarray,
        source: np.ndarray,
        source_rows: np.ndarray,
        target: np.ndarray,
        target_rows: np.ndarray,
        is_written: np.ndarray,
    ) -> None:
        """Write A X Bᵀ to the rows of `target`, but add it to those that have been written."""
        blocks = source.shape[1] // LANES
        source = np.ascontiguousarray(source).reshape(len(source), blocks, LANES)
        source.flags.writeable = False  # Or Numba would compile for each case.
        halfway = _numbered(a.shape[1], len(b))
        first = _Stage(_filled(b, 0), _filled(source_rows.transpose(2, 0, 1), -1), halfway)
        second = _Stage(_filled(a, 0), _filled(halfway.T, -1), np.ascontiguousarray(target_rows.T))
        adds = np.ones(second.targets.shape, bool)
        adds.flat[np.unique(second.targets, return_index=True)[1]] = False
        given = (source, first, second, adds | is_written[second.targets])
        count = max(min(self.threads, target.size // _WORK_OF_A_THREAD), 1)
        vectored = target.reshape(len(target), blocks, LANES)
        # One more vector in each strip keeps them out of each other's places in the cache.
        calls = [
            (*given, empty(halfway.size, _STRIP + 1, LANES), vectored, own.start, own.stop)
            for own in shares(blocks, count)
        ]
        in_parallel(_transform, calls)


class _Stage(NamedTuple):
    """Multiplies each line of a tile by `matrix`. A line is given as the rows that hold it."""

    matrix: np.ndarray
    sources: np.ndarray
    targets: np.ndarray


def _numbered(*shape: int) -> np.ndarray:
    return np.arange(np.prod(shape)).reshape(shape)


def _filled(array: np.ndarray, value: int) -> np.ndarray:
    """Lengthen the last axis to `_SIDE`."""
    filled = np.full((*array.shape[:-1], _SIDE), value, "int64" if value else "float32")
    filled[..., : array.shape[-1]] = array
    return filled


def _transform(
    source: np.ndarray,
    first: _Stage,
    second: _Stage,
    adds: np.ndarray,
    halfway: np.ndarray,
    target: np.ndarray,
    begin: int,
    end: int,
) -> None:
    """Transform the vectors from `begin` to `end` of each row: along a tile's rows, then down."""
    for start in range(begin, end, _STRIP):
        size = min(_STRIP, end - start)
        for tile in range(len(adds)):
            for i in range(len(first.targets)):
                for n in range(size):
                    line = _line(source, first.sources[tile, i], start + n)
                    for q, row in enumerate(first.targets[i]):
                        vectors(halfway)[row, n] = _dot(flat(first.matrix[q]), line)
            for q in range(len(second.sources)):
                for n in range(size):
                    line = _line(halfway, second.sources[q], n)
                    for p, row in enumerate(second.targets[tile, q]):
                        if row >= 0:
                            y = flat(vectors(target)[row])
                            total = _dot(flat(second.matrix[p]), line)
                            y[start + n] = y[start + n] + total if adds[tile, q, p] else total


@inlined
def _line(x: np.ndarray, rows: np.ndarray, n: int) -> Any:
    """Return the n-th vector of each of ten rows."""

    def at(k: int) -> Vector:
        return vectors(x)[rows[k], np.uint64(n)] if rows[k] >= 0 else spread(0)

    return at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7), at(8), at(9)


@inlined
def _dot(w: Any, x: Any) -> Vector:
    first = w[0] * x[0] + w[1] * x[1] + w[2] * x[2] + w[3] * x[3] + w[4] * x[4]
    return first + (w[5] * x[5] + w[6] * x[6] + w[7] * x[7] + w[8] * x[8] + w[9] * x[9])
