"""Which column of a table holds the file, the labels, the split and the group."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from keras_capsnet.data.dataset import clean_name
from keras_capsnet.data.detect.labels import with_labels
from keras_capsnet.data.layout import Table
from keras_capsnet.data.names import GROUP, split_within, splits_among
from keras_capsnet.data.picture_files import has_picture_ending
from keras_capsnet.data.readers.finding import PictureFinder
from keras_capsnet.data.readers.tables import NO, YES, data_records
from keras_capsnet.data.walking import located
from keras_capsnet.errors import UserError, some
from keras_capsnet.settings import Selection

# Headings are matched in lower case, without spaces or punctuation.
_FILE = re.compile(r"(file|image|img|picture|photo)s?(name|path|file|id)?|path|fname|name")
_ROW_NUMBER = re.compile(r"index|idx|unnamed\d*|")
_KIND = r"(label|class|classe|category|categorie|tag|target)s?"
_LABEL, _LABEL_ID = re.compile(rf"{_KIND}(name)?\d*"), re.compile(rf"{_KIND}(id|idx|index)s?")
_MEASURE = re.compile(r"width|height|(file)?size|date|time|url|source|camera|caption|text")
_SPLIT = re.compile(r"split|set|subset")
_SPLIT_MARK = re.compile(r"(is|in)?(train|training|val|valid|validation|test)(set|image)?")
# People tell these apart, as well as keeping them together.
_GROUP_OR_LABEL = re.compile(r"subject|person|individual|speaker|writer|animal")


class NoSuchColumn(UserError):
    """A table lacks a column, as a competition's test table lacks its labels."""


@dataclass(frozen=True)
class Column:
    place: int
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
        """Whether it tells rows apart. A "species_id" may be a label."""
        is_varied = len(set(self.cells)) > len(self.cells) / 2
        return bool(_ROW_NUMBER.fullmatch(self.word) or (self.word.endswith("id") and is_varied))

    @property
    def is_named_label(self) -> bool:
        return bool(_LABEL.fullmatch(self.word) or _LABEL_ID.fullmatch(self.word))

    @property
    def is_measure(self) -> bool:
        return bool(_MEASURE.fullmatch(self.word))

    def __str__(self) -> str:
        values = some((repr(cell[:24]) for cell in dict.fromkeys(self.cells)), 2)
        return f"{self.heading or self.place + 1} ({values})"


def is_file_heading(heading: str) -> bool:
    return bool(_FILE.fullmatch(_word(heading))) or _word(heading) == "id"


def with_roles(table: Table, place: Path, finder: PictureFinder, flags: Selection) -> Table:
    """Give a role to the columns of a table that labels its pictures."""
    path = located(place, table.path)
    table, columns = with_files(table, path, finder, flags.file_column)
    try:
        given = _label_columns(path, columns, flags.label_column) if flags.label_column else []
        table, rest = with_splits_and_groups(
            table, path, [c for c in columns if c not in given], flags
        )
        labels = given or _guess_labels(
            path, rest, [c for c in columns if c.place == table.group], flags
        )
    except NoSuchColumn:
        if table.split != "test":
            raise
        return table
    is_one_hot = len(labels) > 1 and all(each.is_binary or not any(each.cells) for each in labels)
    are_lists = all(cell[0] + cell[-1] == "[]" for each in labels for cell in each.cells if cell)
    form = "yes or no" if is_one_hot else "lists" if are_lists else "cells"
    table = replace(table, labels=[each.place for each in labels], label_form=form)
    return with_labels(table, path, flags.label_separator)


def with_files(
    table: Table, path: Path, finder: PictureFinder, given: str
) -> tuple[Table, list[Column]]:
    """Find the column that names the pictures, unless they are pixels. Also return the others."""
    places = sorted(set(range(len(table.headings))) - set(table.pixels))
    rows = [[clean_name(cells[i]) for i in places] for _, cells in data_records(path, table)]
    columns = [Column(i, table.headings[i], [row[n] for row in rows]) for n, i in enumerate(places)]
    if table.pixels:
        return table, columns

    def names_pictures(column: Column) -> bool:
        cells = filter(None, column.cells[:20])
        return any(has_picture_ending(Path(cell)) or finder.matches(cell) for cell in cells)

    found = (
        [_named(path, columns, given, "file_column")]
        if given
        else [*filter(names_pictures, columns)]
    )
    for is_better in (
        lambda each: not each.is_named_label,
        lambda each: any(re.search(r"\.[A-Za-z]", cell) for cell in each.cells[:20]),
        lambda each: _FILE.fullmatch(each.word) and not each.word.endswith("id"),
        lambda each: _FILE.fullmatch(each.word),
        lambda each: not _ROW_NUMBER.fullmatch(each.word),
        lambda each: len(set(each.cells)) == len(each.cells),
    ):
        found = list(filter(is_better, found)) or found
    if len(found) != 1:
        _refuse(path, "name the pictures", found or columns, "file_column")
    return replace(table, file=found[0].place), [each for each in columns if each is not found[0]]


def with_splits_and_groups(
    table: Table, path: Path, columns: Sequence[Column], flags: Selection
) -> tuple[Table, list[Column]]:
    """Find the columns of splits and groups among `columns`. Also return those that remain."""
    columns = [each for each in columns if each.word or any(each.cells)]
    split = _split_column(path, columns, flags.split_column)
    if split and flags.split_column != "none":
        table = replace(
            table, split="", split_column=split.place, splits=_splits(path, split, flags)
        )
    group_like = [each for each in columns if GROUP.fullmatch(each.word) and any(each.cells)]
    if flags.group_column:
        group_like = _all_named(columns, flags.group_column) if flags.group_column != "none" else []
    if group_like:  # Lesions lie within patients, and it is the patients that must stay together.
        widest = min(group_like, key=lambda each: len(set(each.cells)))
        if not flags.ignore_groups and not all(_lies_within(each, widest) for each in group_like):
            _refuse(path, "hold the groups", group_like, "group_column")
        table = replace(table, group=widest.place)
    return table, [each for each in columns if each is not split and each not in group_like]


def _lies_within(inner: Column, outer: Column) -> bool:
    pairs = {(a, b.casefold()) for a, b in zip(inner.cells, outer.cells, strict=True) if a and b}
    return len(pairs) == len(dict(pairs))


def _guess_labels(
    path: Path, columns: list[Column], group: list[Column], flags: Selection
) -> list[Column]:
    has_header = any(each.heading for each in columns)
    named = _named_as_labels(columns)
    others = [each for each in columns if not (has_header and each.is_id)]
    if has_header and _are_classes(others, named):
        return others
    if named:
        return named
    others = others or [each for each in columns if each.word and not is_file_heading(each.word)]
    if (
        group
        and not flags.group_column
        and (not others or _GROUP_OR_LABEL.fullmatch(group[0].word))
    ):
        raise NoSuchColumn(
            f"{path}: {group[0]} may hold the labels or the groups. Name the column of labels, "
            f"such as `label_column={(others or group)[0].heading}`."
        )
    if not others:
        raise NoSuchColumn(f"{path} has no column of labels.")
    if len(others) > 1:
        _refuse(path, "hold the labels", others, "label_column")
    if others[0].is_measure:
        raise NoSuchColumn(
            f"{path} has no column of labels, only {others[0]}. Add one. If that is the label, "
            f"pass `label_column={others[0].heading}`."
        )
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
    places: list[int] = []
    for part in given.split(","):
        ends = [_named(path, columns, end, "label_column").place for end in part.split(":")]
        places += range(min(ends), max(ends) + 1)
    return [each for each in columns if each.place in places]


def _split_column(path: Path, columns: Sequence[Column], given: str) -> Column | None:
    if given not in ("", "none"):
        return next(iter(_all_named(columns, given)), None)
    if named := [each for each in columns if _SPLIT.fullmatch(each.word)]:
        return named[0]
    # A "train" among columns of yes and no is a class, like the "bus" beside it.
    binary = [each for each in columns if each.is_binary]
    marks = [e for e in binary if (m := _SPLIT_MARK.fullmatch(e.word)) and (m[1] or binary == [e])]
    if len(marks) > 1 and not given:
        _refuse(path, "hold the splits", marks, "split_column")
    for each in (each for each in columns if not _LABEL.fullmatch(each.word)):
        counts = Counter(map(split_within, each.cells))
        is_mostly = counts.pop(None, 0) < len(each.cells) / 2
        if (is_mostly and len(counts) > 1) or (counts and each.word == "usage") or each in marks:
            return each
    return None


def _splits(path: Path, column: Column, flags: Selection) -> dict[str, str]:
    """Return the split of each cell."""
    cells = list(dict.fromkeys(column.cells))
    if column.is_binary and (marked := split_within(column.heading)):  # As in "is_valid".
        return {c: "train" if (c.lower() in YES) == (marked == "train") else "test" for c in cells}
    known = [
        c for c in cells if split_within(c) or c.lower() in ("eval", flags.test_set.lower() or None)
    ]
    if unknown := [cell for cell in cells if cell not in known]:
        raise UserError(
            f"{path}: the split in {column} must be train, validation or test, not {unknown[0]!r}. "
            f"To test on those rows, pass `test_set={unknown[0] or 'NAME'}`. To ignore the column, "
            "`split_column=none`."
        )
    splits = splits_among(path, known, flags.test_set)
    return {cell: splits.get(cell, "validation") for cell in cells}


def _all_named(columns: Sequence[Column], given: str) -> list[Column]:
    """Return the first column with that heading or that number, or none."""
    found = [each for each in columns if each.heading == given.strip()]
    found = found or [each for each in columns if each.word and each.word == _word(given)]
    return (found or [each for each in columns if str(each.place + 1) == given.strip()])[:1]


def _named(path: Path, columns: Sequence[Column], given: str, setting: str) -> Column:
    if found := _all_named(columns, given):
        return found[0]
    raise NoSuchColumn(f"`{setting}`: {path} has no column {given!r}, only {some(columns, 12)}.")


def _refuse(path: Path, what: str, columns: Sequence[Column], setting: str) -> NoReturn:
    several = " For several, write a,b,c or a:c." if setting == "label_column" else ""
    raise UserError(
        f"Cannot tell which columns of {path} {what}: {some(columns, 12, '; ')}. Give the heading "
        f"or the number as `{setting}`.{several}"
    )


def _word(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).lower()
