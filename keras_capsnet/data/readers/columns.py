"""Which column of a table holds the file, the labels, the split and the group."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, NoReturn

from keras_capsnet.data.readers.names import split_within
from keras_capsnet.errors import UserError, some

log = logging.getLogger(__name__)

# Headings are matched in lower case, without spaces or punctuation.
_FILE = re.compile(r"(file|image|img|picture|photo)s?(name|path|file|id)?|path|fname|name")
_ROW_NUMBER = re.compile(r"index|idx|unnamed\d*|")
_KIND = r"(label|class|classe|category|categorie|tag|target)s?"
_LABEL, _LABEL_ID = re.compile(rf"{_KIND}(name)?\d*"), re.compile(rf"{_KIND}(id|idx|index)s?")
_MEASURE = re.compile(r"width|height|(file)?size|date|time|url|source|camera|caption|text")
_SPLIT = re.compile(r"split|set|subset")
_GROUP = re.compile(r"groups?(id|name)?")
_GROUP_LIKE = re.compile(r"(patient|subject|person|video|lesion|study|case)(id|name)?")

YES, NO = {"1", "1.0", "1,0", "true", "yes"}, {"0", "0.0", "0,0", "false", "no", "-1", "-1.0", ""}


class TableOptions(NamedTuple):
    """The settings that say how to read a table. An empty one is not given."""

    label_separator: str = ""
    file_column: str = ""
    label_column: str = ""
    split_column: str = ""

    @property
    def names_a_column(self) -> bool:
        return bool(self.file_column or self.label_column or self.split_column)


class NoSuchColumn(UserError):
    """A table lacks a column, as a competition's test table lacks its labels."""


@dataclass(frozen=True)
class Column:
    #: From 1, as the user counts.
    number: int
    heading: str
    cells: Sequence[str]

    @property
    def word(self) -> str:
        return _word(self.heading)

    @property
    def is_binary(self) -> bool:
        return any(self.cells) and {cell.lower() for cell in set(self.cells)} <= YES | NO

    @property
    def is_id(self) -> bool:
        """Whether it tells rows or patients apart. A "species_id" may be a label."""
        is_varied = len(set(self.cells)) > len(self.cells) / 2 or _GROUP_LIKE.fullmatch(self.word)
        return bool(_ROW_NUMBER.fullmatch(self.word) or (self.word.endswith("id") and is_varied))

    def __str__(self) -> str:
        values = some((repr(cell[:24]) for cell in dict.fromkeys(self.cells)), 2)
        return f"{self.heading or self.number} ({values})"


class Roles(NamedTuple):
    labels: list[Column]
    #: Whether each of `labels` is a class, which its cells say yes or no to.
    is_one_hot: bool
    #: The split of each row, if the table says.
    splits: list[str] | None
    group: Column | None


def is_file_heading(heading: str) -> bool:
    return bool(_FILE.fullmatch(_word(heading))) or _word(heading) == "id"


def file_column(
    path: Path, columns: Sequence[Column], given: str, names_a_picture: Callable[[str], bool]
) -> Column:
    """Return the column that names the pictures. Of several, the heading decides."""
    if given:
        return _named(path, columns, given, "file_column")
    found = [each for each in columns if any(map(names_a_picture, filter(None, each.cells[:20])))]
    preferences: list[Callable[[Column], object]] = [
        lambda each: not _LABEL.fullmatch(each.word) and not _LABEL_ID.fullmatch(each.word),
        lambda each: any(re.search(r"\.[A-Za-z]", cell) for cell in each.cells[:20]),
        lambda each: _FILE.fullmatch(each.word) and not each.word.endswith("id"),
        lambda each: _FILE.fullmatch(each.word),
        lambda each: not _ROW_NUMBER.fullmatch(each.word),
        lambda each: len(set(each.cells)) == len(each.cells),
    ]
    for is_better in preferences:
        found = list(filter(is_better, found)) or found
    if len(found) != 1:
        _refuse(path, "name the pictures", found or columns, "file_column")
    return found[0]


def roles(path: Path, columns: Sequence[Column], options: TableOptions) -> Roles:
    """Give a role to the `columns` that are not pictures."""
    given = _label_columns(path, columns, options.label_column) if options.label_column else []
    columns = [each for each in columns if each not in given and (each.word or any(each.cells))]
    split = _split_column(path, columns, options.split_column)
    columns = [each for each in columns if each is not split]
    group = next((each for each in columns if _GROUP.fullmatch(each.word)), None)
    if not given and columns == [group]:  # A lone column is the label, whatever its name.
        group = None
    labels = given or _guess_labels(path, [each for each in columns if each is not group])

    for each in (each for each in columns if each not in labels):
        if not group and _GROUP_LIKE.fullmatch(each.word):
            log.warning(f"To keep each {each.heading!r} within one split, rename it to 'group'.")
        if not split and not options.split_column and each.is_binary and split_within(each.heading):
            log.warning(f"If {each} marks a split, pass `split_column={each.heading!r}`.")
    is_one_hot = len(labels) > 1 and all(each.is_binary or not any(each.cells) for each in labels)
    return Roles(labels, is_one_hot, _splits(path, split) if split else None, group)


def _guess_labels(path: Path, columns: list[Column]) -> list[Column]:
    has_header = any(each.heading for each in columns)
    named = _named_as_labels(columns)
    others = [each for each in columns if not (has_header and each.is_id)]
    if has_header and _are_classes(others, named):
        log.info(f"Each of these columns is a class: {some(each.heading for each in others)}")
        return others
    if named:
        return named
    others = others or [each for each in columns if each.word and not is_file_heading(each.word)]
    if not others:
        raise NoSuchColumn(f"{path} has no column of labels.")
    if len(others) > 1:
        _refuse(path, "hold the labels", others, "label_column")
    if has_header:
        level = logging.WARNING if _MEASURE.fullmatch(others[0].word) else logging.INFO
        log.log(level, f"Taking the labels from the column {others[0].heading!r}.")
    return others


def _named_as_labels(columns: list[Column]) -> list[Column]:
    named = [each for each in columns if _LABEL.fullmatch(each.word)]
    # "label1" and "label2" are two labels, but "label" and "class name" may be one said twice.
    if len({each.word.rstrip("0123456789") for each in named}) > 1:
        named = [each for each in named if each.word == "label"] or _if_alike(named)
    return named or [each for each in columns if _LABEL_ID.fullmatch(each.word)][:1]


def _are_classes(columns: list[Column], named: list[Column]) -> bool:
    """Return whether each column says yes or no to a class, even one called "tag"."""
    if len(columns) < 2 or not all(each.is_binary for each in columns):
        return False
    rows = zip(*(each.cells for each in columns), strict=True)
    is_one_of = len(columns) > 2 and all(sum(c.lower() in YES for c in row) == 1 for row in rows)
    return is_one_of or len(named) != 1 or named[0].word == "tag"


def _if_alike(columns: list[Column]) -> list[Column]:
    """Return the wordiest of the columns if they all divide the rows alike, and else none."""
    kinds = len(set(zip(*(each.cells for each in columns), strict=True)))
    if any(len(set(each.cells)) != kinds for each in columns):
        return []
    return [max(columns, key=lambda each: sum(map(len, set(each.cells))))]


def _label_columns(path: Path, columns: Sequence[Column], given: str) -> list[Column]:
    """`given` is a column, several with commas, or a range such as "cat:fox"."""
    if any(each.heading == given for each in columns):
        return [_named(path, columns, given, "label_column")]
    numbers: list[int] = []
    for part in given.split(","):
        ends = [_named(path, columns, end, "label_column").number for end in part.split(":")]
        numbers += range(min(ends), max(ends) + 1)
    return [each for each in columns if each.number in numbers]


def _split_column(path: Path, columns: Sequence[Column], given: str) -> Column | None:
    if given:
        return None if given == "none" else _named(path, columns, given, "split_column")
    if named := [each for each in columns if _SPLIT.fullmatch(each.word)]:
        return named[0]
    for each in (each for each in columns if not _LABEL.fullmatch(each.word) and len(columns) > 1):
        counts = Counter(map(split_within, each.cells))
        is_mostly = counts.pop(None, 0) < len(each.cells) / 2
        if (is_mostly and len(counts) > 1) or (counts and each.word == "usage"):
            return each
    return None


def _splits(path: Path, column: Column) -> list[str]:
    if column.is_binary and (marked := split_within(column.heading)):  # As in "is_valid".
        rest = "test" if marked == "train" else "train"
        return [marked if cell.lower() in YES else rest for cell in column.cells]
    splits = {cell: split_within(cell) or "" for cell in dict.fromkeys(column.cells)}
    if unknown := [cell for cell, split in splits.items() if not split]:
        raise UserError(
            f"{path}: the split in {column} must be train, validation or test, not {unknown[0]!r}. "
            "To ignore that column, pass `split_column=none`."
        )
    return [splits[cell] for cell in column.cells]


def _named(path: Path, columns: Sequence[Column], given: str, setting: str) -> Column:
    found = [each for each in columns if each.heading == given.strip()]
    found = found or [each for each in columns if each.word and each.word == _word(given)]
    found = found or [each for each in columns if str(each.number) == given.strip()]
    if not found:
        raise NoSuchColumn(
            f"`{setting}`: {path} has no column {given!r}, only {some(columns, 12)}."
        )
    return found[0]


def _refuse(path: Path, what: str, columns: Sequence[Column], setting: str) -> NoReturn:
    several = " For several, write a,b,c or a:c." if setting == "label_column" else ""
    raise UserError(
        f"Cannot tell which columns of {path} {what}: {some(columns, 12, '; ')}. Give the heading "
        f"or the number as `{setting}`.{several}"
    )


def _word(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).lower()
