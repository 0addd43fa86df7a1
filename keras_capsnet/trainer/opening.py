"""From the flags that name a data set to its manifest."""

import hashlib
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsnet.errors import UserError, some
from keras_capsnet.preprocessing import PREPROCESSORS
from keras_capsnet.recipe.kinds import ARRAYS
from keras_capsnet.recipe.parts import DataRecipe
from keras_capsnet.trainer.data import sources
from keras_capsnet.trainer.data.inputs import inputs_of
from keras_capsnet.trainer.data.manifest import COLUMNS, Manifest, split_column
from keras_capsnet.trainer.data.manifest_file import is_manifest, read_manifest
from keras_capsnet.trainer.request import TABLE_FLAGS, Request
from keras_capsnet.trainer.tasks import task_of
from keras_capsnet.utils.text import clean_name

log = logging.getLogger(__name__)

# The flags that say how to find samples. A manifest has said all that.
_LAYOUT_FLAGS = (*TABLE_FLAGS, "pattern", "test_set", "masks", "ignore_value")


def open_dataset(selection: DataRecipe, arrays: tuple[Any, ...] | None = None) -> Manifest:
    """Return the manifest of the selected data, or of `arrays` in memory."""
    return surveyed(listed(selection, arrays), selection)


def listed(selection: DataRecipe, arrays: tuple[Any, ...] | None = None) -> Manifest:
    """Return the samples as the data lists them, before their files are read."""
    if arrays is not None:
        return sources.read_arrays(arrays, selection)
    if is_manifest(Path(selection.dataset)):
        return _users_manifest(Path(selection.dataset), selection)
    return sources.read_source(selection)


def requested(request: Request) -> Manifest:
    """Return the manifest of a new run, once its targets have been checked."""
    selection = request.recipe.data
    if is_manifest(Path(selection.dataset)):
        request.refuse("A manifest is followed as it is: drop", *_LAYOUT_FLAGS)
    manifest = select(open_dataset(selection, request.arrays), selection)
    task_of(manifest).check(manifest, request)
    if manifest.unused:
        log.info(f"Ignored: {some(manifest.unused, 5)}")
    return manifest


def surveyed(manifest: Manifest, selection: DataRecipe) -> Manifest:
    """Return a manifest with what only its files can tell: the classes of masks, and windows."""
    window = manifest.shared("window")
    if selection.hop and not (selection.window or window):
        raise UserError("`hop` has no effect without `window`.")
    if window and selection.window not in (0, window):
        raise UserError(
            f"`window` is {selection.window:,}, but the data has windows of {window:,}."
        )
    manifest = task_of(manifest).read_targets(manifest, selection)
    if selection.window and not window and PREPROCESSORS[manifest.shared("kind")].axes > 1:
        raise UserError(
            "`window` cuts recordings, or a scene that has a map of labels. If these samples are "
            "signals, pass `kind=signal`."
        )
    return inputs_of(manifest).survey(selection)


def select(manifest: Manifest, selection: DataRecipe) -> Manifest:
    """Return the classes that `selection` asks for, with or without the groups."""
    if selection.ignore_groups:
        manifest = manifest.assign(group="")
    names = [clean_name(name) for name in selection.classes]
    if len(set(names)) < len(names):
        raise UserError(f"`classes` names a class twice: {some(names)}")
    if unknown := [repr(name) for name in names if name not in manifest.classes]:
        raise UserError(
            f"`classes` names classes that the data does not have: {some(unknown)}. "
            f"It has: {some(map(repr, manifest.classes))}."
        )
    return manifest.with_classes(names) if names else manifest


def fingerprint(manifest: Manifest) -> str:
    """Return a digest that tells whether two manifests list the same samples."""
    texts = (manifest.classes, manifest["given"].tolist(), manifest["group"].tolist())
    content = ascii(texts).encode() + task_of(manifest).identity(manifest)
    return hashlib.sha256(content + inputs_of(manifest).identity()).hexdigest()


def rooted(manifest: Manifest, origin: str | Path) -> Manifest:
    """Return the manifest with its files in `origin`, which is a folder or an archive."""
    origin = Path(origin).absolute()
    if origin.is_file():
        return replace(
            manifest, root=sources.locate(str(origin)) or origin, archive=origin, cache={}
        )
    return replace(manifest, root=origin, archive=None, cache={})


def require_at_hand(selection: DataRecipe) -> None:
    """Raise if a stored run's data would have to be downloaded, or was never in a file."""
    if selection.dataset == ARRAYS:
        raise UserError("The run was trained on arrays in memory. Give `dataset`.")
    if not Path(selection.dataset).exists() and sources.locate(selection.dataset) is None:
        sources.require_downloaded(selection.dataset, selection.data_dir)


def _users_manifest(path: Path, selection: DataRecipe) -> Manifest:
    """Return a manifest that was given as the data set, with a split for each of its models."""
    manifest = read_manifest(path)
    manifest = rooted(manifest, selection.data_dir or manifest.root)
    if manifest.shared("row") < 0 and manifest.shared("kind") == COLUMNS["kind"]:
        files = (manifest.root / file for file in manifest["file"])
        manifest = manifest.assign(kind=sources.kind_of_files(files, selection.kind))
    _require_cells(path, manifest, "file", manifest["file"] == "")
    counts = np.array(list(map(len, manifest["label"])))
    _require_cells(path, manifest, "label", (counts == 0) & (counts.max() < 2))
    folds = range(1, manifest.folds + 1)
    if folds and not (len(folds) > 1 and np.isin(folds, manifest["fold"]).all()):
        raise UserError(f"{path} must number two folds or more from 1, with no gap.")
    if not manifest.is_split:
        return manifest
    if not folds:
        _require_cells(path, manifest, "split", manifest["split"] == "")
        return manifest.assign(given=manifest["split"])
    if "test" in manifest["split"]:
        raise UserError(f"{path} has folds and a test split. Clear its column fold, or split.")
    splits = [manifest["split"]]
    for (
        fold
    ) in folds:  # The column `fold` says what is tested, whatever the fold's own column says.
        own = manifest.splits(fold if split_column(fold) in manifest.table else 0)
        untested = np.where(own == "test", "train", own)
        splits.append(np.where(manifest["fold"] == fold, "test", untested))
    return manifest.with_splits(np.array(splits)).assign(given="train")


def _require_cells(path: Path, manifest: Manifest, column: str, is_empty: np.ndarray) -> None:
    if is_empty.any():
        lines = (f"line {line}" for line in manifest.samples.index[is_empty])
        raise UserError(
            f"{path} has rows without a {column}: {some(lines)}. Fill it in, or give a reason in "
            "left_out."
        )
