"""Moving numbers between an array's rows and the lanes of vectors, one row to a lane.

`rows` has each lane's row, counted from 1. A lane with 0 reads zeros, and writes nothing.
"""

import numpy as np

from keras_capsnet.ops.fast.kernel.lanes import LANES, flat, inlined, spread, transpose, vectors


@inlined
def is_empty(rows: np.ndarray) -> bool:
    """Return whether no lane has a row."""
    any_row = 0
    for lane in range(LANES):
        any_row |= rows[lane]
    return any_row == 0


@inlined
def read_rows(source: np.ndarray, rows: np.ndarray, lanes: np.ndarray) -> None:
    """Copy from `source` (rows, columns) to the first vectors of `lanes`."""
    target = flat(lanes)
    for lane in range(LANES):
        row = rows[lane] - 1
        for column in range(source.shape[1]):
            target[column * LANES + lane] = source[row, column] if row >= 0 else 0


@inlined
def write_rows(lanes: np.ndarray, rows: np.ndarray, target: np.ndarray) -> None:
    """Copy from the first vectors of `lanes` to `target` (rows, columns)."""
    source = flat(lanes)
    for lane in range(LANES):
        row = rows[lane] - 1
        for column in range(target.shape[1] if row >= 0 else 0):
            target[row, column] = source[column * LANES + lane]


@inlined
def add_rows(lanes: np.ndarray, rows: np.ndarray, first: int, target: np.ndarray) -> None:
    """Add the first vectors of `lanes` to `target`, which begins at the row `first`."""
    source = flat(lanes)
    for lane in range(LANES):
        row = rows[lane] - first
        for column in range(target.shape[1] if row >= 0 else 0):
            target[row, column] += source[column * LANES + lane]


@inlined
def gather(source: np.ndarray, rows: np.ndarray, tile: np.ndarray, lanes: np.ndarray) -> None:
    """Do as `read_rows`, but a tile at a time, for a `source` of (rows, blocks, LANES)."""
    for block in range(source.shape[1]):
        for lane in range(LANES):
            row = rows[lane] - 1
            vectors(tile)[lane] = vectors(source)[row, block] if row >= 0 else spread(0)
        transpose(vectors(tile), vectors(lanes)[block * LANES :])


@inlined
def scatter(
    lanes: np.ndarray, tile: np.ndarray, rows: np.ndarray, first: int, target: np.ndarray
) -> None:
    """Do as `add_rows`, but a tile at a time, for a `target` of (rows, blocks, LANES)."""
    for block in range(target.shape[1]):
        transpose(vectors(lanes)[block * LANES :], vectors(tile))
        for lane in range(LANES):
            row = rows[lane] - first
            if row >= 0:
                vectors(target)[row, block] += vectors(tile)[lane]
