"""Reading splits and groups from the tables and lists beside labelled samples."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from keras_capsnet.errors import UserError, some
from keras_capsnet.preprocessing.formats.text import DELIMITERS, text_of
from keras_capsnet.trainer.data.sources.files import FileList
from keras_capsnet.trainer.data.sources.finder import Finder, best
from keras_capsnet.trainer.data.sources.names import split_within, splits_among, words
from keras_capsnet.trainer.data.sources.place import Place, relative
from keras_capsnet.trainer.data.sources.tables.columns import Column, Sheet
from keras_capsnet.trainer.data.sources.tables.search import (
    ENDINGS,
    find_table,
    part_named,
    table_files,
)
from keras_capsnet.trainer.data.sources.tables.table import Table


def add_metadata(files: FileList, more: Sequence[Path] = ()) -> None:
    """Add the tables in the data set's folders, and in `more`, that say more about the samples."""
    place = files.place
    if not place.nest or place.flags.file_column == "none":
        return
    found = []
    for folder in place.nest:
        found += [*table_files(folder), *sorted(folder.glob("*split*.json"))]
    read = {table.path for table in files.tables}
    paths = [
        path
        for path in dict.fromkeys([*found, *more])
        if path not in read and relative(path, files.finder.root) not in files.samples
    ]
    is_undivided = files.splits == {"train"} and set(files.folders) <= {files.finder.root}
    if is_undivided and place.flags.split_column != "none":
        tables = _tables_of_splits(files, paths)
    else:
        tables = _other_tables(files, paths, may_add_split=not is_undivided and bool(files.folders))
    for table in tables:
        if table.all_splits or table.group is not None or table.others:
            files.add_table(table)


def _tables_of_splits(files: FileList, paths: Sequence[Path]) -> list[Table]:
    """Return the tables beside undivided samples, each with the splits that it gives."""
    place = files.place
    tables = []
    for path in paths:
        name = part_named(path, place.root)
        if cub := _split_of_cub(place, path):
            tables.append(cub)
        elif sheet := _sheet(files.finder, path):
            _require_agreement(sheet, files)
            sheet.table.split = "" if sheet.table.splits else name
            tables.append(sheet.table)
        elif split_within(name) or {"split", "splits"} & set(words(name)):
            raise UserError(
                f"{path} is named like a split, but is no list of the samples. List their paths "
                "in a .txt. To draw a random split instead, pass `split_column=none`."
            )
    splits = _splits_of_lists(place, tables)
    for table in tables:
        table.split = splits.get(table.split, "")
    if any("train" in table.all_splits for table in tables):
        files.forget_splits()  # Samples that the lists leave out are then in none.
    return tables


def _other_tables(files: FileList, paths: Sequence[Path], may_add_split: bool) -> list[Table]:
    """Return the tables of groups, and those that label a split which has no class folders."""
    tables = []
    for path in paths:
        sheet = _sheet(files.finder, path)
        if not sheet:
            continue
        split = split_within(part_named(path, files.place.root))
        table = sheet.table
        table.split_column = None
        table.splits = {}
        if may_add_split and split and split not in files.splits:
            classes = set(files.classes())
            found = [each for each in sheet.columns if each.counts.keys() <= classes]
            for column in best(found, lambda each: bool(each.is_named_label))[:1]:
                tables.append(replace(table, split=split, labels=[column.place]))
        else:
            _require_agreement(sheet, files)
            tables.append(table)
    if "test" in files.splits | {table.split for table in tables}:
        return tables
    # Tiny ImageNet has labels only for its validation split.
    return [replace(table, split="test") if table.labels else table for table in tables]


def _split_of_cub(place: Place, path: Path) -> Table | None:
    """CUB-200 numbers its images in one list, and marks the numbers to train on in another."""
    index = path.with_name("images.txt")
    if path.name != "train_test_split.txt" or not index.exists():
        return None
    table = Table(place, path, text_of(path), " ", 1, ["", ""], file=0, index=index)
    return replace(table, split_column=1, splits={"1": "train", "0": "test"})


def _sheet(finder: Finder, path: Path) -> Sheet | None:
    """Return the table of files in a file, if there is one."""
    if path.suffix.lower() not in ENDINGS:
        return None
    try:
        table = find_table(path, finder, "\n" + DELIMITERS)
        if not table or table.holds_values:
            return None
        sheet = Sheet(table, finder)
    except UserError as error:
        if path.suffix.lower() == ".txt" and not split_within(part_named(path, finder.place.root)):
            return None  # It may be prose.
        raise UserError(f"{error} To ignore all tables, pass `file_column=none`.") from None
    sheet.find_splits_and_groups()
    return sheet


def _splits_of_lists(place: Place, tables: Sequence[Table]) -> dict[str, str]:
    """Return the split for each name that tables have in `split`, unless a column gives those."""
    lists = [table.split for table in tables if split_within(table.split)]
    single = [name for name in lists if "trainval" not in "".join(words(name))]
    if {"train", "validation"} <= set(map(split_within, single)):
        lists = single
    if lists:  # Another plain list beside them may be the test split.
        plain = {table.split for table in tables if table.delimiter == "\n"}
        lists += sorted(name for name in plain if not split_within(name))
    splits = splits_among(place.path, lists, place.flags.test_set)
    if any(table.splits for table in tables) or set(splits.values()) == {"train"}:
        return {}
    if len(set(splits.values())) < len(splits):
        raise UserError(
            f"{place.path} has several lists for one split: {some(splits)}. Keep one of each. To "
            "draw a random split instead, pass `split_column=none`."
        )
    return splits


def _require_agreement(sheet: Sheet, files: FileList) -> None:
    """Raise if a table has labels that sort the samples otherwise than their folders do."""
    table = sheet.table
    is_list = table.path.suffix.lower() == ".txt"
    if is_list or not files.class_folders or files.place.flags.label_column == "none":
        return
    rest = [each for each in sheet.columns if not each.is_id and not each.is_measure]
    lone = rest if len(rest) == 1 and table.group is None else []
    columns = [each for each in rest if each.is_named_label] or lone
    if not columns:
        return
    folders = table.cells[table.file].map(partial(_class_of, files))
    conflicts = [_conflicts(column, folders) for column in columns]
    if all(conflicts):
        raise UserError(
            f"{table.path} sorts the samples otherwise than their folders do: "
            f"{some(conflicts[-1], 3, '; ')}. To use its labels, pass "
            f"`label_column={table.name_of(columns[-1].place)}`. To use the folders, "
            "`label_column=none`."
        )


def _class_of(files: FileList, cell: str) -> str:
    names = files.finder.matches(cell)
    sample = files.samples.get(names[0]) if len(names) == 1 else None
    return min(sample.labels) if sample else ""


def _conflicts(column: Column, folders: pd.Series) -> list[str]:
    """Describe the rows that keep the labels and the folders from matching one to one."""
    rows = pd.DataFrame({"folder": folders, "label": column.cells})
    rows = rows[(rows != "").all(axis=1)]
    rows = rows.assign(label=rows["label"].str.split(r"\s*[;|]\s*")).explode("label")
    # Of a cell's several labels, the one that is commonest in its folder stands for the class.
    rows["count"] = rows.groupby(["folder", "label"]).transform("size").to_numpy()
    rows = rows.sort_values("count", ascending=False, kind="stable").groupby(level=0).first()
    if not column.is_named_label and rows["label"].nunique() > len(rows) / 2:
        return []  # It holds no labels.
    pairs = rows.drop_duplicates()
    odd = pairs[pairs.duplicated("folder") | pairs.duplicated("label")]
    return [f"line {row.Index} has {row.label!r} in {row.folder}/" for row in odd.itertuples()]
