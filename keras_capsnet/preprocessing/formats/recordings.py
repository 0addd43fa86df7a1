"""Reading one recording from a text file: a row for each step, a column for each channel."""

import csv
import re
from collections.abc import Sequence
from itertools import filterfalse, islice
from statistics import mode

import numpy as np

from keras_capsnet.preprocessing.formats.columns import (
    LABEL,
    NO_HEADING,
    SECONDS,
    TIME,
    Columns,
    key_of,
    role_of,
)
from keras_capsnet.preprocessing.formats.text import (
    NUMBER,
    SPREADSHEET_ERROR,
    as_number,
    delimiter_of,
    is_missing,
)

#: A line's number and its cells.
_Row = tuple[int, list[str]]


def columns_in(text: str) -> Columns:
    """Return the columns of numbers, and those of text. A missing value is NaN or `None`."""
    rows = _rows(text)
    width = mode([len(cells) for _, cells in rows[-20:]] or [0])
    numeric = [i for i in range(width) if _holds_numbers(rows, i)]
    first = _first_row_of_data(rows, numeric, width)
    above = [cells for _, cells in rows[:first]]
    rows = rows[first:]
    for _, cells in rows:
        cells += [""] * (width - len(cells))
    x = np.array([_numbers(line, cells, numeric, width) for line, cells in rows])
    numbers = dict(zip(numeric, x.T, strict=True))
    units = above[-1] if above and len(above[-1]) == width else [""] * width

    columns = {}
    for i, name in enumerate(_headings(above, width) or [""] * width):
        if not key_of(name) or name in columns:
            name = f"{NO_HEADING}{i + 1}"
        if i not in numbers:
            columns[name] = np.array([cells[i] or None for _, cells in rows], object)
            continue
        unit = key_of(units[i])
        if unit in SECONDS and units[i] != name and role_of(name, numbers[i]) == "rising":
            name = f"{name} ({unit})"
        columns[name] = numbers[i]
    return columns


def _holds_numbers(rows: Sequence[_Row], column: int) -> bool:
    """A column's last few values tell. A word among them is a slip, which reading will name."""
    cells = (cells[column] for _, cells in reversed(rows) if column < len(cells))
    return any(map(NUMBER.fullmatch, islice(filterfalse(is_missing, cells), 3)))


def _first_row_of_data(rows: Sequence[_Row], numeric: Sequence[int], width: int) -> int:
    counted = list(map(str, range(width)))  # The headings of a data frame without any.
    for place, (_, cells) in enumerate(rows):
        if len(cells) == width and cells not in (counted, ["", *counted[:-1]]):
            values = [cells[i] for i in numeric if not is_missing(cells[i])]
            has_values = values or any(map(SPREADSHEET_ERROR.match, cells))
            if numeric and has_values and all(map(NUMBER.fullmatch, values)):
                return place
    raise ValueError("it holds no numbers")


def _numbers(line: int, cells: list[str], columns: Sequence[int], width: int) -> list[float]:
    try:
        if any(cells[width:]):
            raise ValueError("it has more cells than the others")
        return [as_number(cells[i]) for i in columns]
    except ValueError as error:
        raise ValueError(f"line {line} is no row of numbers ({error})") from None


def _rows(text: str) -> list[_Row]:
    """Return each line's number and cells. A few empty lines among the values are missing ones."""
    lines = list(enumerate(map(_uncommented, text.rstrip().splitlines()), 1))
    filled = [(number, line) for number, line in lines if line.strip()]
    if not filled:
        return []
    last = filled[-1][1]
    mark = delimiter_of(last)
    # One column of 0,05 and 1,5 is not two.
    may_be_decimals = all(re.fullmatch(r"-?\d+(,\d+)?", line) for _, line in filled[1:])
    if not mark or (may_be_decimals and re.search(r"(?m),0\d|^-0,|\A[^,\d]+$", text)):
        is_column = len(last.split()) == 1 and len(filled) > 0.7 * len(lines)
        return [(number, line.split()) for number, line in (lines if is_column else filled)]
    rows = []
    for number, line in filled:
        (cells,) = csv.reader([line], delimiter=mark)
        rows.append((number, [cell.strip() for cell in cells]))
    while rows and not any(rows[-1][1]):
        rows.pop()
    return rows


def _uncommented(line: str) -> str:
    return line if SPREADSHEET_ERROR.match(line) else line.lstrip("#% ")


def _headings(above: Sequence[list[str]], width: int) -> list[str]:
    """Return the names of the columns, if any. A title may stand above them, and units below."""
    # R writes no heading above its column of row names.
    full = [[""] * (width - len(x)) + x for x in above if len(x) in (width, width - 1)]
    full = [x for x in full if sum(bool(key_of(name)) for name in x) >= max(width - 1, 1)]
    known = [x for x in full if any(TIME.match(name) or LABEL.match(name) for name in x)]
    whole = [x for x in full if all(key and not key.isdecimal() for key in map(key_of, x))]
    return [
        name.strip('"').replace(";", ",") for name in (known or whole[-1:] or full[-1:] or [[]])[0]
    ]
