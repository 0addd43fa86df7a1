"""Tables with the pixels of an image, or the values of a signal, in each row."""

import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_capsnet.errors import UserError
from keras_capsnet.models.contract import InputContract
from keras_capsnet.preprocessing.formats.text import text_of
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.data.sources.class_folders import has_classes, names_a_column
from keras_capsnet.trainer.data.sources.finder import Finder
from keras_capsnet.trainer.data.sources.kinds import sample_endings
from keras_capsnet.trainer.data.sources.names import split_within
from keras_capsnet.trainer.data.sources.place import Place, WrongRow
from keras_capsnet.trainer.data.sources.rows import Cells, folded, folded_as, manifest_of_rows
from keras_capsnet.trainer.data.sources.tables.search import (
    ENDINGS,
    FEWEST_PIXELS,
    find_table,
    labelled_by_split,
    main_tables,
    numbers_in,
)
from keras_capsnet.trainer.data.sources.tables.table import (
    Table,
    require_labels,
    roles_in,
)
from keras_capsnet.trainer.data.sources.tables.values import (
    find_values,
    values_in,
)
from keras_capsnet.trainer.data.sources.unused import with_unused

# What a manifest calls each delimiter.
_NAMES = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar", " ": "space"}


def read(place: Place) -> Manifest | None:
    """Read the table that the user has named, or a folder's table for each split."""
    tables = _labelled(place)
    return manifest_of(place, tables) if tables else None


def read_short_signals(place: Place) -> Manifest | None:
    """Read rows that are too short for an image. This is for data that nothing else reads."""
    as_signals = replace(place, flags=replace(place.flags, kind="signal"))
    try:
        if place.flags.kind or (has_classes(place) and not names_a_column(place)):
            return None
        tables, _ = main_tables(as_signals)
    except UserError:
        return None
    if not tables or len(numbers_in(next(tables[0].records())[1])) >= FEWEST_PIXELS:
        return None
    if tables[1:] and not any(split_within(table.split) for table in tables):
        return None  # Each may be one recording.
    with suppress(UserError):  # The numbers may only describe files that the rows name.
        listing, _ = main_tables(replace(place, endings=sample_endings(place)))
        if listing and not listing[0].holds_values:
            return None
    return read(as_signals)


def manifest_of(place: Place, tables: Sequence[Table]) -> Manifest:
    """Return the samples of tables whose columns are known. A sample's `row` is its line."""
    shape = tables[0].shape
    axes = tables[0].axes
    blocks = []
    for table in tables:
        columns = _as_ranges(table.values)
        found = place.cache[table.path, columns] = {}
        for line, cells in table.records():
            found[line] = values_in(table, line, cells)
            if found[line].size != math.prod(shape):
                raise WrongRow(f"{table.path}, line {line} is not as long as the first row.")
        block = {
            **table.rows().to_dict("list"),
            **table.other_columns(),
            "file": place.name_of(table.path),
            "kind": "signal" if table.holds_signals else "picture",
            "format": "table",
            "delimiter": _NAMES[table.delimiter],
            "values": columns,
            "shape": str(shape),
            "axes": str(axes),
        }
        blocks.append(block)
    manifest = manifest_of_rows(place, blocks)
    require_labels(manifest, place, manifest["row"].tolist())
    return with_unused(manifest, place, tables, [x.path for x in tables], roles_in(tables))


def read_rows(manifest: Manifest, cells: Cells, lines: np.ndarray) -> list[np.ndarray]:
    path = manifest.root / cells["file"]
    found = manifest.cache.setdefault((path, cells["values"]), {})
    if not found.keys() >= set(lines):
        delimiter = {name: mark for mark, name in _NAMES.items()}[cells["delimiter"]]
        table = Table(Place(path, DataRecipe()), path, text_of(path), delimiter)
        table.values = _from_ranges(cells["values"])
        table.shape = json.loads(cells["shape"])
        wanted = set(manifest["row"][manifest["file"] == cells["file"]])
        for line, row in table.lines():
            if line in wanted:
                found[line] = values_in(table, line, row + [""] * max(table.values))
    return [folded_as(np.array([found[line] for line in lines]), cells)]


def signals_for(path: Path, contract: InputContract) -> list[np.ndarray]:
    """Return the signals of a new table with a row for each, which is read as in training."""
    if contract.kind != "signal" or path.suffix.lower() not in ENDINGS:
        return []
    place = Place(path, DataRecipe(kind="signal", label_column="none"))
    try:
        table = find_table(path, Finder(place, path))
        if not table or not table.holds_values:
            return []
        find_values(table)
    except UserError:
        return []
    if contract.shape[1] != table.shape[0]:  # A recording of many channels has wide rows too.
        return []
    values = np.array([values_in(table, *record) for record in table.records()])
    x = folded(values, table.shape, table.axes)
    if x.shape[1] == (contract.shape[0] or 0) + 1:  # One end may be a column of labels.
        ends = [end for end in (0, -1) if not (x[:, end] % 1).any()]
        x = np.delete(x, ends, axis=1) if len(ends) == 1 else x
    return list(x)


def _as_ranges(columns: Sequence[int]) -> str:
    """Write columns, from 1, as "columns 2-785" or "columns 1-99 by 2, 2-100 by 2"."""
    runs: list[list[int]] = []
    for number in (column + 1 for column in columns):
        run = runs[-1] if runs else [number]
        if number > run[-1] and (len(run) == 1 or number - run[-1] == run[1] - run[0]):
            run.append(number)
        else:
            runs.append([number])
    ranges = (f"{run[0]}-{run[-1]} by {run[1] - run[0] if run[1:] else 1}" for run in runs)
    return "columns " + ", ".join(each.removesuffix(" by 1") for each in ranges)


def _from_ranges(text: str) -> list[int]:
    columns: list[int] = []
    for first, last, step in re.findall(r"(\d+)-(\d+)(?: by (\d+))?", text):
        columns += range(int(first) - 1, int(last), int(step or 1))
    return columns


def _labelled(place: Place) -> list[Table]:
    """Rows are images if they make squares of pixels, and else signals."""
    tables, finder = main_tables(place)
    if not tables or not tables[0].holds_values:
        return []
    for table in tables:
        find_values(table)
    return labelled_by_split(tables, finder)
