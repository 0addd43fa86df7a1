"""Finding the masks of a data set, and how their values are meant."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from keras_capsnet.errors import UserError
from keras_capsnet.preprocessing.formats.masks import Mask, code_of
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.detect.folders import groups_in
from keras_capsnet.trainer.data.layout import Folder, Layout, Masks
from keras_capsnet.trainer.data.masks.source import Load, is_mask_file
from keras_capsnet.trainer.data.names import (
    BY_FOLDER,
    NAMED,
    SPLIT_NAMES,
    group_in_path,
    split_within,
    words,
)
from keras_capsnet.trainer.data.readers.files import masks_among
from keras_capsnet.trainer.data.sample_files import has_sample_ending
from keras_capsnet.trainer.data.walking import located, relative, subfolders, walk

# Folders' names, in lower case and without a split's name.
_INPUTS = re.compile(r"(jpeg)?(image|img|input|scan|volume|photo|picture|frame)s?(tr|ts)?|raw|")
_MASKS = re.compile(r"(mask|label|annotation|seg|segmentation|gt|groundtruth)s?(tr|ts|class)?")

# So many masks are looked at to tell how all are meant.
_SAMPLE = 100


def in_folders(place: Path, nest: Sequence[Path], flags: DataRecipe) -> Layout | None:
    """Describe inputs without classes: beside a folder of masks, or each beside its own mask."""
    given = folder_named(flags.masks, [place, *nest])
    for root in nest:
        splits = [each for each in subfolders(root) if split_within(each.name)]
        pairs = [pair for parent in (root, *splits) for pair in _pairs(parent, flags)]
        if not pairs and root == nest[-1] and (given or _are_side_by_side(root)):
            pairs = [(root, root)] if any(map(has_sample_ending, walk(root))) else []
        parts = [part for inputs, _ in pairs for part in _parts(inputs, root, given)]
        # Class folders among the inputs make it a task of classes, unless masks are asked for.
        if not parts or (not flags.masks and any(_has_classes(root / x.path) for x in parts)):
            continue
        if len(parts) == 1:
            root, parts = root / parts[0].path, [Folder(".", "train", has_classes=False)]
        inner = [each for part in parts for each in subfolders(root / part.path) if each != given]
        is_by_folder = len(inner) > 2 and all(re.search(r"\d", each.name) for each in inner)
        groups = groups_in([root / part.path for part in parts]) or BY_FOLDER * is_by_folder
        folders = dict.fromkeys(relative(given or masks, place) for _, masks in pairs)
        parts = [replace(part, groups=groups) for part in parts]
        return Layout(relative(root, place), parts, masks=[Masks(list(folders))])
    return None


def folder_named(given: str, roots: Sequence[Path]) -> Path | None:
    """Return the folder that the flag `masks` names, in a data set or outside it."""
    found = (located(root, given) for root in (*roots, Path.cwd()) if given)
    return next(filter(Path.is_dir, found), None)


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


def _parts(inputs: Path, root: Path, masks: Path | None) -> list[Folder]:
    """A split may be named above the inputs' folder, by it, or below it."""
    inner = [each for each in subfolders(inputs) if each != masks]
    parts = inner if inner and all(map(_split_of, inner)) else [inputs]
    splits = ([_split_of(Path(name)) for name in x.relative_to(root).parts] for x in parts)
    return [
        Folder(relative(part, root), next(filter(None, own), "train"), has_classes=False)
        for part, own in zip(parts, splits, strict=True)
    ]


def _has_classes(folder: Path) -> bool:
    """Folders such as patient07 are groups, and no classes."""
    return len([x for x in subfolders(folder) if not _is_a_case(x)]) > 1


def _is_a_case(folder: Path) -> bool:
    return bool(group_in_path(folder.name, NAMED)) or folder.name.startswith("TCGA")


def _are_side_by_side(folder: Path) -> bool:
    """Return whether the files are mostly pairs, such as a.png and a_mask.png."""
    paths = [] if _has_classes(folder) else list(filter(has_sample_ending, walk(folder)))
    return len(masks_among(paths)) > len(paths) / 3


def meant(found: Masks, loads: Sequence[Load], flags: DataRecipe) -> Masks:
    """Return `found` with the form of its values, and those that are no class."""
    pixels: Counter[int] = Counter()
    kinds, palettes, outlines = [], [], []
    for _, load in loads[:: len(loads) // _SAMPLE + 1]:
        with suppress(UserError):  # Reading them all will name it.
            mask = load()
            own, counts = (x.tolist() for x in np.unique(mask.codes, return_counts=True))
            pixels.update(dict(zip(own, counts, strict=True)))
            kinds.append(set(own) - {0})
            palettes += [{code: mask.palette[3 * code :][:3] for code in own}] * bool(mask.palette)
            outlines += [len(kinds[-1]) > 1 and _is_thin(mask)] if 255 in own else []
    # Programs that shrink PNG files give each its own palette, and only the colours are shared.
    usual = {code: colour for palette in palettes for code, colour in palette.items()}
    differ = any(colour != usual[code] for own in palettes for code, colour in own.items())
    form = "blurred" if not palettes and _are_blurred(pixels) else "colours" if differ else "values"
    if flags.ignore_value:
        ignored = [] if flags.ignore_value == "none" else [code_of(flags.ignore_value)]
        return Masks(found.folders, form, ignored)
    if {1} in kinds and {255} in kinds and max(map(len, kinds)) == 1 and len(pixels) == 3:
        raise UserError(
            "Some masks mark their object with 1, and others with 255. Make them alike. If those "
            "are two classes, pass `ignore_value=none`."
        )
    may_have_outlines = form == "values" and max(pixels.keys() - {255}, default=0) < 100
    return Masks(
        found.folders, form, [255] * bool(may_have_outlines and sum(outlines) > len(outlines) / 2)
    )


def _are_blurred(pixels: Mapping[int, int]) -> bool:
    """Return whether black and white each come with values close by, as after JPEG."""
    ends = (pixels.keys() & range(4), pixels.keys() & range(252, 256))
    if min(map(len, ends)) < 2 or not 0 <= min(pixels) < max(pixels) <= 255:
        return False
    bins = np.bincount(np.array(list(pixels)) // 32, list(pixels.values()), 8)
    if bins[2:6].max() > 0.25 * bins[2:].sum():
        raise UserError("The masks have several greys with blurred edges. Save them again as PNG.")
    return True


def _is_thin(mask: Mask) -> bool:
    """Return whether nearly all of the 255s are within a few pixels of another value."""
    marked = mask.codes == 255
    return bool(ndimage.binary_erosion(marked, iterations=3).sum() < 0.25 * marked.sum())
