"""The samples and the splits of a run that stored only their fingerprint."""

import hashlib
import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from keras_capsnet.errors import UserError
from keras_capsnet.preprocessing.depth import depth_of_arrays
from keras_capsnet.recipe.parts import DataRecipe
from keras_capsnet.trainer.data import sampling, sources
from keras_capsnet.trainer.data.groups import TrainedOn, find_clusters
from keras_capsnet.trainer.data.inputs import inputs_of
from keras_capsnet.trainer.data.loader import Dataset
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.opening import open_dataset, select
from keras_capsnet.trainer.runs.files import read_array
from keras_capsnet.trainer.runs.legacy.old_record import OldRecord, splits_of_roles
from keras_capsnet.utils.text import clean_name

# The flags that pass over what formats 1 and 2 did not read.
_OLD_READINGS: list[dict[str, Any]] = [
    {},
    {"split_column": "none"},
    {"test_set": "none"},
    {"group_column": "none"},
    {"ignore_groups": True},
    {"file_column": "none"},
    {"label_separator": ";"},
    {"classes": ["any"]},  # The folders are then taken for classes, whatever is in them.
]


class Formats1And2(OldRecord):
    def __init__(self, *arguments: Any) -> None:
        *stored, self._inherited = arguments
        super().__init__(*stored)
        self.bit_depth = 16  # Every 16-bit file was read at full scale.

    def exists(self) -> bool:
        return True

    def write(self, dataset: Dataset, past: TrainedOn | None) -> None:
        """Its data gives all of its record again."""

    def splits(self) -> Manifest:
        count = len(read_array(self.digests_file, "<u8")) if self.digests_file.exists() else 0
        columns = {"label": [("any",)] * (count + 1), "split": ["train"] * count + [""]}
        return Manifest.of(Path(), columns)

    def manifest(self, selection: DataRecipe, arrays: Any = None) -> Manifest | None:
        found = None if arrays else old_manifest(selection, self.facts["old_fingerprint"])
        if found is None:
            return None
        folds = read_array(self.path / "folds.npy") if self.recipe.data.folds else None
        return old_splits(self.load(found), folds, self._inherited())

    def trained_on(self) -> TrainedOn:
        """It recorded no more than digests, so the rest comes from its data, if that is there."""
        past = self._inherited()
        selection = self.recipe.data
        has_digests = self.digests_file.exists()
        if has_digests:
            past = past.plus(TrainedOn(read_array(self.digests_file, "<u8")))
        with suppress(UserError):
            is_there = Path(selection.dataset).exists()
            found = old_manifest(selection, self.facts["old_fingerprint"]) if is_there else None
            if found is not None:
                dataset = self.load(found)
                return past.plus(TrainedOn.of(dataset, dataset.manifest["given"] == "train"))
        return past.plus(TrainedOn(is_complete=has_digests))


def old_manifest(selection: DataRecipe, stored: str) -> Manifest | None:
    """Return the data of format 1 or 2, with the run's splits as `given`, if it is that data."""
    for manifest in _readings(selection):
        # A column of groups may have gone unnoticed, and one such as "is_valid" meant validation.
        groupings = [None, _groups_as_named(manifest)] if any(manifest["group"]) else [None]
        as_validation = np.where(manifest["given"] == "test", "validation", manifest["given"])
        for groups, given in itertools.product(groupings, (manifest["given"], as_validation)):
            found = manifest.assign(given=_drawn(manifest, given, groups, selection))
            if _fingerprint(found, groups) == stored:
                return found
    return None


def old_splits(dataset: Dataset, folds: np.ndarray | None, past: TrainedOn) -> Manifest:
    """Return the splits of format 1 or 2, less the test samples whose cluster they train on."""
    clusters = find_clusters(dataset)
    manifest = dataset.manifest.assign(cluster=clusters)
    splits = manifest["given"][None] if folds is None else splits_of_roles(folds)
    is_seen = np.array([np.isin(clusters, clusters[each == "train"]) for each in splits])
    leaks = (splits == "test") & (is_seen | past.among(dataset, clusters))
    kept = np.where(leaks, "", splits)
    if (leaks.any(axis=1) & ~(kept == "test").any(axis=1)).any():
        # It can still train on, but has no test that says anything.
        return replace(manifest.with_splits(splits), overlap="all")
    reasons = np.where(leaks.any(axis=0), "trained_on", "")
    column = "left_out" if folds is None else "not_tested"
    return replace(manifest.with_splits(kept).assign(**{column: reasons}), overlap=past.overlap)


def _readings(selection: DataRecipe) -> Iterator[Manifest]:
    for flags in _OLD_READINGS:
        with suppress(UserError):
            manifest = open_dataset(replace(selection, kind=sources.PLAIN_IMAGES, **flags))
            yield select(_at_eight_bits(manifest), selection)


def _at_eight_bits(manifest: Manifest) -> Manifest:
    """Arrays were scaled as they were read, and the fingerprint is of the result."""
    if "format" not in manifest.table:
        return manifest
    runs = sources.stored_arrays(manifest)
    depth = depth_of_arrays(runs)
    black, white = depth.array_range or (0, depth.white if depth.bits else 255)
    arrays = {}
    names = []
    rows: list[int] = []
    for number, x in enumerate(runs):
        if (black, white) == (0, 1):
            x = x * np.uint8(255)
        elif (black, white) != (0, 255):
            x = (x.astype("float32") - black) * (255 / (white - black))
        arrays[str(number)] = (np.rint(x).clip(0, 255) if x.dtype.kind == "f" else x).astype(
            "uint8"
        )
        names += [str(number)] * len(x)
        rows += range(len(x))
    shapes = [str(list(arrays[name].shape[1:])) for name in names]
    in_memory = {"file": "", "format": "array", "samples": "first", "axes": "[0, 1, 2]"}
    return replace(manifest, arrays=arrays).assign(array=names, row=rows, shape=shapes, **in_memory)


def _files(manifest: Manifest) -> list[str]:
    return manifest["name"].tolist() if manifest.shared("row") < 0 else []


def _groups_as_named(manifest: Manifest) -> np.ndarray:
    """A blank cell made a group of its own."""
    names = (f"file {name}" for name in _files(manifest) or range(len(manifest)))
    return np.array([group or name for group, name in zip(manifest["group"], names, strict=True)])


def _fingerprint(manifest: Manifest, groups: np.ndarray | None) -> str:
    digest = hashlib.sha256(ascii(manifest.classes).encode())
    for split in sorted(set(manifest["given"])):
        chosen = manifest["given"] == split
        digest.update(split.encode() + manifest.labels[chosen].astype("<i4").tobytes())
        digest.update(inputs_of(manifest.only(chosen)).identity())
        if groups is not None:
            digest.update(ascii(groups[chosen].tolist()).encode())
    return digest.hexdigest()


def _drawn(
    manifest: Manifest, given: np.ndarray, groups: np.ndarray | None, selection: DataRecipe
) -> np.ndarray:
    """Return each sample's split. Those that the data lacked were drawn from its training split."""
    if selection.folds:
        return np.full(len(given), "train")
    given, files = given.astype("U10"), _files(manifest)
    for name, share in (("test", selection.test_split), ("validation", selection.validation_split)):
        rows = np.flatnonzero(given == "train")
        if name in given or not share or not len(rows):
            continue
        labels = manifest.labels[rows]
        salt = f"{selection.split_seed} {name}"
        if groups is None:
            stems = [
                clean_name(str(PurePosixPath(files[i]).with_suffix(""))) for i in rows if files
            ]
            lots = sampling.lots(stems or list(map(str, range(len(rows)))), salt)
            order = np.argsort(lots, kind="stable")
            held = sampling.hold_out(labels, np.arange(len(rows)), order, share)
        else:
            order = np.argsort(sampling.lots(groups[rows].tolist(), salt), kind="stable")
            _, clusters = np.unique(groups[rows], return_inverse=True)
            everything = np.ones(len(rows), bool)
            held = sampling.hold_out_clusters(labels, clusters, everything, order, share)
        given[rows[held]] = name
    return given
