"""Which column of a table holds the file, the labels, the split and the group."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

from keras_capsnet.errors import UserError, some
from keras_capsnet.preprocessing.formats.text import GROUP
from keras_capsnet.trainer.data.sources.finder import Finder, best
from keras_capsnet.trainer.data.sources.masks import is_mask_file, may_hold_masks, the_only_masks
from keras_capsnet.trainer.data.sources.names import (
    Unclear,
    split_within,
    splits_of_cells,
)
from keras_capsnet.trainer.data.sources.numbers import are_values
from keras_capsnet.trainer.data.sources.tables.labels import require_clear_labels
from keras_capsnet.trainer.data.sources.tables.table import NO, YES, Table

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


class Column:
    """One column of a table, and what its heading and its cells suggest."""

    def __init__(self, table: Table, place: int) -> None:
        self.place = place
        self.heading = table.headings[place]
        self.word = _word(self.heading)
        self.cells: list[str] = table.cells[place].tolist()
        #: How often each cell occurs.
        self.counts = Counter(self.cells)
        self.is_binary = any(self.counts) and set(map(str.lower, self.counts)) <= YES | NO
        self.is_named_label = _LABEL.fullmatch(self.word) or _LABEL_ID.fullmatch(self.word)
        self.is_measure = _MEASURE.fullmatch(self.word)
        is_varied = len(self.counts) > len(self.cells) / 2  # A "species_id" may be a label.
        self.is_id = _ROW_NUMBER.fullmatch(self.word) or (self.word.endswith("id") and is_varied)
        self.recurs = 1 < len(self.counts) < len(self.cells) and not self.is_binary

    def holds_runs(self) -> bool:
        """Return whether its cells are run-length masks: pairs of numbers, more than a box has."""
        cells = [re.split(r"[\s,]+", cell.strip("[] ")) for cell in self.counts if len(cell) > 2]
        are_runs = all(len(x) % 2 == 0 and all(map(str.isdecimal, x)) for x in cells)
        return are_runs and len(cells) > 1 and max(map(len, cells)) > 8

    def names_splits(self) -> bool:
        """Return whether most of its cells are splits. FER-2013 calls such a column "Usage"."""
        splits = list(filter(None, map(split_within, self.cells)))
        if self.word == "usage":
            return bool(splits)
        is_mostly = len(splits) > len(self.cells) / 2 and len(set(splits)) > 1
        return is_mostly and not _LABEL.fullmatch(self.word)

    def lies_within(self, other: "Column") -> bool:
        """Return whether rows that share a cell here share one in `other` too."""
        pairs = {(a, b.casefold()) for a, b in zip(self.cells, other.cells, strict=True) if a and b}
        return len(pairs) == len(dict(pairs))

    def __str__(self) -> str:
        values = some((repr(cell[:24]) for cell in self.counts), 2)
        return f"{self.heading or self.place + 1} ({values})"


def has_labels(table: Table, finder: Finder) -> bool:
    """Return whether a table may give labels, and not only groups or splits."""
    try:
        Sheet(replace(table), finder, finder.place.flags.file_column).find_all_roles()
    except UserError as error:
        return not isinstance(error, NoSuchColumn)
    return True


def is_file_heading(heading: str) -> bool:
    return bool(_FILE.fullmatch(_word(heading))) or _word(heading) == "id"


class Sheet:
    """Gives a table's columns their roles, one after another. `columns` have none yet."""

    def __init__(self, table: Table, finder: Finder, file_column: str = "") -> None:
        self.table, self.path, self.flags = table, table.path, table.place.flags
        columns = (Column(table, place) for place in table.cells)
        self.columns = [each for each in columns if each.word or any(each.counts)]
        if not table.values:
            files = self._named(file_column, "file_column") if file_column else self._files(finder)
            table.file = files.place
            self._take(files)

    def find_all_roles(self) -> None:
        """Find the labels or the masks, the splits and the groups. A test may lack its labels."""
        table = self.table
        masks = self.mask_column()
        self._refuse_runs()
        try:
            given = [masks] if masks else self._given_labels()
            self._take(*given)
            group = self.find_splits_and_groups()
            labels = given or self._guess_labels(group)
        except NoSuchColumn:
            if table.split != "test":
                raise
            return
        table.labels = [each.place for each in labels]
        table.separator = self.flags.label_separator
        if masks:
            table.label_form = "masks"
        elif any(map(self._holds_values, labels)):
            table.label_form = "numbers"
        elif len(labels) > 1 and all(each.is_binary or not any(each.counts) for each in labels):
            table.label_form = "yes or no"
        else:
            if all(x[0] + x[-1] == "[]" for each in labels for x in each.counts if x):
                table.label_form = "lists"
            require_clear_labels(table)

    def _holds_values(self, column: Column) -> bool:
        names_classes = column.is_named_label or column.word.endswith("id")
        is_named = None if names_classes else bool(column.word)
        return are_values(f"{self.path}: {column}", column.counts, self.flags, is_named)

    def _refuse_runs(self) -> None:
        runs = [each for each in self.columns if not each.is_named_label and each.holds_runs()]
        if runs and not self.flags.label_column:
            raise Unclear(
                f"{self.path}: {runs[0]} holds masks as run lengths, which are not read. Save each "
                "mask as an image, in a folder masks. To classify whole images instead, name "
                "their labels with `label_column`."
            )

    def mask_column(self) -> Column | None:
        """Return the column that names masks, unless another has classes and none are asked for."""
        if given := self._called(self.flags.masks):
            return given
        named = [each for each in self.columns if may_hold_masks(each.word) or each.is_named_label]
        files = [each for each in named if any(map(is_mask_file, each.cells[:20]))]
        has_classes = any(each.is_named_label for each in named if each not in files)
        if not files or has_classes or self.flags.label_column:
            return None
        return self._called(the_only_masks(self.table.place, [each.heading for each in files]))

    def find_splits_and_groups(self) -> Column | None:
        """Return the column of groups, if there is one."""
        table = self.table
        flags = self.flags
        split = self._split_column()
        if split and flags.split_column != "none":
            table.split = ""
            table.split_column = split.place
            table.splits = self._splits(split)
        found = [each for each in _headed(self.columns, GROUP) if any(each.counts)]
        if flags.group_column:
            found = list(filter(None, [self._called(flags.group_column)]))
        self._take(split, *found)
        table.others = [
            each.place for each in self.columns if each.recurs and not each.is_named_label
        ]
        if not found:
            return None
        # Lesions lie within patients, and it is the patients that must stay together.
        group = min(found, key=lambda each: len(each.counts))
        table.group = group.place
        if not flags.ignore_groups:
            self._check_groups(group, found)
        return group

    def _check_groups(self, group: Column, found: Sequence[Column]) -> None:
        named = list(filter(None, group.cells))
        may_be_arms = len(found) > 1 and len(set(named)) <= _STUDY_ARMS
        if may_be_arms or not all(each.lies_within(group) for each in found):
            self._refuse("hold the groups", found, "group_column")
        if len(set(named)) == len(named) <= len(group.cells) / 2 and group.cells[0]:
            raise UserError(
                f"{self.path}: {group} names each group once, as merged cells do. Fill it in on "
                "every row. If it is no group, pass `group_column=none`."
            )

    def _take(self, *used: Column | None) -> None:
        self.columns = [each for each in self.columns if each not in used]

    def _files(self, finder: Finder) -> Column:
        def names_samples(column: Column) -> bool:
            cells = filter(None, column.cells[:20])
            return any(finder.place.has_sample_ending(x) or finder.matches(x) for x in cells)

        def likelihood(column: Column) -> tuple[bool, ...]:
            has_heading = bool(_FILE.fullmatch(column.word))
            return (
                not (column.is_named_label or may_hold_masks(column.word)),
                any(re.search(r"\.[A-Za-z]", cell) for cell in column.cells[:20]),
                has_heading and not column.word.endswith("id"),
                has_heading,
                not _ROW_NUMBER.fullmatch(column.word),
                len(column.counts) == len(column.cells),
            )

        found = best(filter(names_samples, self.columns), likelihood)
        if len(found) != 1:
            self._refuse("name the samples", found or self.columns, "file_column")
        return found[0]

    def _given_labels(self) -> list[Column]:
        """The flag is a column, several with commas, or a range such as "cat:fox"."""
        given = self.flags.label_column
        if not given:
            return []
        found = [each for each in self.columns if each.heading == given][:1]
        for part in () if found else given.split(","):
            ends = [self._named(end, "label_column").place for end in part.split(":")]
            found += [each for each in self.columns if min(ends) <= each.place <= max(ends)]
        return found

    def _guess_labels(self, group: Column | None) -> list[Column]:
        has_header = any(self.table.headings)
        named = _named_as_labels(self.columns)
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
            return self._called(given)
        if named := _headed(self.columns, _SPLIT):
            return named[0]
        binary = [each for each in self.columns if each.is_binary]
        # A "train" among columns of yes and no is a class, like the "bus" beside it.
        marks = _headed(binary, _SPLIT_MARK if len(binary) == 1 else _CLEAR_SPLIT_MARK)
        if len(marks) > 1 and not given:
            self._refuse("hold the splits", marks, "split_column")
        return next((each for each in self.columns if each in marks or each.names_splits()), None)

    def _splits(self, column: Column) -> dict[str, str]:
        """Return the split of each cell."""
        cells = [x for x, _ in column.counts.most_common()]
        chosen = self.flags.test_set
        marked = split_within(column.heading)
        if column.is_binary and marked:  # The held-out samples of "is_valid" are the test.
            yes, no = ("train", "test") if marked == "train" else ("test", "train")
            return {cell: yes if cell.lower() in YES else no for cell in cells}
        unknown = [cell for cell in cells if not split_within(cell)]
        if unknown == [""] and "train" not in map(split_within, cells):  # Only the held-out are.
            return {cell: split_within(cell) or "train" for cell in cells}
        others = [cell for cell in unknown if cell not in ("eval", chosen or None)]
        is_settled = chosen and chosen in cells and unknown == cells
        if others and not is_settled:
            raise UserError(
                f"{self.path}: the split in {column} must be train, validation or test, not "
                f"{others[-1]!r}. To test on those rows, pass `test_set={others[-1]}`. "
                "To ignore the column, `split_column=none`."
            )
        return dict.fromkeys(cells, "validation") | splits_of_cells(self.path, cells, chosen)

    def _called(self, given: str) -> Column | None:
        """Return the first column with that heading, however it is spelled, or with that number."""
        for each in self.columns if given else ():
            if each.heading == given.strip():
                return each
        found = [each for each in self.columns if each.word and each.word == _word(given)]
        found += [each for each in self.columns if str(each.place + 1) == given.strip()]
        return found[0] if found else None

    def _named(self, given: str, setting: str) -> Column:
        if found := self._called(given):
            return found
        others = some(self.columns, 12)
        raise NoSuchColumn(f"`{setting}`: {self.path} has no column {given!r}, only {others}.")

    def _refuse(self, what: str, columns: Sequence[Column], setting: str) -> NoReturn:
        several = " For several, write a,b,c or a:c." if setting == "label_column" else ""
        raise UserError(
            f"Cannot tell which columns of {self.path} {what}: {some(columns, 12, '; ')}. Give the "
            f"heading or the number as `{setting}`.{several}"
        )


def _headed(columns: Sequence[Column], pattern: re.Pattern[str]) -> list[Column]:
    return [each for each in columns if pattern.fullmatch(each.word)]


def _named_as_labels(columns: list[Column]) -> list[Column]:
    named = _headed(columns, _LABEL)
    # "label1" and "label2" are two labels, but "label" and "class name" may be one said twice.
    if len({each.word.rstrip("0123456789") for each in named}) > 1:
        named = [each for each in named if each.word == "label"] or _if_alike(named)
    return named or _headed(columns, _LABEL_ID)[:1]


def _are_classes(columns: list[Column], named: list[Column]) -> bool:
    """Return whether each column says yes or no to a class, even one called "tag"."""
    if len(columns) < 2 or not all(each.is_binary for each in columns):
        return False
    rows = set(zip(*(each.cells for each in columns), strict=True))
    is_one_of = len(columns) > 2 and all(sum(c.lower() in YES for c in row) == 1 for row in rows)
    return is_one_of or len(named) != 1 or named[0].word == "tag"


def _if_alike(columns: list[Column]) -> list[Column]:
    """Return the wordiest of the columns if they all divide the rows alike, and else none."""
    kinds = set(zip(*(each.cells for each in columns), strict=True))
    if any(len(each.counts) != len(kinds) for each in columns):
        return []
    return [max(columns, key=lambda each: len("".join(each.counts)))]


def _word(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).lower()
