"""What else is known of each sample in an array: other vectors, and the tables beside it."""

from collections.abc import Sequence
from pathlib import Path

from keras_capsnet.errors import UserError
from keras_capsnet.preprocessing.formats.text import GROUP, delimiter_of, text_of
from keras_capsnet.trainer.data.sources.array_names import Part
from keras_capsnet.trainer.data.sources.names import SPLIT_NAMES, role_of, split_within, words
from keras_capsnet.trainer.data.sources.place import Place
from keras_capsnet.trainer.data.sources.rows import Array
from keras_capsnet.trainer.data.sources.tables.search import table_files
from keras_capsnet.trainer.data.sources.tables.table import Table


def add_columns(place: Place, parts: Sequence[Part], arrays: Sequence[Array]) -> None:
    """Give each part the columns that have a row for each of its samples."""
    used = [array for part in parts for array in (part.x, part.y, part.groups)]
    for array in (each for each in arrays if each not in used):
        values = array.values.squeeze()
        part = _part_of(parts, array.name)
        if part and values.shape == (len(part.samples),):
            part.columns[_heading(array.name)] = list(map(str, values.tolist()))
    folder = parts[0].x.path.parent
    for path in table_files(folder) if place.flags.file_column != "none" else ():
        _add_table(place, parts, path)


def _part_of(parts: Sequence[Part], name: str) -> Part | None:
    split = split_within(name) or "train"
    return next((part for part in parts if part.split == split), None)


def _heading(name: str) -> str:
    return "_".join(word for word in words(name) if word not in SPLIT_NAMES)


def _add_table(place: Place, parts: Sequence[Part], path: Path) -> None:
    """A table without a header has one column, which its file names."""
    is_its_own = place.path.is_dir() or set(words(place.path.stem)) & set(words(path.stem))
    try:
        text = text_of(path)
        delimiter = delimiter_of(text.lstrip().partition("\n")[0]) or ","
        rows = [cells for _, cells in Table(place, path, text, delimiter).lines()]
    except UserError:
        lines = path.read_bytes().strip().count(b"\n")
        has_their_rows = any(len(part.samples) - lines in (0, 1) for part in parts)
        if path.suffix.lower() == ".txt" or not (is_its_own or has_their_rows):
            return  # It may be prose, or about other data.
        raise
    part = _part_of(parts, path.stem)
    if not (part and rows):
        return
    count = len(part.samples)
    headings, *rows = [[_heading(path.stem)], *rows] if len(rows) == count else rows
    if len(rows) == count:
        for column, heading in enumerate(headings):
            part.columns[heading.strip()] = ["".join(x[column : column + 1]).strip() for x in rows]
        part.tables.append(path)
        return
    names_groups = any(GROUP.fullmatch(role_of(each)) for each in headings)
    has_groups = any(each.groups for each in parts) or place.flags.ignore_groups
    if is_its_own and names_groups and not has_groups:
        raise UserError(
            f"{path} names groups in {len(rows):,} rows, but the {part.split} split has {count:,} "
            "samples. Give each split a table with a row for each sample, named as in "
            "groups_train.csv. To ignore it, pass `file_column=none`."
        )
