"""A table whose columns have their roles, and what its rows say."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from keras_capsnet.errors import UserError, some
from keras_capsnet.preprocessing.formats.text import NUMBER, as_number
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.data.sources.names import with_split
from keras_capsnet.trainer.data.sources.place import Place, WrongRow
from keras_capsnet.utils.text import clean_name

YES, NO = {"1", "1.0", "1,0", "true", "yes"}, {"0", "0.0", "0,0", "false", "no", "-1", "-1.0", ""}

_LISTED = re.compile(r"(.*?\.[A-Za-z]\w{1,3}(?!\S)|\S+)\s*(.*)")
# Columns that are aligned with spaces have wider gaps, and a decimal number is a cell by itself.
_GAP = re.compile(r"\s{2,}|\t|(?<!\S)(-?\d+\.\d+)(?!\S)")
_LIST_ITEM = re.compile(r"'([^']*)'|\"([^\"]*)\"|(\d+(?![^,\s])|[^,\s][^,]*)")

#: The number of a line, and its cells.
Record = tuple[int, list[str]]


class Row(NamedTuple):
    """What one row says. What its table has no column for is empty."""

    line: int
    file: str
    labels: set[str]
    split: str
    group: str
    cells: list[str]


@dataclass(frozen=True)
class Table:
    """A table whose rows name samples or hold them. Its columns count from 0."""

    place: Place
    path: Path
    text: str = field(repr=False)
    #: A space for lines of "path label", and a line break for a plain list.
    delimiter: str
    first_line: int
    #: One for each column. They are empty if the table has no header.
    headings: list[str]
    holds_values: bool = False
    file: int | None = None
    #: A column for each value, or one for all, and how a row of them is `folded`.
    values: list[int] = field(default_factory=list)
    shape: list[int] = field(default_factory=list)
    axes: list[int] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)
    #: "cells" that `separator` divides, "lists" such as [0, 3], a "yes or no" for each class, or
    #: the files of "masks".
    label_form: str = "cells"
    separator: str = ""
    #: The split of all rows, or else their column of splits and what its cells mean.
    split: str = ""
    split_column: int | None = None
    splits: dict[str, str] = field(default_factory=dict)
    group: int | None = None
    #: A list of "number path", if the column of files holds those numbers.
    index: Path | None = None

    @property
    def holds_signals(self) -> bool:
        return len(self.shape) == 2

    def name_of(self, column: int) -> str:
        return self.headings[column] or str(column + 1)

    def records(self) -> Iterator[Record]:
        """Yield the rows below the header, with a cell for each column."""
        width = len(self.headings)
        for line, cells in records(self.path, self.text, self.delimiter):
            if line < self.first_line:
                continue
            if "\n" in "".join(cells):
                self._require_closed_quotes(cells)
            if any(map(str.strip, cells[width:])):
                raise UserError(
                    f"{self.path}, line {line} has more cells than the first row: {some(cells)}. "
                    "Put quotes around a cell that contains the separator."
                )
            yield line, cells + [""] * (width - len(cells))

    def _require_closed_quotes(self, cells: list[str]) -> None:
        """A note may span lines, but one that holds a sample's name has swallowed other rows."""
        below = [line for cell in cells for line in cell.splitlines()[1:]]
        swallowed = [cell.strip() for line in below for cell in line.split(self.delimiter)]
        has_split_label = any("\n" in cell for i, cell in enumerate(cells) if i in self.labels)
        if has_split_label or any(map(self.place.has_sample_ending, swallowed)):
            raise UserError(f"{self.path}: is a quote left open in the row of {cells[0][:60]!r}?")

    def rows(self) -> Iterator[Row]:
        for line, cells in self.records():
            file, split, group = (
                "" if column is None else clean_name(cells[column])
                for column in (self.file, self.split_column, self.group)
            )
            if self.split_column is not None and split not in self.splits:
                raise WrongRow(f"{self.path}, line {line} has the new split {split!r}.")
            split = self.splits.get(split, self.split)
            # "P01" and "p01" are one patient.
            yield Row(line, file, self._labels_in(cells), split, group.casefold(), cells)

    def _labels_in(self, cells: Sequence[str]) -> set[str]:
        """Return a row's classes. By default, ";" and "|" divide a cell."""
        clean = plain_label if self.holds_signals else clean_name
        found = []
        for column in self.labels:
            cell = clean(cells[column])
            if self.label_form == "yes or no":
                found += [self.name_of(column)] if cell.lower() in YES else []
            elif self.label_form == "lists":
                found += map("".join, _LIST_ITEM.findall(cell[1:-1]))
            elif self.label_form == "masks":
                found.append(cell)
            else:
                found += re.split(re.escape(self.separator) or "[;|]", cell)
        return set(map(str.strip, found)) - {""}

    def __str__(self) -> str:
        roles: dict[str, Sequence[int | None]] = {
            "files": [self.file],
            "labels": self.labels,
            "splits": [self.split_column],
            "groups": [self.group],
        }
        found, used = [], set(self.values)
        for role, places in roles.items():
            if columns := [place for place in places if place is not None]:
                found.append(f"{role} in column {some(map(repr, map(self.name_of, columns)), 5)}")
                used.update(columns)
        if unused := [repr(name) for i, name in enumerate(self.headings) if name and i not in used]:
            found.append(f"and no use for {some(unused, 8)}")
        name = "the table" if self.path == self.place.path else self.place.name_of(self.path)
        return f"{with_split(name, self.split)}, with {', '.join(found)}"


def records(path: Path, text: str, delimiter: str) -> Iterator[Record]:
    """Yield the rows that are not empty."""
    lines = io.StringIO(text, newline="")
    if delimiter in " \n":
        for number, line in enumerate(map(str.strip, lines), 1):
            if line and line[0] != "#":
                yield number, _listed(line) if delimiter == " " else [line]
        return
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        yield from ((reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}. Is a quote left open?") from None


def _listed(line: str) -> list[str]:
    """Divide a line of "path label". Either may hold spaces, but numbers are cells of their own."""
    ((file, rest),) = _LISTED.findall(line)
    cells = [file]
    for part in filter(None, _GAP.split(rest)):
        cells += part.split() if all(map(NUMBER.fullmatch, part.split())) else [part.strip()]
    return cells


def plain_label(cell: str) -> str:
    """Return a signal's label. Among its values, the class 1 is often written 1.000e+00."""
    is_real = NUMBER.fullmatch(cell) and re.search("[.,e]", cell) and as_number(cell).is_integer()
    return str(int(as_number(cell))) if is_real else clean_name(cell)


def column_flags(tables: Sequence[Table]) -> list[str]:
    """Return the flags for which one of the tables has a column."""
    found = {
        "label_column": any(table.labels for table in tables),
        "split_column": any(table.splits for table in tables),
        "group_column": any(table.group is not None for table in tables),
    }
    return [flag for flag, has_column in found.items() if has_column]


def require_labels(manifest: Manifest, place: Place, lines: Sequence[int]) -> None:
    """Raise for a sample without a label, unless samples may have any number of them."""
    labels = manifest["label"]
    if manifest.multi_label and max(map(len, labels)) < 2:
        blank = [f"line {line}" for line, label in zip(lines, labels, strict=True) if not label]
        raise WrongRow(
            f"{place.path} has rows without a label: {some(blank)}. Fill in or delete them."
        )
