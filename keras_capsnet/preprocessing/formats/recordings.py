"""Reading one recording from a text file: a row for each step, a column for each channel."""

import csv
import re
from collections.abc import Sequence
from statistics import mode

import numpy as np

from keras_capsnet.preprocessing.formats.text import (
    GROUP,
    NUMBER,
    as_number,
    delimiter_of,
    is_missing,
)

#: Names, in lower case and without punctuation, that no channel has. A label would be a leak.
NO_CHANNEL = re.compile(
    r"(elapsed)?time.*|date.*|sec(onds)?|index|idx|sample|step|unnamed.*|"
    r"|(label|class|target|activity|fault|gesture)s?(id|name)?"
)

# These may be times or, like a temperature, not.
_MAY_BE_TIME = re.compile(r"t|ts|tms|ms|s|frame|epoch")

#: A line's number and its cells.
_Row = tuple[int, list[str]]


def recording_in(text: str) -> tuple[np.ndarray, list[str], str]:
    """Return the values as (steps, channels), the channels' headings, and any subject's name."""
    rows = _rows(text)
    width = mode([len(cells) for _, cells in rows[-20:]] or [0])
    last = [pair for _, cells in rows[-3:] for pair in enumerate(cells[:width])]
    columns = sorted({i for i, cell in last if NUMBER.fullmatch(cell)})
    first = _first_row_of_data(rows, columns, width)
    names = _headings([cells for _, cells in rows[:first]], width)
    rows = rows[first:]
    for _, cells in rows:
        cells += [""] * (width - len(cells))
    if names:
        columns = [i for i in columns if _is_channel(names[i])]

    x = np.array([_numbers(line, cells, columns, width) for line, cells in rows])
    names_used = [names[i] for i in columns if names]
    if len(x) > len(columns) > 1 and _is_clock(x[:, 0], "".join(names_used[:1])):
        x, names_used = x[:, 1:], names_used[1:]
    return x, names_used, _subject(rows, names)


def _first_row_of_data(rows: Sequence[_Row], numeric: Sequence[int], width: int) -> int:
    counted = list(map(str, range(width)))  # The headings of a data frame without any.
    for place, (_, cells) in enumerate(rows):
        if len(cells) == width and cells not in (counted, ["", *counted[:-1]]):
            values = [cells[i] for i in numeric if not is_missing(cells[i])]
            if values and all(map(NUMBER.fullmatch, values)):
                return place
    raise ValueError("it holds no numbers")


def _is_channel(name: str) -> bool:
    return not (GROUP.fullmatch(name) or NO_CHANNEL.fullmatch(name))


def _numbers(line: int, cells: list[str], columns: Sequence[int], width: int) -> list[float]:
    try:
        if any(cells[width:]):
            raise ValueError("it has more cells than the others")
        return [as_number(cells[i]) for i in columns]
    except ValueError as error:
        raise ValueError(f"line {line} is no row of numbers ({error})") from None


def _subject(rows: Sequence[_Row], names: list[str]) -> str:
    """Return the one value of the first column of groups, if there is such a column."""
    for name in filter(GROUP.fullmatch, names):
        subjects = {cells[names.index(name)].casefold() for _, cells in rows} - {""}
        if len(subjects) > 1:
            raise ValueError(f"it holds several values of {name}. Save each as a file")
        return "".join(subjects)
    return ""


def _rows(text: str) -> list[_Row]:
    """Return each line's number and cells. A few empty lines among the values are missing ones."""
    lines = list(enumerate((line.lstrip("#% ") for line in text.rstrip().splitlines()), 1))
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


def _headings(above: Sequence[list[str]], width: int) -> list[str]:
    """Return the names of the columns, if any. A title may stand above them, and units below."""
    words = [[re.sub(r"[\W_]", "", cell).casefold() for cell in cells] for cells in above]
    # R writes no heading above its column of row names.
    full = [[""] * (width - len(x)) + x for x in words if len(x) in (width, width - 1) and any(x)]
    full = [x for x in full if sum(map(bool, x)) >= width - 1]
    known = [x for x in full if any(NO_CHANNEL.fullmatch(name) for name in x if name)]
    whole = [x for x in full if all(x) and not any(name.isdecimal() for name in x)]
    return (known or whole[-1:] or full[-1:] or [[]])[0]


def _is_clock(column: np.ndarray, name: str) -> bool:
    steps = np.diff(column[np.isfinite(column)])
    if _MAY_BE_TIME.fullmatch(name):
        return bool((steps >= 0).all() and steps.any())
    return bool(len(steps) and steps.min() > 0 and np.median(steps) < 1.1 * steps.min())
