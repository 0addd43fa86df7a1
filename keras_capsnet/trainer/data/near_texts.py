"""Finding texts and sequences that are nearly equal, by MinHash (Broder, 1997).

A sample is a set of shingles: its pairs of words, or its runs of a few letters. Its sketch has the
least of them under each of 64 hashes. Two sketches agree about as often as their sets overlap.
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from keras_capsnet.data.samples import digests_of
from keras_capsnet.trainer.data.duplicates import Marks

_HASHES = 64
_FACTORS = np.random.RandomState(0).randint(2**62, size=_HASHES + 1, dtype="uint64") * 2 + 1
# With fewer samples than this, what most of them share may still be a copy.
_MANY = 20
# Samples that differ in no more than this share of their hashes are variants of one.
_VARIANTS = 0.2


def shingles(tokens: np.ndarray, length: int) -> np.ndarray:
    """Return a number for each run of that many `tokens`, which are numbers themselves."""
    padded = np.pad(tokens.astype("uint64"), (0, max(length - len(tokens), 0)))
    powers = _FACTORS[-1] ** np.arange(length, dtype="uint64")
    return np.asarray(sliding_window_view(padded, length) @ powers)


def marks_of(contents: Sequence[bytes], sets: Sequence[np.ndarray]) -> Marks:
    """Return the marks of samples, from what equal ones share and from their shingles."""
    least = np.zeros((len(sets), _HASHES), "<u4")
    for row, own in zip(least, sets, strict=True):
        mixed = own * _FACTORS[-1]
        row[:] = ((mixed ^ mixed >> np.uint64(29))[:, None] * _FACTORS[:-1]).min(axis=0) >> 32
    blank = Marks.exact(np.zeros((len(sets), 0)))
    sketches = least.view("int8").reshape(blank.sketches.shape)
    return blank._replace(digests=digests_of(contents), sketches=sketches)


def near_pairs(marks: Marks, overlap: float) -> np.ndarray:
    """Return pairs of rows, as (2, pairs), whose sets share at least that much of their union.

    What most samples have, such as a primer or a letterhead, does not count, unless it is
    nearly all that they have.
    """
    least = np.ascontiguousarray(marks.sketches).reshape(-1, 4 * _HASHES).view("<u4")
    is_own = np.ones(least.shape, bool)
    candidates = []
    for number, values in enumerate(least.T):
        _, first, bucket, counts = np.unique(values, True, True, True)
        is_own[:, number] = counts[bucket] <= max(len(values) / 2, _MANY)
        order = np.argsort(values, kind="stable")
        for a, b in ((first[bucket], np.arange(len(values))), (order[:-1], order[1:])):
            is_pair = (a != b) & (values[a] == values[b])
            candidates.append(a[is_pair] * len(values) + b[is_pair])
    found = [np.zeros((2, 0), int)]
    distinct = np.unique(np.concatenate(candidates))
    for some in np.array_split(distinct, len(distinct) // 2**16 + 1):
        a, b = np.divmod(some, max(len(least), 1))
        differs = least[a] != least[b]
        counted = is_own[a] | is_own[b]
        is_near = (differs & counted).sum(axis=1) <= (1 - overlap) * counted.sum(axis=1)
        found.append(np.stack([a, b])[:, is_near | (differs.mean(axis=1) <= _VARIANTS)])
    return np.concatenate(found, axis=1)
