"""From the cells of a table's label columns to each row's class names."""

import logging
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from keras_capsnet.data.readers.columns import YES, Roles
from keras_capsnet.errors import UserError, some

log = logging.getLogger(__name__)

_LIST = re.compile(r"\[(.*)\]")
_LIST_ITEM = re.compile(r"'([^']*)'|\"([^\"]*)\"|(\d+(?![^,\s])|[^,\s][^,]*)")


def row_labels(roles: Roles, separator: str) -> list[set[str]]:
    """Return the classes of each row. By default, ";" and "|" divide a cell."""
    rows = zip(*(column.cells for column in roles.labels), strict=True)
    if roles.is_one_hot:
        names = [column.heading or str(column.number) for column in roles.labels]
        return [{n for n, c in zip(names, row, strict=True) if c.lower() in YES} for row in rows]
    divide = re.compile(re.escape(separator) if separator else "[;|]").split
    if all(_LIST.fullmatch(cell) for each in roles.labels for cell in each.cells if cell):
        divide = _items  # type: ignore[assignment]
    return [{label.strip() for cell in row for label in divide(cell)} - {""} for row in rows]


def _items(cell: str) -> list[str]:
    """Return the items of a list as Python or NumPy prints it."""
    return ["".join(groups) for groups in _LIST_ITEM.findall(cell[1:-1])]


def check_labels(path: Path, first_line: Mapping[str, int], roles: Roles, separator: str) -> None:
    """Raise or warn for labels that may not mean what they say. Each is given with its line."""
    if not roles.is_one_hot:
        _refuse_lookalikes(path, first_line)
        if not separator:
            _check_lists(path, first_line, roles.labels[0].word)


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


def _check_lists(path: Path, first_line: Mapping[str, int], heading: str) -> None:
    """Raise for "cat, dog" beside "cat", or "cat dog" beside both. Warn if it is less clear."""
    for mark, enough in ((",", any), (" ", all)):
        remedy = f'Pass `label_separator="{mark}"` if it is several, or ";" if it is one.'
        lists = {x: [p.strip() for p in x.split(mark)] for x in first_line if mark in x}
        for label, pieces in lists.items():
            if enough(piece in first_line for piece in pieces):
                line = first_line[label]
                raise UserError(
                    f"{path}, line {line}: {label!r} may be one label or several. {remedy}"
                )
        counts = Counter(piece for pieces in lists.values() for piece in pieces)
        is_plural = heading.endswith("s") and not heading.endswith(("ss", "species"))
        is_shared = len(counts) <= len(lists) or (is_plural and len(counts) < counts.total())
        if lists and (is_shared or all(map(str.isdecimal, counts))):
            log.warning(f"Each of {some(map(repr, lists), 3)} is read as one class. {remedy}")
            return
