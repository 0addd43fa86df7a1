"""Which columns of a table hold an image's pixels, or a signal's values."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from statistics import mode

import numpy as np
import pandas as pd

from keras_capsnet.errors import UserError, some
from keras_capsnet.preprocessing.formats.text import NUMBER, as_number, is_missing, thousands_in
from keras_capsnet.trainer.data.sources.kinds import are_flat_images, folding_of, square_of
from keras_capsnet.trainer.data.sources.place import WrongRow
from keras_capsnet.trainer.data.sources.tables.search import (
    LABEL_HEADINGS,
    numbers_in,
)
from keras_capsnet.trainer.data.sources.tables.table import Table
from keras_capsnet.utils.text import in_natural_order

# Headings such as t17 and 1050.5nm differ only in this.
_STEP = re.compile(r"-?\d[\d.,]*(e[-+]?\d+)?")
_TIME = re.compile(r"(?i)(t|time|step)[ _]?\d+")
_CHANNEL = re.compile(r"(?i)(ch|chan|channel|sensor|electrode|eeg|emg|lead)[ _]?\d+")

# How a cell of values starts, even a badly written one.
_VALUE = re.compile(r"\W*\d")

# Columns that only count the rows.
_COUNTER = re.compile(r"(?i)|unnamed.*|index|idx|id")

_Columns = Sequence[Sequence[str]]


def values_in(table: Table, line: int, cells: list[str]) -> np.ndarray:
    """Return a row's values, flat. Only a signal may lack some."""
    values = [cells[column] for column in table.values]
    values = values if len(values) > 1 else values[0].split()
    try:
        if table.holds_signals:
            return np.array(list(map(as_number, values)), "float32")
        if table.delimiter != ",":
            values = [value.replace(",", ".") for value in values]
        return np.array(values, "float32")
    except ValueError as error:
        what = "value" if table.holds_signals else "pixel"
        raise WrongRow(f"{table.path}, line {line}: a {what} is no number ({error}).") from None


def find_values(table: Table) -> None:
    """Find the values' columns and their shape. They are images if they make squares of pixels."""
    top = [cells for line, cells in islice(table.lines(), 200) if line >= table.first_line]
    _require_one_header(table, top[0])
    sizes = [len(cell.split()) for cell in top[0]]
    is_packed = max(sizes) > len(sizes) + 8  # One cell holds them all.
    table.values = [sizes.index(max(sizes))] if is_packed else _usual_columns(table)
    count = max(sizes) if is_packed else len(table.values)
    kind = table.place.flags.kind
    if kind != "signal" and (kind or _may_be_images(table, top, count)):
        _find_pixels(table)
    elif is_packed:
        table.shape, table.axes = [count, 1], [0, 1]
    else:
        _find_signals(table)


def _require_one_header(table: Table, first: list[str]) -> None:
    words = [cell for cell in first if not (_VALUE.match(cell) or is_missing(cell))]
    if len(words) > len(first) / 2 or LABEL_HEADINGS & set(map(str.lower, words)):
        raise WrongRow(
            f"{table.path} has a second header row, with {some(words, 3)}. Delete one of them."
        )


def _may_be_images(table: Table, top: list[list[str]], count: int) -> bool:
    is_square = square_of(count) or square_of(count - 1)
    if not is_square or _TIME.fullmatch(table.headings[len(table.headings) // 2]):
        return False
    # Labels and ids are at the ends, so those values are replaced.
    middles = [numbers_in(cells)[8:-8] for cells in top]
    size = math.prod(square_of(count) or square_of(count - 1))
    return are_flat_images(np.array([np.resize(each, size) for each in middles]))


def _find_pixels(table: Table) -> None:
    places = list(table.values)
    if not square_of(len(places)) and square_of(len(places) - 1):
        label = _label_among_pixels(table, places[0], places[-1])
        table.values = [i for i in places if i != label]
    rows = [values_in(table, *record) for record in islice(table.records(), 200)]
    alike = np.array([row for row in rows if len(row) == len(rows[0])])
    table.shape, table.axes = folding_of(f"{table.path}: the", alike, "picture")
    if table.path.name.lower().startswith("emnist"):  # It stores its images transposed.
        table.axes = [1, 0, 2]


def _usual_columns(table: Table) -> list[int]:
    """Return the columns whose headings differ only in their numbers."""
    kinds = [re.sub(r"\d+", "0", heading) for heading in table.headings]
    usual = mode(kinds)
    places = [i for i, kind in enumerate(kinds) if kind == usual]
    return sorted(places, key=lambda i: list(map(int, re.findall(r"\d+", table.headings[i]))))


def _label_among_pixels(table: Table, first: int, last: int) -> int:
    """The label is first or last. The other of the two is a corner, which is often always black."""
    given = table.place.flags.label_column
    if given.isdecimal():
        return int(given) - 1
    ends = pd.DataFrame({first: cells[first], last: cells[last]} for _, cells in table.records())
    varied = [i for i in ends if ends[i].value_counts(normalize=True).max() < 0.9]
    if len(varied) != 1:
        raise UserError(
            f"{table.path} does not say whether its first or its last column is the label. Pass "
            f"`label_column={first + 1}` or `label_column={last + 1}`."
        )
    return int(varied[0])


def _find_signals(table: Table) -> None:
    """Series such as x1… and y1… are channels."""
    has_header = any(table.headings)
    if not has_header:  # The first row need not be the longest.
        table.headings = [""] * max(len(cells) for _, cells in table.lines())
    columns = list(zip(*(cells for _, cells in table.records()), strict=False))
    empty = {i for i, cells in enumerate(columns) if not any(cells)}
    channels = _channels(table, columns, empty)
    places = [i for channel in channels for i in channel]
    if table.place.flags.label_column != "none":  # A new file is laid out as the model's data was.
        _require_order(table.path, [table.headings[i] for i in channels[0]])
    _require_clear_commas(table.path, [cell for i in places for cell in columns[i][:50]])
    if not has_header and _counts_rows(columns[places[0]]):
        table.headings = ["index", *map(str, range(len(columns) - 1))]
        places.pop(0)
    if len(channels) == 1 and _lacks_label(table, {*places, *empty}):
        places.remove(_label_among(sorted(set(places) - empty), columns, table.path))
    if not has_header:  # An empty column between values is a missing step.
        places = sorted({*places, *empty.intersection(range(places[0], places[-1]))})
    table.values = places
    table.shape = [len(channels), len(places) // len(channels)]
    table.axes = [1, 0]


def _require_order(path: Path, headings: list[str]) -> None:
    """Sorting by name puts t10 before t2. Only a spectrum's plain numbers may fall."""
    if all(re.fullmatch(r"[A-Za-z_]+\d+", each) for each in headings):
        for heading, expected in zip(headings, in_natural_order(headings), strict=False):
            if heading != expected:
                raise WrongRow(f"{path} has {heading} before {expected}. Put the steps in order.")


def _require_clear_commas(path: Path, cells: list[str]) -> None:
    if cell := thousands_in(cells):
        raise WrongRow(f"{path}: the comma in {cell} may mark thousands. Save plain numbers.")


def _lacks_label(table: Table, taken: set[int]) -> bool:
    """Return whether a label is needed, and all other columns only count the rows."""
    others = [name for i, name in enumerate(table.headings) if i not in taken]
    are_counters = all(any(table.headings) and _COUNTER.fullmatch(name) for name in others)
    return are_counters and table.place.flags.label_column != "none"


def _channels(table: Table, columns: _Columns, empty: set[int]) -> list[list[int]]:
    """Return the longest series of columns of numbers whose headings differ only in the step."""
    flags = table.place.flags
    given = {flags.label_column, flags.group_column, flags.split_column}
    series = defaultdict(list)
    for i, (heading, cells) in enumerate(zip(table.headings, columns, strict=False)):
        is_given = table.name_of(i) in given or (str(i + 1) in given and not heading.isdecimal())
        is_gap = i in empty and _STEP.search(heading)  # A step that no signal has a value for.
        if not is_given and (is_gap or _are_numbers(cells)):
            series[_STEP.sub("0", heading)].append(i)
    filled = [places for places in series.values() if not empty.issuperset(places)]
    steps = max(map(len, filled), default=0)
    channels = [places for places in filled if len(places) == steps]
    # The electrodes F3, F4, F7 and F8 among many others are no series.
    is_by_chance = steps < 12 and steps * len(channels) < sum(map(len, filled)) / 2
    if steps < 4 or is_by_chance:
        raise UserError(
            f"{table.path}: number the headings of a signal's values, as t1, t2 and so on."
        )
    if _CHANNEL.fullmatch(table.headings[channels[0][0]]):
        raise UserError(
            f"{table.path} has a column for each channel, so its rows seem to be steps in time. "
            "Save each recording as a file in its class's folder, and cut it with `window`."
        )
    return channels


def _counts_rows(cells: Sequence[str]) -> bool:
    return any(cells == tuple(map(str, range(first, first + len(cells)))) for first in (0, 1))


def _are_numbers(cells: Sequence[str]) -> bool:
    """A column with a few slips is still one of numbers. Reading it will name them."""
    kinds = Counter(bool(NUMBER.fullmatch(cell)) for cell in cells[:50] if not is_missing(cell))
    return any(cells) and kinds[True] >= kinds[False]


def _label_among(places: list[int], columns: _Columns, path: Path) -> int:
    """The label is first or last: a few whole numbers, which the signal's values are not."""
    most = len(set(columns[places[len(places) // 3]])) / 2

    def may_be_label(cells: set[str]) -> bool:
        are_whole = all(NUMBER.fullmatch(cell) and as_number(cell).is_integer() for cell in cells)
        return are_whole and 1 < len(cells) <= most

    ends = [i for i in (places[0], places[-1]) if may_be_label(set(columns[i]))]
    if len(ends) != 1:
        raise UserError(
            f"{path} has no column of labels, or does not say which it is. Give it the heading "
            f"label, or its number, such as `label_column={places[0] + 1}`."
        )
    return ends[0]
