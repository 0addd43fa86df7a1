"""A table whose columns have their roles, and what its rows say."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from keras_capsnet.errors import UserError, some
from keras_capsnet.preprocessing.formats.text import NUMBER, as_number
from keras_capsnet.trainer.data.manifest import OTHER_PREFIX, Manifest
from keras_capsnet.trainer.data.sources.names import with_split
from keras_capsnet.trainer.data.sources.numbers import as_label
from keras_capsnet.trainer.data.sources.place import Place, WrongRow
from keras_capsnet.utils.text import clean_name

YES, NO = {"1", "1.0", "1,0", "true", "yes"}, {"0", "0.0", "0,0", "false", "no", "-1", "-1.0", ""}

_LISTED = re.compile(r"(.*?\.[A-Za-z]\w{1,3}(?!\S)|\S+)\s*(.*)")
# Columns that are aligned with spaces have wider gaps, and a decimal number is a cell by itself.
_GAP = re.compile(r"\s{2,}|\t|(?<!\S)(-?\d+\.\d+)(?!\S)")
_LIST_ITEM = re.compile(r"'([^']*)'|\"([^\"]*)\"|(\d+(?![^,\s])|[^,\s][^,]*)")

#: The number of a line, and its cells.
Record = tuple[int, list[str]]


@dataclass(eq=False)
class Table:
    """A table whose rows name samples or hold them. Its columns count from 0."""

    place: Place
    path: Path
    text: str = field(repr=False)
    #: A space for lines of "path label", and a line break for a plain list.
    delimiter: str
    first_line: int = 1
    #: One for each column. They are empty if the table has no header.
    headings: Sequence[str] = ()
    holds_values: bool = False
    file: int | None = None
    #: A column for each value, or one for all, and how a row of them is `folded`.
    values: Sequence[int] = ()
    shape: Sequence[int] = ()
    axes: Sequence[int] = ()
    labels: Sequence[int] = ()
    #: "cells" that `separator` divides, "lists" such as [0, 3], a "yes or no" for each class,
    #: "numbers" to predict, or the files of "masks".
    label_form: str = "cells"
    separator: str = ""
    #: The split of all rows, or else their column of splits and what its cells mean.
    split: str = ""
    split_column: int | None = None
    splits: dict[str, str] = field(default_factory=dict)
    group: int | None = None
    #: More columns whose cells recur. One of them may yet name groups or folds.
    others: Sequence[int] = ()
    #: A list of "number path", if the column of files holds those numbers.
    index: Path | None = None

    @property
    def holds_signals(self) -> bool:
        return len(self.shape) == 2

    @property
    def all_splits(self) -> set[str]:
        return {self.split, *self.splits.values()} - {""}

    def name_of(self, column: int) -> str:
        return self.headings[column] or str(column + 1)

    def lines(self) -> Iterator[Record]:
        """Yield the rows that are not empty, with the header and any title."""
        lines = io.StringIO(self.text, newline="")
        if self.delimiter in " \n":
            for number, line in enumerate(map(str.strip, lines), 1):
                if line and line[0] != "#":
                    # No table has one cell a row, so a plain list gets a second, empty one.
                    yield number, _listed(line) if self.delimiter == " " else [line, ""]
            return
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        try:
            yield from ((reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))
        except csv.Error as error:
            raise UserError(
                f"{self.path}, line {reader.line_num}: {error}. Is a quote left open?"
            ) from None

    def records(self) -> Iterator[Record]:
        """Yield the rows below the header, with a cell for each column."""
        width = len(self.headings)
        for line, cells in self.lines():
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
        below = self.delimiter.join(line for cell in cells for line in cell.splitlines()[1:])
        if any(self.place.has_sample_ending(x.strip()) for x in below.split(self.delimiter)):
            raise UserError(f"{self.path}: is a quote left open in the row of {cells[0][:60]!r}?")

    @cached_property
    def cells(self) -> pd.DataFrame:
        """The cells that are not `values`, by their line and their column."""
        columns = sorted(set(range(len(self.headings))) - set(self.values))
        rows = {line: [clean_name(cells[i]) for i in columns] for line, cells in self.records()}
        return pd.DataFrame(rows.values(), list(rows), columns, object)

    def rows(self) -> pd.DataFrame:
        """Return each `row`'s line, with its `file`, `label`, `given` split and `group`."""
        cells = self.cells
        columns = {
            "row": cells.index,
            "file": cells.get(self.file, ""),
            "label": list(map(self._labels_in, cells[list(self.labels)].to_numpy())),
            "given": cells.get(self.split_column, ""),
            "group": cells.get(self.group, ""),
        }
        rows = pd.DataFrame(columns, cells.index, dtype=object)
        rows["given"] = [self.splits.get(cell, self.split) for cell in rows["given"]]
        rows["group"] = rows["group"].map(str.casefold)  # "P01" and "p01" are one patient.
        return rows

    def other_columns(self) -> dict[str, list[str]]:
        """Return the cells of the `others`, as columns of a manifest."""
        others = (column for column in self.others if column not in self.labels)
        return {OTHER_PREFIX + self.name_of(x): self.cells[x].tolist() for x in others}

    def _labels_in(self, cells: Sequence[str]) -> tuple[str, ...]:
        """Return the classes in a row's cells of labels. By default, ";" and "|" divide one."""
        if self.label_form == "numbers":
            are_named = len(cells) > 1 or any(self.headings)
            return as_label(map(self.name_of, self.labels) if are_named else [""], cells)
        found = []
        for column, cell in zip(self.labels, cells, strict=True):
            if "\n" in cell:
                raise UserError(f"{self.path}: is a quote left open in the label {cell[:60]!r}?")
            cell = plain_label(cell) if self.holds_signals else cell
            if self.label_form == "yes or no":
                found += [self.name_of(column)] if cell.lower() in YES else []
            elif self.label_form == "lists":
                found += map("".join, _LIST_ITEM.findall(cell[1:-1]))
            elif self.label_form == "masks":
                found.append(cell)
            else:
                found += re.split(re.escape(self.separator) or "[;|]", cell)
        return tuple(sorted(set(map(str.strip, found)) - {""}))

    def roles(self) -> dict[str, Sequence[int]]:
        """Return the columns of each role that the table has."""
        roles: dict[str, Any] = {
            "file": [self.file],
            "label": self.labels,
            "split": [self.split_column],
            "group": [self.group],
        }
        return {role: places for role, places in roles.items() if places and None not in places}

    def __str__(self) -> str:
        found = []
        used = set(self.values)
        for role, columns in self.roles().items():
            found.append(f"{role}s in column {some(map(repr, map(self.name_of, columns)), 5)}")
            used.update(columns)
        if unused := [repr(name) for i, name in enumerate(self.headings) if name and i not in used]:
            found.append(f"beside {some(unused, 8)}")
        name = "the table" if self.path == self.place.path else self.place.name_of(self.path)
        return f"{with_split(name, self.split)}, with {', '.join(found)}"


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


def roles_in(tables: Sequence[Table]) -> set[str]:
    """Return the roles for which one of the tables has a column."""
    return {role for table in tables for role in table.roles()}


def require_labels(manifest: Manifest, place: Place, lines: Sequence[int]) -> None:
    """Raise for a sample without a label, unless samples may have any number of them."""
    labels = manifest["label"]
    if manifest.multi_label and max(map(len, labels)) < 2:
        blank = [f"line {line}" for line, label in zip(lines, labels, strict=True) if not label]
        raise WrongRow(
            f"{place.path} has rows without a label: {some(blank)}. Fill in or delete them."
        )
