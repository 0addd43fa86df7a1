"""Finding samples that were cut from one recording, image or stack, by their values alone.

Windows and tiles that overlap repeat each other's values along a line. Slices and frames do not,
but each looks like the next.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from keras_capsnet.trainer.data.duplicates import Marks, sketches_of
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.utils.text import in_natural_order

# A line's start is looked up by whether it bends up or down at each of so many steps.
_FEWEST_BENDS, _MOST_BENDS = 14, 30
# A start with fewer distinct values than this may recur by chance.
_DISTINCT = 10
# What rounding may change of a slope, once each window is on a scale of its own.
_ROUNDING = 0.03
# No more places are tried for one line's start, and no more values are searched at once.
_TRIES, _CHUNK = 32, 2**22

# With fewer neighbours than this, they may all look alike by chance.
_FEWEST_NEIGHBOURS = 16


class Trace(NamedTuple):
    """What one sample is searched by, taken at its own size."""

    #: For each axis, the values along it through the sample's middle.
    lines: tuple[np.ndarray, ...]
    #: As in `Marks`. Only a sample of two axes has one that is not blank.
    sketch: np.ndarray


def traces_of(samples: np.ndarray, marks: Marks) -> list[Trace]:
    """Return the traces of (n, ..., channels)."""
    _, *size, channels = samples.shape
    lines = []
    for axis in range(len(size)):
        middle = [slice(None) if other == axis else side // 2 for other, side in enumerate(size)]
        lines.append(samples[(slice(None), *middle, channels // 2)].copy())
    sketches = marks.sketches
    if len(size) == 2 and samples.dtype != np.uint8:
        sketches = sketches_of(samples / (samples.std() / 255 or 1))
    return list(map(Trace, zip(*lines, strict=True), sketches))


def overlapping(traces: Sequence[Trace]) -> np.ndarray:
    """Return pairs of rows, as (2, pairs), of which the second begins within the first."""
    pairs = [np.zeros((2, 0), int)]
    for lines in zip(*(trace.lines for trace in traces), strict=True):
        lengths = pd.Series(list(map(len, lines)))
        for length, rows in lengths.groupby(lengths).indices.items():
            if length >= 2 * _FEWEST_BENDS and len(rows) > 1:
                pairs.append(rows[_continued(np.array([lines[row] for row in rows], "float32"))])
    return np.concatenate(pairs, axis=1)


def _continued(lines: np.ndarray) -> np.ndarray:
    """Return the pairs among lines of one length."""
    count, length = lines.shape
    bends = int(np.clip(length // 4 - 2, _FEWEST_BENDS, _MOST_BENDS))
    starts = lines[:, : bends + 2]
    is_varied = (np.diff(np.sort(starts), axis=1) > 0).sum(axis=1) >= _DISTINCT
    codes = _codes(starts, bends)[:, 0]
    wanted = pd.DataFrame({"code": codes, "second": range(count)})[is_varied]

    # The more lines there are, the more codes are equal by chance. So they are sifted in bulk.
    pairs = [np.zeros((2, 0), int)]
    is_periodic = np.zeros(count, bool)
    step = max(_CHUNK // length, 1)
    for top in range(0, count, step):
        later = _codes(lines[top : top + step, 1:], bends)
        repeats = np.sum(later == codes[top : top + step, None], axis=1)
        is_periodic[top : top + step] = repeats > 2
        is_wanted = pd.Series(later.ravel()).isin(wanted["code"]).to_numpy()
        first, offset = np.nonzero(is_wanted.reshape(later.shape))
        found = pd.DataFrame({"code": later[first, offset], "first": first + top, "at": offset + 1})
        found = found.groupby("code").head(_TRIES).merge(wanted, on="code")
        for at, own in found[found["first"] != found["second"]].groupby("at"):
            pair = own[["first", "second"]].to_numpy().T
            pairs.append(pair[:, _are_equal(lines[pair[0], at:], lines[pair[1], :-at])])
    linked = np.concatenate(pairs, axis=1)
    return linked[:, ~is_periodic[linked[1]]]  # A steady hum continues any other.


def _codes(lines: np.ndarray, bends: int) -> np.ndarray:
    """Return a number for each stretch. Shifting and scaling the values leave it alone."""
    slopes = np.diff(lines, axis=1)
    rounding = 1e-3 * (np.abs(slopes[:, 1:]) + np.abs(slopes[:, :-1]))
    is_up = np.diff(slopes, axis=1) > rounding
    codes = np.zeros((len(lines), is_up.shape[1] - bends + 1), "uint32")
    for bend in range(bends):
        codes <<= 1
        codes |= is_up[:, bend : bend + codes.shape[1]]
    return codes


def _are_equal(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return which lines have the same slopes, up to their scale."""
    slopes = [np.diff(each, axis=1).astype("float64") for each in (one, other)]
    a, b = (each / (np.linalg.norm(each, axis=1, keepdims=True) + 1e-300) for each in slopes)
    is_close = np.abs(a - b) <= _ROUNDING * np.abs(a)
    return np.asarray((is_close.mean(axis=1) > 0.9) & (np.linalg.norm(a - b, axis=1) < _ROUNDING))


def in_series(manifest: Manifest, traces: Sequence[Trace]) -> np.ndarray:
    """Return pairs of neighbours, as (2, pairs), if most look more alike than other samples do."""
    sketches = np.array([trace.sketch.ravel() for trace in traces], "float32")
    sketches /= np.linalg.norm(sketches, axis=1, keepdims=True) + 1e-6
    near, far = [np.zeros((2, 0), int)], [np.zeros((2, 0), int)]
    for rows in _runs(manifest):
        sketches[rows] -= sketches[rows].mean(axis=0)  # What all of a class share says nothing.
        near.append(np.stack([rows[:-1], rows[1:]]))
        far.append(np.stack([rows, np.roll(rows, len(rows) // 2)]))
    sketches /= np.linalg.norm(sketches, axis=1, keepdims=True) + 1e-6
    neighbours = np.concatenate(near, axis=1)
    if neighbours.shape[1] < _FEWEST_NEIGHBOURS:
        return near[0]
    likeness, usual = (
        np.einsum("ij,ij->i", *sketches[np.concatenate(pairs, axis=1)]) for pairs in (near, far)
    )
    if np.mean(likeness > np.quantile(usual, 0.95)) < 0.6:
        return near[0]
    return neighbours[:, likeness > (np.median(likeness) + 2 * np.median(usual)) / 3]


def _runs(manifest: Manifest) -> list[np.ndarray]:
    """Return the rows of each class in each folder, in the order of their names."""
    names = manifest["name"]
    places = {name: place for place, name in enumerate(in_natural_order(names))}
    table = pd.DataFrame({"place": [places[name] for name in names], "given": manifest["given"]})
    table["folder"] = pd.factorize(np.array([x.rpartition("/")[0] for x in names], object))[0]
    table["label"] = 0 if manifest.shared("mask_form") else pd.factorize(manifest["label"])[0]
    runs = table.sort_values("place").groupby(["given", "folder", "label"])
    return [own.index.to_numpy() for _, own in runs if len(own) >= 6]
