"""Finding the class folders in a folder, and the splits around them or within them."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsnet.errors import UserError, some
from keras_capsnet.models.contract import Depth
from keras_capsnet.preprocessing.formats.images import read_picture
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.layout import Folder
from keras_capsnet.trainer.data.names import (
    BY_FOLDER,
    GROUPS_IN_PATHS,
    NAMED,
    group_in_path,
    split_named,
    split_within,
    splits_among,
    words,
)
from keras_capsnet.trainer.data.readers.files import class_in_name
from keras_capsnet.trainer.data.sample_files import has_sample_ending, is_sample
from keras_capsnet.trainer.data.walking import relative, subfolders, visible, walk

# A split's lone subfolder with one of these names is no class.
_WRAPPERS = ("images", "imgs", "data", "photos", "pictures")

# What cameras put in the place of a class.
_NO_CLASS = re.compile(
    r"(?i)|(img|image|dsc|pic|photo|frame|pxl|train|test)(?![a-z]{2}).*|[\W\d_]+"
)


def of_classes(root: Path, flags: DataRecipe) -> list[Folder]:
    """Describe `root/CLASS/PICTURE`, `root/SPLIT/CLASS/PICTURE` or `root/CLASS/SPLIT/PICTURE`."""
    parents = _split_folders(root, flags.test_set)
    classes = [each for parent in parents.values() for each in _with_pictures(parent)]
    if not classes:
        raise UserError(
            f"{root} has no pictures in class folders, as CLASS/PICTURE or train/CLASS/PICTURE. It "
            f"holds: {some(path.name for path in visible(root)) or 'nothing'}. List the labels "
            "in a CSV file of file and label. Parquet, HDF5, pickles and archives inside archives "
            "are not read: unpack them, or save their arrays with numpy.savez."
        )
    inner = {each.name for folder in classes for each in _with_pictures(folder)}
    shared: dict[str, Any] = {"mask_ending": _mask_ending(classes), "groups": groups_in(classes)}
    if parents == {"train": root} and "train" in map(split_named, inner):
        if flags.split_column == "none":
            return [Folder(".", "train", **shared)]
        if len(inner) > 1 and not any(subfolders(x) for each in classes for x in subfolders(each)):
            splits = splits_among(root, sorted(inner), flags.test_set)
            return [Folder(".", "", splits, **shared)]
    if not flags.classes:
        _require_classes(root, class_folders(root))
    return [Folder(relative(path, root), split, **shared) for split, path in parents.items()]


def of_file_names(root: Path) -> list[Folder]:
    """Describe pictures such as cat.0.jpg and dog_12.jpg, in `root` or in its training folder."""
    folder = next((each for each in subfolders(root) if split_named(each.name) == "train"), root)
    counts = Counter(map(class_in_name, filter(has_sample_ending, visible(_unwrapped(folder)))))
    if len(counts) < 2 or min(counts.values()) < 2 or any(map(_NO_CLASS.fullmatch, counts)):
        return []
    found = [Folder(relative(_unwrapped(folder), root), "train", has_classes_in_names=True)]
    for other in map(_unwrapped, subfolders(root) if folder != root else []):
        split = split_within(other.relative_to(root).parts[0])
        names = set(map(class_in_name, filter(has_sample_ending, visible(other))))
        if split not in (None, "train") and names and names <= counts.keys():
            found.append(Folder(relative(other, root), str(split), has_classes_in_names=True))
    return found


def nest(root: Path) -> list[Path]:
    """Return `root`, and each folder that is all that matters in the one before it."""
    inside = subfolders(root)
    if len(inside) > 1 and all(map(visible, inside)):  # An empty folder may be a class to come.
        inside = list(filter(_has_pictures, inside))
    if len(inside) != 1 or inside[0].resolve() in (root.resolve(), *root.resolve().parents):
        return [root]
    entries = visible(inside[0])
    is_more = any(p.is_dir() or not is_sample(p) for p in entries)
    if not is_more or (split_named(inside[0].name) and subfolders(inside[0])):
        return [root]
    return [root, *nest(inside[0])]


def class_folders(root: Path) -> list[Path]:
    """Return the folders that would be the classes of the training split, and have pictures."""
    splits = _split_folders(root, "none")
    return _with_pictures(splits.get("train", min(splits.values())))


def _split_folders(root: Path, test_set: str) -> dict[str, Path]:
    """Return the folder that holds each split's class folders."""
    folders = subfolders(root)
    # A class may be called "train" or "test_tube" too. Only a split has classes in it.
    is_plain = any(split_named(each.name) == "train" for each in folders)
    named = [each for each in folders if (split_named if is_plain else split_within)(each.name)]
    beside = [each for each in folders if each not in named and _has_pictures(each)]
    if not is_plain and len(beside) >= len(named):
        named = [each for each in named if split_named(each.name)]
    inner = {each.name: _unwrapped(each) for each in named if subfolders(_unwrapped(each))}
    if not inner:
        return {"train": root}

    classes = {each.name for folder in inner.values() for each in subfolders(folder)}
    others = [f for f in beside if classes & {each.name for each in subfolders(_unwrapped(f))}]
    if len(named) == 1 and beside and not others:
        raise UserError(
            f"{named[0]} may be a split, or one class beside {some(each.name for each in beside)}. "
            "If it is a split, give it as the data set. If it is a class, move its pictures out of "
            "their subfolders."
        )
    # Beside "train", a name such as "train_augmented" is not the training split again.
    inner |= {each.name: _unwrapped(each) for each in others if split_within(each.name) != "train"}
    splits: dict[str, Path] = {}
    for name, split in splits_among(root, list(inner), test_set).items():
        if splits.setdefault(split, inner[name]) != inner[name]:
            raise UserError(
                f"{splits[split]} and {inner[name]} are both the {split} split. Keep one."
            )
    return splits


def _unwrapped(split: Path) -> Path:
    """Go down through a doubled folder, such as train/train or train/images."""
    inside = subfolders(split)
    if len(inside) == 1 and not inside[0].is_symlink():
        name = inside[0].name
        if split_within(name) == split_within(split.name) or "".join(words(name)) in _WRAPPERS:
            return _unwrapped(inside[0])
    return split


def _require_classes(root: Path, classes: Sequence[Path]) -> None:
    """Raise if the real classes may lie one level further down."""
    listed = " ".join(each.name for each in classes) if len(classes) <= 12 else "NAME NAME ..."
    remedy = "If those are the classes, give their folder instead, or a table. "
    remedy += f"If not, pass `classes={listed}`."
    if masks := [each.name for each in classes if _holds_masks(each)]:
        others = " ".join(each.name for each in classes if each.name not in masks)
        raise UserError(
            f"{some(masks)} in {root} may hold masks. List the classes, as `classes={others}`. "
            f"To segment, pass `masks={masks[0]}`."
        )
    inside = {folder: [each.name for each in _with_pictures(folder)] for folder in classes}
    counts = Counter(name for names in inside.values() for name in names if name != "masks")
    counts = Counter({x: n for x, n in counts.items() if not group_in_path(x, NAMED)})
    if len(shared := [name for name, n in counts.items() if n > max(len(classes) / 2, 1)]) > 1:
        names = some((each.name for each in classes), 5)
        raise UserError(f"In {root}, {names} all have the subfolders {some(shared, 5)}. {remedy}")
    nested = [folder for folder, names in inside.items() if names]
    if len(classes) > len(nested) == 1 < len(inside[nested[0]]):
        sizes = {folder: sum(map(has_sample_ending, walk(folder))) for folder in classes}
        if sizes[nested[0]] > 0.75 * sum(sizes.values()):
            names = some(inside[nested[0]], 5)
            raise UserError(
                f"{nested[0]} has most of the pictures, in the folders {names}. {remedy}"
            )


def _holds_masks(folder: Path) -> bool:
    if not {"mask", "masks", "gt", "truth", "seg"} & set(words(folder.name)):
        return False
    with suppress(UserError):
        return all(map(_has_few_colours, islice(filter(is_sample, walk(folder)), 3)))
    return False


def groups_in(classes: Sequence[Path]) -> str:
    """Return the way in which most paths name a group, if those are many and have several each."""
    paths = [(x.name, relative(p, x)) for x in classes for p in walk(x) if has_sample_ending(p)]
    for way in (way for way in GROUPS_IN_PATHS if way != BY_FOLDER):
        found = [(name, group) for name, path in paths if (group := group_in_path(path, way))]
        groups = {group for _, group in found}
        # A few subjects count too, if they recur in the classes and do not stand for them.
        recur = way == NAMED and 1 < len(groups) < len(set(found))
        are_many = len(groups) > max(len({each.name for each in classes}), 5)
        if len(found) > len(paths) / 2 and (recur or are_many) and len(groups) < len(found):
            return way
    return ""


def _mask_ending(classes: Sequence[Path]) -> str:
    """Return the ending of the masks, if pictures share their stem with one: 1.jpg and 1.png."""
    by_stem = defaultdict(list)
    for path in (path for folder in classes for path in walk(folder) if has_sample_ending(path)):
        by_stem[path.with_suffix("")].append(path)
    pairs = [paths for paths in by_stem.values() if len(paths) == 2]
    votes: Counter[str] = Counter()
    for pair in (tried := pairs[:: len(pairs) // 12 + 1]):
        with suppress(UserError):
            flat = [path.suffix.lower() for path in pair if _has_few_colours(path)]
            votes.update(flat if len(flat) == 1 else [])
    return next((ending for ending, count in votes.items() if count > len(tried) / 2), "")


def _has_few_colours(path: Path) -> bool:
    values = read_picture(path, Depth(16)).pixels.sum(axis=-1, dtype="int32")
    return bool(np.sort(np.bincount(values.ravel()))[-8:].sum() >= 0.95 * values.size)


def _has_pictures(folder: Path) -> bool:
    return any(map(is_sample, walk(folder)))


def _with_pictures(parent: Path) -> list[Path]:
    return list(filter(_has_pictures, subfolders(parent)))
