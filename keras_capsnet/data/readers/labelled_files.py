"""Reading tables of picture files and their labels."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import numpy as np

from keras_capsnet.data.dataset import Dataset, Split, clean_name
from keras_capsnet.data.picture_files import PictureFiles, has_picture_ending, visible
from keras_capsnet.data.readers.columns import (
    Column,
    NoSuchColumn,
    TableOptions,
    file_column,
    roles,
)
from keras_capsnet.data.readers.finding import PictureFinder
from keras_capsnet.data.readers.labels import check_labels, row_labels
from keras_capsnet.data.readers.table import Table, table_or_none
from keras_capsnet.errors import UserError, some

log = logging.getLogger(__name__)


@dataclass
class _Listed:
    """What the rows say of one file. It has several labels if it has several rows."""

    place: str
    cell: str
    split: str
    labels: set[str] = field(default_factory=set)
    group: str | None = None


def read_labelled_files(
    tables: Mapping[str, Table], finder: PictureFinder, options: TableOptions
) -> Dataset:
    """Read a table for each split, or one under the name "", whose rows may give their splits."""
    files: dict[str, _Listed] = {}
    ignored = []
    for split, table in tables.items():
        try:
            _add_rows(files, table, split, finder, options)
        except NoSuchColumn:
            if split != "test":
                raise
            ignored.append(f"{table.path.name}, which has no labels")

    by_split = {}
    for split in sorted({each.split for each in files.values()}):
        names = sorted(name for name, each in files.items() if each.split == split)
        by_split[split] = (PictureFiles(finder.root, names), [files[n].labels for n in names])
    dataset = Dataset.from_names(by_split).ignoring([*ignored, *_unlisted(finder.root, files)])

    used = [each for each in files.values() if each.split in dataset.splits]
    if several := [each.cell for each in used if len(each.labels) > 1]:
        log.info(
            f"The data is multi-label, because {len(several):,} of {len(used):,} files have "
            f"several labels: {some(several, 5)}"
        )
    elif blank := [f"{each.place}: {each.cell!r}" for each in used if not each.labels]:
        path = next(iter(tables.values())).path
        raise UserError(f"{path} has rows without a label: {some(blank, separator='; ')}")
    if any(each.group is None for each in used):
        return dataset
    groups = {s: np.array([files[n].group for n in x.names]) for s, (x, _) in by_split.items()}
    return dataset.with_groups(groups)


def _unlisted(root: Path, names: Collection[str]) -> list[str]:
    """Return the pictures that lie beside the listed ones, and have no row."""
    folders = sorted({PurePosixPath(name).parent for name in names})
    beside = (str(each / path.name) for each in folders for path in visible(root / each))
    return [name for name in beside if name not in names and has_picture_ending(Path(name))]


def _add_rows(
    files: dict[str, _Listed], table: Table, own: str, finder: PictureFinder, options: TableOptions
) -> None:
    path, (lines, columns) = table.path, _columns(table)
    pictures = file_column(path, columns, options.file_column, lambda cell: _names(cell, finder))
    found = roles(path, [each for each in columns if each is not pictures], options)
    cells = (pair for column in found.labels for pair in zip(lines, column.cells, strict=True))
    if line := next((line for line, cell in cells if "\n" in cell), 0):
        raise UserError(f"{path}, line {line}: a label spans lines. Is a quote left open?")

    first_line: dict[str, int] = {}
    missing = []
    for row, labels in enumerate(row_labels(found, options.label_separator)):
        place, cell = f"line {lines[row]}", pictures.cells[row]
        split = found.splits[row] if found.splits else own or "train"
        names = finder.matches(cell, split)
        if len(names) > 1:
            raise UserError(
                f"{path}, {place}: {cell!r} may be any of {some(names, 3)}. Write its path, or "
                "give the folder of the pictures as `data_dir`."
            )
        if not names:
            missing.append(f"{place}: {cell!r}")
            continue
        file = files.setdefault(names[0], _Listed(place, cell, split))
        if file.split != split:
            raise UserError(f"{path}, {place}: {cell!r} is in two splits.")
        if file.cell != cell and not finder.exact(cell):
            raise UserError(f"{path}, {place}: {cell!r} and {file.cell!r} both lead to {names[0]}.")
        if found.group:  # "P01" and "p01" are one patient. A blank cell stands alone.
            file.group = found.group.cells[row].casefold() or file.group or f"file {names[0]}"
        file.labels |= labels
        for label in sorted(labels):
            first_line.setdefault(label, lines[row])
    if missing:
        raise UserError(
            f"{path} lists files that are not in {finder.root.absolute()} (`data_dir` names "
            f"another folder): {some(missing, separator='; ')}"
        )
    check_labels(path, first_line, found, options.label_separator)


def _names(cell: str, finder: PictureFinder) -> bool:
    return has_picture_ending(Path(cell)) or bool(finder.matches(cell))


def _columns(table: Table) -> tuple[list[int], list[Column]]:
    """Return the line of each row, and the table's columns."""
    lines, rows, header = [], [], table.header
    for line, cells in table.records():
        lines.append(line)
        rows.append(list(map(clean_name, cells)))
        # A note may span lines, but one that holds a picture's name has swallowed other rows.
        below = table.delimiter.join(part for cell in cells for part in cell.splitlines()[1:])
        if below and any(has_picture_ending(Path(w.strip())) for w in below.split(table.delimiter)):
            raise UserError(f"{table.path}: is a quote left open in the row of {cells[0][:60]!r}?")
    width = len(header) or max(2, *(i + 1 for i, cell in enumerate(rows[0]) if cell))
    for line, cells in zip(lines, rows, strict=True):
        if any(cells[width:]):
            raise UserError(
                f"{table.path}, line {line} has more cells than the first row: {cells}. Put quotes "
                "around a cell that contains the separator."
            )
        cells += [""] * (width - len(cells))
    headings = header or [""] * width
    return lines, [Column(i + 1, headings[i], [row[i] for row in rows]) for i in range(width)]


def warn_of_other_labels(dataset: Dataset, paths: Sequence[Path], finder: PictureFinder) -> None:
    """Warn of a table that lies beside class folders, and sorts their pictures in another way."""
    tables = (table_or_none(path, finder) for path in paths if path.suffix.lower() != ".txt")
    for table in (each for each in tables if each and not each.holds_pixels):
        path, splits = table.path, dataset.splits.values()
        class_of = {file: label for each in splits for file, label in _files_and_labels(each)}
        try:
            columns = _columns(table)[1]
            pictures = file_column(path, columns, "", lambda cell: _names(cell, finder))
        except UserError:
            continue
        found = (next(iter(finder.matches(cell)), "") for cell in pictures.cells)
        classes = [class_of.get(finder.root / name) for name in found]
        agreements = [_agreement(classes, each) for each in columns if each is not pictures]
        if False in agreements and True not in agreements:
            log.warning(
                f"The classes are the folders, but {path.name} sorts their pictures in another "
                f"way. If it holds the labels, give it as the data set: `dataset={path}`."
            )


def _files_and_labels(split: Split) -> Iterator[tuple[Path, int]]:
    assert isinstance(files := split.pictures, PictureFiles)
    return zip((files.root / name for name in files.names), split.labels, strict=True)


def _agreement(classes: Sequence[int | None], column: Column) -> bool | None:
    """Return whether a column divides the rows as `classes` do, or `None` if it holds no labels."""
    cells = defaultdict(set)
    for number, cell in zip(classes, column.cells, strict=True):
        if number is not None:
            cells[cell].add(number)
    if not 1 < len(cells) <= sum(number is not None for number in classes) / 2:
        return None
    return len(cells) == len(set(classes) - {None}) and all(len(c) == 1 for c in cells.values())
