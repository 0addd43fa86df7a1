"""Finding which columns hold the values, in a table with a row for each signal."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from keras_capsnet.errors import UserError
from keras_capsnet.preprocessing.formats.text import NUMBER, as_number, is_missing, text_of
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.layout import Table
from keras_capsnet.trainer.data.readers.tables import data_records, records

# Headings such as t17 and 1050.5nm differ only in this.
_STEP = re.compile(r"-?\d[\d.,]*(e[-+]?\d+)?")

_CHANNEL = re.compile(r"(?i)(ch|chan|channel|sensor|electrode|eeg|emg|lead)[ _]?\d+")

# Columns that only count the rows.
_COUNTER = re.compile(r"(?i)|unnamed.*|index|idx|id")


def with_signals(table: Table, path: Path, flags: DataRecipe) -> Table:
    """Return the table with its values' columns. Series such as x1… and y1… are channels."""
    if not (is_headed := any(table.headings)):  # The first row need not be the longest.
        widest = max(len(cells) for _, cells in records(path, text_of(path), table.delimiter))
        table = replace(table, headings=[""] * widest)
    columns = list(zip(*(cells for _, cells in data_records(path, table)), strict=False))
    if packed := [i for i, cells in enumerate(columns) if len(cells[0].split()) > len(columns) + 8]:
        return replace(
            table, pixels=packed[:1], shape=[len(columns[packed[0]][0].split()), 1], axes=[0, 1]
        )

    named = {flags.label_column, flags.group_column, flags.split_column} - {""}
    empty = {i for i, cells in enumerate(columns) if not any(cells)}
    series: dict[str, list[int]] = {}
    for i, (heading, cells) in enumerate(zip(table.headings, columns, strict=False)):
        is_named = named & {heading or str(i + 1), str(i + 1) * (not heading.isdecimal())}
        is_gap = _STEP.search(heading) and i in empty  # A step that no signal has a value for.
        if not is_named and (is_gap or _are_numbers(cells)):
            series.setdefault(_STEP.sub("0", heading), []).append(i)
    series = {kind: own for kind, own in series.items() if not empty.issuperset(own)}
    steps = max(map(len, series.values()), default=0)
    channels = [places for places in series.values() if len(places) == steps]
    if steps < 4:
        raise UserError(f"{path}: number the headings of a signal's values, as t1, t2 and so on.")
    if _CHANNEL.fullmatch(table.headings[channels[0][0]]):
        raise UserError(
            f"{path} has a column for each channel, so its rows seem to be steps in time. Save "
            "each recording as a file in its class's folder, and cut it with `window`."
        )
    first = columns[channels[0][0]]
    counts = (tuple(map(str, range(n, n + len(first)))) for n in (0, 1))
    if has_index := not is_headed and first in counts:
        table = replace(table, headings=["index", *map(str, range(len(table.headings) - 1))])
        channels[0].pop(0)
    places = [i for own in channels for i in own]
    others = set(range(has_index, len(columns))) - {*places, *empty}
    are_counters = (is_headed and _COUNTER.fullmatch(table.headings[i]) for i in others)
    if not channels[1:] and flags.label_column != "none" and all(are_counters):
        places.remove(_label_among([i for i in places if i not in empty], columns, path))
    if not is_headed:  # An empty column between values is a missing step.
        places = sorted({*places, *(i for i in empty if places[0] < i < places[-1])})
    return replace(
        table, pixels=places, shape=[len(channels), len(places) // len(channels)], axes=[1, 0]
    )


def _are_numbers(cells: Sequence[str]) -> bool:
    """A column with a few slips is still one of numbers. Reading it will name them."""
    kinds = Counter(bool(NUMBER.fullmatch(cell)) for cell in cells[:50] if not is_missing(cell))
    return any(cells) and kinds[True] >= kinds[False]


def _label_among(places: list[int], columns: Sequence[Sequence[str]], path: Path) -> int:
    """The label is first or last: a few whole numbers, which the signal's values are not."""

    def may_be_label(cells: Sequence[str]) -> bool:
        if not all(NUMBER.fullmatch(cell) and as_number(cell).is_integer() for cell in set(cells)):
            return False
        return 1 < len(set(cells)) <= len(set(columns[places[len(places) // 3]])) / 2

    ends = [i for i in (places[0], places[-1]) if may_be_label(columns[i])]
    if len(ends) != 1:
        raise UserError(
            f"{path} does not say which column is the label. Give it a heading such as label, or "
            f"its number, such as `label_column={places[0] + 1}`."
        )
    return ends[0]
