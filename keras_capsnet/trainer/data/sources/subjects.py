"""Finding who was recorded, among the columns that describe whole recordings or stretches."""

import re
from collections.abc import Sequence

import pandas as pd

from keras_capsnet.errors import UserError, some
from keras_capsnet.preprocessing.formats.columns import key_of
from keras_capsnet.preprocessing.formats.text import GROUP
from keras_capsnet.preprocessing.formats.values import Values
from keras_capsnet.trainer.data.manifest import Manifest

# With fewer values, a column is a setting such as a load, unless it is named like a group.
_FEWEST = 5

_COUNTER = re.compile(r"(?i)trial|rep|run|take|attempt")


def subject_column(cells: pd.DataFrame, labels: Sequence[object], sharing: int) -> str | None:
    """Return the column that tells the subjects of some recordings, which have a row each.

    Unless its heading says so, each of its values must have `sharing` rows on average.
    """
    counts = cells.nunique()
    named = [name for name in cells if is_named_as_group(name)]
    if named:
        return str(min(named, key=lambda name: (counts[name] < 2, counts[name])))
    classes = len(set(labels))
    shared = [
        name
        for name in cells
        if _FEWEST <= counts[name] <= len(cells) / sharing
        and len(set(zip(cells[name], labels, strict=True))) > classes
        and not _COUNTER.match(name)
    ]
    if not shared:
        return None
    # Sessions lie within subjects, while settings and counters recur across them.
    finest = max(shared, key=counts.get)
    outer = [name for name in shared if cells.groupby(finest)[name].nunique().max() == 1]
    return str(min(outer, key=counts.get))


def is_named_as_group(name: str) -> bool:
    return bool(GROUP.fullmatch(re.sub("^user$", "userid", key_of(name))))


def subjects_of(manifest: Manifest, files: Sequence[Values], reads_as_0_3: bool) -> list[str]:
    """Return the subject that each sample's file names, or an empty text."""
    for name, file in zip(manifest["name"], files, strict=True):
        varied = [
            x for x, role in file.roles.items() if role == "other" and x not in file.constants
        ]
        several = some(column for column in varied if is_named_as_group(column))
        if several and not reads_as_0_3:
            raise UserError(f"{name} holds several values of {several}. Save each as a file.")
    cells = pd.DataFrame([file.constants for file in files])
    if reads_as_0_3:
        column = next((name for name in cells if GROUP.fullmatch(key_of(name))), None)
    else:
        column = subject_column(cells, manifest["label"].tolist(), sharing=2)
    return cells[column].fillna("").str.casefold().tolist() if column else [""] * len(files)
