"""Giving each input of a data set its mask, as the layout says."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from keras_capsnet.data.dataset import Dataset, clean_name
from keras_capsnet.data.layout import Layout, Masks
from keras_capsnet.data.masks.files import Mask, code_of, name_of, read_mask, whole_numbers
from keras_capsnet.data.measured.formats import READERS
from keras_capsnet.data.picture_files import (
    PictureFiles,
    Unreadable,
    ending_of,
    has_sample_ending,
    samples_ending_in,
)
from keras_capsnet.data.readers.arrays import loader
from keras_capsnet.data.readers.files import MASK, bare
from keras_capsnet.data.walking import located, relative, walk
from keras_capsnet.errors import UserError, some
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.utils.progress import progress_bar

#: The class of a pixel that has none.
IGNORED = -1

MAX_CLASSES = 256

# What nnU-Net adds to the name of an input, but not to that of its mask.
_CHANNEL = re.compile(r"_0000$")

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
    if problems and not (selection.skip_unreadable and found):
        raise UserError(
            "These masks are missing or cannot be read:\n  " + some(problems, 20, "\n  ") + "\n"
            "Add them, or leave their inputs out with `skip_unreadable`."
        )
    codes = sorted(set().union(*found.values()))
    if not 2 <= len(codes) <= MAX_CLASSES:
        raise UserError(f"The masks need 2 to {MAX_CLASSES} classes, and have: {some(codes)}.")
    source = replace(source, loads=[source.loads[row] for row in found], digests=digests)
    notes = [f"The value {name_of(code)} is no class, and is ignored." for code in reading.ignored]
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
    if not (folders := layout.masks[0].folders):  # Each sample's label is the name of its mask.
        if dataset.multi_label:
            raise UserError(f"{place} gives an input several masks. Join them into one.")
        paths = [files.root / dataset.class_names[n].replace("\\", "/") for n in dataset.labels]
        return [(str(path), partial(read_mask, path, axes)) for path in paths]
    inputs = [located(files.root, name) for name in files.names]
    index = _by_stem([located(place, folder) for folder in folders], set(inputs))
    return [_nearest(path, index, place, axes) for path in inputs]


def in_arrays(layout: Layout, load: Callable[[Sequence[str]], np.ndarray]) -> list[Load]:
    """Return the masks of a layout's arrays."""
    parts = [part for part in sorted(layout.arrays, key=lambda x: x.split) if part.masks]
    masks = ((f"{x.split} mask {n}", y) for x in parts for n, y in enumerate(load(x.masks)))
    return [(name, partial(whole_numbers, y, len(parts[0].shape) - 1, name)) for name, y in masks]


def is_mask_file(path: Path) -> bool:
    with samples_ending_in(()):
        return has_sample_ending(path) or ending_of(path) in READERS.keys() - {
            ".csv",
            ".tsv",
            ".txt",
        }


def _by_stem(folders: Sequence[Path], inputs: set[Path]) -> dict[str, list[Path]]:
    index = defaultdict(list)
    for path in (path for folder in folders for path in walk(folder)):
        if is_mask_file(path) and path not in inputs:
            stem = clean_name(bare(path).name).casefold()
            for key in {stem, MASK.sub("", stem)}:
                index[key].append(path)
    return index


def _nearest(path: Path, index: dict[str, list[Path]], place: Path, axes: int) -> Load:
    """Of masks with the input's stem, take that whose folders are named most like its own."""

    def likeness(mask: Path) -> int:
        return len(set(mask.parent.parts) & set(path.parent.parts)) + (mask.parent == path.parent)

    stem = clean_name(bare(path).name).casefold()
    found = index.get(stem) or index.get(_CHANNEL.sub("", stem), [])
    found = [mask for mask in found if likeness(mask) == max(map(likeness, found))]
    if found[1:]:
        names = some(relative(each, place) for each in found)
        raise UserError(f"{relative(path, place)} has several masks: {names}. Keep one.")

    def read() -> Mask:
        if not found:
            raise Unreadable(f"{relative(path, place)} has no mask")
        return read_mask(found[0], axes)

    return str(found[0] if found else path), read
