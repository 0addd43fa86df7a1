"""Arrays of samples, labels and groups: in .npz, .npy, .mat and IDX files, or in memory."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsnet.errors import UserError, some
from keras_capsnet.preprocessing.depth import may_be_pixels
from keras_capsnet.preprocessing.formats.images import ending_of
from keras_capsnet.preprocessing.formats.named_arrays import ENDINGS, names_in
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.manifest import OTHER_PREFIX, Manifest
from keras_capsnet.trainer.data.sources.array_metadata import add_columns
from keras_capsnet.trainer.data.sources.array_names import Part, parts_by_names, role_named
from keras_capsnet.trainer.data.sources.kinds import (
    Folding,
    folding_of,
    kind_of_array,
    with_channels,
)
from keras_capsnet.trainer.data.sources.masks import ANY_LABEL
from keras_capsnet.trainer.data.sources.numbers import are_values, as_label
from keras_capsnet.trainer.data.sources.place import Place, files_in, visible
from keras_capsnet.trainer.data.sources.rows import (
    Array,
    Cells,
    array_at,
    arrays_in,
    folded_as,
    manifest_of_rows,
)
from keras_capsnet.trainer.data.sources.unused import with_unused

_IDX = re.compile(r"(?i)(train|t10k|test)-(images|labels)[-.]idx\d-ubyte(\.gz)?$")

# The structure in which the MATLAB files of Tijmen Tieleman's affNIST hold their arrays.
_AFFNIST = "affNISTdata"


def read(place: Place) -> Manifest | None:
    """Read the arrays of a file, or of a folder's files."""
    if place.path.is_file() and place.path.suffix.lower() in ENDINGS:
        # A file with only one array needs those that lie beside it.
        keys = names_in(place.path)
        beside = files_in(place.root, [place.path.suffix.lower()])
        is_part = len(keys) == 1 and _AFFNIST not in keys
        is_part = is_part and (len(beside) == 2 or bool(role_named(place.path.stem)))
        return _read_files(place, beside if is_part else [place.path])
    for folder in place.nest:
        has_samples = folder != place.path and any(map(place.has_sample_ending, visible(folder)))
        paths = files_in(folder, ENDINGS)
        if paths and not (place.flags.kind and has_samples):
            return _read_files(place, paths)
    return None


def read_idx(place: Place) -> Manifest | None:
    """Read files that are named like MNIST's."""
    for folder in place.nest:
        found: dict[str, Path] = {}
        for path in sorted(folder.glob("[!.]*[uU][bB][yY][tT][eE]*")):
            match = _IDX.search(path.name)
            if not match or not path.is_file():
                continue
            other = found.setdefault(f"{match[1]}_{match[2]}".lower().replace("t10k", "test"), path)
            if other.name.removesuffix(".gz") != path.name.removesuffix(".gz"):
                raise UserError(f"{folder} has both {other.name} and {path.name}. Keep one.")
        if found:
            arrays = [Array(place, place.name_of(path), "", name) for name, path in found.items()]
            return manifest_of(place, *_described(place, arrays))
    return None


def read_memory(data: tuple[Any, ...], flags: DataRecipe) -> Manifest:
    pairs = data if data and isinstance(data[0], tuple) else (data,)
    if len(pairs) > 2 or any(len(pair) != 2 for pair in pairs):
        raise UserError("Arrays must be (x, y), or ((x_train, y_train), (x_test, y_test)).")
    given = [np.asarray(each) for pair in pairs for each in pair]
    arrays = dict(zip(("x_train", "y_train", "x_test", "y_test"), given, strict=False))
    place = Place(Path("The arrays"), flags, arrays=arrays)
    parts, kind = _described(place, [Array(place, "", name, name) for name in arrays])
    return replace(_samples(place, parts, kind), root=Path(), layout=some(parts, 2, "; "))


def read_rows(manifest: Manifest, cells: Cells, rows: np.ndarray) -> list[np.ndarray]:
    x = array_at(manifest, cells["file"], cells["array"])
    x = np.moveaxis(x, -1, 0) if cells["samples"] == "last" else x
    is_stretch = (np.diff(rows) == 1).all() and rows[-1] < len(x)  # That needs no copy.
    return [folded_as(x[rows[0] : rows[-1] + 1] if is_stretch else x[rows], cells)]


def is_affnist(manifest: Manifest) -> bool:
    """Return whether the samples are those of affNIST's own files."""
    return "array" in manifest.table and manifest["array"][0].startswith(f"{_AFFNIST}.")


def manifest_of(place: Place, parts: Sequence[Part], kind: str) -> Manifest:
    """Return the samples of arrays in files, and list the other arrays there as unused."""
    used = [array for part in parts for array in (part.x, part.y, part.groups) if array]
    paths = dict.fromkeys(array.path for array in used)
    tables = [path for part in parts for path in part.tables]
    names = set(map(str, used))
    unused = [x.key for x in arrays_in(place, paths) if str(x) not in names and x.key != _AFFNIST]
    manifest = replace(_samples(place, parts, kind), unused=tuple(unused))
    roles = ["group" for part in parts if part.group_names(place.flags)]
    return with_unused(manifest, place, parts, [*paths, *tables], roles)


def _samples(place: Place, parts: Sequence[Part], kind: str) -> Manifest:
    blocks = []
    widths = set()
    has_values = any(_has_values(place, part) for part in parts if part.split == "train")
    for part in parts:
        x = part.samples
        y = part.targets
        block: dict[str, Any] = {
            "file": part.x.file,
            "row": np.arange(len(x)),
            "given": part.split,
            "kind": kind,
            "format": "array",
            "array": part.x.key,
            "samples": "last" if part.has_samples_last else "first",
            "shape": str(part.shape),
            "axes": str(part.axes),
        }
        blocks.append(block)
        if not part.y:
            block["left_out"] = "unlabelled"
            continue
        if part.has_masks:
            block.update(label=ANY_LABEL, mask=part.y.file, mask_form="values")
            block["mask_array"] = part.y.key
        elif has_values:
            y = y.T if y.ndim == 2 and len(y) != len(x) else y
            rows = y.reshape(len(y), -1).astype(str).tolist()
            names = list(map(str, range(len(rows[0])))) if rows[0][1:] else [""]
            block["label"] = [as_label(names, row) for row in rows]
        else:
            y = _labels(f"{place.path}: the {part.split}", y, len(x))
            block["label"] = _class_names(y % 10 if part.has_ten_for_zero else y)
            widths.add(y.shape[1:])
        groups = part.group_names(place.flags) or [""] * len(y)
        if not len(x) == len(y) == len(groups) or x[0].size != math.prod(part.shape):
            raise UserError(
                f"{place.path}: the {part.split} split has {len(x):,} images but {len(y):,} "
                "labels, or its groups or its samples differ in size."
            )
        block["group"] = [group.casefold() for group in groups]
        block.update({OTHER_PREFIX + name: cells for name, cells in part.columns.items()})
    if len(widths) > 1:
        raise UserError(f"{place.path}: the labels of the splits differ in shape.")
    classes = [str(number) for width in widths if width for number in range(*width)]
    return manifest_of_rows(place, blocks, classes)


def _has_values(place: Place, part: Part) -> bool:
    y = part.targets
    if not part.y or part.has_masks or y.dtype.kind not in "iuf":
        return False
    return are_values(f"{place.path}: {part.y}", np.unique(y).astype(str), place.flags, False)


def _class_names(y: np.ndarray) -> list[tuple[str, ...]]:
    if y.ndim == 1:
        return [(str(label),) for label in y.tolist()]
    return [tuple(map(str, np.flatnonzero(row))) for row in y]


def _labels(where: str, y: np.ndarray, count: int) -> np.ndarray:
    """Return names or class numbers as (n,), or rows of 0 and 1, for `count` samples."""
    y = y.ravel() if y.ndim == 0 or (y.ndim == 2 and 1 in y.shape) else y
    y = y.T if y.ndim == 2 and len(y) != count == y.shape[1] else y
    if y.ndim == 1 and y.dtype.kind in "US":
        return np.char.decode(y, "utf-8", "replace") if y.dtype.kind == "S" else y
    if y.ndim not in (1, 2) or not y.size or y.dtype.kind not in "biuf":
        raise UserError(f"{where} labels cannot be {y.dtype} of shape {y.shape}.")
    highest = 1 if y.ndim == 2 else 2**31 - 1
    # -1 alone is how test labels are hidden, and beside 1 it is one of two classes.
    lowest = -1 if y.ndim == 1 and np.isin(y, (-1, 1)).all() else 0
    is_wrong = (y < lowest) | (y > highest) | (y != np.floor(y.astype("float64")))
    if is_wrong.any():
        raise UserError(
            f"{where} labels must be names, class numbers from 0 up, or rows of 0 and 1. "
            f"Sample {np.argwhere(is_wrong)[0, 0]} has {y[is_wrong][0]}, which is out of range. "
            "If they are numbers to predict, pass `task=regression`."
        )
    return y.astype("int32")


def _read_files(place: Place, paths: Sequence[Path]) -> Manifest:
    arrays = arrays_in(place, paths)
    batches = {x.path.stem.lower(): x for x in arrays if x.key == _AFFNIST}
    if not batches:
        found, kind = _described(place, arrays)
        add_columns(place, found, arrays)
        return manifest_of(place, found, kind)
    if "training_and_validation" in batches:  # It has the digits of two others.
        batches.pop("training_and_validation" if "training" in batches else "validation", None)
    parts = []
    for name, batch in sorted(batches.items(), key=lambda pair: pair[1].path):
        split = name if place.path.is_dir() and name in ("test", "validation") else "train"
        x, y = (replace(batch, key=f"{_AFFNIST}.{field}") for field in ("image", "label_int"))
        parts.append(Part(split, x, y, None, [40, 40, 1], [0, 1, 2], has_samples_last=True))
    return manifest_of(place, parts, "picture")


def _described(place: Place, arrays: Sequence[Array]) -> tuple[list[Part], str]:
    """Return how to read each split, and the kind of samples, which the training split decides."""
    parts = parts_by_names(place, arrays)
    first = min(parts, key=lambda part: (part.split != "train", part.split))
    x = first.samples
    y = first.targets
    if y.ndim > 2 and len(x) == len(y):
        (shape, axes), kind = _folding_under_masks(x, y, place.flags.kind)
        return [replace(part, shape=shape, axes=axes, has_masks=True) for part in parts], kind
    for part in parts:
        x = part.samples
        counts = set(part.targets.shape) - {1}
        prefers_last = len(x) not in counts or (_is_matlab(part) and x.ndim > 2)
        part.has_samples_last = prefers_last and x.shape[-1] in counts
    kind = kind_of_array(place.path, first.samples, place.flags.kind)
    for part in parts:
        part.shape, part.axes = folding_of(f"{place.path}: the {part.split}", part.samples, kind)
        if kind == "picture":
            _follow_conventions(part)
    return parts, kind


def _folding_under_masks(x: np.ndarray, y: np.ndarray, given: str) -> tuple[Folding, str]:
    """The masks tell how many axes a sample has. They may end in a plane for each class."""
    has_planes = y.ndim == x.ndim > 3 and (y.shape[-1] == 1 or (y[0].sum(axis=-1) == 1).all())
    size = y.shape[1:-1] if has_planes else y.shape[1:]
    are_first = x.ndim > len(size) + 1 and x.shape[1:-1] != size
    if len(size) > 3 or x.shape[2 if are_first else 1 :][: len(size)] != size:
        raise UserError(f"Masks of the shape {y.shape} do not fit inputs of the shape {x.shape}.")
    shape, axes = with_channels(x.shape[1:], len(size), are_first)
    is_plain = shape[axes[-1]] in (1, 3) and may_be_pixels(x[:1000]) and given != "bands"
    return (shape, axes), "volume" if len(size) == 3 else "picture" if is_plain else "bands"


def _follow_conventions(part: Part) -> None:
    """Allow for what MATLAB, EMNIST and SVHN do in their own way."""
    path = part.x.path
    x = part.x.values
    y = part.targets
    is_transposed = path.name.lower().startswith("emnist")
    if _is_matlab(part):
        if x.ndim == 2 and 1 in part.shape:  # It flattens an image column by column.
            is_transposed |= part.x.key == "fea" or _by_matlab(path)
        part.has_ten_for_zero = x.shape[:-1] == (32, 32, 3) and {0, 10, 11} & set(y.flat) == {10}
    if is_transposed:
        rows, columns, channels = part.axes
        part.axes = [columns, rows, channels]


def _is_matlab(part: Part) -> bool:
    return ending_of(part.x.file) == ".mat"


def _by_matlab(path: Path) -> bool:
    with path.open("rb") as file:
        return not re.search(rb"Platform: (posix|nt)\b", file.read(116))  # SciPy writes these.
