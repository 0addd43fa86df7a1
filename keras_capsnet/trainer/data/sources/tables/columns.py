"""Which column of a table holds the file, the labels, the split and the group."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from keras_capsnet.errors import UserError, some
from keras_capsnet.preprocessing.formats.text import GROUP
from keras_capsnet.trainer.data.sources.finder import Finder
from keras_capsnet.trainer.data.sources.masks import is_mask_file, may_hold_masks
from keras_capsnet.trainer.data.sources.names import split_within, splits_of_cells
from keras_capsnet.trainer.data.sources.tables.labels import require_clear_labels
from keras_capsnet.trainer.data.sources.tables.table import NO, YES, Table
from keras_capsnet.utils.text import clean_name

# Headings are matched in lower case, without spaces or punctuation.
_FILE = re.compile(r"(file|image|img|picture|photo)s?(name|path|file|id)?|path|fname|name")
_ROW_NUMBER = re.compile(r"index|idx|unnamed\d*|")
_KIND = r"(label|class|classe|category|categorie|tag|target)s?"
_LABEL, _LABEL_ID = re.compile(rf"{_KIND}(name)?\d*"), re.compile(rf"{_KIND}(id|idx|index)s?")
_MEASURE = re.compile(r"width|height|(file)?size|date|time|url|source|camera|caption|text")
_SPLIT = re.compile(r"split|set|subset|partition")
_MARK = "(train|training|val|valid|validation|test)(set|image)?"
_SPLIT_MARK, _CLEAR_SPLIT_MARK = re.compile(f"(is|in)?{_MARK}"), re.compile(f"(is|in){_MARK}")
# People tell these apart, as well as keeping them together.
_GROUP_OR_LABEL = re.compile(r"subject|person|individual|speaker|writer|animal")

# A column of so few "groups", beside one of patients, may tell the treated from the controls.
_STUDY_ARMS = 5


class NoSuchColumn(UserError):
    """A table lacks a column, as a competition's test table lacks its labels."""


@dataclass(frozen=True, eq=False)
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

    @property
    def names_splits(self) -> bool:
        """Whether most of its cells are splits. FER-2013 calls such a column "Usage"."""
        counts = Counter(map(split_within, self.cells))
        is_mostly = counts.pop(None, 0) < len(self.cells) / 2 and len(counts) > 1
        return not _LABEL.fullmatch(self.word) and (
            is_mostly or (bool(counts) and self.word == "usage")
        )

    def lies_within(self, other: "Column") -> bool:
        """Return whether rows that share a cell here share one in `other` too."""
        pairs = {(a, b.casefold()) for a, b in zip(self.cells, other.cells, strict=True) if a and b}
        return len(pairs) == len(dict(pairs))

    def __str__(self) -> str:
        values = some((repr(cell[:24]) for cell in dict.fromkeys(self.cells)), 2)
        return f"{self.heading or self.place + 1} ({values})"


def has_labels(table: Table, finder: Finder) -> bool:
    """Return whether a table may give labels, and not only groups or splits."""
    try:
        return bool(Sheet(table, finder, finder.place.flags.file_column).labelled())
    except UserError as error:
        return not isinstance(error, NoSuchColumn)


def is_file_heading(heading: str) -> bool:
    return bool(_FILE.fullmatch(_word(heading))) or _word(heading) == "id"


class Sheet:
    """A table whose `columns` are given their roles, one after another."""

    def __init__(self, table: Table, finder: Finder, file_column: str = "") -> None:
        self.table, self.path, self.flags = table, table.path, table.place.flags
        places = sorted(set(range(len(table.headings))) - set(table.values))
        rows = [[clean_name(row[i]) for i in places] for _, row in table.records()]
        found = (Column(i, table.headings[i], [r[n] for r in rows]) for n, i in enumerate(places))
        self.columns = [each for each in found if each.word or any(each.cells)]
        if not table.values:
            self._find_files(finder, file_column)

    def labelled(self) -> Table:
        """Return the table with all its roles. A test table may lack its labels."""
        if masks := self.mask_column():
            self._assign([masks], labels=[masks.place], label_form="masks")
            self.find_splits_and_groups()
            return self.table
        try:
            given = self._given_labels()
            group = self.find_splits_and_groups()
            labels = given or self._guess_labels(group)
        except NoSuchColumn:
            if self.table.split != "test":
                raise
            return self.table
        is_one_hot = len(labels) > 1 and all(c.is_binary or not any(c.cells) for c in labels)
        are_lists = all(x[0] + x[-1] == "[]" for each in labels for x in each.cells if x)
        form = "yes or no" if is_one_hot else "lists" if are_lists else "cells"
        places = [each.place for each in labels]
        self._assign([], labels=places, label_form=form, separator=self.flags.label_separator)
        if not is_one_hot:
            require_clear_labels(self.table)
        return self.table

    def mask_column(self) -> Column | None:
        """Return the column that names masks, unless another has classes and none are asked for."""
        found = self._called(self.flags.masks) if self.flags.masks else []
        named = [each for each in self.columns if may_hold_masks(each.word) or each.is_named_label]
        files = [each for each in named if any(is_mask_file(x) for x in each.cells[:20] if x)]
        has_classes = self.flags.label_column or any(
            each.is_named_label for each in named if each not in files
        )
        return next(iter(found or ([] if has_classes else files)), None)

    def find_splits_and_groups(self) -> Column | None:
        """Return the column of groups, if there is one."""
        flags, split = self.flags, self._split_column()
        if split and flags.split_column != "none":
            self._assign([], split="", split_column=split.place, splits=self._splits(split))
        found = [each for each in self.columns if GROUP.fullmatch(each.word) and any(each.cells)]
        found = self._called(flags.group_column) if flags.group_column else found
        # Lesions lie within patients, and it is the patients that must stay together.
        group = min(found, key=lambda each: len(set(each.cells)), default=None)
        if group and not flags.ignore_groups:
            self._check_groups(group, found)
        self._assign([split, *found], group=group and group.place)
        return group

    def _check_groups(self, group: Column, found: Sequence[Column]) -> None:
        named = [cell for cell in group.cells if cell]
        may_be_arms = len(found) > 1 and len(set(named)) <= _STUDY_ARMS
        if may_be_arms or not all(each.lies_within(group) for each in found):
            self._refuse("hold the groups", found, "group_column")
        if len(set(named)) == len(named) <= len(group.cells) / 2 and group.cells[0]:
            raise UserError(
                f"{self.path}: {group} names each group once, as merged cells do. Fill it in on "
                "every row. If it is no group, pass `group_column=none`."
            )

    def _assign(self, used: Sequence[Column | None], **roles: Any) -> None:
        self.table = replace(self.table, **roles)
        self.columns = [each for each in self.columns if each not in used]

    def _find_files(self, finder: Finder, given: str) -> None:
        def names_samples(column: Column) -> bool:
            cells = filter(None, column.cells[:20])
            return any(finder.place.has_sample_ending(x) or finder.matches(x) for x in cells)

        found = [self._named(given, "file_column")] if given else []
        found = found or list(filter(names_samples, self.columns))
        for is_better in (
            lambda each: not (each.is_named_label or may_hold_masks(each.word)),
            lambda each: any(re.search(r"\.[A-Za-z]", cell) for cell in each.cells[:20]),
            lambda each: _FILE.fullmatch(each.word) and not each.word.endswith("id"),
            lambda each: _FILE.fullmatch(each.word),
            lambda each: not _ROW_NUMBER.fullmatch(each.word),
            lambda each: len(set(each.cells)) == len(each.cells),
        ):
            found = list(filter(is_better, found)) or found
        if len(found) != 1:
            self._refuse("name the samples", found or self.columns, "file_column")
        self._assign(found, file=found[0].place)

    def _given_labels(self) -> list[Column]:
        """The flag is a column, several with commas, or a range such as "cat:fox"."""
        given = self.flags.label_column
        found = [each for each in self.columns if given and each.heading == given][:1]
        for part in given.split(",") if given and not found else ():
            ends = [self._named(end, "label_column").place for end in part.split(":")]
            found += [each for each in self.columns if min(ends) <= each.place <= max(ends)]
        self._assign(found)
        return found

    def _guess_labels(self, group: Column | None) -> list[Column]:
        has_header, named = any(self.table.headings), _named_as_labels(self.columns)
        others = [each for each in self.columns if not (has_header and each.is_id)]
        if has_header and _are_classes(others, named):
            return others
        if named:
            return named
        others = others or [c for c in self.columns if c.word and not is_file_heading(c.word)]
        return self._only_one_left(others, None if self.flags.group_column else group)

    def _only_one_left(self, others: list[Column], group: Column | None) -> list[Column]:
        if group and (not others or _GROUP_OR_LABEL.fullmatch(group.word)):
            raise NoSuchColumn(
                f"{self.path}: {group} may hold the labels or the groups. Name the column of "
                f"labels, such as `label_column={[*others, group][0].heading}`."
            )
        if len(others) > 1:
            self._refuse("hold the labels", others, "label_column")
        if not others or others[0].is_measure:
            hints = (f" If {c} is one, pass `label_column={c.heading}`." for c in others)
            raise NoSuchColumn(f"{self.path} has no column of labels.{''.join(hints)}")
        return others

    def _split_column(self) -> Column | None:
        given = self.flags.split_column
        if given not in ("", "none"):
            return next(iter(self._called(given)), None)
        if named := [each for each in self.columns if _SPLIT.fullmatch(each.word)]:
            return named[0]
        binary = [each for each in self.columns if each.is_binary]
        # A "train" among columns of yes and no is a class, like the "bus" beside it.
        mark = _SPLIT_MARK if len(binary) == 1 else _CLEAR_SPLIT_MARK
        marks = [each for each in binary if mark.fullmatch(each.word)]
        if len(marks) > 1 and not given:
            self._refuse("hold the splits", marks, "split_column")
        return next((each for each in self.columns if each in marks or each.names_splits), None)

    def _splits(self, column: Column) -> dict[str, str]:
        """Return the split of each cell."""
        cells, chosen = [x for x, _ in Counter(column.cells).most_common()], self.flags.test_set
        if column.is_binary and split_within(column.heading):
            return _marked_splits(column)
        named = {cell: split_within(cell) for cell in cells}
        unknown = [cell for cell in cells if not named[cell]]
        if unknown == [""] and "train" not in named.values():  # Only the held-out are marked.
            return {cell: named[cell] or "train" for cell in cells}
        others = [cell for cell in unknown if cell not in ("eval", chosen or None)]
        is_settled = chosen and chosen in cells and unknown == cells
        if others and not is_settled:
            raise UserError(
                f"{self.path}: the split in {column} must be train, validation or test, not "
                f"{others[-1]!r}. To test on those rows, pass `test_set={others[-1]}`. "
                "To ignore the column, `split_column=none`."
            )
        return dict.fromkeys(cells, "validation") | splits_of_cells(self.path, cells, chosen)

    def _called(self, given: str) -> list[Column]:
        """Return the first column with that heading or that number, or none."""
        found = [each for each in self.columns if each.heading == given.strip()]
        found = found or [each for each in self.columns if each.word and each.word == _word(given)]
        return (found or [c for c in self.columns if str(c.place + 1) == given.strip()])[:1]

    def _named(self, given: str, setting: str) -> Column:
        if found := self._called(given):
            return found[0]
        others = some(self.columns, 12)
        raise NoSuchColumn(f"`{setting}`: {self.path} has no column {given!r}, only {others}.")

    def _refuse(self, what: str, columns: Sequence[Column], setting: str) -> NoReturn:
        several = " For several, write a,b,c or a:c." if setting == "label_column" else ""
        raise UserError(
            f"Cannot tell which columns of {self.path} {what}: {some(columns, 12, '; ')}. Give the "
            f"heading or the number as `{setting}`.{several}"
        )


def _marked_splits(column: Column) -> dict[str, str]:
    """Return the splits of a column such as "is_valid", whose held-out samples are the test."""
    marks_training = split_within(column.heading) == "train"
    return {x: "train" if (x.lower() in YES) == marks_training else "test" for x in column.cells}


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


def _word(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).lower()
