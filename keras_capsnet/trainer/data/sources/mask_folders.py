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
    Unclear,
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
        if not are_wanted and has_table_of_classes(place):
            return None
        if place.flags.masks in ("", ANY_MASKS):
            for inputs, own in pairs.items():
                _require_no_rival(place, inputs, own)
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
            case = case.rstrip("_")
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
    """Yield each folder of inputs, with that of its masks or else the `parent`."""
    for folder in subfolders(parent):
        role = role_of(folder.name)
        is_named = bool(_INPUTS.fullmatch(role))
        if not (is_named or (_split_of(folder.name) and not role)):
            continue
        masks = [each for each in _beside(folder) if _holds_masks(place, each, folder)]
        chosen = [each for each in masks if each.name == Path(place.flags.masks).name]
        if (masks or (is_named and place.flags.masks)) and any(place.samples_in(folder)):
            yield folder, (chosen or masks or [parent])[0]


def _beside(inputs: Path) -> list[Path]:
    """Return the other folders of the same split. Pascal VOC's numbered objects do not count."""
    others = [
        x for x in subfolders(inputs.parent) if x.name not in (inputs.name, "SegmentationObject")
    ]
    return [each for each in others if _split_of(each.name) == _split_of(inputs.name)]


def _holds_masks(place: Place, folder: Path, inputs: Path) -> bool:
    """A folder of masks is named so, or has a flat image for each input."""
    files = list(filter(is_mask_file, walk(folder)))
    if not files or may_hold_masks(folder.name):
        return bool(files)
    is_flat = not _INPUTS.fullmatch(role_of(folder.name)) and looks_like_masks(files)
    return is_flat and _goes_with(place, folder, inputs)


def _goes_with(place: Place, folder: Path, inputs: Path) -> bool:
    """Return whether most of a folder's files are named after one of the inputs."""
    files = list(filter(is_mask_file, walk(folder)))
    paths = list(place.samples_in(inputs))
    return len(paired(paths, list(map(stem_of, paths)), files, place.root)) > len(files) / 2


def _require_no_rival(place: Place, inputs: Path, masks: Path) -> None:
    """Raise for another folder that may hold the masks, or more channels."""
    beside = _beside(inputs) if masks.parent == inputs.parent and masks != inputs else []
    rivals = [each for each in beside if _holds_masks(place, each, inputs)]
    the_only_masks(place, [each.name for each in rivals or [masks]])
    more = [each.name for each in beside if each != masks and _goes_with(place, each, inputs)]
    if more and not place.flags.masks:
        above = "{split}/" if inputs.parent not in place.nest else ""
        raise Unclear(
            f"In {place.path}, {some(more)} may hold more channels of {inputs.name}. To leave them "
            f"out, pass `masks={masks.name}`. To use them, pass "
            f"`pattern={above}{{channel}}/{{case}}.*` too."
        )


def _parts(inputs: Path, masks: Path | None) -> list[Path]:
    """Return the folders of the splits within a folder of inputs, or else itself."""
    inner = [each for each in subfolders(inputs) if each != masks]
    if inner and all(_split_of(each.name) for each in inner):
        return inner
    deeper = _parts(inner[0], masks) if len(inner) == 1 else inner
    return [inputs] if deeper == inner else deeper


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


def has_table_of_classes(place: Place) -> bool:
    for folder in place.nest if place.flags.file_column != "none" else ():
        finder = Finder(place, folder)
        for path in table_files(folder):
            table = find_table(path, finder)
            if not table or table.holds_values:
                continue
            if has_labels(table, finder) and not Sheet(table, finder).mask_column():
                return True
    return False
