"""The predictions û(j|i) = W(ij) u(i) of one input i, and their gradients, inside the kernel.

w is (j, i or 1, n, chunk, CHUNK), and u holds the inputs' vectors end to end.
"""

from typing import Any

import numpy as np

from keras_capsnet.ops.fast.kernel.lanes import (
    LANES,
    Vector,
    Vectors,
    flat,
    inlined,
    spread,
    transpose,
    vectors,
)

#: An input's dimensions are taken in chunks of this many, which stay in registers.
CHUNK = 8


@inlined
def predict(w: np.ndarray, u: Vectors, i: int, u_hat: Vectors, adds: bool) -> None:
    """Write û(j|i) for all j to `u_hat`, or add it to that."""
    own = min(i, w.shape[1] - 1)
    chunks = w.shape[3]
    dim = u_hat.shape[1]
    for chunk in range(chunks):
        x = _chunk(flat(u), (i * chunks + chunk) * CHUNK)
        for j in range(u_hat.shape[0]):
            matrix, row = flat(w[j, own]), flat(u_hat[j])
            for n in range(dim):
                total = _dot(_chunk(matrix, (n * chunks + chunk) * CHUNK), x)
                row[n] = total + row[n] if adds or chunk else total


@inlined
def back_through_predictions(
    w: np.ndarray,
    u: np.ndarray,
    i: int,
    d_u_hat: np.ndarray,
    listed: np.ndarray,
    tile: np.ndarray,
    d_w: np.ndarray,
) -> None:
    """dW(ij) += dû(j|i) u(i)ᵀ over the lanes, and du(i) = Σ W(ij)ᵀ dû(j|i) in the place of u(i).

    `listed` is `d_u_hat` as one list, filled up to whole tiles.
    """
    own = min(i, w.shape[1] - 1)
    chunks = w.shape[3]
    nothing = spread(0)
    for block in range(len(listed) // LANES):
        transpose(vectors(listed)[block * LANES :], vectors(tile))  # Each vector is of one sample.
        for chunk in range(chunks):
            sums, x = flat(vectors(d_w)[own, chunk, block]), flat(u[(i * chunks + chunk) * CHUNK])
            totals = _chunk(sums, 0)
            for lane in range(LANES):
                totals = _add_multiples(totals, _chunk(x, lane, LANES), vectors(tile)[lane])
            _store(sums, 0, totals)
    for chunk in range(chunks):
        totals = (nothing, nothing, nothing, nothing, nothing, nothing, nothing, nothing)
        for j in range(d_u_hat.shape[0]):
            matrix, row = flat(w[j, own]), flat(vectors(d_u_hat)[j])
            for n in range(d_u_hat.shape[1]):
                weights = _chunk(matrix, (n * chunks + chunk) * CHUNK)
                totals = _add_multiples(totals, weights, row[n])
        _store(flat(vectors(u)), (i * chunks + chunk) * CHUNK, totals)


def collect(shares: np.ndarray, first: int, last: int, d_w: np.ndarray) -> None:
    """Add the threads' `shares` of dW up into `d_w`, for the inputs from `first` to `last`."""
    parents, _, dim, chunks, _ = d_w.shape
    parts = vectors(shares)  # (threads, i, chunk, blocks of j·n, CHUNK)
    for i in range(first, last):
        for chunk in range(chunks):
            totals = flat(parts[0, i, chunk])
            for thread in range(1, len(shares)):
                part = flat(parts[thread, i, chunk])
                for row in range(parts.shape[3] * CHUNK):
                    totals[row] += part[row]
            numbers = flat(shares[0, i, chunk])
            for j in range(parents):
                for n in range(dim):
                    block, lane = divmod(j * dim + n, LANES)
                    weights = _chunk(numbers, block * CHUNK * LANES + lane, LANES)
                    _store(flat(d_w[j, i, n, chunk]), 0, weights)


# A chunk is a tuple, so that the compiler keeps it in registers.


@inlined
def _chunk(x: Any, at: int, step: int = 1) -> Any:
    first = (x[at], x[at + step], x[at + 2 * step], x[at + 3 * step])
    return (*first, x[at + 4 * step], x[at + 5 * step], x[at + 6 * step], x[at + 7 * step])


@inlined
def _store(x: Any, at: int, chunk: Any) -> None:
    x[at], x[at + 1], x[at + 2], x[at + 3], x[at + 4], x[at + 5], x[at + 6], x[at + 7] = chunk


@inlined
def _dot(w: Any, x: Any) -> Vector:
    first = w[0] * x[0] + w[1] * x[1] + w[2] * x[2] + w[3] * x[3]
    return first + w[4] * x[4] + w[5] * x[5] + w[6] * x[6] + w[7] * x[7]


@inlined
def _add_multiples(t: Any, w: Any, x: Vector) -> Any:
    first = (t[0] + w[0] * x, t[1] + w[1] * x, t[2] + w[2] * x, t[3] + w[3] * x)
    return (*first, t[4] + w[4] * x, t[5] + w[5] * x, t[6] + w[6] * x, t[7] + w[7] * x)
