"""Reading a CSV of picture files and their labels."""

import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_capsnet.data.dataset import SPLIT_NAMES, Dataset
from keras_capsnet.data.picture_files import PictureFiles, is_picture
from keras_capsnet.data.readers.label_table import Row, read_table
from keras_capsnet.errors import UserError, some

log = logging.getLogger(__name__)


def read_labelled_files(path: Path, root: Path, separator: str) -> Dataset:
    """Read the table at `path`, whose file names are relative to `root`.

    A file has several labels if it has several rows, or a cell that `separator` divides. By
    default, ";" and "|" do.
    """
    divide = re.compile(re.escape(separator) if separator else "[;|]").split
    labels: dict[str, set[str]] = defaultdict(set)
    splits: dict[str, str] = {}
    groups: dict[str, str] = {}
    first_line: dict[str, int] = {}
    missing, unlabelled = [], []
    for row in read_table(path, lambda cell: is_picture(root / cell)):
        name = _on_disk(root, row.file)
        if name is None:
            missing.append(f"line {row.line}: {row.file!r}")
            continue
        if splits.setdefault(name, _split(path, row)) != _split(path, row):
            raise UserError(f"{path}, line {row.line}: {row.file!r} is in two splits.")
        if row.group is not None:  # "P01" and "p01" are one patient. A blank cell stands alone.
            groups[name] = row.group.casefold() or groups.get(name, f"file {name}")
        found = {label.strip() for cell in row.labels for label in divide(cell)} - {""}
        labels[name] |= found
        for label in found:
            first_line.setdefault(label, row.line)
        if not found:
            unlabelled.append(f"line {row.line}: {row.file!r}")

    if missing:
        raise UserError(
            f"{path} lists files that are not in {root.absolute()} (`data_dir` names another "
            f"folder): {some(missing, separator='; ')}"
        )
    if not labels:
        raise UserError(f"{path} lists no files.")
    if unlabelled and max(map(len, labels.values())) < 2:
        raise UserError(f"{path} has rows without a label: {some(unlabelled, separator='; ')}")
    _refuse_lookalikes(path, first_line)
    if not separator:
        _refuse_lists(path, first_line)
    if several := [name for name, found in labels.items() if len(found) > 1]:
        log.info(
            f"The data is multi-label, because {len(several):,} of {len(labels):,} files have "
            f"several labels: {some(several, 5)}"
        )

    by_split = {}
    for split in sorted(set(splits.values())):
        names = sorted(name for name in labels if splits[name] == split)
        by_split[split] = (PictureFiles(root, names), [labels[name] for name in names])
    dataset = Dataset.from_names(by_split)
    for split, (pictures, _) in by_split.items() if groups else ():
        own = np.array([groups[name] for name in pictures.names])
        dataset.splits[split] = replace(dataset.splits[split], groups=own)
    return dataset


def _on_disk(root: Path, cell: str) -> str | None:
    """Return the name under which the file exists, whichever system wrote the table."""
    name = Path(os.path.normpath(cell.replace("\\", "/"))).as_posix()
    spellings = (name, unicodedata.normalize("NFD", name))
    # Unlike `Path.is_file`, this does not raise for a cell too long to be a name.
    return next((s for s in spellings if os.path.isfile(root / s)), None)  # noqa: PTH113


def _split(path: Path, row: Row) -> str:
    split = "train" if row.split is None else SPLIT_NAMES.get(row.split.lower())
    if split is None:
        raise UserError(
            f"{path}, line {row.line}: the split must be train, validation or test, "
            f"not {row.split!r}."
        )
    return split


def _refuse_lookalikes(path: Path, first_line: Mapping[str, int]) -> None:
    """Raise for "Cat" beside "cat", or "1.0" beside "1". Cased letters, "a" and "A", may differ."""
    seen: dict[str | float, str] = {}
    for label in first_line:
        key: str | float = " ".join(label.casefold().split()) if len(label) > 1 else label
        if re.fullmatch(r"-?\d{1,15}([.,]0+)?", label):
            key = float(label.replace(",", "."))
        if (other := seen.setdefault(key, label)) != label:
            raise UserError(
                f"{path} has the label {other!r} on line {first_line[other]} and {label!r} on "
                f"line {first_line[label]}. Spell them alike if they are one class, or rename one."
            )


def _refuse_lists(path: Path, first_line: Mapping[str, int]) -> None:
    """Raise for "cat, dog" beside "cat", or "cat dog" beside both: it may be one class or two."""
    for label, line in first_line.items():
        if re.fullmatch(r"\[['\"].*['\"]\]", label):
            raise UserError(f"{path}, line {line}: write the list {label} as one;two;three.")
        for mark, enough in ((",", any), (" ", all)):
            if mark in label and enough(piece.strip() in first_line for piece in label.split(mark)):
                raise UserError(
                    f"{path}, line {line}: {label!r} may be one label or several. Pass "
                    f'`label_separator="{mark}"` if it is several, or ";" if it is one.'
                )
