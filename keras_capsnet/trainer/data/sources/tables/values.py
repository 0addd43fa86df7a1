"""Which columns of a table hold an image's pixels, or a signal's values."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from keras_capsnet.errors import UserError
from keras_capsnet.preprocessing.depth import may_be_pixels
from keras_capsnet.preprocessing.formats.text import NUMBER, as_number, is_missing
from keras_capsnet.trainer.data.sources.kinds import folding_of, square_of
from keras_capsnet.trainer.data.sources.place import WrongRow
from keras_capsnet.trainer.data.sources.tables.search import (
    FEWEST_PIXELS,
    numbers_in,
)
from keras_capsnet.trainer.data.sources.tables.table import Table

# Headings such as t17 and 1050.5nm differ only in this.
_STEP = re.compile(r"-?\d[\d.,]*(e[-+]?\d+)?")
_TIME = re.compile(r"(?i)(t|time|step)[ _]?\d+")
_CHANNEL = re.compile(r"(?i)(ch|chan|channel|sensor|electrode|eeg|emg|lead)[ _]?\d+")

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


def may_be_images(table: Table) -> bool:
    if _TIME.fullmatch(table.headings[len(table.headings) // 2]):
        return False
    top = islice(table.lines(), 200)
    rows = [numbers_in(cells) for line, cells in top if line >= table.first_line]
    is_packed = len(rows[0]) > len(table.headings)
    count = len(rows[0] if is_packed else _usual_columns(table))
    inner = np.array([x for row in rows for x in row[8:-8]])  # Labels and ids are at the ends.
    return bool(square_of(count) or square_of(count - 1)) and may_be_pixels(inner)


def find_pixels(table: Table) -> None:
    """Find the cell that holds all pixels, or the columns that hold one each, and their shape."""
    top = list(islice(table.records(), 200))
    packed = [i for i, cell in enumerate(top[0][1]) if len(cell.split()) >= FEWEST_PIXELS]
    table.values = packed[:1] or _pixel_columns(table)
    rows = [values_in(table, *record) for record in top]
    alike = np.array([row for row in rows if len(row) == len(rows[0])])
    table.shape, table.axes = folding_of(f"{table.path}: the", alike, "picture")
    if table.path.name.lower().startswith("emnist"):  # It stores its images transposed.
        table.axes = [1, 0, 2]


def _usual_columns(table: Table) -> list[int]:
    """Return the columns whose headings differ only in their numbers."""
    kinds = [re.sub(r"\d+", "0", heading) for heading in table.headings]
    ((usual, _),) = Counter(kinds).most_common(1)
    places = [i for i, kind in enumerate(kinds) if kind == usual]
    return sorted(places, key=lambda i: list(map(int, re.findall(r"\d+", table.headings[i]))))


def _pixel_columns(table: Table) -> list[int]:
    """Return the usual columns, without the label if that is among them."""
    places, given = _usual_columns(table), table.place.flags.label_column
    if square_of(len(places)) or not square_of(len(places) - 1):
        return places
    if given.isdecimal():
        return [i for i in places if i + 1 != int(given)]
    # The label is first or last. The other of the two is a corner, which is often always black.
    ends = [(cells[places[0]], cells[places[-1]]) for _, cells in table.records()]
    first_varies, last_varies = (
        max(Counter(cells).values()) < 0.9 * len(cells) for cells in zip(*ends, strict=True)
    )
    if first_varies == last_varies:
        raise UserError(
            f"{table.path} does not say whether its first or its last column is the label. Pass "
            f"`label_column={places[0] + 1}` or `label_column={places[-1] + 1}`."
        )
    return places[1:] if first_varies else places[:-1]


def find_signals(table: Table) -> None:
    """Find the columns of a signal's values. Series such as x1… and y1… are channels."""
    has_header = any(table.headings)
    if not has_header:  # The first row need not be the longest.
        table.headings = [""] * max(len(cells) for _, cells in table.lines())
    columns = list(zip(*(cells for _, cells in table.records()), strict=False))
    table.axes = [1, 0]
    for place, cells in enumerate(columns):
        steps = len(cells[0].split())
        if steps > len(columns) + 8:
            table.values, table.shape = [place], [1, steps]
            return

    empty = {i for i, cells in enumerate(columns) if not any(cells)}
    channels = _channels(table, columns, empty)
    places = [i for channel in channels for i in channel]
    if not has_header and _counts_rows(columns[places[0]]):
        table.headings = ["index", *map(str, range(len(columns) - 1))]
        places.pop(0)
    if len(channels) == 1 and _lacks_label(table, {*places, *empty}):
        places.remove(_label_among(sorted(set(places) - empty), columns, table.path))
    if not has_header:  # An empty column between values is a missing step.
        places = sorted({*places, *empty.intersection(range(places[0], places[-1]))})
    table.values = places
    table.shape = [len(channels), len(places) // len(channels)]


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
    if steps < 4:
        raise UserError(
            f"{table.path}: number the headings of a signal's values, as t1, t2 and so on."
        )
    channels = [places for places in filled if len(places) == steps]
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
            f"{path} does not say which column is the label. Give it a heading such as label, or "
            f"its number, such as `label_column={places[0] + 1}`."
        )
    return ends[0]
