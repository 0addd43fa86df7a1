"""Finding the rows and columns of a label CSV, as spreadsheets save it."""

import csv
import io
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from keras_capsnet.data.dataset import clean_name
from keras_capsnet.errors import UserError

log = logging.getLogger(__name__)

MAX_TABLE_BYTES = 500_000_000

_DELIMITERS = ",;\t|"
_TITLE_ROWS = 20
_FILE = re.compile(r"(file|image|img|picture|photo)s?(name|path|file|id)?|path")
_LABEL = re.compile(r"(label|class|classe|category|categorie|tag|target)s?(name)?\d*")
_SPLIT = re.compile(r"split|set|subset")
_GROUP = re.compile(r"groups?(id|name)?")
_GROUP_LIKE = re.compile(r"(patient|subject|person|video|lesion|study|case)(id|name)?")


@dataclass(frozen=True)
class Row:
    """The cells that matter on one line."""

    line: int
    file: str
    labels: list[str]
    split: str | None
    group: str | None


@dataclass(frozen=True)
class _Columns:
    count: int
    file: int
    labels: list[int]
    split: int | None = None
    guessed_label: str | None = None
    group: int | None = None
    #: The heading of a column that sounds like a group, and is not used as one.
    group_like: str | None = None


class _Layout(NamedTuple):
    columns: _Columns
    first_line: int
    has_picture: bool


def read_table(path: Path, names_a_picture: Callable[[str], bool]) -> Iterator[Row]:
    """Yield the rows below the header. Without a header, the columns are file and label."""
    text = _text(path)
    layouts = {}
    for delimiter in _DELIMITERS:
        top = islice(_records(path, text, delimiter), _TITLE_ROWS)
        if layout := _layout(top, names_a_picture):
            layouts[delimiter] = layout
            if layout.has_picture:
                break
    if not layouts:
        raise UserError(
            f"Cannot tell which columns of {path} hold the file and the label. "
            'Start it with a header that names them "file" and "label".'
        )
    # A title may pass for a header with the wrong delimiter, but no picture follows it then.
    delimiter, best = max(layouts.items(), key=lambda item: item[1].has_picture)
    if best.columns.guessed_label:
        log.info(f"Taking the labels from the column {best.columns.guessed_label!r}.")
    if like := best.columns.group_like:
        log.warning(f"To keep each {like!r} within one split, rename that column to 'group'.")
    for line, cells in _records(path, text, delimiter):
        if line >= best.first_line:
            # A note may span lines, but one that holds a picture's name has swallowed other rows.
            below = delimiter.join(part for cell in cells for part in cell.splitlines()[1:])
            if below and any(names_a_picture(word.strip()) for word in below.split(delimiter)):
                raise UserError(f"{path}: is a quote left open in the row of {cells[0][:60]!r}?")
            yield _row(path, best.columns, line, cells)


def _text(path: Path) -> str:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_TABLE_BYTES:,} bytes for a CSV file.")
    text = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16"], threshold=99).best()
    if text is None:
        raise UserError(f'{path} is not Unicode text. Save it as "CSV UTF-8".')
    return str(text)


def _records(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each row that is not empty."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for record in reader:
            if any(cells := [clean_name(cell) for cell in record]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}. Is a quote left open?") from None


def _layout(
    top: Iterable[tuple[int, list[str]]], names_a_picture: Callable[[str], bool]
) -> _Layout | None:
    """Find the columns and the first line of data. Of several headers, the last one counts."""
    found = None
    for line, cells in top:
        filled = [i for i, cell in enumerate(cells) if cell]
        if columns := _header(cells):
            found = _Layout(columns, line + 1, has_picture=False)
        elif len(cells) > 1 and any(names_a_picture(cells[i]) for i in filled):
            if found:
                return found._replace(has_picture=True)
            if len(filled) > 2 or not names_a_picture(cells[filled[0]]):
                return None
            file, label, *_ = *filled, filled[0] + 1
            return _Layout(_Columns(label + 1, file, [label]), line, has_picture=True)
    return found


def _header(cells: list[str]) -> _Columns | None:
    words = [re.sub(r"[\W_]", "", cell).lower() for cell in cells]
    files, labels, splits, groups = (
        [i for i, word in enumerate(words) if pattern.fullmatch(word)]
        for pattern in (_FILE, _LABEL, _SPLIT, _GROUP)
    )
    others = [i for i, word in enumerate(words) if word and i not in files + splits]
    if not labels and others == groups:  # A lone column is the label, whatever its name.
        groups = []
    others = [i for i in others if i not in groups]
    # "label1" and "label2" are two labels, but "label" and "class name" may be one said twice.
    if len({words[i].rstrip("0123456789") for i in labels}) > 1:
        labels = [i for i in labels if words[i] == "label"]
    files = [i for i in files if len(files) == 1 or not words[i].endswith("id")]
    if len(files) != 1 or not (labels or len(others) == 1):
        return None
    guessed = None if labels else cells[others[0]]
    alike = (cells[i] for i in others if labels and not groups and _GROUP_LIKE.fullmatch(words[i]))
    like = next(alike, None)
    split, group = (found[0] if found else None for found in (splits, groups))
    return _Columns(len(cells), files[0], labels or others, split, guessed, group, like)


def _row(path: Path, columns: _Columns, line: int, cells: list[str]) -> Row:
    if any(cells[columns.count :]):
        raise UserError(
            f"{path}, line {line} has more cells than the first row: {cells}. Put quotes around "
            "a cell that contains the separator."
        )
    if any("\n" in cell or "\r" in cell for i, cell in enumerate(cells) if i in columns.labels):
        raise UserError(f"{path}, line {line}: a label spans several lines. Is a quote left open?")
    cells = cells + [""] * columns.count
    split, group = (None if i is None else cells[i] for i in (columns.split, columns.group))
    return Row(line, cells[columns.file], [cells[i] for i in columns.labels], split, group)
