"""Tables with a text or a sequence in each row: their delimiter, header and column of writing."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import mode

from keras_capsnet.errors import UserError, some
from keras_capsnet.preprocessing.formats.fasta import is_sequence
from keras_capsnet.preprocessing.formats.text import NUMBER, text_of
from keras_capsnet.trainer.data.sources.names import Unclear
from keras_capsnet.trainer.data.sources.place import Place, WrongRow
from keras_capsnet.trainer.data.sources.tables.table import Record, Table
from keras_capsnet.utils.text import spelling

# Two words, or a few letters of a script that has no spaces.
_PROSE = re.compile(
    r"[^\W\d_]{2}\S*\s+\S*[^\W\d_]|[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff]{3}"
)
_OF_LABELS = re.compile(r"(label|class|classe|category|categorie|tag|target)s?([ _]?names?)?")
_TOP_ROWS = 200


@dataclass(eq=False)
class TextTable(Table):
    """Its `values` are the columns of writing."""

    kind: str = "text"

    def lines(self) -> Iterator[Record]:
        """Many files with tabs quote nothing, so a quote there may be part of a sentence."""
        if self.delimiter == "\t":
            lines = enumerate(re.split(r"\r\n?|\n", self.text), 1)
            rows = [(number, line.split("\t")) for number, line in lines if line.strip()]
            if len({len(cells) for _, cells in rows}) == 1:
                yield from ((number, list(map(_unquoted, cells))) for number, cells in rows)
                return
        lines_ = io.StringIO(self.text, newline="")
        reader = csv.reader(lines_, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        start = 1
        try:
            for cells in reader:
                yield from [(start, cells)] if any(map(str.strip, cells)) else []
                start = reader.line_num + 1
        except csv.Error as error:
            raise WrongRow(f"{self.path}, line {start}: {error}. Is a quote left open?") from None

    def texts(self, columns: Sequence[int]) -> dict[int, str]:
        """Return each row's text, by its line."""
        return {line: "\n".join(cells[i] for i in columns) for line, cells in self.records()}

    def require_one_text(self) -> None:
        if len(self.values) > 1 and not self.place.flags.columns:
            names = list(map(self.name_of, self.values))
            raise Unclear(
                f"{self.path} has writing in the columns {some(map(repr, names))}. Name the one "
                f"to read, as `columns={names[0]}`, or several to join them."
            )

    def __str__(self) -> str:
        names = some(repr(self.name_of(column)) for column in self.values)
        return super().__str__().replace(", with ", f", with {self.kind}s in column {names}, ", 1)


def _unquoted(cell: str) -> str:
    """A program that quotes a cell doubles the quotes within it, or quotes every cell."""
    is_quoted = re.fullmatch(r'"([^"]|"")*"', cell)
    return cell[1:-1].replace('""', '"') if is_quoted else cell


def text_table(place: Place, path: Path, fewest_columns: int = 2) -> TextTable | None:
    """Return the table in a file, if it has a column of writing."""
    try:
        text = text_of(path)
    except UserError:
        return None
    marks = "\t" if path.suffix.lower() == ".txt" and not place.flags.kind else "\t,;|"
    for delimiter in marks if fewest_columns > 1 else f"{marks}\0":
        table = TextTable(place, path, text, delimiter)
        top = _top_rows(table)
        least = 1 if delimiter == "\0" else 2
        width = mode([len(cells) for _, cells in top] or [0])
        rows = [(line, cells) for line, cells in top if len(cells) == width]
        if width >= least and len(rows) > 0.6 * len(top):
            return _with_writing(table, _below_title(rows))
    return None


def _top_rows(table: Table) -> list[Record]:
    rows: list[Record] = []
    with suppress(WrongRow):  # Reading all rows will say so, if this is the delimiter.
        rows.extend(islice(table.lines(), _TOP_ROWS))
    return rows


def _below_title(rows: list[Record]) -> list[Record]:
    """A title, or Excel's line "sep=,", fills one cell, and a header follows it."""
    for number, (_, cells) in enumerate(rows[:5]):
        if number and all(cells) and _has_header(rows[number:]):
            return rows[number:]
        if not cells[0] or any(cells[1:]) or len(cells) == 1:
            break
    return rows


def _columns_of(rows: list[Record]) -> list[Sequence[str]]:
    return list(zip(*(cells for _, cells in rows), strict=True))


def _has_header(rows: list[Record]) -> bool:
    """A heading is not a number, and does not recur. Failing such columns, it is short."""
    columns = [(cells[0], cells[1:]) for cells in _columns_of(rows) if cells[0].strip()]
    if any(first in below or NUMBER.fullmatch(first) for first, below in columns):
        return False
    if any(_is_plain(below) for _, below in columns):
        return True
    return all(len(x.split()) <= 3 and not (is_sequence(x) and len(x) > 12) for x, _ in columns)


def _is_plain(cells: Sequence[str]) -> bool:
    """Return whether a column has numbers or a few classes, among which a heading stands out."""
    are_numbers = bool(cells) and all(map(NUMBER.fullmatch, cells))
    return are_numbers or 0 < len(set(cells)) <= len(cells) / 10


def _with_writing(table: TextTable, top: list[Record]) -> TextTable | None:
    line, first = top[0]
    has_header = _has_header(top)
    table.headings = [cell.strip() if has_header else "" for cell in first]
    table.first_line = line + has_header
    columns = [cells[has_header:] for cells in _columns_of(top)]
    flags = table.place.flags
    if flags.columns:
        places = {str(i + 1): i for i in range(len(first))}
        places |= {spelling(heading): i for i, heading in enumerate(table.headings)}
        asked = [
            x
            for each in flags.columns
            for x in ([each] if spelling(each) in places else each.split(","))
        ]
        if lacking := [repr(name) for name in asked if spelling(name) not in places]:
            if flags.kind or any(map(_kind_of, columns)):
                raise Unclear(f"`columns`: {table.path} has no column {some(lacking)}.")
            return None
        table.values = [places[spelling(name)] for name in asked]
    else:
        free = [i for i, x in enumerate(table.headings) if not _is_label(x, flags.label_column)]
        table.values = [i for i in free if _kind_of(columns[i], flags.kind)]
    kinds = {_kind_of(columns[i], flags.kind) for i in table.values}
    table.kind = flags.kind or max(kinds, default="")
    return table if table.values and table.kind else None


def _is_label(heading: str, given: str) -> bool:
    heading = spelling(heading)
    return heading == spelling(given) if given else bool(_OF_LABELS.fullmatch(heading))


def _kind_of(cells: Sequence[str], given: str = "") -> str:
    """Return whether most cells are different sequences, or different texts."""
    distinct = set(map(str.strip, cells)) - {""}
    if len(distinct) <= len(cells) / 4:
        return ""
    if given != "text" and sum(map(is_sequence, distinct)) > 0.9 * len(distinct):
        return "sequence"
    is_prose = sum(bool(_PROSE.search(cell)) for cell in distinct) > len(distinct) / 2
    return "text" if is_prose and given != "sequence" else ""
