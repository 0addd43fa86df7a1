"""Checks on what was read, whatever its format.

They refuse what may be a misreading, and warn only where the figures are true all the same.
"""

import logging
import re
from collections.abc import Mapping, Sequence

import numpy as np

from keras_capsnet.errors import UserError, some
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.loader import Dataset
from keras_capsnet.trainer.data.manifest import Manifest, class_counts, describe_left_out
from keras_capsnet.trainer.data.sources.names import hold_no_classes, is_part_of_a_download

log = logging.getLogger(__name__)

# What spreadsheets and data frames write for a value that they lack.
_MISSING = re.compile(r"(?i:nan|null|#?n/a|<na>)|NA|\?")


# A class is a mere copy if this share of its samples is in other classes too.
_COPIED = 0.9

# With fewer samples, any share may be chance.
_FEW = 10


def check_classes(manifest: Manifest, selection: DataRecipe) -> None:
    """Check the labels, before any sample is decoded."""
    names = np.array(manifest.classes, object)
    total = len(manifest.labels)
    counts = class_counts(manifest.labels, len(names))

    def listed(chosen: np.ndarray) -> str:
        return some(map(repr, names[chosen]))

    if not selection.classes:
        _require_class_names(manifest.classes)
    if np.sum(counts == 1) > max(0.9 * total, _FEW):
        raise UserError(
            f"Nearly every sample has a class of its own: {listed(counts == 1)}. Are these ids or "
            "measurements? In a table, `label_column` names the column of classes."
        )
    if np.any(counts == 1):
        log.warning(f"These classes have a single sample. Are they slips? {listed(counts == 1)}")
    if manifest.multi_label and np.any(everywhere := counts == total):
        if np.all(everywhere | (counts == 0)):
            raise UserError(f"Every sample has the same labels: {listed(everywhere)}.")
        log.warning(f"Every sample has these labels, so they teach nothing: {listed(everywhere)}")


def _require_class_names(names: Sequence[str]) -> None:
    remedy = "If they are meant as classes, list all that you want with `classes`."
    if missing := [repr(name) for name in names if _MISSING.fullmatch(name)]:
        raise UserError(f"{some(missing)} stands for a missing label. Fill those in. {remedy}")
    parts = [name for name in names if is_part_of_a_download(name)]
    if parts := list(names) if len(names) > 1 and hold_no_classes(names) else parts:
        raise UserError(
            f"These would be classes, but are named like splits or parts of a download: "
            f"{some(map(repr, parts))}. Give the folder that holds the class folders, or a table "
            f"of the labels. {remedy}"
        )


def require_trainable(
    labels: np.ndarray,
    class_names: Sequence[str],
    in_folds: bool = False,
    left_out: Mapping[str, int] | None = None,
) -> None:
    """Raise unless the training labels cover all the classes, and those are two or more."""
    counts = class_counts(labels, len(class_names))
    empty = some(repr(name) for name, n in zip(class_names, counts, strict=True) if n == 0)
    if empty and in_folds:
        raise UserError(
            "For `folds`, each class needs two samples or more, of different groups and not "
            f"duplicates of each other. These have not: {empty}."
        )
    if empty:
        cause = f" Left out: {describe_left_out(left_out)}." if left_out else ""
        raise UserError(
            f"These classes have no training samples: {empty}.{cause} Add some, correct the "
            "labels, or list the classes that you want with `classes`."
        )
    are_numbers = labels.ndim == 2 and labels.all()
    if len(class_names) < 2 and not are_numbers:
        raise UserError(
            f"The data has a single class, {some(map(repr, class_names))}. A classifier needs at "
            "least two. For a folder, give the one that holds the class folders. If the files' "
            "names have the classes, say where, as with `pattern={label}_*`."
        )


def require_distinct(dataset: Dataset, conflicts: np.ndarray) -> None:
    """Raise if all samples are one, or if `conflicts` mark nearly all of a class."""
    manifest = dataset.manifest
    digests = dataset.marks.digests
    names = dataset.manifest.classes
    if len(digests) >= _FEW and (digests == digests[0]).all():
        raise UserError(f"All {len(digests):,} samples are the same, once they are read.")
    shared = class_counts(manifest.labels[conflicts], len(names))
    counts = class_counts(manifest.labels, len(names))
    examples = some(manifest["name"][conflicts][:4])
    if len(copied := np.flatnonzero((shared >= _COPIED * counts) & (counts >= _FEW // 2))):
        raise UserError(
            f"The samples of {some(repr(names[i]) for i in copied.tolist())} are in other classes "
            f"too, such as {examples}. Is a folder a copy of others? Remove it, or list the "
            "classes that you want with `classes`. Several labels a sample need a table."
        )
    if conflicts.any():
        log.info(f"Some samples are stored again under another label, such as {examples}.")
