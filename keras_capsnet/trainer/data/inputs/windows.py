"""Cutting long recordings into windows.

Windows that must stay on one side of a split get one group. `splits.py` then keeps the groups
whole, and leaves out the training windows that are too near to held-out ones.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from keras_capsnet.errors import UserError, some
from keras_capsnet.preprocessing.depth import Block
from keras_capsnet.trainer.data.inputs.recordings import Recording
from keras_capsnet.trainer.data.manifest import Manifest, joined, table_of
from keras_capsnet.utils.aliases import Shape

#: The most values in all the windows of a data set. They wait on disk, at four bytes each.
MAX_WINDOW_VALUES = 2**32

# A class's only recording is divided into up to this many stretches of time.
_STRETCHES = 10


def cut(manifest: Manifest, recordings: Sequence[Recording], window: int, hop: int) -> Manifest:
    """Return a row for each window of a signal, or for a patch around each pixel of a scene."""
    starts, marks = [], []
    for recording, span in zip(recordings, manifest["span"], strict=True):
        sizes = np.array(recording.shape[:-1])
        if len(sizes) == 1:
            starts.append(_starts(recording, span, window, hop)[:, None])
            marks += [f"{start}:{start + window}" for (start,) in starts[-1].tolist()]
        else:  # A patch stands for its middle pixel.
            middles = np.argwhere(np.ones(-(-sizes // hop))) * hop
            starts.append(middles - window // 2)
            marks += [f"{y}, {x}" for y, x in middles.tolist()]
    owners = np.repeat(np.arange(len(starts)), list(map(len, starts)))
    columns: dict[str, Any] = {name: manifest[name][owners] for name in manifest.table}
    names = [f"{name}[{mark}]" for name, mark in zip(columns["name"], marks, strict=True)]
    places = list(map(tuple, np.concatenate(starts).tolist()))
    windows = table_of(columns | {"name": names, "start": places, "window": window, "hop": hop})
    return replace(manifest, table=joined([windows, manifest.only(np.arange(0)).table]))


def _starts(recording: Recording, span: str, window: int, hop: int) -> np.ndarray:
    """Return where windows begin within a `span` of a signal, if any. None lies across a gap."""
    (steps,) = np.array(recording.own_size)
    first, last = map(int, span.split(" to ")) if span else (0, steps)
    gaps = [step for step in recording.facts.gaps if first < step < last]
    edges = np.array([first, *gaps, last]) * recording.shape[0] // steps
    return np.concatenate([np.arange(a, b - window + 1, hop) for a, b in itertools.pairwise(edges)])


def grouped_windows(
    manifest: Manifest, recordings: Sequence[Recording], window: int, hop: int
) -> Manifest:
    """Return the windows of signals, each in the group of its recording."""
    lengths = np.array([recording.shape[0] for recording in recordings])
    spans = zip(recordings, manifest["span"], strict=True)
    starts = [_starts(recording, span, window, hop) for recording, span in spans]
    counts = np.array(list(map(len, starts)))
    is_long = counts > 0
    if not is_long.any():
        cause = f"over {lengths.max():,} steps"
        cause = cause if lengths.max() < window else "that many steps of one label without a gap"
        raise UserError(f"`window` is {window:,}, but no recording has {cause}.")
    manifest = manifest.leave_out(~is_long, "too_short")
    lengths, counts = lengths[is_long], counts[is_long]
    recordings = list(itertools.compress(recordings, is_long))
    starts = list(itertools.compress(starts, is_long))
    require_room(int(counts.sum()) * window * (recordings[0].shape[-1] or 1))

    classes = pd.factorize(manifest["label"])[0]
    is_trained = manifest["given"] == "train"
    is_only = (
        is_trained & (np.bincount(classes, is_trained)[classes] == 1) & (manifest["group"] == "")
    )
    groups = []
    for row, recording in enumerate(recordings):
        # A group is named by its values, since new recordings often have the names of old ones.
        group = manifest["group"][row] or f"recording {recording.digest.hex()[:12]}"
        if is_only[row]:
            parts = np.clip(lengths[row] // (3 * window), 3, _STRETCHES)
            part_of = starts[row] * parts // (lengths[row] - window + 1)
            groups += [f"{group}, part {part}" for part in part_of]
        else:
            groups += [group] * counts[row]
    if is_only.any() and not manifest.multi_label:
        alone = some(repr(name) for (name,) in manifest["label"][is_only])
        note = (
            f"These classes have a single recording, which is split in time, with a gap: {alone}. "
            "Their test says little about another recording."
        )
        manifest = replace(manifest, notes=(*manifest.notes, note))
    return cut(manifest, recordings, window, hop).assign(group=groups)


def windows_of(x: np.ndarray, starts: Sequence[Shape], window: int) -> Block:
    """Return the windows of one recording. Beyond its edges, a scene is mirrored."""

    def mirrored(axis: int, start: Any) -> np.ndarray:
        last = x.shape[axis] - 1
        return np.asarray(last - np.abs(last - np.abs(start + np.arange(window))))

    places = (np.ix_(*itertools.starmap(mirrored, enumerate(start))) for start in starts)
    return Block(np.stack([x[place] for place in places]))


def near(manifest: Manifest, chosen: np.ndarray) -> np.ndarray:
    """Mark the windows that overlap one of the `chosen`. Those of a signal also keep a gap."""
    from scipy.spatial import KDTree

    if not manifest.shared("window") or not chosen.any():
        return np.zeros(len(manifest), bool)
    starts = np.array(manifest["start"].tolist())
    reach = manifest.shared("window") * (2 if starts.shape[1] == 1 else 1)
    points = np.column_stack([starts, pd.factorize(manifest.recordings)[0] * reach])
    distances, _ = KDTree(points[chosen]).query(points, p=np.inf)
    return np.asarray(distances < reach)


def require_room(values: int) -> None:
    """Raise if windows of that many values in all are too many."""
    if values > MAX_WINDOW_VALUES:
        raise UserError(
            f"The windows would hold {values:,} values, and the limit is {MAX_WINDOW_VALUES:,}. "
            "Raise `hop`, or lower `window`."
        )
