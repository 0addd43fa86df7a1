"""Finding what more tables and lists add to labelled pictures: splits, groups and more pictures."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from keras_capsnet.errors import UserError, some
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.detect import tables
from keras_capsnet.trainer.data.detect.columns import Sheet, Source
from keras_capsnet.trainer.data.layout import Layout, Table
from keras_capsnet.trainer.data.names import split_within, splits_among, words
from keras_capsnet.trainer.data.readers.finding import PictureFinder
from keras_capsnet.trainer.data.readers.tables import rows_of
from keras_capsnet.trainer.data.walking import relative, subfolders
from keras_capsnet.utils.text import clean_name


def with_tables_beside(layout: Layout, paths: Sequence[Path], source: Source) -> Layout:
    """Return a layout of pictures, with the tables among `paths` that say more about them."""
    place, flags, own = source.place, source.flags, layout.splits()
    is_undivided = own == {"train"} and all(folder.path == "." for folder in layout.folders)
    takes_splits = is_undivided and flags.split_column != "none"
    found = []
    for path in paths:
        split = split_within(name := tables.part_named(path, place))
        if path.name == "train_test_split.txt" and (index := path.with_name("images.txt")).exists():
            cub = Table(relative(path, place), " ", 1, ["", ""], 0, index=relative(index, place))
            found += [
                replace(cub, split_column=1, splits={"1": "train", "0": "test"})
            ] * takes_splits
        elif not (sheet := _sheet(path, source, bool(split))):
            if takes_splits and (split or {"split", "splits"} & set(words(name))):
                raise UserError(
                    f"{path} is named like a split, but is no list of the pictures. List their "
                    "paths in a .txt. To draw a random split instead, pass `split_column=none`."
                )
        elif split and split not in own and not is_undivided and layout.folders:
            found += _labelling(sheet, source.finder.root / layout.folders[0].path, split)
        else:
            if path.suffix.lower() != ".txt" and flags.label_column != "none":
                _require_agreement(sheet, layout, source.finder)
            table = (
                sheet.table if takes_splits else replace(sheet.table, split_column=None, splits={})
            )
            found.append(replace(table, split=name if takes_splits and not table.splits else ""))
    if takes_splits:
        found = _with_splits(found, place, flags)
    elif "test" not in own | {table.split for table in found}:  # As in Tiny ImageNet.
        found = [replace(table, split="test") if table.labels else table for table in found]
    found = [table for table in found if table.split or table.splits or table.group is not None]
    # Pictures that the lists of the splits leave out are then in none.
    if takes_splits and "train" in Layout(tables=found).splits():
        layout = replace(layout, folders=[replace(each, split="") for each in layout.folders])
        layout = replace(layout, tables=[replace(each, split="") for each in layout.tables])
    return replace(layout, tables=layout.tables + found)


def _sheet(path: Path, source: Source, is_split: bool) -> Sheet | None:
    """Return the table of pictures in a file, if there is one."""
    if path.suffix.lower() not in tables.ENDINGS:
        return None
    try:
        table = tables.find(path, source, "\n" + tables.DELIMITERS)
        sheet = Sheet(table, source) if table and not table.pixels else None
    except UserError as error:
        if path.suffix.lower() == ".txt" and not is_split:  # It may be prose.
            return None
        raise UserError(f"{error} To ignore all tables, pass `file_column=none`.") from None
    if sheet:
        sheet.find_splits_and_groups()
    return sheet


def _labelling(sheet: Sheet, parent: Path, split: str) -> list[Table]:
    """Return the table of a split without class folders, if a column holds the classes' names."""
    classes = {clean_name(each.name) for each in subfolders(parent)}
    known = [each for each in sheet.columns if set(each.cells) <= classes]
    known = [each for each in known if each.is_named_label] or known
    table = replace(sheet.table, split=split, split_column=None, splits={})
    return [replace(table, labels=[each.place]) for each in known[:1]]


def _with_splits(found: list[Table], place: Path, flags: DataRecipe) -> list[Table]:
    """Turn the names that tables have in `split` into splits, unless a column gives those."""
    names = [table.split for table in found if table.split]
    lists = [name for name in names if split_within(name)]
    if {"train", "validation"} <= {split_within(name) for name in lists if not _is_both(name)}:
        lists = [name for name in lists if not _is_both(name)]
    is_plain = {table.split for table in found if table.delimiter == "\n"} - set(lists)
    others = sorted(name for name in is_plain if lists and not split_within(name))
    splits = splits_among(place, lists + others, flags.test_set)
    if any(table.splits for table in found) or set(splits.values()) == {"train"}:
        splits = {}
    if len(set(splits.values())) < len(splits):
        raise UserError(
            f"{place} has several lists for one split: {some(splits)}. Keep one of each. To draw a "
            "random split instead, pass `split_column=none`."
        )
    return [replace(table, split=splits.get(table.split, "")) for table in found]


def _is_both(name: str) -> bool:
    return "trainval" in "".join(words(name))


def _commonest(cell: str, folder: str, counts: Counter[tuple[str, str]]) -> str:
    return max(map(str.strip, re.split("[;|]", cell)), key=lambda label: counts[folder, label])


def _require_agreement(sheet: Sheet, layout: Layout, finder: PictureFinder) -> None:
    """Raise if a table has labels that sort the pictures otherwise than their folders do."""
    rest = [each for each in sheet.columns if not each.is_id and not each.is_measure]
    lone = rest if len(rest) == 1 and sheet.table.group is None else []
    if not (labels := [each for each in rest if each.is_named_label] or lone):
        return
    parents = [Path(folder.path) for folder in layout.folders]

    def class_of(cell: str) -> str:
        file = Path(names[0]) if len(names := finder.matches(cell)) == 1 else Path()
        inside = (file.relative_to(each).parts for each in parents if each in file.parents)
        return next((parts[0] for parts in inside if parts[1:]), "")

    rows = [(row.line, class_of(row.file)) for row in rows_of(sheet.path, sheet.table)]
    for column in labels:
        cells = [(line, c, x) for (line, c), x in zip(rows, column.cells, strict=True) if c and x]
        # Of a cell's several labels, the one that is commonest in its folder stands for the class.
        usual = Counter((c, label.strip()) for _, c, x in cells for label in re.split("[;|]", x))
        cells = [(n, c, _commonest(x, c, usual)) for n, c, x in cells]
        cell_of, folder_of = {c: x for _, c, x in cells[::-1]}, {x: c for _, c, x in cells[::-1]}
        odd = [(n, x, c) for n, c, x in cells if (cell_of[c], folder_of[x]) != (x, c)]
        if not odd or (not column.is_named_label and len(folder_of) > len(cells) / 2):
            return
    lines = some(("line {} has {!r} in {}/".format(*each) for each in odd), 3, "; ")
    raise UserError(
        f"{sheet.path} sorts the pictures otherwise than their folders do: {lines}. To use its "
        f"labels, pass `label_column={sheet.table.name_of(column.place)}`. To use the folders, "
        "`label_column=none`."
    )
