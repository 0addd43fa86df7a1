"""Inputs to segment: beside a folder of masks, or each beside its own mask."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.data.sources.files import FileList, Sample
from keras_capsnet.trainer.data.sources.finder import Finder
from keras_capsnet.trainer.data.sources.masks import (
    ANY_LABEL,
    ANY_MASKS,
    folder_of_masks,
    is_mask_file,
    masks_among,
    may_hold_masks,
)
from keras_capsnet.trainer.data.sources.metadata import add_metadata
from keras_capsnet.trainer.data.sources.names import (
    BY_FOLDER,
    NAMED,
    group_in_path,
    role_of,
    split_within,
    way_to_groups,
    words,
)
from keras_capsnet.trainer.data.sources.place import Place, relative, subfolders, walk
from keras_capsnet.trainer.data.sources.tables.columns import Sheet, has_labels
from keras_capsnet.trainer.data.sources.tables.search import find_table, table_files

# The `role_of` a folder of inputs.
_INPUTS = re.compile(r"(jpeg)?(image|img|input|scan|volume|photo|picture|frame)s?(tr|ts)?|raw")


def read(place: Place) -> Manifest | None:
    """Data that has classes as well as masks is classified, unless the masks are asked for."""
    given = folder_of_masks(place)
    are_wanted = bool(place.flags.masks)
    if not given and place.flags.masks not in ("", ANY_MASKS):  # It may name a table's column.
        return None
    for root in place.nest:
        pairs = _pairs_in(place, root, given)
        splits = {part: _split_in(part, root) for each in pairs for part in _parts(each, given)}
        if not splits or (not are_wanted and any(map(_has_classes, splits))):
            continue
        if not are_wanted and _has_table_of_classes(place):
            return None
        return _manifest(
            place, root, splits, [given] if given else [*dict.fromkeys(pairs.values())]
        )
    return None


def _manifest(place: Place, root: Path, splits: dict[Path, str], masks: list[Path]) -> Manifest:
    if len(splits) == 1:
        (root,) = splits
        splits = {root: "train"}
    groups = way_to_groups({folder: list(place.samples_in(folder)) for folder in splits})
    inner = [each.name for folder in splits for each in subfolders(folder) if each not in masks]
    if not groups and len(inner) > 2 and all(re.search(r"\d", name) for name in inner):
        groups = BY_FOLDER
    files = FileList(Finder(place, root))
    for folder, split in splits.items():
        add(files, folder, split, groups, masks)
    add_metadata(files, sorted(place.nest[-1].glob("ImageSets/Segmentation/*.txt")))  # Pascal VOC.
    return files.manifest(masks)


def add(files: FileList, folder: Path, split: str, groups: str, masks: Sequence[Path]) -> None:
    """Add the inputs in a folder, which may also hold their masks, or one of the `masks`."""
    paths = list(files.place.samples_in(folder))
    inner = {each for each in masks if folder in each.parents}
    beside = masks_among(paths)
    samples = {
        path: Sample(split, set(ANY_LABEL), group_in_path(relative(path, folder), groups))
        for path in paths
        if path not in beside and inner.isdisjoint(path.parents)
    }
    files.add_folder(folder, samples, "IMAGE", split, groups)


def _pairs_in(place: Place, root: Path, given: Path | None) -> dict[Path, Path]:
    """Return the folder of masks for each folder of inputs. One folder may be both."""
    parents = [root, *(each for each in subfolders(root) if split_within(each.name))]
    pairs = {inputs: masks for parent in parents for inputs, masks in _siblings(place, parent)}
    if pairs or root != place.nest[-1] or (not given and _has_classes(root)):
        return pairs
    paths = list(place.samples_in(root))
    are_side_by_side = len(masks_among(paths)) > len(paths) / 3
    return {root: root} if paths and (given or are_side_by_side) else {}


def _siblings(place: Place, parent: Path) -> Iterator[tuple[Path, Path]]:
    folders = subfolders(parent)
    masks = [x for x in folders if may_hold_masks(x.name) and any(map(is_mask_file, walk(x)))]
    for folder in folders:
        role = role_of(folder.name)
        split = _split_of(folder.name)
        own = [each for each in masks if _split_of(each.name) == split]
        if _INPUTS.fullmatch(role):
            has_masks = bool(own or place.flags.masks)
        else:  # As in train/ beside train_masks/.
            has_masks = bool(own and split and not role)
        if has_masks and any(place.samples_in(folder)):
            yield folder, own[0] if own else parent


def _parts(inputs: Path, masks: Path | None) -> list[Path]:
    """Return the folders of the splits within a folder of inputs, or else itself."""
    inner = [each for each in subfolders(inputs) if each != masks]
    return inner if inner and all(_split_of(each.name) for each in inner) else [inputs]


def _split_in(folder: Path, root: Path) -> str:
    """A split may be named above the inputs' folder, by it, or below it."""
    return next(filter(None, map(_split_of, folder.relative_to(root).parts)), "train")


def _split_of(name: str) -> str | None:
    """The Medical Segmentation Decathlon writes imagesTr and imagesTs."""
    return {"tr": "train", "ts": "test"}.get("".join(words(name)[1:])) or split_within(name)


def _has_classes(folder: Path) -> bool:
    """Folders such as patient07 are groups, and no classes."""
    names = [each.name for each in subfolders(folder)]
    return sum(not (group_in_path(name, NAMED) or name.startswith("TCGA")) for name in names) > 1


def _has_table_of_classes(place: Place) -> bool:
    for folder in place.nest if place.flags.file_column != "none" else ():
        finder = Finder(place, folder)
        for path in table_files(folder):
            table = find_table(path, finder)
            if not table or table.holds_values:
                continue
            if has_labels(table, finder) and not Sheet(table, finder).mask_column():
                return True
    return False
