"""Reading a folder with one subfolder for each class."""

import logging
import re
from collections import Counter
from pathlib import Path

from keras_capsnet.data.dataset import Dataset, clean_name
from keras_capsnet.data.picture_files import (
    PictureFiles,
    has_picture_ending,
    is_picture,
    subfolders,
    visible,
    walk,
)
from keras_capsnet.data.readers.names import split_named, split_within, words
from keras_capsnet.errors import UserError, some

log = logging.getLogger(__name__)

# A split's lone subfolder with one of these names is no class.
_WRAPPERS = ("images", "imgs", "data", "photos", "pictures")

# What follows the class in a file's name, and what cameras put in its place.
_NUMBERED = re.compile(r"[\W_]*\d+\)?$")
_NO_CLASS = re.compile(
    r"(?i)|(img|image|dsc|pic|photo|frame|pxl|train|test)(?![a-z]{2}).*|[\W\d_]+"
)

_MASK = re.compile(r"(?i)[_-]mask(_\d+)?$")


def read_folders(root: Path) -> Dataset:
    """Read `root/class/picture`, or `root/split/class/picture`."""
    split_folders = _split_folders(root)
    splits, classes = {}, set()
    ignored = [p for p in visible(root) if not _leads_to(p, root, split_folders)]
    for split, folder in split_folders.items():
        names: list[str] = []
        labels: list[tuple[str]] = []
        for entry in visible(folder):
            if not entry.is_dir():
                ignored.append(entry)
                continue
            label = (_class_name(entry),)
            classes.add(label[0])
            paths = list(walk(entry))
            masks = _masks(paths)
            for path in paths:
                if path not in masks and is_picture(path):
                    names.append(path.relative_to(root).as_posix())
                    labels.append(label)
                else:
                    ignored.append(path)
        if names:
            splits[split] = (PictureFiles(root, names), labels)
    if not splits:
        raise UserError(
            f"{root} has no pictures in class folders, as CLASS/PICTURE or train/CLASS/PICTURE. It "
            f"holds: {some(path.name for path in visible(root)) or 'nothing'}. List the labels "
            "in a CSV file of file and label. Parquet, HDF5, pickles and archives inside archives "
            "are not read: unpack them, or save their arrays with numpy.savez."
        )
    if all(map(split_within, classes)):
        raise UserError(
            f"The folders in {root} are named like splits ({some(sorted(classes))}), but have no "
            "class folders inside. If the labels are in a CSV file, give that file as the data "
            "set, and the folder of its pictures as `data_dir`."
        )
    _warn_of_other_layouts(class_folders(root), [path for path in ignored if path.is_dir()])
    return Dataset.from_names(splits, classes).ignoring(p.relative_to(root) for p in ignored)


def read_file_names(root: Path) -> Dataset | None:
    """Read pictures such as cat.0.jpg and dog_12.jpg, in `root` or in its training folder."""
    folder = next((each for each in subfolders(root) if split_named(each.name) == "train"), root)
    paths = [path for path in visible(_unwrapped(folder)) if has_picture_ending(path)]
    labels = [(clean_name(_NUMBERED.sub("", path.stem)),) for path in paths]
    counts = Counter(name for (name,) in labels)
    if len(counts) < 2 or min(counts.values()) < 2 or any(map(_NO_CLASS.fullmatch, counts)):
        return None
    log.warning(f"There are no class folders, so the files' names give the classes: {some(counts)}")
    pictures = PictureFiles(root, [path.relative_to(root).as_posix() for path in paths])
    unused = (each.name for each in subfolders(root) if each != folder)
    return Dataset.from_names({"train": (pictures, labels)}).ignoring(unused)


def nest(root: Path) -> list[Path]:
    """Return `root`, and each folder that is all that matters in the one before it."""
    inside = subfolders(root)
    if len(inside) > 1 and all(map(visible, inside)):  # An empty folder may be a class to come.
        inside = list(filter(_has_pictures, inside))
    if len(inside) != 1 or inside[0].resolve() in (root.resolve(), *root.resolve().parents):
        return [root]
    entries = visible(inside[0])
    is_more = any(p.is_dir() or not is_picture(p) for p in entries)
    if not is_more or (split_named(inside[0].name) and subfolders(inside[0])):
        return [root]
    return [root, *nest(inside[0])]


def class_folders(root: Path) -> list[Path]:
    """Return the folders that would be the classes of the training split, and have pictures."""
    splits = _split_folders(root)
    return list(filter(_has_pictures, subfolders(splits.get("train", min(splits.values())))))


def _split_folders(root: Path) -> dict[str, Path]:
    """Return the folder that holds each split's class folders."""
    folders = subfolders(root)
    # A class may be called "train" or "test_tube" too. Only a split has classes in it.
    is_plain = any(split_named(each.name) == "train" for each in folders)
    split_of = {each: (split_named if is_plain else split_within)(each.name) for each in folders}
    beside = [each.name for each in folders if not split_of[each] and _has_pictures(each)]
    named = [each for each in folders if split_of[each]]
    if not is_plain and len(beside) >= len(named):
        named = [each for each in named if split_named(each.name)]

    splits: dict[str, Path] = {}
    for folder in named:
        if not subfolders(inner := _unwrapped(folder)):
            continue
        if splits.setdefault(split := str(split_of[folder]), inner) != inner:
            raise UserError(f"{splits[split]} and {inner} are both the {split} split. Keep one.")
    if len(splits) == 1 and len(named) == 1 and beside:
        raise UserError(
            f"{named[0]} may be a split, or one class beside {some(beside)}. If it is a split, "
            "give it as the data set. If it is a class, move its pictures out of their subfolders."
        )
    return splits or {"train": root}


def _unwrapped(split: Path) -> Path:
    """Go down through a doubled folder, such as train/train or train/images."""
    inside = subfolders(split)
    if len(inside) == 1 and not inside[0].is_symlink():
        name = inside[0].name
        if split_within(name) == split_within(split.name) or "".join(words(name)) in _WRAPPERS:
            return _unwrapped(inside[0])
    return split


def _masks(paths: list[Path]) -> set[Path]:
    """Return the outlines that lie beside pictures: a_mask.png by a.png, or masks/ by images/."""
    stems = {path.with_suffix("") for path in paths}

    def original(path: Path) -> Path:
        if path.parent.name.lower() in ("mask", "masks"):
            return path.parent.parent / "images" / _MASK.sub("", path.stem)
        return path.parent / _MASK.sub("", path.stem)

    marked = (path for path in paths if "mask" in f"{path.parent.name}/{path.name}".lower())
    return {p for p in marked if original(p) in stems and original(p) != p.with_suffix("")}


def _leads_to(entry: Path, root: Path, splits: dict[str, Path]) -> bool:
    return any(folder == root or folder.is_relative_to(entry) for folder in splits.values())


def _warn_of_other_layouts(classes: list[Path], ignored: list[Path]) -> None:
    names = {each.name for each in classes}
    for folder in ignored:
        if len(names & {each.name for each in subfolders(folder)}) > 1:
            log.warning(
                f"{folder.name} has class folders too, and is not used. To use it as a split, "
                "name it train, validation or test."
            )
    inside = Counter(each.name for folder in classes for each in subfolders(folder))
    del inside["masks"]
    shared = [name for name, count in inside.items() if count > max(len(classes) / 2, 1)]
    if len(shared) > 1:
        log.warning(
            f"The classes {some(sorted(names), 5)} all have the subfolders {some(shared, 5)}, "
            "whose pictures are pooled. If those are the classes or the splits, give one of the "
            "outer folders as the data set, or rearrange them as SPLIT/CLASS/PICTURE."
        )


def _has_pictures(folder: Path) -> bool:
    return any(map(is_picture, walk(folder)))


def _class_name(folder: Path) -> str:
    if any("\ud800" <= letter <= "\udfff" for letter in folder.name):
        raise UserError(f"The name of the class folder {str(folder)!a} is not UTF-8. Rename it.")
    return clean_name(folder.name)
