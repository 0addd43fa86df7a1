"""Refusing labels in a table that may not mean what they say."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from keras_capsnet.errors import UserError, some
from keras_capsnet.trainer.data.sources.tables.table import Table
from keras_capsnet.utils.text import spelling

# Second rows for fewer than this share of the samples may be slips.
_RARE = 0.1


def require_clear_labels(table: Table) -> None:
    """Raise if two labels may be one class, or one label may be several."""
    rows = table.rows()
    labels = rows["label"].explode().dropna().drop_duplicates()
    first_line = {label: line for line, label in labels.items()}
    _refuse_lookalikes(table.path, first_line)
    if not table.separator:
        _refuse_second_rows(table.path, rows)
        _refuse_lists(table.path, first_line, table.headings[table.labels[0]].lower())


def _refuse_second_rows(path: Path, rows: pd.DataFrame) -> None:
    """Raise if a few rows that contradict others are all that gives samples several labels."""
    files = rows.drop_duplicates(["file", "label"])["file"]
    odd = [f"line {line}: {file!r}" for line, file in files[files.duplicated()].items() if file]
    if 0 < len(odd) < _RARE * files.nunique() and max(map(len, rows["label"])) < 2:
        raise UserError(
            f"{path} gives a few samples a second label: {some(odd, separator='; ')}. Correct "
            'them. If a sample may have several labels, say so with `label_separator=";"`.'
        )


def _refuse_lookalikes(path: Path, first_line: Mapping[str, int]) -> None:
    """Raise for "Cat" beside "cat", or "1.0" beside "1". Cased letters, "a" and "A", may differ."""
    seen: dict[str | float, str] = {}
    for label in first_line:
        key: str | float = spelling(label) if len(label) > 1 else label
        if re.fullmatch(r"-?\d{1,15}([.,]0+)?", label):
            key = float(label.replace(",", "."))
        if (other := seen.setdefault(key, label)) != label:
            raise UserError(
                f"{path} has the label {other!r} on line {first_line[other]} and {label!r} on "
                f"line {first_line[label]}. Spell them alike if they are one class, or rename one."
            )


def _refuse_lists(path: Path, first_line: Mapping[str, int], heading: str) -> None:
    """Raise for "cat, dog" beside "cat", "cat dog" beside both, "3 7", or recurring tags."""
    is_plural = heading.endswith("s") and not heading.endswith(("ss", "species", "is", "us"))
    for mark, enough in ((",", any), (" ", all)):
        lists = {x: [p.strip() for p in x.split(mark)] for x in first_line if mark in x}
        counts = Counter(piece for pieces in lists.values() for piece in pieces)
        is_shared = is_plural and len(counts) <= min(len(lists) + 1, counts.total() - 2)
        for label, pieces in lists.items():
            if (
                is_shared
                or all(map(str.isdecimal, counts))
                or enough(p in first_line for p in pieces)
            ):
                raise UserError(
                    f"{path}, line {first_line[label]}: {label!r} may be one label or several. "
                    f'Pass `label_separator="{mark}"` if it is several, or ";" if it is one.'
                )
