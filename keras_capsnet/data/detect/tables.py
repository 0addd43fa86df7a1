"""Finding a folder's tables, and in each its delimiter, its header and any pixels."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsnet.data.dataset import clean_name
from keras_capsnet.data.detect.arrays import folding
from keras_capsnet.data.detect.columns import is_file_heading
from keras_capsnet.data.layout import Table
from keras_capsnet.data.names import is_part_of_a_download, split_within, splits_among, words
from keras_capsnet.data.picture_files import has_picture_ending
from keras_capsnet.data.readers.finding import PictureFinder
from keras_capsnet.data.readers.tables import (
    NUMBER,
    Record,
    data_records,
    records,
    rows_of,
    text_of,
)
from keras_capsnet.data.walking import relative, subfolders, visible
from keras_capsnet.errors import UserError, some
from keras_capsnet.settings import Selection

ENDINGS = (".csv", ".tsv", ".txt", ".lst", ".jsonl")
DELIMITERS = ",;\t| "

# A row with this many numbers, in cells of their own or in one, may be a picture.
_FEWEST_PIXELS = 64

_TITLE_ROWS = 20

#: Returns the header and the first line of data, if the top rows of a table have them.
Search = Callable[[list[Record]], Any]


def table_files(folder: Path) -> list[Path]:
    """Return the files that may be tables, in a folder and in its splits or annotations."""
    inner = [f for f in subfolders(folder) if split_within(f.name) or is_part_of_a_download(f.name)]
    paths = (p for each in (folder, *inner) for p in visible(each) if p.suffix.lower() in ENDINGS)
    return [path for path in paths if path.is_file() and "submission" not in words(path.stem)]


def part_named(path: Path) -> str:
    """Return the name by which a table may be a split: its folder's, or else its own."""
    return (
        path.parent.name
        if split_within(path.parent.name) and not split_within(path.stem)
        else path.stem
    )


def in_folder(folder: Path, place: Path, finder: PictureFinder, flags: Selection) -> list[Table]:
    """Return a folder's table for each split, or its only one."""
    paths = table_files(folder)
    found = {
        p: t for p in paths if p.suffix.lower() != ".txt" and (t := find(p, place, finder, flags))
    }
    for path in (
        [] if found else paths
    ):  # A .txt may be anything, so it counts only if nothing else does.
        with suppress(UserError):
            found |= {path: table} if (table := find(path, place, finder, flags)) else {}
    found = {path: table for path, table in found.items() if not table.pixels} or found
    if len(found) < 2:
        return [replace(table, split="train") for table in found.values()]
    names = {p: p.stem if p.parent == folder else part_named(p) for p in found}
    has_train = "train" in map(split_within, names.values())
    # Beside the splits' tables, one that names no split lists all their pictures again.
    is_divided = has_train and len(set(map(split_within, names.values())) - {None}) > 1
    test_set = flags.test_set or ("none" if is_divided else "")
    splits = splits_among(folder, list(names.values()), test_set) if has_train else {}
    chosen = [replace(found[p], split=splits[name]) for p, name in names.items() if name in splits]
    if not chosen or len({table.split for table in chosen}) < len(chosen):
        listed = some(table.path for table in found.values())
        raise UserError(f"{folder} has several tables: {listed}. Give one as the data set.")
    return chosen


def required(path: Path, place: Path, finder: PictureFinder, flags: Selection) -> Table:
    """Return the table in a file that the user has named."""
    by_ending = partial(_start_of_files, test=_ends_as_picture)
    if found := find(path, place, finder, flags) or _find(path, place, [by_ending], DELIMITERS):
        return replace(found, split="train")
    first = [line[:80] for line in text_of(path).splitlines() if line.strip()][:2]
    raise UserError(
        f"{path} lists no files that are pictures in {finder.root} (`data_dir` names another "
        f"folder), and holds no pixels. It needs columns of file and label: {first}"
    )


def find(
    path: Path, place: Path, finder: PictureFinder, flags: Selection, delimiters: str = DELIMITERS
) -> Table | None:
    """Return the table in a file, if its rows are pictures or name some that exist."""

    def is_id(cell: str) -> bool:
        return not is_file_heading(cell) and finder.is_picture(cell)

    exact, by_id = (
        partial(_start_of_files, test=test) for test in (finder.is_exact_picture, is_id)
    )
    if table := _find(path, place, [exact, _start_of_pixels, by_id], delimiters):
        return _with_pixels(table, path, flags) if table.pixels else table
    return None


def _find(path: Path, place: Path, searches: Sequence[Search], delimiters: str) -> Table | None:
    """Try each search for the start of the data with each delimiter."""
    text, tops = text_of(path), {}
    for delimiter in delimiters:
        first = islice(records(path, text, delimiter), _TITLE_ROWS)
        tops[delimiter] = [(line, list(map(clean_name, cells))) for line, cells in first]
    for search, (delimiter, top) in ((s, each) for s in searches for each in tops.items()):
        is_plain = delimiter == "\n"  # A list has one cell a row, which no table has.
        if not (start := search([(line, cells + [""] * is_plain) for line, cells in top])):
            continue
        header, first_line = start
        rows = [cells for line, cells in top if line >= first_line]
        if len(rows) < 2 and path != place:  # A sentence may name a picture too.
            continue
        width = max(2 - is_plain, *(i + 1 for i, cell in enumerate(rows[0]) if cell))
        table = Table(relative(path, place), delimiter, first_line, header or [""] * width)
        return replace(table, pixels=[0]) if search is _start_of_pixels else table
    return None


def _start_of_files(top: list[Record], test: Callable[[str], bool]) -> tuple[list[str], int] | None:
    """Above the header, anything is a title."""
    hits = (
        (row, column)
        for row, (_, cells) in enumerate(top)
        for column, cell in enumerate(cells)
        if len(cells) > 1 and cell and test(cell)
    )
    if not (hit := next(hits, None)):
        return None
    row, column = hit
    named = ["".join(cells[column : column + 1]) for _, cells in top]
    if (
        sum(_ends_as_picture(name) or test(name) for name in named[row:] if name)
        < len(top[row:]) / 2
    ):
        return None
    above = [(*record, name) for record, name in zip(top[:row], named, strict=False)][::-1]
    for line, cells, name in above:
        if is_file_heading(name) and sum(map(bool, cells)) > 1:
            return cells, line + 1
    for line, cells, name in above:  # A row whose file is missing is data all the same.
        others = [(i, cell) for i, cell in enumerate(cells) if cell and i != column]
        recurs = any(below[i : i + 1] == [cell] for i, cell in others for _, below in top[row:])
        if not _ends_as_picture(name) and "/" not in name and not (name and recurs):
            return cells if others else [], line + 1
    return [], 1


def _start_of_pixels(top: list[Record]) -> tuple[list[str], int] | None:
    for row, (line, cells) in enumerate(top):
        values = max(cells, *(cell.split() for cell in cells), key=len) if len(cells) > 1 else []
        numbers = [float(v.replace(",", ".")) for v in values if NUMBER.fullmatch(v)]
        # Zeros and ones are labels, and 0, 1, 2, ... is a header.
        is_labels = sum(number not in (-1, 0, 1) for number in numbers) <= 2
        is_header = sum(b - a == 1 for a, b in pairwise(numbers)) > 0.9 * len(numbers)
        if len(numbers) >= _FEWEST_PIXELS and not is_labels and not is_header:
            above = [r for r in top[:row] if len(r[1]) == len(cells) and sum(map(bool, r[1])) > 1]
            if not above:
                return [], line
            is_data = all(map(NUMBER.fullmatch, above[0][1])) and len(set(above[0][1])) < 5
            return ([], above[0][0]) if is_data else (above[0][1], above[0][0] + 1)
    return None


def _ends_as_picture(cell: str) -> bool:
    return has_picture_ending(Path(cell))


def _with_pixels(table: Table, path: Path, flags: Selection) -> Table:
    """Find the cell that holds all pixels, or the columns that hold one each, and their shape."""
    _, first = next(data_records(path, table))
    packed = [i for i, cell in enumerate(first) if len(cell.split()) >= _FEWEST_PIXELS]
    table = replace(table, pixels=packed[:1] or _pixel_columns(table, path, flags))
    top = [row.pixels for row in islice(rows_of(path, table), 200)]
    shape, axes = folding(f"{path}: the", np.array([x for x in top if len(x) == len(top[0])]))
    is_emnist = path.name.lower().startswith("emnist")  # It stores its pictures transposed.
    return replace(table, shape=shape, axes=[1, 0, 2] if is_emnist else axes)


def _pixel_columns(table: Table, path: Path, flags: Selection) -> list[int]:
    """Return the columns whose headings differ only in their numbers, or else all but the label."""
    kinds = [re.sub(r"\d+", "0", heading) for heading in table.headings]
    ((usual, _),) = Counter(kinds).most_common(1)
    places = [i for i, kind in enumerate(kinds) if kind == usual]
    places.sort(key=lambda i: list(map(int, re.findall(r"\d+", table.headings[i]))))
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
