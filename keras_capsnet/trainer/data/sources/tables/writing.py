"""Tables with a text or a sequence in each row: their delimiter, header and column of writing."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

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
_OF_LABELS = re.compile(r"(label|class|categor|tag|target).*")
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
        widths = [len(cells) for _, cells in top]
        least = 1 if delimiter == "\0" else 2
        if top and widths[0] >= least and widths.count(widths[0]) > 0.6 * len(widths):
            return _with_writing(table, [(n, cells) for n, cells in top if len(cells) == widths[0]])
    return None


def _top_rows(table: Table) -> list[Record]:
    rows: list[Record] = []
    with suppress(WrongRow):  # Reading all rows will say so, if this is the delimiter.
        rows.extend(islice(table.lines(), _TOP_ROWS))
    return rows


def _with_writing(table: TextTable, top: list[Record]) -> TextTable | None:
    (line, first), *below = top
    columns = list(zip(*(cells for _, cells in below), strict=True)) or [()] * len(first)
    has_header = all(map(_is_heading, first, columns))
    table.headings = [cell.strip() if has_header else "" for cell in first]
    table.first_line = line + has_header
    columns = columns if has_header else list(zip(*(cells for _, cells in top), strict=True))
    flags = table.place.flags
    if flags.columns:
        names = [spelling(heading) for heading in table.headings]
        numbers = [str(number + 1) for number in range(len(first))]
        places = {
            **dict(zip(numbers, range(len(first)), strict=True)),
            **{x: i for i, x in enumerate(names)},
        }
        table.values = [places[x] for x in map(spelling, flags.columns) if x in places]
        if len(table.values) < len(flags.columns):
            if not flags.kind:
                return None
            raise Unclear(f"`columns`: {table.path} has only {some(table.headings)}.")
    else:
        free = [i for i, x in enumerate(table.headings) if not _is_label(x, flags.label_column)]
        table.values = [i for i in free if _kind_of(columns[i], flags.kind)]
        table.values = [
            i for i in table.values if _kind_of(columns[i]) == "sequence"
        ] or table.values
    kinds = {_kind_of(columns[i], flags.kind) for i in table.values}
    table.kind = flags.kind or max(kinds, default="")
    return table if table.values and table.kind else None


def _is_heading(cell: str, below: Sequence[str]) -> bool:
    is_data = cell in below or NUMBER.fullmatch(cell) or len(cell.split()) > 3
    is_like_the_rest = _kind_of(below) == "sequence" and is_sequence(cell) and len(cell) > 12
    return not cell.strip() or not (is_data or is_like_the_rest)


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
