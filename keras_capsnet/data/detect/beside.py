"""Finding what the tables and lists beside class folders add: splits, groups and more pictures."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from keras_capsnet.data.dataset import clean_name
from keras_capsnet.data.detect import tables
from keras_capsnet.data.detect.columns import Column, with_files, with_splits_and_groups
from keras_capsnet.data.layout import Layout, Table
from keras_capsnet.data.names import split_within, splits_among, words
from keras_capsnet.data.readers.finding import PictureFinder
from keras_capsnet.data.readers.tables import rows_of
from keras_capsnet.data.walking import located, relative, subfolders
from keras_capsnet.errors import UserError, some
from keras_capsnet.settings import Selection


def with_tables_beside(
    layout: Layout, paths: Sequence[Path], place: Path, flags: Selection
) -> Layout:
    """Return a layout of class folders, with the tables among `paths` that say more about them."""
    finder = PictureFinder(located(place, layout.root))
    own = {folder.split for folder in layout.folders}
    is_undivided = [(f.path, f.split) for f in layout.folders] == [(".", "train")]
    takes_splits = is_undivided and flags.split_column != "none"
    found = []
    for path in paths:
        name = path.stem if path.parent == place else tables.part_named(path)
        is_list = split_within(name) or "split" in words(name)
        if read := _read(path, place, finder, flags, bool(is_list)):
            table, columns = read
            split = split_within(name) or ""
            if not is_undivided and split and split not in own | {"train"} and "" not in own:
                found += _labelling(table, columns, layout, finder, split)
                continue
            if path.suffix.lower() != ".txt" and flags.label_column != "none":
                _require_agreement(path, table, columns, layout, finder)
            if not takes_splits:
                table = replace(table, split_column=None, splits={})
            found.append(replace(table, split=name if takes_splits and not table.splits else ""))
        elif takes_splits and is_list and path.suffix.lower() != ".jsonl":
            raise UserError(
                f"{path} is named like a split, but names no pictures in {finder.root}. List their "
                "paths in it. To draw a random split instead, pass `split_column=none`."
            )
    if takes_splits:
        found = _with_splits(found, place, flags)
    elif "test" not in own | {table.split for table in found}:  # As in Tiny ImageNet.
        found = [replace(table, split="test") if table.labels else table for table in found]
    found = [table for table in found if table.split or table.splits or table.group is not None]
    if any("train" in (table.split, *table.splits.values()) for table in found):
        return replace(layout, folders=[replace(layout.folders[0], split="")], tables=found)
    return replace(layout, tables=found)


def _read(
    path: Path, place: Path, finder: PictureFinder, flags: Selection, is_list: bool
) -> tuple[Table, list[Column]] | None:
    """Return the table of pictures in a file and its unused columns, if there is one."""
    if path.name == "train_test_split.txt" and (index := path.with_name("images.txt")).exists():
        cub = Table(relative(path, place), " ", 1, ["", ""], file=0, index=relative(index, place))
        return replace(cub, split_column=1, splits={"1": "train", "0": "test"}), []
    # Only a text file that is named like a split has to make sense.
    with suppress(*[UserError] if path.suffix.lower() == ".txt" and not is_list else []):
        try:
            table = tables.find(path, place, finder, flags, "\n" + tables.DELIMITERS)
            if table is None or table.pixels:
                return None
            table, columns = with_files(table, path, finder, "")
        except UserError as error:
            raise UserError(f"{error} To ignore all tables, pass `file_column=none`.") from None
        return with_splits_and_groups(table, path, columns, flags)
    return None


def _labelling(
    table: Table, columns: Sequence[Column], layout: Layout, finder: PictureFinder, split: str
) -> list[Table]:
    """Return the table of a split without class folders, if a column holds the classes' names."""
    classes = {clean_name(each.name) for each in subfolders(finder.root / layout.folders[0].path)}
    known = [each for each in columns if set(each.cells) <= classes]
    known = [each for each in known if each.is_named_label] or known
    return [
        replace(table, labels=[each.place], split=split, split_column=None, splits={})
        for each in known[:1]
    ]


def _with_splits(found: list[Table], place: Path, flags: Selection) -> list[Table]:
    """Turn the names that tables have in `split` into splits, unless a column gives those."""
    names = [table.split for table in found if table.split]
    lists = [name for name in names if split_within(name)]
    if {"train", "validation"} <= {split_within(name) for name in lists if "trainval" not in name}:
        lists = [name for name in lists if "trainval" not in name]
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


def _require_agreement(
    path: Path, table: Table, columns: Sequence[Column], layout: Layout, finder: PictureFinder
) -> None:
    """Raise if a table has labels that sort the pictures otherwise than their folders do."""
    rest = [each for each in columns if not each.is_id and not each.is_measure]
    if not (labels := [each for each in rest if each.is_named_label] or rest * (len(rest) == 1)):
        return
    parents = [Path(folder.path) for folder in layout.folders]

    def class_of(cell: str) -> str:
        file = Path(names[0]) if len(names := finder.matches(cell)) == 1 else Path()
        inside = (file.relative_to(each).parts for each in parents if each in file.parents)
        return next((parts[0] for parts in inside if parts[1:]), "")

    rows = [(row.line, class_of(row.file)) for row in rows_of(path, table)]
    for column in labels:
        cells = [(line, c, x) for (line, c), x in zip(rows, column.cells, strict=True) if c and x]
        cell_of, folder_of = {c: x for _, c, x in cells[::-1]}, {x: c for _, c, x in cells[::-1]}
        odd = [
            f"line {n} has {x!r} in {c}/"
            for n, c, x in cells
            if (cell_of[c], folder_of[x]) != (x, c)
        ]
        if not odd or (not column.is_named_label and len(folder_of) > len(cells) / 2):
            return
    raise UserError(
        f"{path} sorts the pictures otherwise than their folders do: {some(odd, 3, '; ')}. To use "
        f"its labels, pass `label_column={table.name_of(column.place)}`. To use the folders, "
        "`label_column=none`."
    )
