"""What a mask is called, and which input it belongs to."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from keras_capsnet.errors import UserError, some
from keras_capsnet.preprocessing.formats.arrays import READERS, TEXT
from keras_capsnet.preprocessing.formats.images import IMAGE_ENDINGS, ending_of
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.data.sources.names import role_of
from keras_capsnet.trainer.data.sources.place import Place, located, relative, stem_of, walk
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
    roots = [place.root, *place.nest, Path.cwd()] if place.flags.masks else []
    return next(filter(Path.is_dir, (located(root, place.flags.masks) for root in roots)), None)


def with_masks(manifest: Manifest, files: list[str]) -> Manifest:
    """Return the manifest with a mask for each sample, in the place of its label."""
    manifest = manifest.assign(mask=files, mask_form="values", label=ANY_LABEL)
    return replace(manifest, classes=list(ANY_LABEL), multi_label=False)


def with_masks_from(manifest: Manifest, folders: Sequence[Path]) -> Manifest:
    """Give each mask to the input of its stem whose folders are named most like its own."""
    inputs = [located(manifest.root, file) for file in manifest["file"]]
    # The files of a case's channels have its name in them, and its mask has no more than that.
    stems = manifest["case"] if "case" in manifest.table else map(stem_of, inputs)
    by_key = _by_key(inputs, stems)
    files = {path for folder in folders for path in walk(folder) if is_mask_file(path)}
    found: dict[Path, Path] = {}
    for mask in sorted(files - set(inputs)):
        stem = _plain(stem_of(mask))
        key = str(mask.parent) if MASK.fullmatch(stem) else stem
        owners = by_key.get(key) or by_key.get(_AFFIX.sub("", key))
        if not owners:
            continue
        likeness = [len(set(mask.parent.parts) & set(path.parent.parts)) for path in owners]
        owner = owners[np.argmax(likeness)]
        if found.setdefault(owner, mask) != mask or likeness.count(max(likeness)) > 1:
            names = {relative(path, manifest.root) for path in (*owners, found[owner], mask)}
            raise UserError(
                f"Cannot tell which mask is whose: {some(sorted(names))}. List the pairs in a "
                "table, or describe the paths with `pattern` and `masks`."
            )
    names_of = {owner: relative(mask, manifest.root) for owner, mask in found.items()}
    return with_masks(manifest, [names_of.get(path, "") for path in inputs])


def _by_key(inputs: Sequence[Path], stems: Iterable[str]) -> dict[str, list[Path]]:
    """Return the inputs by their stem, by that without nnU-Net's _0000, and by their folder."""
    found = defaultdict(list)
    for path, stem in zip(inputs, map(_plain, stems), strict=True):
        if re.search(r"_000[1-9]$", stem) and stem[:-1] + "0" in found:
            raise UserError(
                f"{path} is one channel of several. Describe the paths, as with "
                "`pattern=imagesTr/{case}_{channel}.nii.gz` and `masks=labelsTr/{case}.nii.gz`."
            )
        for key in {stem, stem.removesuffix("_0000"), str(path.parent)}:
            found[key].append(path)
    return found


def _plain(stem: str) -> str:
    return clean_name(stem).casefold()
