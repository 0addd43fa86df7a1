"""Inputs to segment: beside a folder of masks, or each beside its own mask."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from keras_capsnet.errors import some
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.data.sources import pattern
from keras_capsnet.trainer.data.sources.files import FileList, Sample
from keras_capsnet.trainer.data.sources.finder import Finder
from keras_capsnet.trainer.data.sources.masks import (
    ANY_LABEL,
    ANY_MASKS,
    folder_of_masks,
    is_mask_file,
    looks_like_masks,
    masks_among,
    may_hold_masks,
    paired,
    the_only_masks,
)
from keras_capsnet.trainer.data.sources.metadata import add_metadata
from keras_capsnet.trainer.data.sources.names import (
    are_numbered_subjects,
    role_of,
    split_within,
    words,
)
from keras_capsnet.trainer.data.sources.place import Place, stem_of, subfolders, walk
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
        masks = [*dict.fromkeys(pairs.values())]
        masks = masks if not given or given in masks else [given]
        return _of_channels(place, root, splits, masks) or _manifest(place, root, splits, masks)
    return None


def _manifest(place: Place, root: Path, splits: dict[Path, str], masks: list[Path]) -> Manifest:
    if len(splits) == 1:
        (root,) = splits
        splits = {root: "train"}
    files = FileList(Finder(place, root))
    for folder, split in splits.items():
        add(files, folder, split, masks)
    add_metadata(files, sorted(place.nest[-1].glob("ImageSets/Segmentation/*.txt")))  # Pascal VOC.
    return files.manifest(masks)


def _of_channels(
    place: Place, root: Path, splits: dict[Path, str], folders: list[Path]
) -> Manifest | None:
    """Read inputs such as a_0000 and a_0001, whose mask is called a, as the channels of a case."""
    splits = splits if len(splits) > 1 else dict.fromkeys(splits, "train")
    files = [path for folder in folders for path in walk(folder) if is_mask_file(path)]
    masks = {path: {"case": stem_of(path)} for path in files}
    names = {own["case"] for own in masks.values()}
    inputs = {}
    for folder, split in splits.items():
        for path in place.samples_in(folder):
            case, _, channel = stem_of(path).rpartition("_")
            if stem_of(path) in names or case not in names:
                return None
            inputs[path] = {"case": case, "channel": channel, "split": split}
    if len({own["channel"] for own in inputs.values()}) < 2:
        return None
    flags = replace(place.flags, masks=some(map(place.name_of, folders)))
    return pattern.manifest_of(replace(place, flags=flags), root, "CASE_CHANNEL", inputs, masks)


def add(files: FileList, folder: Path, split: str, masks: Sequence[Path]) -> None:
    """Add the inputs in a folder, which may also hold their masks, or one of the `masks`."""
    paths = list(files.place.samples_in(folder))
    inner = {each for each in masks if folder in each.parents}
    beside = masks_among(paths)
    samples = {
        path: Sample(split, set(ANY_LABEL))
        for path in paths
        if path not in beside and inner.isdisjoint(path.parents)
    }
    files.add_folder(folder, samples, "IMAGE", split)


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
    for folder in folders:
        role = role_of(folder.name)
        split = _split_of(folder.name)
        is_named = bool(_INPUTS.fullmatch(role))
        if not (is_named or (split and not role)) or not any(place.samples_in(folder)):
            continue
        beside = [each for each in folders if each != folder and _split_of(each.name) == split]
        masks = {each.name: each for each in beside if _holds_masks_of(place, each, folder)}
        if place.flags.masks not in ("", ANY_MASKS) and (is_named or masks):
            yield folder, masks.get(Path(place.flags.masks).name, parent)
        elif masks and (place.flags.masks or not _has_classes(folder)):
            if place.flags.masks or not _has_table_of_classes(place):
                yield folder, masks[the_only_masks(place, list(masks))]
        elif is_named and place.flags.masks:
            yield folder, parent


def _holds_masks_of(place: Place, folder: Path, inputs: Path) -> bool:
    """A folder of masks is named so, or has a flat image for each input."""
    files = [path for path in walk(folder) if is_mask_file(path)]
    if not files or may_hold_masks(folder.name):
        return bool(files)
    # Pascal VOC has its masks again with a number for each object.
    if _INPUTS.fullmatch(role_of(folder.name)) or folder.name == "SegmentationObject":
        return False
    if not looks_like_masks(files):
        return False
    paths = list(place.samples_in(inputs))
    return len(paired(paths, list(map(stem_of, paths)), files, place.root)) > len(files) / 2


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
    return sum(not are_numbered_subjects([name]) for name in names) > 1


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
