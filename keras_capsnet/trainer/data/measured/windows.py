"""From a data set of files or arrays to one of measurements: whole, or cut into windows.

Windows that must stay on one side of a split get one group. `splits.py` then keeps the groups
whole, and leaves out the training windows that are too near to held-out ones.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_capsnet.errors import UserError, refuse_unless_skipped, some
from keras_capsnet.preprocessing.formats.arrays import TIFF, read_values
from keras_capsnet.preprocessing.formats.images import Unreadable, ending_of
from keras_capsnet.preprocessing.formats.named_arrays import loader
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.dataset import Dataset, places_in
from keras_capsnet.trainer.data.layout import Scene
from keras_capsnet.trainer.data.measured.source import (
    Measurements,
    Recording,
    from_array,
    from_file,
)
from keras_capsnet.trainer.data.pictures import PictureArray, PictureFiles
from keras_capsnet.trainer.data.walking import located
from keras_capsnet.utils.progress import progress_bar

#: The most values in all the windows of a data set. They wait on disk, at four bytes each.
MAX_WINDOW_VALUES = 2**32

#: The side of a scene's patches, unless `window` says otherwise.
PATCH = 9

# A class's only recording is divided into up to this many stretches of time.
_STRETCHES = 10


def measured(dataset: Dataset, selection: DataRecipe) -> Dataset:
    """Return a data set's files or arrays as the measurements that they are. Pictures stay."""
    kind = dataset.layout.kind
    if dataset.masks and (selection.window or kind == "signal"):
        raise UserError("Masks are for pictures and volumes. `image_size` sets their patches.")
    if selection.hop and not selection.window:
        raise UserError("`hop` has no effect without `window`.")
    if selection.window and kind != "signal":
        raise UserError(
            "`window` cuts recordings, or a scene that has a map of labels. If these samples are "
            "signals, pass `kind=signal`."
        )
    if kind == "picture":
        return dataset
    stored, recordings, problems = dataset.pictures, {}, []
    if isinstance(stored, PictureFiles):
        loads = [from_file(stored.root / name, kind) for name in stored.names]
    else:
        assert isinstance(stored, PictureArray)
        loads = [from_array(x) for part in stored.parts for x in part]
    names = stored.names or places_in(dataset.given)
    with progress_bar("Checking the samples", len(loads), "sample") as bar:
        for row, (load, name) in enumerate(zip(loads, names, strict=True)):
            try:
                recordings[row] = Recording.of(name, load)
            except Unreadable as error:
                problems.append(str(error))
            bar.update()
    refuse_unless_skipped(problems, selection.skip_unreadable and bool(recordings))
    source = Measurements.of(kind, list(recordings.values()), bool(stored.names))
    dataset = replace(dataset.take(np.array(list(recordings))), pictures=source)
    groups = [own or x.group for own, x in zip(dataset.groups, source.recordings, strict=True)]
    dataset = replace(dataset, groups=np.array(groups, str)).counting(unreadable=len(problems))
    _require_no_label(dataset, source)
    return _in_windows(dataset, source, selection) if selection.window else dataset


def _require_no_label(dataset: Dataset, source: Measurements) -> None:
    """Raise for a channel that only holds the class, whatever its name."""
    classes = [label.tobytes() for label in dataset.labels]
    for channel in set.intersection(*(set(each.constants) for each in source.recordings)):
        values = [each.constants[channel] for each in source.recordings]
        if 1 < len(set(values)) == len(set(classes)) == len(set(zip(values, classes, strict=True))):
            raise UserError(
                f"Channel {channel + 1} has one value for each class, so it gives the answer away. "
                "Remove it, or give its column the heading label."
            )


def cut(source: Measurements, window: int, hop: int) -> Measurements:
    """Return the windows of whole signals, or a patch around each pixel of whole scenes."""
    starts = []
    for recording in source.recordings:
        sizes = np.array(recording.shape[:-1])
        if source.kind == "signal":
            starts.append(np.arange(0, sizes[0] - window + 1, hop)[:, None])
        else:
            starts.append(np.argwhere(np.ones(-(-sizes // hop))) * hop - window // 2)
    owners = np.repeat(np.arange(len(starts)), list(map(len, starts)))
    return replace(source, owners=owners, window=window, hop=hop, starts=np.concatenate(starts))


def _in_windows(dataset: Dataset, whole: Measurements, selection: DataRecipe) -> Dataset:
    window, hop, lengths = selection.window, selection.hop or selection.window, whole.sizes[:, 0]
    _require_room(int(np.sum(np.maximum(lengths - window, 0) // hop)) * window * whole.channels)
    if (lengths < window).all():
        raise UserError(
            f"`window` is {window:,}, but no recording has over {lengths.max():,} steps."
        )
    source = cut(whole, window, hop)
    assert source.starts is not None
    owners, is_trained = source.owners, (dataset.given == "train") & (lengths >= window)
    classes = np.unique(dataset.labels, axis=0, return_inverse=True)[1].ravel()
    is_only = is_trained & (np.bincount(classes, is_trained)[classes] == 1) & (dataset.groups == "")
    counts = np.where(is_only, np.clip(lengths // (3 * window), 3, _STRETCHES), 1)
    stretches = source.starts[:, 0] * counts[owners] // (lengths - window + 1)[owners]

    # A group is named by its values, since new recordings often have the names of old ones.
    names = (f"recording {each.digest.hex()[:12]}" for each in whole.recordings)
    groups = [str(own or name) for own, name in zip(dataset.groups, names, strict=True)]
    parts = [
        groups[o] + f", part {n}" * bool(is_only[o]) for o, n in zip(owners, stretches, strict=True)
    ]
    notes = []
    if is_only.any() and not dataset.multi_label:
        alone = some(repr(dataset.class_names[label]) for label in dataset.labels[is_only])
        notes.append(
            f"These classes have a single recording, which is split in time, with a gap: {alone}. "
            "Their test says little about another recording."
        )
    windows = replace(dataset, pictures=source, labels=dataset.labels[owners], notes=tuple(notes))
    windows = replace(windows, given=dataset.given[owners], groups=np.array(parts))
    return windows.counting(too_short=int(np.sum(lengths < window)))


def scene_array(place: Path, address: list[str]) -> np.ndarray:
    """Return one of a scene's two arrays, which may be a TIFF file."""
    path = located(place, address[0])
    return read_values(path).array if ending_of(path) in TIFF else loader(place)(address)


def read_scene(scene: Scene, place: Path, selection: DataRecipe) -> Dataset:
    """Return a patch around each labelled pixel. Square blocks of pixels are the groups."""
    bands = np.moveaxis(scene_array(place, scene.bands), 0 if scene.has_bands_first else -1, -1)
    labels, window = scene_array(place, scene.labels), selection.window or PATCH
    if window % 2 == 0 or window > min(labels.shape):
        raise UserError(
            f"A patch needs a middle pixel, and must fit in the scene of {labels.shape}. Give an "
            "odd `window` that does."
        )
    recording = Recording.of(Path(scene.bands[0]).name.strip(".") or "scene", from_array(bands))
    source = cut(Measurements.of("bands", [recording], False), window, selection.hop or 1)
    assert source.starts is not None
    middles = source.starts + window // 2
    rows = np.flatnonzero((own := labels[tuple(middles.T)]) > 0)  # 0 stands for no label.
    rows = rows[own[rows].astype(int).astype(str) != selection.ignore_value]
    _require_room(len(rows) * window**2 * source.channels)
    scene_name, blocks = recording.digest.hex()[:12], (middles[rows] // (2 * window)).tolist()
    names = [[str(int(label))] for label in own[rows]]
    groups = [f"scene {scene_name}, block {block}" for block in blocks]
    dataset = Dataset.from_names(source.take(rows), names, ["train"] * len(rows), groups)
    return dataset.counting(unlabelled=len(own) - len(rows))


def _require_room(values: int) -> None:
    if values > MAX_WINDOW_VALUES:
        raise UserError(
            f"The windows would hold {values:,} values, and the limit is {MAX_WINDOW_VALUES:,}. "
            "Raise `hop`, or lower `window`."
        )
