"""Reading picture files, whose classes, splits and groups come from folders and tables."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from keras_capsnet.errors import UserError, some
from keras_capsnet.preprocessing.formats.text import text_of
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.dataset import Dataset
from keras_capsnet.trainer.data.layout import Folder, Layout, Table
from keras_capsnet.trainer.data.names import group_in_path
from keras_capsnet.trainer.data.pictures import PictureFiles
from keras_capsnet.trainer.data.readers.finding import PictureFinder
from keras_capsnet.trainer.data.readers.tables import Row, require_labels, rows_of
from keras_capsnet.trainer.data.sample_files import has_sample_ending, is_sample
from keras_capsnet.trainer.data.walking import located, relative, subfolders, visible, walk
from keras_capsnet.utils.text import clean_name

#: What a mask adds to its picture's stem.
MASK = re.compile(r"(?i)[_-](mask|seg|segmentation|gt)(_\d+)?$|^mask[_-]")

LONE_MASK = re.compile(r"(?i)mask|seg|segmentation|gt")

# What follows the class in a file's name.
_NUMBERED = re.compile(r"[\W_]*\d+\)?$")


@dataclass
class _File:
    """What is known of one file. It has several labels if it has several rows."""

    split: str
    labels: set[str] = field(default_factory=set)
    group: str = ""
    #: The first row that names it.
    row: Row | None = None
    #: The split that tables with labels gave it, and the one that lists without any gave it.
    said: dict[bool, str] = field(default_factory=dict)


def read_files(layout: Layout, place: Path, selection: DataRecipe) -> Dataset:
    """Read the layout's folders, and then what its tables add."""
    root = located(place, layout.root)
    finder = PictureFinder(root if layout.folders else Path(selection.data_dir or root))
    masks = [located(place, folder) for each in layout.masks for folder in each.folders]
    files = {
        path.relative_to(root).as_posix(): file
        for folder in layout.folders
        for path, file in _labelled(root / folder.path, folder)
        if not any(each in path.parents and root / folder.path in each.parents for each in masks)
    }
    missing = 0
    for table in layout.tables:
        lost = _add_rows(files, table, place, finder)
        if lost and not selection.skip_unreadable:
            raise UserError(
                f"{located(place, table.path)} lists files that are not in {finder.root}: "
                f"{some(lost, separator='; ')}. Correct those lines, or leave them out with "
                "`skip_unreadable`. `data_dir` names another folder for a table's pictures."
            )
        missing += len(lost)

    names = [name for name in (files if layout.folders else sorted(files)) if files[name].split]
    names.sort(key=lambda name: files[name].split)
    if not names:
        raise UserError(f"{place} has none of the pictures that it should: {layout}.")
    labels, splits, groups = zip(
        *((f.labels, f.split, f.group) for f in map(files.__getitem__, names)), strict=True
    )
    parents = (
        root / x.path for x in layout.folders if x.has_classes and not x.has_classes_in_names
    )
    of_tables = {located(place, table.path).parent for table in layout.tables}
    classes = (_class_name(x) for each in parents for x in subfolders(each) if x not in of_tables)
    dataset = Dataset.from_names(PictureFiles(finder.root, names), labels, splits, groups, classes)
    require_labels(place, dataset, [files[name].row for name in dataset.pictures.names])
    return dataset.counting(missing=missing)


def class_in_name(path: Path) -> str:
    """Return the class of a picture such as cat.0.jpg or dog_12.jpg."""
    return clean_name(_NUMBERED.sub("", bare(path).name))


def _labelled(parent: Path, folder: Folder) -> Iterator[tuple[Path, _File]]:
    """Yield each picture with what its path says."""
    if not folder.has_classes:
        paths = list(filter(has_sample_ending, walk(parent)))
        masks = masks_among(paths, folder.mask_ending)
        for path in (path for path in paths if path not in masks):
            group = group_in_path(relative(path, parent), folder.groups)
            yield path, _File(folder.split, {"any"}, group)
        return
    if folder.has_classes_in_names:
        named = filter(has_sample_ending, visible(parent))
        yield from ((path, _File(folder.split, {class_in_name(path)})) for path in named)
        return
    for each in subfolders(parent):
        paths, label = list(filter(is_sample, walk(each))), _class_name(each)
        masks = masks_among(paths, folder.mask_ending)
        for path in (path for path in paths if path not in masks):
            below = path.parts[len(each.parts) :]
            group = group_in_path("/".join(below), folder.groups)
            yield path, _File(folder.splits.get(below[0], folder.split), {label}, group)


def masks_among(paths: list[Path], ending: str = "") -> set[Path]:
    """Return the outlines that lie beside pictures: a_mask.png by a.png, or masks/ by images/."""
    stems = {bare(path) for path in paths if path.suffix.lower() != ending}
    sizes = Counter(path.parent for path in paths)

    def is_mask(path: Path) -> bool:
        stem = MASK.sub("", own := bare(path).name)
        if path.parent.name.lower() in ("mask", "masks"):
            return path.parent.parent / "images" / stem in stems
        if LONE_MASK.fullmatch(own):  # As beside imaging.nii, in a folder for each case.
            return sizes[path.parent] == 2
        return (stem != own or path.suffix.lower() == ending) and path.parent / stem in stems

    return set(filter(is_mask, paths))


def bare(path: Path) -> Path:
    """Return a path without its ending, which may be .nii.gz."""
    return path.with_name(path.stem.removesuffix(".nii"))


def _class_name(folder: Path) -> str:
    if any("\ud800" <= letter <= "\udfff" for letter in folder.name):
        raise UserError(f"The name of the class folder {str(folder)!a} is not UTF-8. Rename it.")
    return clean_name(folder.name)


def _add_rows(
    files: dict[str, _File], table: Table, place: Path, finder: PictureFinder
) -> list[str]:
    """Add what a table says to `files`. Return the rows whose files it needs and does not find."""
    path, lost = located(place, table.path), []
    lines = text_of(located(place, table.index)).splitlines() if table.index else ()
    index = {number: name for number, _, name in (line.strip().partition(" ") for line in lines)}
    firsts: dict[str, Row] = {}
    for row in rows_of(path, table):
        where = f"{path}, line {row.line}"
        names = finder.matches(index.get(row.file, row.file), row.split)
        if len(names) > 1:
            raise UserError(
                f"{where}: {row.file!r} may be any of {some(names, 3)}. Write its path, or give "
                "the folder of the pictures as `data_dir`."
            )
        if not names and (table.labels or row.split or row.group):
            lost.append(f"line {row.line}: {row.file!r}")
        if not names or not (table.labels or names[0] in files):
            continue
        file = files.setdefault(names[0], _File(row.split))
        first = firsts.setdefault(names[0], row)
        if row.split and file.said.setdefault(bool(table.labels), row.split) != row.split:
            raise UserError(f"{where}: {row.file!r} is in two splits. Keep it in one.")
        if first.file != row.file and not finder.exact(row.file):
            raise UserError(f"{where}: {row.file!r} and {first.file!r} are both {names[0]}.")
        if row.group and file.group not in ("", row.group):
            raise UserError(f"{where}: {row.file!r} is in two groups. Keep it in one.")
        file.split, file.group = row.split or file.split, row.group or file.group
        file.labels |= row.labels
        file.row = file.row or row
    return lost
