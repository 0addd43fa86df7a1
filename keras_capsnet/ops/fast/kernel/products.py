"""Stacks of matrix products, for Toom-Cook's convolution when oneDNN is off.

TensorFlow's own kernel for them then takes three times as long.
"""

import numpy as np

from keras_capsnet.ops.fast.kernel.lanes import (
    LANES,
    Vectors,
    empty,
    inlined,
    spread,
    transpose,
    vectors,
)
from keras_capsnet.ops.fast.kernel.threads import in_parallel, recycled, shares


def multiply(a: np.ndarray, b: np.ndarray, turn_a: bool, turn_b: bool, threads: int) -> np.ndarray:
    """Return a @ b for two stacks of matrices. Either may be transposed first.

    The sizes of b that do not count samples must be multiples of 32.
    """
    rows, inner = a.shape[:0:-1] if turn_a else a.shape[1:]
    steps = (1, rows) if turn_a else (inner, 1)
    columns = b.shape[1 if turn_b else 2]
    out = recycled(len(a), rows, columns // LANES, LANES)
    left = a.reshape(len(a), rows * inner)
    right = b.reshape(*b.shape[:2], b.shape[2] // LANES, LANES)
    left.flags.writeable = right.flags.writeable = False  # Or Numba would compile for each case.
    calls = [
        (
            left[own],
            steps,
            right[own],
            turn_b,
            empty(2, inner, LANES),
            empty(LANES, LANES),
            out[own],
        )
        for own in shares(len(a), threads)
    ]
    in_parallel(_multiply, calls)
    return out.reshape(len(a), rows, columns)


def _multiply(
    a: np.ndarray,
    steps: tuple[int, int],
    b: np.ndarray,
    turn_b: bool,
    strips: np.ndarray,
    tile: np.ndarray,
    out: np.ndarray,
) -> None:
    """Copy two vectors' width of b into `strips`, which stay in the cache while a passes by."""
    left, right, rows = vectors(strips)[0], vectors(strips)[1], out.shape[1]
    for number in range(len(a)):
        x, y = a[number], vectors(out)[number]
        for column in range(0, out.shape[2], 2):
            _copy_strip(vectors(b)[number], column, turn_b, vectors(tile), left)
            _copy_strip(vectors(b)[number], column + 1, turn_b, vectors(tile), right)
            for r0 in range(0, rows, 4):  # Past the last row, that row is computed again.
                r1, r2, r3 = min(r0 + 1, rows - 1), min(r0 + 2, rows - 1), min(r0 + 3, rows - 1)
                x0, x1, x2, x3 = (
                    x[r0 * steps[0] :],
                    x[r1 * steps[0] :],
                    x[r2 * steps[0] :],
                    x[r3 * steps[0] :],
                )
                l0 = l1 = l2 = l3 = m0 = m1 = m2 = m3 = spread(0)
                for k in range(len(left)):
                    at = np.uint64(k * steps[1])
                    p = left[k]
                    q = right[k]
                    l0, l1, l2, l3 = (
                        l0 + x0[at] * p,
                        l1 + x1[at] * p,
                        l2 + x2[at] * p,
                        l3 + x3[at] * p,
                    )
                    m0, m1, m2, m3 = (
                        m0 + x0[at] * q,
                        m1 + x1[at] * q,
                        m2 + x2[at] * q,
                        m3 + x3[at] * q,
                    )
                y[r0, column], y[r1, column], y[r2, column], y[r3, column] = l0, l1, l2, l3
                column_after = column + 1
                y[r0, column_after], y[r1, column_after] = m0, m1
                y[r2, column_after], y[r3, column_after] = m2, m3


@inlined
def _copy_strip(b: Vectors, column: int, is_turned: bool, tile: Vectors, strip: Vectors) -> None:
    if not is_turned:
        for k in range(len(strip)):
            strip[k] = b[k, column]
        return
    for block in range(b.shape[1]):
        for lane in range(LANES):
            tile[lane] = b[column * LANES + lane, block]
        transpose(tile, strip[block * LANES :])
