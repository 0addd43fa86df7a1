"""A folder for each class: CLASS/IMAGE, SPLIT/CLASS/IMAGE or CLASS/SPLIT/IMAGE."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from keras_capsnet.errors import UserError, some
from keras_capsnet.models.contract import Depth
from keras_capsnet.preprocessing.formats.images import read_image
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.data.sources.files import FileList, Sample, class_name
from keras_capsnet.trainer.data.sources.finder import Finder
from keras_capsnet.trainer.data.sources.masks import MASK, masks_among
from keras_capsnet.trainer.data.sources.metadata import add_metadata
from keras_capsnet.trainer.data.sources.names import (
    are_numbered_subjects,
    hold_no_classes,
    split_named,
    split_within,
    splits_among,
    words,
)
from keras_capsnet.trainer.data.sources.place import Place, subfolders, visible, walk

# A split's lone subfolder with one of these names is no class.
_WRAPPERS = ("images", "imgs", "data", "photos", "pictures")


def read_if_clear(place: Place) -> Manifest | None:
    """Read folders that are clearly classes, unless the user has named a table's column."""
    return read(place) if not names_a_column(place) and has_classes(place) else None


def names_a_column(place: Place) -> bool:
    return bool({place.flags.file_column, place.flags.label_column} - {"", "none"})


def has_classes(place: Place) -> bool:
    """Return whether there are several folders of samples, and their names may be classes."""
    names = [each.name for each in _training_classes(place)] if place.nest else []
    return len(names) > 1 and not hold_no_classes(names)


def read(place: Place) -> Manifest | None:
    """Read any folder as one of class folders, or say why it is none."""
    if not place.nest:
        return None
    root = place.nest[-1]
    parents = _split_folders(place, place.flags.test_set)
    classes = [each for parent in parents.values() for each in place.with_samples(parent)]
    if not classes:
        raise UserError(
            f"{root} has no images in class folders, as CLASS/IMAGE or train/CLASS/IMAGE. It "
            f"holds: {some(path.name for path in visible(root)) or 'nothing'}. List the labels "
            "in a CSV file of file and label, or say where the paths have them, as with "
            "`pattern={label}_*.png`. Pickles and archives inside archives are not "
            "read: unpack them, or save their arrays with numpy.savez."
        )
    inner_splits = _splits_within(place, classes) if parents == {"train": root} else None
    if inner_splits is None and not place.flags.classes:
        _require_classes(place, _training_classes(place))
    samples = {each: list(place.samples_in(each)) for each in classes}
    mask_ending = _mask_ending(samples)
    files = FileList(Finder(place, root))
    for split, parent in parents.items():
        add(files, parent, "" if inner_splits else split, inner_splits or {}, mask_ending)
    add_metadata(files)
    return files.manifest()


def add(
    files: FileList, parent: Path, split: str, inner_splits: Mapping[str, str], mask_ending: str
) -> None:
    """Add the class folders in `parent`. `inner_splits` are those of the classes' subfolders."""
    samples = {}
    for folder in subfolders(parent):
        files.class_folders.append(folder)
        paths = list(filter(files.place.is_sample, walk(folder)))
        label = class_name(folder)
        masks = masks_among(paths, mask_ending)
        for path in paths:
            if path not in masks:
                inner = path.parts[len(folder.parts)]
                samples[path] = Sample(inner_splits.get(inner, split), {label})
    form = "CLASS/SPLIT/IMAGE" if inner_splits else "CLASS/IMAGE"
    files.add_folder(parent, samples, form, split)


def unwrapped(split: Path) -> Path:
    """Go down through a doubled folder, such as train/train or train/images."""
    inside = subfolders(split)
    if len(inside) == 1 and not inside[0].is_symlink():
        name = inside[0].name
        if split_within(name) == split_within(split.name) or "".join(words(name)) in _WRAPPERS:
            return unwrapped(inside[0])
    return split


def _training_classes(place: Place) -> list[Path]:
    """Return the folders that would be the classes of the training split, and have samples."""
    splits = _split_folders(place, "none")
    return place.with_samples(splits.get("train", min(splits.values())))


def _split_folders(place: Place, test_set: str) -> dict[str, Path]:
    """Return the folder that holds each split's class folders."""
    root = place.nest[-1]
    named, beside = _named_as_splits(place, root)
    parents = {each.name: unwrapped(each) for each in named if _classes_in(each)}
    if not parents:
        return {"train": root}

    classes = set().union(*map(_classes_in, named))
    others = [each for each in beside if classes & _classes_in(each)]
    if len(named) == 1 and beside and not others:
        raise UserError(
            f"{named[0]} may be a split, or one class beside {some(each.name for each in beside)}. "
            "If it is a split, give it as the data set. If it is a class, move its samples out of "
            "their subfolders."
        )
    # Beside "train", a name such as "train_augmented" is not the training split again.
    parents |= {each.name: unwrapped(each) for each in others if split_within(each.name) != "train"}
    splits: dict[str, Path] = {}
    for name, split in splits_among(root, list(parents), test_set).items():
        if splits.setdefault(split, parents[name]) != parents[name]:
            raise UserError(
                f"{splits[split]} and {parents[name]} are both the {split} split. Keep one."
            )
    return splits


def _named_as_splits(place: Place, root: Path) -> tuple[list[Path], list[Path]]:
    """Return the folders that are named like splits, and the others that have samples."""
    folders = subfolders(root)
    plain = [each for each in folders if split_named(each.name)]
    has_train = any(split_named(each.name) == "train" for each in plain)
    named = plain if has_train else [each for each in folders if split_within(each.name)]
    beside = [each for each in place.with_samples(root) if each not in named]
    # Among many classes, one may be called "test_tube".
    return plain if len(beside) >= len(named) else named, beside


def _classes_in(split: Path) -> set[str]:
    return {each.name for each in subfolders(unwrapped(split))}


def _splits_within(place: Place, classes: Sequence[Path]) -> dict[str, str] | None:
    """Return the splits of CLASS/SPLIT/IMAGE, which the user may ignore, or else `None`."""
    names = sorted({each.name for folder in classes for each in place.with_samples(folder)})
    if "train" not in map(split_named, names):
        return None
    if place.flags.split_column == "none":
        return {}
    is_deeper = any(subfolders(each) for folder in classes for each in subfolders(folder))
    if is_deeper or len(names) == 1:
        return None
    return splits_among(place.nest[-1], names, place.flags.test_set)


def _require_classes(place: Place, classes: Sequence[Path]) -> None:
    """Raise if a folder holds masks, or if the real classes may lie one level further down."""
    root = place.nest[-1]
    names = [each.name for each in classes]
    if masks := [each.name for each in classes if _holds_masks(place, each)]:
        others = " ".join(name for name in names if name not in masks)
        raise UserError(
            f"{some(masks)} in {root} may hold masks. List the classes, as `classes={others}`. "
            f"To segment, pass `masks={masks[0]}`."
        )
    listed = " ".join(names) if len(names) <= 12 else "NAME NAME ..."
    remedy = (
        "If those are the classes, give their folder instead, or a table, or "
        f"`pattern=*/{{label}}/*`. If not, pass `classes={listed}`."
    )
    inside = {folder: [each.name for each in place.with_samples(folder)] for folder in classes}
    if len(shared := _shared(list(inside.values()))) > 1:
        raise UserError(
            f"In {root}, {some(names, 5)} all have the subfolders {some(shared, 5)}. {remedy}"
        )
    nested = [folder for folder in classes if inside[folder]]
    if len(classes) > len(nested) == 1 < len(inside[nested[0]]):
        sizes = {folder: len(list(place.samples_in(folder))) for folder in classes}
        if sizes[nested[0]] > 0.75 * sum(sizes.values()):
            inner = some(inside[nested[0]], 5)
            raise UserError(
                f"{nested[0]} has most of the samples, in the folders {inner}. {remedy}"
            )


def _shared(inside: Sequence[list[str]]) -> list[str]:
    """Return the subfolders that most classes have, but for those of masks and of groups."""
    counts = Counter(name for names in inside for name in names)
    usual = [name for name, count in counts.items() if count > max(len(inside) / 2, 1)]
    usual = [name for name in usual if name != "masks"]
    return [] if are_numbered_subjects(usual) else usual


def _holds_masks(place: Place, folder: Path) -> bool:
    if not any(word == "truth" or MASK.fullmatch(word.rstrip("s")) for word in words(folder.name)):
        return False
    return all(map(_has_few_colours, islice(filter(place.is_sample, walk(folder)), 3)))


def _mask_ending(samples: Mapping[Path, list[Path]]) -> str:
    """Return the ending of the masks, if images share their stem with one: 1.jpg and 1.png."""
    by_stem = defaultdict(list)
    for paths in samples.values():
        for path in paths:
            by_stem[path.with_suffix("")].append(path)
    pairs = [paths for paths in by_stem.values() if len(paths) == 2]
    tried = pairs[:: len(pairs) // 12 + 1]
    votes: Counter[str] = Counter()
    for pair in tried:
        flat = [path.suffix.lower() for path in pair if _has_few_colours(path)]
        votes.update(flat if len(flat) == 1 else [])
    return next((ending for ending, count in votes.items() if count > len(tried) / 2), "")


def _has_few_colours(path: Path) -> bool:
    with suppress(UserError):
        values = read_image(path, Depth(16)).pixels.sum(axis=-1, dtype="int32")
        return bool(np.sort(np.bincount(values.ravel()))[-8:].sum() >= 0.95 * values.size)
    return False
