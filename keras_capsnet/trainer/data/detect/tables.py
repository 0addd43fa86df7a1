"""Finding a folder's tables, and in each its delimiter, its header and any pixels."""

import math
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsnet.errors import UserError, some
from keras_capsnet.preprocessing.depth import may_be_pixels
from keras_capsnet.preprocessing.formats.text import NUMBER, as_number, text_of
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.detect.arrays import folding
from keras_capsnet.trainer.data.detect.columns import Source, has_labels, is_file_heading
from keras_capsnet.trainer.data.detect.signal_rows import with_signals
from keras_capsnet.trainer.data.layout import Table
from keras_capsnet.trainer.data.names import (
    is_part_of_a_download,
    split_within,
    splits_among,
    words,
)
from keras_capsnet.trainer.data.readers.tables import Record, data_records, records, rows_of
from keras_capsnet.trainer.data.sample_files import has_sample_ending
from keras_capsnet.trainer.data.walking import relative, subfolders, visible
from keras_capsnet.utils.text import clean_name

ENDINGS = (".csv", ".tsv", ".txt", ".lst", ".jsonl")
DELIMITERS = ",;\t| "

#: A row with this many numbers, in cells of their own or in one, may be a picture.
FEWEST_PIXELS = 64
# With this many, it may be a signal, if nothing else makes sense of the data.
_FEWEST_STEPS = 12

_TITLE_ROWS = 20
_HELD_OUT = re.compile(r"(?i)eval|h[eo]ld.?out")


def table_files(folder: Path) -> list[Path]:
    """Return the files that may be tables, in a folder and in its splits or annotations."""
    inner = [f for f in subfolders(folder) if split_within(f.name) or _may_hold_tables(f.name)]
    paths = (p for each in (folder, *inner) for p in visible(each) if p.suffix.lower() in ENDINGS)
    return [path for path in paths if path.is_file() and "submission" not in words(path.stem)]


def _may_hold_tables(name: str) -> bool:
    return is_part_of_a_download(name) or name.lower() in ("splits", "lists")


def part_named(path: Path, folder: Path) -> str:
    """Return the name by which a table in `folder` may be a split: its own, or its subfolder's."""
    is_inside = path.parent != folder and split_within(path.parent.name)
    return path.parent.name if is_inside and not split_within(path.stem) else path.stem


def in_folder(folder: Path, source: Source) -> list[Table]:
    """Return a folder's table for each split, or its only one."""
    paths = table_files(folder)
    found: dict[Path, Table] = {}
    for is_text in (False, True):  # A .txt may be anything, so it counts only if nothing else does.
        own = (path for path in paths if (path.suffix.lower() == ".txt") == is_text)
        found = found or {path: table for path in own if (table := find(path, source))}
    found = {path: table for path, table in found.items() if not table.pixels} or found
    if len(found) > 1 and not any(split_within(part_named(path, folder)) for path in found):
        found = {path: table for path, table in found.items() if has_labels(table, source)} or found
    if len(found) < 2:
        return [replace(table, split="train") for table in found.values()]
    names = {path: part_named(path, folder) for path in found}
    # Beside the splits' tables, one that names no split lists all their pictures again.
    parts = [name for name in names.values() if split_within(name) or _HELD_OUT.search(name)]
    parts = parts if parts[1:] or not parts else list(names.values())
    splits = splits_among(folder, parts, source.flags.test_set)
    chosen = [replace(found[p], split=splits[name]) for p, name in names.items() if name in splits]
    if "train" not in splits.values() or len({table.split for table in chosen}) < len(chosen):
        listed = some(table.path for table in found.values())
        raise UserError(f"{folder} has several tables: {listed}. Give one as the data set.")
    return chosen


def required(source: Source) -> Table:
    """Return the table in a file that the user has named."""
    if found := find(path := source.place, source):
        return replace(found, split="train")
    first = [line[:80] for line in text_of(path).splitlines() if line.strip()][:2]
    raise UserError(
        f"{path} lists no files that are pictures in {source.finder.root} (`data_dir` names "
        f"another folder), and holds no pixels. It needs columns of file and label: {first}. "
        "If its rows are steps in time, save each recording as a file in its class's folder."
    )


def find(path: Path, source: Source, delimiters: str = DELIMITERS) -> Table | None:
    """Return the table in a file, if its rows are pictures or name some. Try every delimiter."""
    is_given, finder = path == source.place, source.finder
    may_be_prose = path.suffix.lower() == ".txt" and not (is_given or split_within(path.stem))
    try:
        text = text_of(path)
        firsts = {each: list(islice(records(path, text, each), _TITLE_ROWS)) for each in delimiters}
    except UserError:
        if may_be_prose:
            return None
        raise
    fewest = _FEWEST_STEPS if source.flags.kind == "signal" else FEWEST_PIXELS
    # A cell may be a picture's path, or hold pixels (`None`), or be an id. Each is tried in turn.
    tests: list[Any] = [finder.is_exact_sample, None]
    tests.append(lambda cell: not is_file_heading(cell) and finder.is_sample(cell))
    for test, delimiter in product(tests + [has_sample_ending] * is_given, delimiters):
        is_list = delimiter == "\n"  # It has one cell a row, which no table has.
        top = [
            (line, [*map(clean_name, cells)] + [""] * is_list) for line, cells in firsts[delimiter]
        ]
        start = _start_of_files(top, test) if test else _start_of_pixels(top, fewest)
        rows = [cells for line, cells in top if start and line >= start[1]]
        if start and (is_given or rows[1:]):  # A lone sentence may name a picture too.
            width = max(2 - is_list, *(i + 1 for i, cell in enumerate(rows[0]) if cell))
            table = Table(
                relative(path, source.place), delimiter, start[1], start[0] or [""] * width
            )
            return table if test else _with_values(table, path, source.flags)
    return None


def _start_of_files(top: list[Record], test: Callable[[str], bool]) -> tuple[list[str], int] | None:
    """Return the header and the first line of data. Above the header, anything is a title."""
    places = ((row, *each) for row, (_, x) in enumerate(top) if x[1:] for each in enumerate(x))
    hits = ((row, column) for row, column, cell in places if cell and test(cell))
    if not (hit := next(hits, None)):
        return None
    row, column = hit
    named = ["".join(cells[column : column + 1]) for _, cells in top]
    if sum(has_sample_ending(x) or test(x) for x in named[row:] if x) < len(top[row:]) / 2:
        return None
    above = [(*record, name) for record, name in zip(top[:row], named, strict=False)][::-1]
    for line, cells, name in above:
        if is_file_heading(name) and sum(map(bool, cells)) > 1:
            return cells, line + 1
    for line, cells, name in above:  # A row whose file is missing is data all the same.
        others = [(i, cell) for i, cell in enumerate(cells) if cell and i != column]
        recurs = any(below[i : i + 1] == [cell] for i, cell in others for _, below in top[row:])
        if not has_sample_ending(name) and "/" not in name and not (name and recurs):
            return cells if others else [], line + 1
    return [], 1


def _start_of_pixels(top: list[Record], fewest: int) -> tuple[list[str], int] | None:
    for row, (line, cells) in enumerate(top):
        values = max(cells, *(cell.split() for cell in cells), key=len) if len(cells) > 1 else []
        numbers = [as_number(v) for v in values if NUMBER.fullmatch(v)]
        # Zeros and ones are labels.
        is_labels = sum(number not in (-1, 0, 1) for number in numbers) <= 2
        if len(numbers) >= fewest and not is_labels and not _is_axis(numbers, cells):
            above = [r for r in top[:row] if len(r[1]) == len(cells) and sum(map(bool, r[1])) > 1]
            if not above:
                return [], line
            is_data = all(map(NUMBER.fullmatch, above[0][1])) and len(set(above[0][1])) < 5
            return ([], above[0][0]) if is_data else (above[0][1], above[0][0] + 1)
    return None


def _is_axis(numbers: list[float], cells: list[str]) -> bool:
    """Return whether a row is a header such as 0, 1, 2, or one of wavelengths."""
    steps = np.diff(numbers)
    shares = steps / (np.median(steps) or np.nan)
    if {"label", "class", "target"} & {cell.lower() for cell in cells}:
        return bool(np.mean(shares > 0) > 0.9)
    return bool(np.mean(np.abs(shares - 1) < 0.1) > 0.9)


def _with_values(table: Table, path: Path, flags: DataRecipe) -> Table:
    """Rows are pictures if they make squares of pixels, and else signals."""
    if flags.kind != "signal" and (flags.kind or _may_be_pictures(table, path)):
        return _with_pixels(table, path, flags)
    return with_signals(table, path, flags)


def _may_be_pictures(table: Table, path: Path) -> bool:
    top = [
        cells
        for line, cells in islice(records(path, text_of(path), table.delimiter), 200)
        if line >= table.first_line
    ]
    rows = (max(cells, *(cell.split() for cell in cells), key=len) for cells in top)
    numbers = [[as_number(cell) for cell in row if NUMBER.fullmatch(cell)] for row in rows]
    count = len(_usual_columns(table)) if len(numbers[0]) <= len(top[0]) else len(numbers[0])
    if re.fullmatch(r"(?i)(t|time|step)[ _]?\d+", table.headings[len(table.headings) // 2]):
        return False
    is_square = any(n * math.isqrt(count // n) ** 2 in (count, count - 1) for n in (1, 3))
    # Labels and ids are at a row's ends.
    return is_square and may_be_pixels(np.array([x for row in numbers for x in row[8:-8]]))


def _with_pixels(table: Table, path: Path, flags: DataRecipe) -> Table:
    """Find the cell that holds all pixels, or the columns that hold one each, and their shape."""
    _, first = next(data_records(path, table))
    packed = [i for i, cell in enumerate(first) if len(cell.split()) >= FEWEST_PIXELS]
    table = replace(table, pixels=packed[:1] or _pixel_columns(table, path, flags))
    top = [row.pixels for row in islice(rows_of(path, table), 200)]
    shape, axes = folding(f"{path}: the", np.array([x for x in top if len(x) == len(top[0])]))
    is_emnist = path.name.lower().startswith("emnist")  # It stores its pictures transposed.
    return replace(table, shape=shape, axes=[1, 0, 2] if is_emnist else axes)


def _usual_columns(table: Table) -> list[int]:
    """Return the columns whose headings differ only in their numbers."""
    kinds = [re.sub(r"\d+", "0", heading) for heading in table.headings]
    ((usual, _),) = Counter(kinds).most_common(1)
    places = [i for i, kind in enumerate(kinds) if kind == usual]
    return sorted(places, key=lambda i: list(map(int, re.findall(r"\d+", table.headings[i]))))


def _pixel_columns(table: Table, path: Path, flags: DataRecipe) -> list[int]:
    """Return the usual columns, without the label if that is among them."""
    places = _usual_columns(table)
    sizes = [n * math.isqrt(len(places) // n) ** 2 for n in (1, 3)]
    if len(places) in sizes or len(places) - 1 not in sizes:
        return places
    if flags.label_column.isdecimal():
        return [i for i in places if i + 1 != int(flags.label_column)]
    # The label is first or last. The other of the two is a corner, which is often always black.
    ends = zip(*((c[places[0]], c[places[-1]]) for _, c in data_records(path, table)), strict=True)
    first, last = (max(Counter(cells).values()) / len(cells) < 0.9 for cells in ends)
    if first == last:
        raise UserError(
            f"{path} does not say whether its first or its last column is the label. Pass "
            f"`label_column={places[0] + 1}` or `label_column={places[-1] + 1}`."
        )
    return places[1:] if first else places[:-1]
