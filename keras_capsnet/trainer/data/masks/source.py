"""Giving each input of a data set its mask, as the layout says."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from keras_capsnet.errors import UserError, refuse_unless_skipped, some
from keras_capsnet.preprocessing.formats.arrays import READERS, TEXT
from keras_capsnet.preprocessing.formats.images import Unreadable, ending_of
from keras_capsnet.preprocessing.formats.masks import (
    Mask,
    code_of,
    name_of,
    read_mask,
    whole_numbers,
)
from keras_capsnet.preprocessing.formats.named_arrays import loader
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.dataset import Dataset
from keras_capsnet.trainer.data.layout import Layout, Masks
from keras_capsnet.trainer.data.pictures import PictureFiles
from keras_capsnet.trainer.data.readers.files import LONE_MASK, MASK, bare
from keras_capsnet.trainer.data.sample_files import has_sample_ending, samples_ending_in
from keras_capsnet.trainer.data.walking import located, relative, walk
from keras_capsnet.utils.progress import progress_bar
from keras_capsnet.utils.text import clean_name

#: The class of a pixel that has none.
IGNORED = -1

MAX_CLASSES = 256

#: A mask's name, and a function that reads it.
Load = tuple[str, Callable[[], Mask]]


@dataclass(frozen=True)
class MaskSource:
    """The masks of a data set's inputs, in the same order. Each is read when it is needed."""

    loads: Sequence[Load]
    reading: Masks
    digests: Sequence[bytes] = ()
    palette: Sequence[int] = ()

    def take(self, rows: np.ndarray) -> "MaskSource":
        loads, digests = [self.loads[row] for row in rows], [self.digests[row] for row in rows]
        return replace(self, loads=loads, digests=digests)

    def read(self, row: int) -> Mask:
        mask = self.loads[row][1]()
        mask = mask if self.reading.form == "values" else mask.in_colours()
        return Mask(255 * (mask.codes > 127)) if self.reading.form == "blurred" else mask

    def classes(self, row: int, names: Sequence[str]) -> np.ndarray:
        """Return each pixel's place among the class `names`, or `IGNORED`."""
        codes = self.read(row).codes
        classes = np.full(codes.shape, IGNORED, "int16")
        for number, name in enumerate(names):
            classes[codes == code_of(name)] = number
        return classes


def with_masks(dataset: Dataset, place: Path, selection: DataRecipe) -> Dataset:
    """Return the inputs with the masks that their layout names."""
    return labelled_by(dataset, masks_of(dataset, dataset.layout, place), selection)


def labelled_by(dataset: Dataset, loads: Sequence[Load], selection: DataRecipe) -> Dataset:
    """Return the inputs with these masks. A sample's labels are the classes in its mask."""
    source = MaskSource(loads, reading := dataset.layout.masks[0])
    found, digests, problems, palette = {}, [], [], source.palette
    with progress_bar("Checking the masks", len(source.loads), "mask") as bar:
        for row, (name, _) in enumerate(source.loads):
            bar.update()
            try:
                mask = source.read(row)
            except Unreadable as error:
                problems.append(str(error))
                continue
            found[row] = set(np.unique(mask.codes).tolist()) - set(reading.ignored)
            digests.append(hashlib.sha256(np.ascontiguousarray(mask.codes, "<i4").data).digest())
            palette = max(palette, mask.palette, key=len)
            if len(found[row]) > MAX_CLASSES:
                raise UserError(
                    f"{name} has {len(found[row]):,} values, over the limit of {MAX_CLASSES}. "
                    "Is it a mask? Save masks as PNG, with no smoothing of their edges."
                )
    refuse_unless_skipped(problems, selection.skip_unreadable and bool(found))
    codes = sorted(set().union(*found.values()))
    if not 1 <= len(codes) <= MAX_CLASSES:
        raise UserError(f"The masks have {len(codes):,} classes, and may have {MAX_CLASSES}.")
    source = replace(source, loads=[source.loads[row] for row in found], digests=digests)
    notes = [f"The value {name_of(code)} is no class (`ignore_value`)." for code in reading.ignored]
    notes += ["The masks' blurred edges are cut at half of white."] * (reading.form == "blurred")
    return replace(
        dataset.take(np.array(list(found))).counting(unreadable=len(problems)),
        masks=replace(source, palette=palette),
        labels=np.array([[code in own for code in codes] for own in found.values()], "uint8"),
        class_names=list(map(name_of, codes)),
        notes=tuple(notes),
    )


def masks_of(dataset: Dataset, layout: Layout, place: Path) -> list[Load]:
    """Return the mask of each input: in an array, in a table's column, or in a folder."""
    axes, files = 3 if layout.kind == "volume" else 2, dataset.pictures
    if not isinstance(files, PictureFiles):
        return in_arrays(layout, loader(place))
    inputs = [located(files.root, name) for name in files.names]
    if folders := layout.masks[0].folders:
        found = _matched(inputs, [located(place, folder) for folder in folders], place)
    elif dataset.multi_label:
        raise UserError(f"{place} gives an input several masks. Join them into one.")
    else:  # Each sample's label is the name of its mask.
        names = (dataset.class_names[n].replace("\\", "/") for n in dataset.labels)
        found = {path: files.root / name for path, name in zip(inputs, names, strict=True)}

    def read(path: Path) -> Mask:
        if path not in found:
            raise Unreadable(f"{relative(path, place)} has no mask")
        return read_mask(found[path], path, axes)

    return [(str(found.get(path, path)), partial(read, path)) for path in inputs]


def in_arrays(layout: Layout, load: Callable[[Sequence[str]], np.ndarray]) -> list[Load]:
    """Return the masks of a layout's arrays."""
    parts = [part for part in sorted(layout.arrays, key=lambda x: x.split) if part.masks]
    masks = ((f"{x.split} mask {n}", y) for x in parts for n, y in enumerate(load(x.masks)))
    return [(name, partial(whole_numbers, y, len(parts[0].shape) - 1, name)) for name, y in masks]


def is_mask_file(path: Path) -> bool:
    with samples_ending_in(()):
        return has_sample_ending(path) or ending_of(path) in READERS.keys() - set(TEXT)


def _matched(inputs: Sequence[Path], folders: Sequence[Path], place: Path) -> dict[Path, Path]:
    """Give each mask to the input of its stem whose folders are named most like its own."""
    by_stem: dict[str, list[Path]] = defaultdict(list)
    found: dict[Path, Path] = {}
    for path in inputs:
        if re.search(r"_000[1-9]$", stem := _stem(path)) and stem[:-1] + "0" in by_stem:
            raise UserError(f"{path} is one channel of several. Stack them into one file a case.")
        for key in {stem, stem.removesuffix("_0000"), str(path.parent)}:  # nnU-Net adds that.
            by_stem[key].append(path)

    files = dict.fromkeys(path for folder in folders for path in walk(folder) if is_mask_file(path))
    for mask in sorted(files.keys() - set(inputs)):
        stem = str(mask.parent) if LONE_MASK.fullmatch(_stem(mask)) else _stem(mask)
        owners = by_stem.get(stem) or by_stem.get(MASK.sub("", stem), [])
        likeness = [len(set(mask.parent.parts) & set(x.parent.parts)) for x in owners]
        for owner in (x for x, n in zip(owners, likeness, strict=True) if n == max(likeness)):
            if found.setdefault(owner, mask) != mask or likeness.count(max(likeness)) > 1:
                names = some(
                    relative(x, place) for x in dict.fromkeys([*owners, found[owner], mask])
                )
                raise UserError(
                    f"Cannot tell which mask is whose: {names}. List the pairs in a table."
                )
    return found


def _stem(path: Path) -> str:
    return clean_name(bare(path).name).casefold()
