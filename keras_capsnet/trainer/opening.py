"""From the flags that name a data set to its manifest."""

import hashlib
import logging
from pathlib import Path
from typing import Any

from keras_capsnet.errors import UserError, some
from keras_capsnet.models.contract import InputContract
from keras_capsnet.preprocessing import PREPROCESSORS
from keras_capsnet.recipe.kinds import ARRAYS, SAMPLE
from keras_capsnet.recipe.parts import DataRecipe
from keras_capsnet.trainer.data import sources
from keras_capsnet.trainer.data.inputs import inputs_of
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.data.manifest_file import is_manifest
from keras_capsnet.trainer.data.sources.other_formats import (
    refuse_other_formats,
    without_other_formats,
)
from keras_capsnet.trainer.data.users_manifest import users_manifest
from keras_capsnet.trainer.request import TABLE_FLAGS, Request
from keras_capsnet.trainer.tasks import task_of
from keras_capsnet.utils.text import clean_name

log = logging.getLogger(__name__)

#: The flags that say how to find samples.
LAYOUT_FLAGS = (*TABLE_FLAGS, "pattern", "test_set", "masks", "ignore_value", "mask_values")


def open_dataset(
    selection: DataRecipe,
    arrays: tuple[Any, ...] | None = None,
    contract: InputContract | None = None,
) -> Manifest:
    """Return the manifest of the selected data, or of `arrays` in memory.

    With a trained model's `contract`, recordings are read in its units.
    """
    manifest = listed(selection, arrays)
    manifest.cache["contract"] = contract
    return surveyed(manifest, selection)


def listed(selection: DataRecipe, arrays: tuple[Any, ...] | None = None) -> Manifest:
    """Return the samples as the data lists them, before their files are read."""
    if arrays is not None:
        return sources.read_arrays(arrays, selection)
    if is_manifest(Path(selection.dataset)):
        return sources.with_values(users_manifest(Path(selection.dataset), selection), selection)
    path = Path(selection.dataset)
    try:
        manifest = sources.read_source(selection)
    except UserError as error:
        refuse_other_formats(path, error)
        raise
    return without_other_formats(manifest, manifest.root if manifest.archive else path)


def requested(request: Request) -> Manifest:
    """Return the manifest of a new run, once its targets have been checked."""
    selection = request.recipe.data
    if is_manifest(Path(selection.dataset)):
        request.refuse("A manifest is followed as it is: drop", *LAYOUT_FLAGS)
    key = ("manifest", repr(selection))
    if request.memo.get(key) is None:
        request.memo[key] = select(open_dataset(selection, request.arrays), selection)
    manifest: Manifest = request.memo[key]
    if request.arrays is not None or "catalog" in manifest.table:
        request.refuse("This data has no files or tables: drop", "pattern", *TABLE_FLAGS)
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


def data_folders(selection: DataRecipe, manifest: Manifest | None = None) -> set[Path]:
    """Return a data set's folder, or else the folders of the files that its table lists."""
    path = Path(selection.dataset)
    if path.is_dir() and selection.dataset != SAMPLE:
        return {path}
    if manifest is None or manifest.shared("row") >= 0 or manifest.shared("span"):
        return set()
    files = {*manifest["file"], *manifest["mask"]} - {""}
    return {(manifest.root / file).parent for file in files}


def require_at_hand(selection: DataRecipe) -> None:
    """Raise if a stored run's data would have to be downloaded, or was never in a file."""
    if selection.dataset == ARRAYS:
        raise UserError("The run was trained on arrays in memory. Give `dataset`.")
    path = Path(selection.dataset)
    if not (path.is_absolute() or path.exists()) and sources.locate(selection.dataset) is None:
        sources.require_downloaded(selection.dataset, selection.data_dir)
