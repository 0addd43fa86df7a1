"""A manifest that is given as the data set. A person may have written it, so it is checked."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_capsnet.errors import UserError, some
from keras_capsnet.preprocessing.formats.text import GROUP
from keras_capsnet.recipe.parts import DataRecipe
from keras_capsnet.trainer.data import sources
from keras_capsnet.trainer.data.manifest import CHANNEL_PREFIX, COLUMNS, Manifest, split_column
from keras_capsnet.trainer.data.manifest_file import read_manifest
from keras_capsnet.utils.text import clean_name, spelling

# The columns that a manifest of whole files may have, beside `COLUMNS`.
_OTHER_COLUMNS = re.compile(rf"(split|mask)_\d+|{CHANNEL_PREFIX}.+|case")


def users_manifest(path: Path, selection: DataRecipe) -> Manifest:
    """Return the manifest in a file, with a split for each of its models if it has any."""
    manifest = _tidied(read_manifest(path))
    manifest = rooted(manifest, selection.data_dir or manifest.root)
    _require_cells(path, manifest, "file", manifest["file"] == "")
    _require_clear_labels(path, manifest, selection)
    _require_own_columns(path, manifest)
    if manifest.shared("row") < 0:
        manifest = _of_whole_files(path, manifest, selection)
    folds = range(1, manifest.folds + 1)
    if folds and not (len(folds) > 1 and np.isin(folds, manifest["fold"]).all()):
        raise UserError(f"{path} must number two folds or more from 1, with no gap.")
    if not manifest.is_split:
        return manifest
    if folds:
        return _with_each_folds_splits(path, manifest)
    _require_cells(path, manifest, "split", manifest["split"] == "")
    return manifest.assign(given=manifest["split"])


def rooted(manifest: Manifest, origin: str | Path) -> Manifest:
    """Return the manifest with its files in `origin`, which is a folder or an archive."""
    origin = Path(origin).absolute()
    if origin.is_file():
        return replace(
            manifest, root=sources.locate(str(origin)) or origin, archive=origin, cache={}
        )
    return replace(manifest, root=origin, archive=None, cache={})


def _tidied(manifest: Manifest) -> Manifest:
    """Spaces around a name do not count, and nor does the case of a group's."""
    labels = [tuple(filter(None, map(clean_name, label))) for label in manifest["label"]]
    groups = [clean_name(group).casefold() for group in manifest["group"]]
    tidy = manifest.assign(label=labels, group=groups)
    classes = Manifest.of(manifest.root, {"label": labels})
    return replace(tidy, classes=classes.classes, multi_label=classes.multi_label)


def _require_clear_labels(path: Path, manifest: Manifest, selection: DataRecipe) -> None:
    counts = np.array(list(map(len, manifest["label"])))
    _require_cells(path, manifest, "label", (counts == 0) & (counts.max() < 2))
    spellings = Counter(spelling(name) for name in manifest.classes if len(name) > 1)
    alike = [repr(name) for name in manifest.classes if spellings[spelling(name)] > 1]
    if alike and not selection.classes:
        raise UserError(
            f"{path} has the labels {some(alike)}. Spell them alike if they are one class. If not, "
            "list all classes with `classes`."
        )


def _require_own_columns(path: Path, manifest: Manifest) -> None:
    """Raise for a user's column that would be misread, or that could change the split."""
    for column in manifest.table:
        is_added = column not in COLUMNS and not _OTHER_COLUMNS.fullmatch(column)
        if is_added and GROUP.fullmatch(re.sub(r"[\W_]", "", column.lower())):
            raise UserError(
                f"{path} has the column {column}, but only the column group keeps samples "
                "together. Move its values there, or delete it."
            )
    names = manifest["name"]
    files = manifest["file"]
    has_own_names = len(set(names)) < len(set(zip(names, files, strict=True)))
    has_own_rows = manifest.shared("row") >= 0 and not {"format", "catalog"} & set(manifest.table)
    if has_own_names or has_own_rows:
        column = "name" if has_own_names else "row"
        raise UserError(f"{path}: a manifest uses the heading {column} itself. Rename that column.")


def _of_whole_files(path: Path, manifest: Manifest, selection: DataRecipe) -> Manifest:
    """Set the user's own columns aside, and find the files' kind if no column states it."""
    own = [x for x in manifest.table if x not in COLUMNS and not _OTHER_COLUMNS.fullmatch(x)]
    unused = tuple(f"the column {column}" for column in own)
    manifest = replace(manifest, table=manifest.table.drop(columns=own), unused=unused)
    files = [manifest.root / file for file in manifest["file"]]
    if not any(map(Path.exists, files)):
        raise UserError(
            f"None of the files in {path} is there, such as {files[0]}. If the manifest or the "
            "data has moved, name the data's folder with `data_dir`."
        )
    if manifest.shared("kind") != COLUMNS["kind"]:
        return manifest
    return manifest.assign(kind=sources.kind_of_files(files, selection.kind))


def _with_each_folds_splits(path: Path, manifest: Manifest) -> Manifest:
    """The column `fold` says what is tested. For the rest, a fold may have a column of its own."""
    if "test" in manifest["split"]:
        raise UserError(f"{path} has folds and a test split. Clear its column fold, or split.")
    kept = manifest["split"]
    folds = range(1, manifest.folds + 1)
    stated = np.array(
        [manifest.splits(fold if split_column(fold) in manifest.table else 0) for fold in folds]
    )
    is_new = (stated == "").all(axis=0)
    # Only a window that lies too near to a held-out one is in some of the splits and not in others.
    is_missing = (kept == "") & (is_new | (manifest["window"] == 0))
    _require_cells(path, manifest, "split", is_missing)
    splits = [kept]
    for fold, own in zip(folds, np.where(is_new, kept, stated), strict=True):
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
