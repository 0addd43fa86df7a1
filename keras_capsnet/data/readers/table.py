"""Finding the header and the rows of a table, as spreadsheets save it."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

import charset_normalizer

from keras_capsnet.data.dataset import clean_name
from keras_capsnet.data.picture_files import has_picture_ending, subfolders, visible
from keras_capsnet.data.readers.columns import is_file_heading
from keras_capsnet.data.readers.finding import PictureFinder
from keras_capsnet.data.readers.names import is_part_of_a_download, split_within, words
from keras_capsnet.errors import UserError, some

ENDINGS = (".csv", ".tsv", ".txt", ".lst", ".jsonl")
MAX_TABLE_BYTES = 500_000_000

# A row with this many numbers, in cells of their own or in one, may be a picture.
FEWEST_PIXELS = 64

_DELIMITERS = ",;\t| "
_TITLE_ROWS = 20
_NUMBER = re.compile(r"\s*-?\d+([.,]\d*)?(e[-+]?\d+)?\s*", re.IGNORECASE)
_LISTED = re.compile(r"(.*?\.[A-Za-z]\w{1,3}(?!\S)|\S+)\s*(.*)")

Record = tuple[int, list[str]]


@dataclass(frozen=True)
class Table:
    path: Path
    text: str
    delimiter: str
    #: Empty if the table has none.
    header: list[str]
    first_line: int
    #: Whether a row is a picture, rather than naming one.
    holds_pixels: bool

    def records(self) -> Iterator[Record]:
        """Yield the line number and the cells of each row below the header."""
        records = _records(self.path, self.text, self.delimiter)
        return (record for record in records if record[0] >= self.first_line)


def table_files(folder: Path) -> list[Path]:
    """Return the files that may be tables, in a folder and in its splits or annotations."""
    places = [folder, *(each for each in subfolders(folder) if _may_hold_tables(each.name))]
    paths = (p for place in places for p in visible(place) if p.suffix.lower() in ENDINGS)
    return [p for p in paths if p.is_file() and "submission" not in words(p.stem)]


def _may_hold_tables(name: str) -> bool:
    return bool(split_within(name)) or is_part_of_a_download(name)


def tables_in(folder: Path, finder: PictureFinder) -> dict[str, Table]:
    """Return a folder's table for each split, or its only one under the name ""."""
    paths = table_files(folder)
    texts = [path for path in paths if path.suffix.lower() == ".txt"]
    sheets = [path for path in paths if path not in texts]
    # A .txt may be anything, so it counts only if nothing else does.
    found = [each for path in sheets if (each := table_or_none(path, finder))]
    found = found or [each for path in texts if (each := table_or_none(path, finder))]
    found = found or [
        each for path in sheets if (each := find_table(path, finder))
    ]  # Says why not.
    found = [each for each in found if not each.holds_pixels] or found
    by_split: dict[str, list[Table]] = {}
    for each in found:
        in_split = each.path.parent != folder and split_within(each.path.parent.name)
        by_split.setdefault(in_split or split_within(each.path.stem) or "", []).append(each)
    if "train" in by_split and len(by_split.keys() - {""}) > 1:  # Such as a list of all pictures.
        by_split.pop("", None)
    are_splits = "train" in by_split and "" not in by_split
    if sum(map(len, by_split.values())) > (len(by_split) if are_splits else 1):
        listed = some(each.path.relative_to(folder) for each in found)
        raise UserError(f"{folder} has several tables: {listed}. Give one as the data set.")
    return {split if len(by_split) > 1 else "": each for split, (each,) in by_split.items()}


def require_table(path: Path, finder: PictureFinder) -> Table:
    """Return the table in a file that the user has named."""
    if found := find_table(path, finder) or _find(
        path, _text(path), [partial(_start_of_files, test=_ends_as_picture)]
    ):
        return found
    first = [line[:80] for line in _text(path).splitlines() if line.strip()][:2]
    raise UserError(
        f"{path} lists no files that are pictures in {finder.root.absolute()} (`data_dir` names "
        f"another folder), and holds no pixels. It needs columns of file and label: {first}"
    )


def find_table(path: Path, finder: PictureFinder) -> Table | None:
    """Return the table in a file, if its rows are pictures or name some that exist."""

    def is_id(cell: str) -> bool:
        return not is_file_heading(cell) and bool(finder.matches(cell))

    exact, by_id = (partial(_start_of_files, test=t) for t in (finder.is_exact_picture, is_id))
    return _find(path, _text(path), [exact, _start_of_pixels, by_id])


def table_or_none(path: Path, finder: PictureFinder) -> Table | None:
    """Return the table in a file that may as well be something else."""
    try:
        return find_table(path, finder)
    except UserError:
        return None


def _find(path: Path, text: str, searches: Sequence[Callable[[list[Record]], Any]]) -> Table | None:
    """Try each search for the start of the data with each delimiter."""
    tops = {}
    for delimiter in _DELIMITERS:
        records = islice(_records(path, text, delimiter), _TITLE_ROWS)
        tops[delimiter] = [(line, list(map(clean_name, cells))) for line, cells in records]
    for search in searches:
        for delimiter, top in tops.items():
            if start := search(top):
                header, first_line = start
                return Table(path, text, delimiter, header, first_line, search is _start_of_pixels)
    return None


def _start_of_files(top: list[Record], test: Callable[[str], bool]) -> tuple[list[str], int] | None:
    """Return the header and the first line of data. Above the header, anything is a title."""
    hits = (
        (row, column)
        for row, (_, cells) in enumerate(top)
        for column, cell in enumerate(cells)
        if len(cells) > 1 and cell and test(cell)
    )
    if not (hit := next(hits, None)):
        return None
    row, column = hit
    above = [(line, cells, "".join(cells[column : column + 1])) for line, cells in top[:row]][::-1]
    for line, cells, name in above:
        if is_file_heading(name) and sum(map(bool, cells)) > 1:
            return cells, line + 1
    for line, cells, name in above:  # A row whose file is missing is data all the same.
        others = [(i, cell) for i, cell in enumerate(cells) if cell and i != column]
        recurs = any(below[i : i + 1] == [cell] for i, cell in others for _, below in top[row:])
        if not _ends_as_picture(name) and not (name and recurs):
            return cells if others else [], line + 1
    return [], 1


def _start_of_pixels(top: list[Record]) -> tuple[list[str], int] | None:
    for row, (line, cells) in enumerate(top):
        values = max(cells, *(cell.split() for cell in cells), key=len) if len(cells) > 1 else []
        numbers = [float(v.replace(",", ".")) for v in values if _NUMBER.fullmatch(v)]
        # Zeros and ones are labels, and 0, 1, 2, ... is a header.
        is_labels = sum(number not in (-1, 0, 1) for number in numbers) <= 2
        is_header = sum(b - a == 1 for a, b in pairwise(numbers)) > 0.9 * len(numbers)
        if len(numbers) >= FEWEST_PIXELS and not is_labels and not is_header:
            above = [r for r in top[:row] if len(r[1]) == len(cells) and sum(map(bool, r[1])) > 1]
            if not above:
                return [], line
            is_data = all(map(_NUMBER.fullmatch, above[0][1])) and len(set(above[0][1])) < 5
            return ([], above[0][0]) if is_data else (above[0][1], above[0][0] + 1)
    return None


def _ends_as_picture(cell: str) -> bool:
    return has_picture_ending(Path(cell))


def _text(path: Path) -> str:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_TABLE_BYTES:,} bytes for a CSV file.")
    text = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16"], threshold=99).best()
    if text is None:
        raise UserError(f'{path} is not Unicode text. Save it as "CSV UTF-8".')
    return _as_csv(path, str(text)) if path.suffix.lower() == ".jsonl" else str(text)


def _as_csv(path: Path, lines: str) -> str:
    """Turn a JSON object on each line into a table."""
    try:
        rows = [dict(json.loads(line)) for line in lines.split("\n") if line.strip()]
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} must hold a JSON object on each line: {error}") from None
    writer = csv.DictWriter(text := io.StringIO(), list(dict.fromkeys(chain(*rows))))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _records(path: Path, text: str, delimiter: str) -> Iterator[Record]:
    """Yield the line number and the cells of each row that is not empty."""
    lines = io.StringIO(text, newline="")
    if delimiter == " ":
        stripped = enumerate(map(str.strip, lines), 1)
        yield from ((n, _listed(line)) for n, line in stripped if line and line[0] != "#")
        return
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        yield from ((reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}. Is a quote left open?") from None


def _listed(line: str) -> list[str]:
    """Divide a line of "path label". Either may hold spaces, but numbers are cells of their own."""
    ((file, rest),) = _LISTED.findall(line)
    return [file, *(rest.split() if all(map(_NUMBER.fullmatch, rest.split())) else [rest])]
