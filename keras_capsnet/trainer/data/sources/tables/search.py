"""Finding a data set's tables, and in each its delimiter and its header."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import TypeVar

import numpy as np

from keras_capsnet.errors import UserError, some
from keras_capsnet.preprocessing.formats.text import DELIMITERS, NUMBER, SHEETS, as_number, text_of
from keras_capsnet.trainer.data.manifest_file import is_manifest
from keras_capsnet.trainer.data.sources.finder import Finder, best
from keras_capsnet.trainer.data.sources.names import (
    is_part_of_a_download,
    split_within,
    splits_among,
    words,
)
from keras_capsnet.trainer.data.sources.place import Place, WrongRow, files_in, located, subfolders
from keras_capsnet.trainer.data.sources.tables.columns import Sheet, has_labels, is_file_heading
from keras_capsnet.trainer.data.sources.tables.table import Record, Table
from keras_capsnet.utils.text import clean_name

ENDINGS = (".csv", ".tsv", ".txt", ".lst", ".jsonl", *SHEETS)

#: A row with this many numbers, in cells of their own or in one, may be an image.
FEWEST_PIXELS = 64
# With this many, it may be a signal.
_FEWEST_STEPS = 12

LABEL_HEADINGS = {"label", "class", "target"}

_TITLE_ROWS = 20
_HELD_OUT = re.compile(r"(?i)eval|h[eo]ld.?out")

#: A table's headings, if it has any, and its first line of data.
_Start = tuple[list[str], int]
AnyTable = TypeVar("AnyTable", bound=Table)


def main_tables(place: Place) -> tuple[list[Table], Finder]:
    """Return the tables that may give the labels, and a finder of their files.

    Each table's `split` is the name by which it may be one.
    """
    finder = finder_in(place, place.root)
    if place.path.is_file() and place.path.suffix.lower() in ENDINGS:
        return [_required(finder)], finder
    for folder in place.nest if place.flags.file_column != "none" else ():
        finder = finder_in(place, folder)
        paths = table_files(folder)
        # A .txt may be anything, so it counts only if nothing else does.
        texts = [path for path in paths if path.suffix.lower() == ".txt"]
        for own in ([path for path in paths if path not in texts], texts):
            tables = [table for path in own if (table := find_table(path, finder))]
            for table in tables:
                table.split = part_named(table.path, folder)
            if tables:
                return best(tables, lambda table: not table.holds_values), finder
    return [], finder


def finder_in(place: Place, folder: Path) -> Finder:
    """Return a finder of the files that the tables in a folder name."""
    data_dir = place.flags.data_dir
    return Finder(place, located(Path.cwd(), data_dir) if data_dir else folder)


def labelled_by_split(tables: list[AnyTable], finder: Finder) -> list[AnyTable]:
    """Return the table of each split, or the only one, with the roles of its columns."""
    if len(tables) > 1 and not any(split_within(table.split) for table in tables):
        tables = best(tables, lambda table: has_labels(table, finder))
    if len(tables) > 1:
        tables = _by_split(finder.place, tables)
    else:
        tables[0].split = "train"
    flags = finder.place.flags
    for table in sorted(tables, key=lambda table: table.split != "train"):
        table.place = replace(table.place, flags=flags)
        Sheet(table, finder, flags.file_column).find_all_roles()
        if table.label_form == "numbers":  # A small test may not show that by itself.
            flags = replace(flags, task="regression")
    return tables


def _by_split(place: Place, tables: list[AnyTable]) -> list[AnyTable]:
    names = [table.split for table in tables]
    # Beside the splits' tables, one that names no split lists all their samples again.
    parts = [name for name in names if split_within(name) or _HELD_OUT.search(name)]
    splits = splits_among(place.path, names if len(parts) == 1 else parts, place.flags.test_set)
    chosen = [replace(x, split=splits[x.split]) for x in tables if x.split in splits]
    if "train" not in splits.values() or len(set(splits.values())) < len(chosen):
        listed = some(place.name_of(table.path) for table in tables)
        raise UserError(f"{place.path} has several tables: {listed}. Give one as the data set.")
    return chosen


def table_files(folder: Path) -> list[Path]:
    """Return the files that may be tables, in a folder and in its splits or annotations."""
    inner = [each for each in subfolders(folder) if _may_hold_tables(each.name)]
    paths = [path for each in (folder, *inner) for path in files_in(each, ENDINGS)]
    return [p for p in paths if "submission" not in words(p.stem) and not is_manifest(p)]


def _may_hold_tables(name: str) -> bool:
    is_named = is_part_of_a_download(name) or name.lower() in ("splits", "lists")
    return is_named or bool(split_within(name))


def part_named(path: Path, folder: Path) -> str:
    """Return the name by which a table in `folder` may be a split: its own, or its subfolder's."""
    is_inside = path.parent != folder and split_within(path.parent.name)
    return path.parent.name if is_inside and not split_within(path.stem) else path.stem


def _required(finder: Finder) -> Table:
    """Return the table in the file that the user has named."""
    path = finder.place.path
    if table := find_table(path, finder):
        if "left_out" in table.headings:
            raise WrongRow(f"{path} is a manifest with rows above its header. Delete those.")
        return table
    first = [line[:80] for line in text_of(path).splitlines() if line.strip()][:2]
    if len(first) < 2:
        raise UserError(f"{path} has no rows of data.")
    raise UserError(
        f"{path} lists no files that are images in {finder.root} (`data_dir` names another "
        f"folder), and holds no pixels. It needs columns of file and label: {first}. If its rows "
        "are steps in time, save each recording as a file in its class's folder."
    )


def find_table(path: Path, finder: Finder, delimiters: str = DELIMITERS) -> Table | None:
    """Return the table in a file, if its rows are samples or name some. Try every delimiter."""
    place = finder.place
    is_given = path == place.path
    try:
        text = text_of(path)
        tops = {x: _top_rows(Table(place, path, text, x)) for x in delimiters}
    except UserError:
        if path.suffix.lower() == ".txt" and not (is_given or split_within(path.stem)):
            return None  # It may be prose.
        raise

    def is_id(cell: str) -> bool:
        return not is_file_heading(cell) and finder.is_sample(cell)

    # Cells may be samples' paths, or their values, or their ids, or the paths of missing files.
    of_values = partial(_start_of_values, place)
    ways = [partial(_start_of_files, place, finder.is_exact_sample), of_values]
    ways.append(partial(_start_of_files, place, is_id))
    if is_given:
        ways.append(partial(_start_of_files, place, place.has_sample_ending))
    for start_of, delimiter in product(ways, delimiters):
        start = start_of(tops[delimiter])
        if not start:
            continue
        headings, first_line = start
        rows = [cells for line, cells in tops[delimiter] if line >= first_line]
        if is_given or len(rows) > 1:  # A lone sentence may name a sample too.
            filled = max(i + 1 for i, cell in enumerate(rows[0]) if cell)
            headings = headings or [""] * max(filled, 1 if delimiter == "\n" else 2)
            return Table(place, path, text, delimiter, first_line, headings, start_of is of_values)
    return None


def _top_rows(table: Table) -> list[Record]:
    top = islice(table.lines(), _TITLE_ROWS)
    return [(line, list(map(clean_name, cells))) for line, cells in top]


def _start_of_files(
    place: Place, is_file: Callable[[str], bool], top: list[Record]
) -> _Start | None:
    """Find the first cell that names a file, and go up from there to the header."""
    for row, (_, cells) in enumerate(top):
        for column, cell in enumerate(cells if len(cells) > 1 else []):
            if cell and is_file(cell):
                below = filter(None, (_cell(cells, column) for _, cells in top[row:]))
                files = sum(place.has_sample_ending(name) or is_file(name) for name in below)
                return _header(place, top, row, column) if files >= len(top[row:]) / 2 else None
    return None


def _header(place: Place, top: list[Record], row: int, column: int) -> _Start:
    """Above the header, anything is a title."""
    above = top[:row][::-1]
    for line, cells in above:
        if is_file_heading(_cell(cells, column)) and sum(map(bool, cells)) > 1:
            return cells, line + 1
    for line, cells in above:  # A row whose file is missing is data all the same.
        name = _cell(cells, column)
        others = [(i, cell) for i, cell in enumerate(cells) if cell and i != column]
        recurs = any(_cell(below, i) == cell for i, cell in others for _, below in top[row:])
        if not (place.has_sample_ending(name) or "/" in name or (name and recurs)):
            return cells if others else [], line + 1
    return [], 1


def _cell(cells: Sequence[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _start_of_values(place: Place, top: list[Record]) -> _Start | None:
    """Find the first row of many numbers. The header is the first that is as wide."""
    fewest = _FEWEST_STEPS if place.flags.kind == "signal" else FEWEST_PIXELS
    for row, (line, cells) in enumerate(top):
        numbers = numbers_in(cells) if len(cells) > 1 else []
        are_labels = sum(number not in (-1, 0, 1) for number in numbers) <= 2
        if len(numbers) < fewest or are_labels or _is_axis(numbers, cells):
            continue
        for first, header in top[:row]:
            if len(header) == len(cells) and sum(map(bool, header)) > 1:
                is_data = all(map(NUMBER.fullmatch, header)) and len(set(header)) < 5
                return ([], first) if is_data else (header, first + 1)
        return [], line
    return None


def numbers_in(cells: list[str]) -> list[float]:
    """Return the numbers of a row, or those of one cell that has more."""
    values = max(cells, *map(str.split, cells), key=len)
    return [as_number(value) for value in values if NUMBER.fullmatch(value)]


def _is_axis(numbers: list[float], cells: list[str]) -> bool:
    """Return whether a row is a header such as 0, 1, 2, or one of wavelengths."""
    steps = np.diff(numbers)
    shares = steps / (np.median(steps) or np.nan)
    if LABEL_HEADINGS & {cell.lower() for cell in cells}:
        return bool(np.mean(shares > 0) > 0.9)
    return bool(np.mean(np.abs(shares - 1) < 0.1) > 0.9)
