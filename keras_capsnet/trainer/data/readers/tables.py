"""Reading the rows of a table, as spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_capsnet.errors import UserError, some
from keras_capsnet.preprocessing.formats.text import NUMBER, as_number, text_of
from keras_capsnet.trainer.data.dataset import Dataset
from keras_capsnet.trainer.data.layout import Table
from keras_capsnet.trainer.data.pictures import PictureArray
from keras_capsnet.trainer.data.readers.arrays import folded
from keras_capsnet.trainer.data.sample_files import has_sample_ending
from keras_capsnet.trainer.data.walking import located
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
    pixels: Any


def plain_label(cell: str) -> str:
    """Return a signal's label. Among its values, the class 1 is often written 1.000e+00."""
    is_real = NUMBER.fullmatch(cell) and re.search("[.,e]", cell) and as_number(cell).is_integer()
    return str(int(as_number(cell))) if is_real else clean_name(cell)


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
    parts = ((part.strip(), part.split()) for part in _GAP.split(rest) if part)
    return [file, *chain(*(each if all(map(NUMBER.fullmatch, each)) else [p] for p, each in parts))]


def data_records(path: Path, table: Table) -> Iterator[Record]:
    """Yield the rows below the header, with a cell for each column."""
    width = len(table.headings)
    for line, cells in records(path, text_of(path), table.delimiter):
        if line < table.first_line:
            continue
        # A note may span lines, but one that holds a picture's name has swallowed other rows.
        below = (part for cell in cells if "\n" in cell for part in cell.splitlines()[1:])
        if any(has_sample_ending(w.strip()) for b in below for w in b.split(table.delimiter)):
            raise UserError(f"{path}: is a quote left open in the row of {cells[0][:60]!r}?")
        if any(map(str.strip, cells[width:])):
            raise UserError(
                f"{path}, line {line} has more cells than the first row: {some(cells)}. Put quotes "
                "around a cell that contains the separator."
            )
        yield line, cells + [""] * (width - len(cells))


def rows_of(path: Path, table: Table) -> Iterator[Row]:
    """Yield what each row says."""
    for line, cells in data_records(path, table):
        file, split, group = (
            "" if column is None else clean_name(cells[column])
            for column in (table.file, table.split_column, table.group)
        )
        if table.split_column is not None and split not in table.splits:
            raise UserError(f"{path}, line {line} has the new split {split!r}.")
        if any("\n" in cells[column] for column in table.labels):
            raise UserError(f"{path}, line {line}: a label spans lines. Is a quote left open?")
        try:
            pixels = _pixels_in(cells, table) if table.pixels else None
        except ValueError as error:
            what = "value" if table.holds_signals else "pixel"
            raise UserError(f"{path}, line {line}: a {what} is no number ({error}).") from None
        split = table.splits.get(split, table.split)
        # "P01" and "p01" are one patient.
        yield Row(line, file, _labels_in(cells, table), split, group.casefold(), pixels)


def _labels_in(cells: Sequence[str], table: Table) -> set[str]:
    """Return a row's classes. By default, ";" and "|" divide a cell."""
    clean = plain_label if table.holds_signals else clean_name
    own = {column: clean(cells[column]) for column in table.labels}
    if table.label_form == "masks":
        return set(own.values()) - {""}
    if table.label_form == "yes or no":
        return {table.name_of(column) for column, cell in own.items() if cell.lower() in YES}
    if table.label_form == "lists":
        found = ("".join(item) for cell in own.values() for item in _LIST_ITEM.findall(cell[1:-1]))
    else:
        divider = re.escape(table.separator) or "[;|]"
        found = (label for cell in own.values() for label in re.split(divider, cell))
    return set(map(str.strip, found)) - {""}


def _pixels_in(cells: Sequence[str], table: Table) -> np.ndarray:
    """Return a row's pixels, flat."""
    values = (
        [cells[i] for i in table.pixels] if table.pixels[1:] else cells[table.pixels[0]].split()
    )
    if table.holds_signals:
        return np.array(list(map(as_number, values)), "float32")
    if table.delimiter != ",":
        values = [value.replace(",", ".") for value in values]
    return np.array(values, "float32")


def read_pixel_tables(tables: Sequence[Table], place: Path) -> Dataset:
    """Read tables with a picture or a signal in each row."""
    rows, pictures = [], []
    for table in tables:
        for row in rows_of(path := located(place, table.path), table):
            if row.pixels.size != np.prod(table.shape):
                raise UserError(f"{path}, line {row.line} is not as long as the first row.")
            rows.append(row)
    rows.sort(key=lambda row: row.split)
    for split in dict.fromkeys(row.split for row in rows):
        pixels = np.array([row.pixels for row in rows if row.split == split])
        pictures.append(folded(pixels, tables[0].shape, tables[0].axes))
    _, _, labels, splits, groups, _ = zip(*rows, strict=True)
    dataset = Dataset.from_names(PictureArray(pictures), labels, splits, groups)
    kept = set(dataset.given.tolist())
    require_labels(place, dataset, [row for row in rows if row.split in kept])
    return dataset


def require_labels(place: Path, dataset: Dataset, rows: Sequence[Row | None]) -> None:
    """Raise for a sample without a label, unless samples may have any number of them."""
    if dataset.multi_label and (counts := dataset.labels.sum(axis=1)).max() < 2:
        blank = [f"line {r.line}" for r, n in zip(rows, counts, strict=True) if r and not n]
        raise UserError(f"{place} has rows without a label: {some(blank)}. Fill in or delete them.")
