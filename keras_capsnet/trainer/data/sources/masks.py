"""What a mask is called, and which input it belongs to."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from keras_capsnet.errors import UserError, some
from keras_capsnet.models.contract import Depth
from keras_capsnet.preprocessing.formats.arrays import READERS, TEXT, read_values
from keras_capsnet.preprocessing.formats.images import IMAGE_ENDINGS, ending_of, read_image
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.data.sources.names import Unclear, role_of, split_within
from keras_capsnet.trainer.data.sources.place import (
    Place,
    located,
    relative,
    stem_of,
    subfolders,
    walk,
)
from keras_capsnet.utils.text import clean_name

#: A value of `masks` that no user gives: wherever they are found.
ANY_MASKS = "*"

#: The label of an input with a mask, until the classes in that have been read.
ANY_LABEL = ("any",)

_WORD = "mask|seg|segmentation|gt"

#: A word that can only mean a mask.
MASK = re.compile(rf"(?i){_WORD}")

# What a mask adds to its input's stem.
_AFFIX = re.compile(rf"(?i)[_-]({_WORD})(_\d+)?$|^mask[_-]")

# A folder or a column of masks. The Decathlon writes labelsTr, and Pascal VOC SegmentationClass.
_HOLDER = re.compile(rf"({_WORD}|groundtruth|annotation|label)s?(tr|ts|class|name|path|file)?")

_ENDINGS = IMAGE_ENDINGS | READERS.keys() - set(TEXT)


@lru_cache(1024)
def may_hold_masks(name: str) -> bool:
    """Return whether a folder or a column is named like one of masks."""
    return bool(_HOLDER.fullmatch(role_of(name)))


def is_named_as_mask(name: str) -> bool:
    """Return whether a file's stem, or one of its folders, says that it is a mask."""
    return bool(_AFFIX.search(stem_of(Path(name)))) or lies_among_masks(name)


def lies_among_masks(name: str) -> bool:
    return any(map(may_hold_masks, name.split("/")[:-1]))


def looks_like_masks(paths: Sequence[Path]) -> bool:
    """Return whether some of these files have few values in large patches, and not just one."""
    flatness = []
    for path in paths[:: len(paths) // 3 + 1]:
        try:
            is_array = ending_of(path) in READERS
            x = read_values(path).array if is_array else read_image(path, Depth(16)).pixels[0]
        except UserError:
            return False
        counts = np.sort(np.unique(x, return_counts=True)[1])
        if len(counts) > 1:
            is_plain = len(counts) <= 32 or counts[-8:].sum() >= 0.99 * x.size
            flatness.append(np.mean(x[1:] == x[:-1]) if is_plain and len(x) > 1 else 0)
    return bool(flatness and min(flatness) > 0.6)


def the_only_masks(place: Place, names: Sequence[str]) -> str:
    """Return the one folder, column or channel that may hold the masks. Ask if there are more."""
    if len(names) > 1:
        answers = " or ".join(f"`masks={name}`" for name in names)
        raise Unclear(f"In {place.path}, each of {some(names)} may hold the masks. Pass {answers}.")
    return names[0]


def is_mask_file(path: Path | str) -> bool:
    """Return whether a file's ending allows it to be a mask."""
    return ending_of(path) in _ENDINGS


def masks_among(paths: Sequence[Path], ending: str = "") -> set[Path]:
    """Return the masks that lie beside inputs: a_mask.png by a.png, or masks/ by images/.

    Those with the `ending` may have their input's very stem.
    """
    inputs = {(path.parent, stem_of(path)) for path in paths if path.suffix.lower() != ending}
    sizes = Counter(path.parent for path in paths)

    def is_mask(path: Path) -> bool:
        folder = path.parent
        own = stem_of(path)
        stem = _AFFIX.sub("", own)
        if folder.name.lower() in ("mask", "masks"):
            return (folder.parent / "images", stem) in inputs
        if MASK.fullmatch(own):  # As beside imaging.nii, in a folder for each case.
            return sizes[folder] == 2
        return (stem != own or path.suffix.lower() == ending) and (folder, stem) in inputs

    return set(filter(is_mask, paths))


def folder_of_masks(place: Place) -> Path | None:
    """Return the folder that the flag `masks` names, in the data set or outside it."""
    if not place.flags.masks:
        return None
    splits = [x for root in place.nest for x in subfolders(root) if split_within(x.name)]
    roots = [place.root, *place.nest, *splits, Path.cwd()]
    return next(filter(Path.is_dir, (located(root, place.flags.masks) for root in roots)), None)


def with_masks(manifest: Manifest, files: list[str]) -> Manifest:
    """Return the manifest with a mask for each sample, in the place of its label."""
    manifest = manifest.assign(mask=files, mask_form="values", label=ANY_LABEL)
    return replace(manifest, classes=list(ANY_LABEL), multi_label=False)


def with_masks_from(manifest: Manifest, folders: Sequence[Path]) -> Manifest:
    """Give each input its masks. One may go on in more files."""
    inputs = [located(manifest.root, file) for file in manifest["file"]]
    # The files of a case's channels have its name in them, and its mask has no more than that.
    stems = list(manifest["case"] if "case" in manifest.table else map(stem_of, inputs))
    files = {path for folder in folders for path in walk(folder) if is_mask_file(path)}
    found = paired(inputs, stems, sorted(files - set(inputs)), manifest.root)
    columns = [
        [
            relative(own[n], manifest.root) if own[n:] else ""
            for own in map(found.__getitem__, inputs)
        ]
        for n in range(max(map(len, found.values()), default=1))
    ]
    more = {f"mask_{number}": column for number, column in enumerate(columns[1:], 2)}
    return with_masks(manifest, columns[0]).assign(**more)


def paired(
    inputs: Sequence[Path], stems: Sequence[str], masks: Sequence[Path], root: Path
) -> dict[Path, list[Path]]:
    """Give each mask to the input of its name whose folders are named most like its own."""
    by_key = defaultdict(list)
    for path, stem, core in zip(inputs, map(_plain, stems), _cores(inputs, stems), strict=True):
        for key in {stem, stem.removesuffix("_0000"), str(path.parent), f"/{core}"}:
            by_key[key].append(path)
    found: dict[Path, list[Path]] = defaultdict(list)
    for mask, core in zip(masks, _cores(masks, list(map(stem_of, masks))), strict=True):
        stem = _plain(stem_of(mask))
        key = str(mask.parent) if MASK.fullmatch(stem) else stem
        owners = by_key.get(key) or by_key.get(_AFFIX.sub("", key)) or by_key.get(f"/{core}")
        if not owners:
            continue
        likeness = [len(set(mask.parent.parts) & set(path.parent.parts)) for path in owners]
        own = found[owners[np.argmax(likeness)]]
        own.append(mask)
        if likeness.count(max(likeness)) > 1 or not _are_parts(own):
            names = {relative(path, root) for path in (*owners, *own)}
            raise Unclear(
                f"Cannot tell which mask is whose: {some(sorted(names))}. List the pairs in a "
                "table, or describe the paths with `pattern` and `masks`."
            )
    return found


def _are_parts(masks: Sequence[Path]) -> bool:
    """Return whether the others only add a number to the first, as a_mask_1 does to a_mask."""
    first, *others = (str(path.with_name(stem_of(path))) for path in masks)
    return all(re.fullmatch(rf"{re.escape(first)}[_-]\d+", each) for each in others)


def _cores(paths: Sequence[Path], stems: Sequence[str]) -> list[str]:
    """Return each stem without the words that all in its folder have: 21 of 21_manual1."""
    by_folder = defaultdict(list)
    for path, stem in zip(paths, map(_plain, stems), strict=True):
        by_folder[path.parent].append(stem)
    ends = {}
    for folder, own in by_folder.items():
        start = os.path.commonprefix(own).rstrip("0123456789")
        end = os.path.commonprefix([stem[::-1] for stem in own])[::-1].lstrip("0123456789")
        ends[folder] = (start, end) if len(own) > 1 else ("", "")
    return [
        _plain(stem).removeprefix(ends[path.parent][0]).removesuffix(ends[path.parent][1])
        for path, stem in zip(paths, stems, strict=True)
    ]


def _plain(stem: str) -> str:
    return clean_name(stem).casefold()
