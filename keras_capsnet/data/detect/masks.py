"""Finding the masks of a data set, and how their values are meant."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from keras_capsnet.data.detect.folders import groups_in
from keras_capsnet.data.layout import Folder, Layout, Masks
from keras_capsnet.data.masks.files import Mask, code_of
from keras_capsnet.data.masks.source import Load, is_mask_file
from keras_capsnet.data.names import SPLIT_NAMES, split_within, words
from keras_capsnet.data.picture_files import has_sample_ending
from keras_capsnet.data.readers.files import MASK, bare
from keras_capsnet.data.walking import relative, subfolders, visible, walk
from keras_capsnet.errors import UserError
from keras_capsnet.recipe import DataRecipe

# Folders' names, in lower case and without a split's name.
_INPUTS = re.compile(r"(jpeg)?(image|img|input|scan|volume|photo|picture|frame)s?(tr|ts)?|raw|")
_MASKS = re.compile(r"(mask|label|annotation|seg|segmentation|gt|groundtruth)s?(tr|ts|class)?")

# So many masks are looked at to tell how all are meant.
_SAMPLE = 100


def in_folders(place: Path, nest: Sequence[Path], flags: DataRecipe) -> Layout | None:
    """Describe inputs without classes: beside a folder of masks, or each beside its own mask."""
    for root in nest:
        splits = [each for each in subfolders(root) if split_within(each.name)]
        pairs = [pair for parent in (root, *splits) for pair in _pairs(parent, flags)]
        if not pairs and (_are_side_by_side(root) or (flags.masks and _has_samples(root))):
            pairs = [(root, root)]
        parts = [part for inputs, _ in pairs for part in _parts(inputs, root)]
        # Class folders among the inputs make it a task of classes, unless masks are asked for.
        if not parts or (not flags.masks and any(_has_classes(root / x.path) for x in parts)):
            continue
        if len(parts) == 1:
            root, parts = root / parts[0].path, [Folder(".", "train", has_classes=False)]
        groups = groups_in([root / part.path for part in parts])
        parts = [replace(part, groups=groups) for part in parts]
        folders = list(dict.fromkeys(relative(masks, place) for _, masks in pairs))
        return Layout(relative(root, place), parts, masks=[Masks(folders)])
    return None


def named_by_flag(layout: Layout, place: Path, given: str) -> Masks:
    """Return the masks in the folder `given`, which may be inside the data set."""
    root = place if place.is_dir() else place.parent
    for folder in (root / layout.root / given, root / given, Path(given).expanduser().absolute()):
        if folder.is_dir():
            return Masks([relative(folder, place)])
    raise UserError(f"`masks`: there is no folder {given}, here or in the data set.")


def _pairs(parent: Path, flags: DataRecipe) -> Iterator[tuple[Path, Path]]:
    """Yield each folder of inputs with the folder of its masks."""

    def role(folder: Path) -> str:
        return "".join(word for word in words(folder.name) if word not in SPLIT_NAMES)

    folders = subfolders(parent)
    masks = [x for x in folders if _MASKS.fullmatch(role(x)) and any(map(is_mask_file, walk(x)))]
    for each in folders:
        own = [x for x in masks if _split_of(x) == _split_of(each)]
        is_inputs = _INPUTS.fullmatch(role(each)) and (role(each) or _split_of(each))
        if (
            is_inputs
            and (own or (flags.masks and role(each)))
            and any(map(has_sample_ending, walk(each)))
        ):
            yield each, own[0] if own else parent


def _split_of(folder: Path) -> str | None:
    """The Medical Segmentation Decathlon writes imagesTr and imagesTs."""
    short = {"tr": "train", "ts": "test"}.get("".join(words(folder.name)[1:]))
    return short or split_within(folder.name)


def _parts(inputs: Path, root: Path) -> list[Folder]:
    """A split may be named above the inputs' folder, by it, or below it."""
    inner = subfolders(inputs)
    parts = inner if inner and all(map(_split_of, inner)) else [inputs]
    splits = ([_split_of(Path(name)) for name in x.relative_to(root).parts] for x in parts)
    return [
        Folder(relative(part, root), next(filter(None, own), "train"), has_classes=False)
        for part, own in zip(parts, splits, strict=True)
    ]


def _has_samples(folder: Path) -> bool:
    return any(map(has_sample_ending, visible(folder)))


def _has_classes(folder: Path) -> bool:
    return len(subfolders(folder)) > 1


def _are_side_by_side(folder: Path) -> bool:
    """Return whether most files are pairs such as a.png and a_mask.png."""
    stems = {bare(path).name for path in visible(folder) if has_sample_ending(path)}
    return (
        sum(MASK.sub("", stem) in stems - {stem} for stem in stems if MASK.search(stem))
        > len(stems) / 3
    )


def meant(found: Masks, loads: Sequence[Load], flags: DataRecipe) -> Masks:
    """Return `found` with the form of its values, and those that are no class."""
    codes: set[int] = set()
    palettes, outlines = [], []
    for _, load in loads[:: len(loads) // _SAMPLE + 1]:
        with suppress(UserError):  # Reading them all will name it.
            own = np.unique((mask := load()).codes).tolist()
            codes.update(own)
            palettes += [{code: mask.palette[3 * code :][:3] for code in own}] * bool(mask.palette)
            outlines += [_is_thin(mask)] if 255 in own else []
    usual = {code: colour for palette in palettes for code, colour in palette.items()}
    # Programs that shrink PNG files give each its own palette, and only the colours are shared.
    form = "values"
    if any(colour != usual[code] for palette in palettes for code, colour in palette.items()):
        form = "colours"
    if len(codes) > 32 and max(codes) == 255 and sum(code >= 240 for code in codes) > 4:
        form = "blurred"
    if flags.ignore_value:
        return Masks(found.folders, form, [code_of(flags.ignore_value)])
    has_outlines = form == "values" and 0 < max(codes - {255}, default=0) < 100 and outlines
    return Masks(found.folders, form, [255] if has_outlines and np.mean(outlines) > 0.5 else [])


def _is_thin(mask: Mask) -> bool:
    """Return whether most of the 255s are within a few pixels of another value."""
    marked = mask.codes == 255
    return bool(ndimage.binary_erosion(marked, iterations=3).sum() < 0.5 * marked.sum())
