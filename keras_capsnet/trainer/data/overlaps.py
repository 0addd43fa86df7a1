"""Finding samples that were cut from one recording, image or stack, by their values alone.

Windows and tiles that overlap repeat each other's values along a line. Slices and frames do not,
but each looks like the next.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from keras_capsnet.trainer.data.duplicates import Marks, sketches_of
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.utils.text import in_natural_order

# A line's start is looked up by whether it bends up or down at each of so many steps.
_FEWEST_BENDS, _MOST_BENDS = 14, 30
_END = _FEWEST_BENDS + 2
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
    pairs += [rows[_continued(lines)] for rows, lines in _lines_by_length(traces)]
    return np.concatenate(pairs, axis=1)


def ends_of(traces: Sequence[Trace]) -> np.ndarray:
    """Return a digest of the first values of each line, and one of the last."""
    found = [np.zeros(0, "uint64")]
    for _, lines in _lines_by_length(traces):
        for side, end in enumerate((lines[:, :_END], lines[:, -_END:])):
            found.append(_digests(end[_is_varied(end)], side).ravel())
    return np.concatenate(found)


def holding(traces: Sequence[Trace], ends: np.ndarray) -> np.ndarray:
    """Mark the samples within which another begins or ends. `ends_of` gave the `ends`."""
    holds = np.zeros(len(traces), bool)
    for rows, lines in _lines_by_length(traces):
        for side, inner in enumerate((lines[:, 1:], lines[:, :-1])):
            holds[rows] |= _is_among(_digests(inner, side), ends).any(axis=1)
    return holds


def _lines_by_length(traces: Sequence[Trace]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for lines in zip(*(trace.lines for trace in traces), strict=True):
        lengths = pd.Series(list(map(len, lines)))
        for length, rows in lengths.groupby(lengths).indices.items():
            if length >= 2 * _FEWEST_BENDS:
                yield rows, np.array([lines[row] for row in rows], "float32")


def _digests(lines: np.ndarray, salt: int) -> np.ndarray:
    """Return a number for each stretch, which only equal values share."""
    bits = lines.view("uint32")
    digests = np.full((len(lines), lines.shape[1] - _END + 1), salt, "uint64")
    for step in range(_END):
        digests *= np.uint64(0x9E3779B97F4A7C15)
        digests += bits[:, step : step + digests.shape[1]]
    return digests


def _is_varied(stretches: np.ndarray) -> np.ndarray:
    return np.asarray((np.diff(np.sort(stretches), axis=1) > 0).sum(axis=1) >= _DISTINCT)


def _is_among(numbers: np.ndarray, others: Any) -> np.ndarray:
    """Unlike NumPy, pandas looks them up without sorting."""
    return np.reshape(pd.Series(numbers.ravel()).isin(others).to_numpy(), numbers.shape)


def _continued(lines: np.ndarray) -> np.ndarray:
    """Return the pairs among lines of one length."""
    count, length = lines.shape
    bends = int(np.clip(length // 4 - 2, _FEWEST_BENDS, _MOST_BENDS))
    starts = lines[:, : bends + 2]
    codes = _codes(starts, bends)[:, 0]
    wanted = pd.DataFrame({"code": codes, "second": range(count)})[_is_varied(starts)]

    # The more lines there are, the more codes are equal by chance. So they are sifted in bulk.
    pairs = [np.zeros((2, 0), int)]
    is_periodic = np.zeros(count, bool)
    step = max(_CHUNK // length, 1)
    for top in range(0, count, step):
        later = _codes(lines[top : top + step, 1:], bends)
        repeats = np.sum(later == codes[top : top + step, None], axis=1)
        is_periodic[top : top + step] = repeats > 2
        first, offset = np.nonzero(_is_among(later, wanted["code"]))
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
    slopes = [np.diff(each, axis=1) for each in (one, other)]
    a, b = (each / (np.abs(each).mean(axis=1, keepdims=True) + 1e-30) for each in slopes)
    is_close = np.abs(a - b) <= _ROUNDING * np.abs(a)
    return np.asarray((is_close.mean(axis=1) > 0.9) & (np.abs(a - b).mean(axis=1) < _ROUNDING))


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
    table = pd.DataFrame({"place": range(len(manifest)), "given": manifest["given"], "folder": 0})
    if manifest.shared("row") < 0:
        names = manifest["name"]
        places = {name: place for place, name in enumerate(in_natural_order(names))}
        table["place"] = [places[name] for name in names]
        table["folder"] = pd.factorize(np.array([x.rpartition("/")[0] for x in names], object))[0]
    table["label"] = 0 if manifest.shared("mask_form") else pd.factorize(manifest["label"])[0]
    runs = table.sort_values("place").groupby(["given", "folder", "label"])
    return [own.index.to_numpy() for _, own in runs if len(own) >= 6]
