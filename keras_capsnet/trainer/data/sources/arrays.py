"""Arrays of samples, labels and groups: in .npz, .npy, .mat and IDX files, or in memory."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsnet.errors import UserError
from keras_capsnet.preprocessing.depth import may_be_pixels
from keras_capsnet.preprocessing.formats.named_arrays import ENDINGS, names_in
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.data.sources.array_names import Part, parts_by_names, role_named
from keras_capsnet.trainer.data.sources.kinds import (
    Folding,
    folding_of,
    kind_of_array,
    with_channels,
)
from keras_capsnet.trainer.data.sources.masks import ANY_LABEL
from keras_capsnet.trainer.data.sources.names import (
    with_split,
)
from keras_capsnet.trainer.data.sources.place import Place, files_in, visible
from keras_capsnet.trainer.data.sources.rows import (
    Address,
    Cells,
    array_at,
    describe,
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
        keys, beside = names_in(place.path), files_in(place.root, [place.path.suffix.lower()])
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
            named = {(place.name_of(path), ""): name for name, path in found.items()}
            return manifest_of(place, *_described(place, named))
    return None


def read_memory(data: tuple[Any, ...], flags: DataRecipe) -> Manifest:
    pairs = data if data and isinstance(data[0], tuple) else (data,)
    if len(pairs) > 2 or any(len(pair) != 2 for pair in pairs):
        raise UserError("Arrays must be (x, y), or ((x_train, y_train), (x_test, y_test)).")
    given = [np.asarray(each) for pair in pairs for each in pair]
    arrays = dict(zip(("x_train", "y_train", "x_test", "y_test"), given, strict=False))
    place = Place(Path("The arrays"), flags, arrays=arrays)
    parts, kind = _described(place, {("", name): name for name in arrays})
    layout = "; ".join(_in_words(place, part) for part in parts)
    return replace(_samples(place, parts, kind), root=Path(), layout=layout)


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
    used = [address for part in parts for address in (part.x, part.y, part.groups) if address]
    paths = {file: place.root / file for file, _ in used}
    stored = [(file, name) for file, path in paths.items() for name in names_in(path)]
    unused = [each[1] for each in stored if each not in used and each[1] not in ("", _AFFNIST)]
    manifest = replace(_samples(place, parts, kind), unused=tuple(unused))
    column_flags = ["group"] if any(part.groups for part in parts) else []
    layout = [_in_words(place, part) for part in parts]
    return with_unused(manifest, place, layout, paths.values(), column_flags)


def _in_words(place: Place, part: Part) -> str:
    arrays = " and ".join(describe(place, each) for each in (part.x, part.y) if each)
    masks = " as masks" if part.has_masks and part.y else ""
    groups = f", with the groups {describe(place, part.groups)}" if part.groups else ""
    return with_split(f"the arrays {arrays}{masks}{groups}", part.split)


def _samples(place: Place, parts: Sequence[Part], kind: str) -> Manifest:
    blocks, widths = [], set()
    for part in parts:
        x = _samples_first(place, part)
        block: dict[str, Any] = {
            "file": part.x[0],
            "row": np.arange(len(x)),
            "given": part.split,
            "kind": kind,
            "format": "array",
            "array": part.x[1],
            "samples": "last" if part.has_samples_last else "first",
            "shape": str(list(part.shape)),
            "axes": str(list(part.axes)),
        }
        if not part.y:
            blocks.append({**block, "left_out": "unlabelled"})
            continue
        y = array_at(place, *part.y)
        if part.has_masks:
            block.update(label=ANY_LABEL, mask=part.y[0], mask_array=part.y[1], mask_form="values")
        else:
            y = labels_of(f"{place.path}: the {part.split}", y, len(x))
            block["label"] = _class_names(y % 10 if part.has_ten_for_zero else y)
            widths.add(y.shape[1:])
        groups = array_at(place, *part.groups).ravel().tolist() if part.groups else [""] * len(y)
        if not len(x) == len(y) == len(groups) or x[0].size != math.prod(part.shape):
            raise UserError(
                f"{place.path}: the {part.split} split has {len(x):,} images but {len(y):,} "
                "labels, or its groups or its samples differ in size."
            )
        blocks.append({**block, "group": [str(group).casefold() for group in groups]})
    if len(widths) > 1:
        raise UserError(f"{place.path}: the labels of the splits differ in shape.")
    classes = [str(number) for width in widths if width for number in range(width[0])]
    return manifest_of_rows(place, blocks, classes)


def _samples_first(place: Place, part: Part) -> np.ndarray:
    x = np.atleast_1d(array_at(place, *part.x))
    return np.moveaxis(x, -1, 0) if part.has_samples_last else x


def _class_names(y: np.ndarray) -> list[tuple[str, ...]]:
    if y.ndim == 1:
        return [(str(label),) for label in y.tolist()]
    return [tuple(map(str, np.flatnonzero(row))) for row in y]


def labels_of(where: str, y: np.ndarray, count: int = -1) -> np.ndarray:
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
            f"Sample {np.argwhere(is_wrong)[0, 0]} has {y[is_wrong][0]}, which is out of range."
        )
    return y.astype("int32")


def _read_files(place: Place, paths: Sequence[Path]) -> Manifest:
    """Among several files, a file's name counts as part of its arrays' names."""
    if batches := {path.stem.lower(): path for path in paths if _AFFNIST in names_in(path)}:
        if "training_and_validation" in batches:  # It has the digits of two others.
            batches.pop("training_and_validation" if "training" in batches else "validation", None)
        parts = [_affnist(place, path) for path in sorted(batches.values())]
        return manifest_of(place, parts, "picture")
    named = {
        (place.name_of(path), key): f"{path.stem} {key}".strip() if len(paths) > 1 else key
        for path in paths
        for key in names_in(path)
    }
    return manifest_of(place, *_described(place, named))


def _affnist(place: Place, path: Path) -> Part:
    is_split = place.path.is_dir() and path.stem.lower() in ("test", "validation")
    x, y = ((place.name_of(path), f"{_AFFNIST}.{field}") for field in ("image", "label_int"))
    part = Part(path.stem.lower() if is_split else "train", x, y)
    return replace(part, shape=[40, 40, 1], axes=[0, 1, 2], has_samples_last=True)


def _described(place: Place, named: Mapping[Address, str]) -> tuple[list[Part], str]:
    """Return how to read each split, and the kind of samples, which the training split decides."""
    parts = parts_by_names(place, named)
    first = min(parts, key=lambda part: (part.split != "train", part.split))
    x, y = array_at(place, *first.x), _labels_or_none(place, first)
    if y.ndim > 2 and len(x) == len(y):
        (shape, axes), kind = _folding_under_masks(x, y, place.flags.kind)
        return [replace(part, shape=shape, axes=axes, has_masks=True) for part in parts], kind
    kind = kind_of_array(place.path, _samples_first(place, _turned(place, first)), place.flags.kind)
    return [_folded(place, _turned(place, part), kind) for part in parts], kind


def _labels_or_none(place: Place, part: Part) -> np.ndarray:
    return array_at(place, *part.y) if part.y else np.zeros(0)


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


def _turned(place: Place, part: Part) -> Part:
    """Find whether the samples are counted on the last axis."""
    x, counts = array_at(place, *part.x), set(_labels_or_none(place, part).shape) - {1}
    prefers_last = x.ndim > 1 and (len(x) not in counts or (_is_matlab(part) and x.ndim > 2))
    return replace(part, has_samples_last=prefers_last and x.shape[-1] in counts)


def _folded(place: Place, part: Part, kind: str) -> Part:
    """Find the shape of a sample, and what SVHN, EMNIST and MATLAB do in their own way."""
    x, y = _samples_first(place, part), _labels_or_none(place, part)
    shape, axes = folding_of(f"{place.path}: the {part.split}", x, kind)
    if kind != "picture":
        return replace(part, shape=shape, axes=axes)
    path, key = place.root / part.x[0], part.x[1]
    is_flat = _is_matlab(part) and x.ndim == 2 and 1 in shape
    # MATLAB flattens an image column by column, and EMNIST stores its images transposed.
    if (is_flat and (key == "fea" or _by_matlab(path))) or path.name.lower().startswith("emnist"):
        axes = [axes[1], axes[0], axes[2]]
    is_svhn = _is_matlab(part) and array_at(place, *part.x).shape[:-1] == (32, 32, 3)
    is_svhn = is_svhn and 10 in y and 0 not in y and 11 not in y
    return replace(part, shape=shape, axes=axes, has_ten_for_zero=is_svhn)


def _is_matlab(part: Part) -> bool:
    return part.x[0].lower().endswith(".mat")


def _by_matlab(path: Path) -> bool:
    with path.open("rb") as file:
        return not re.search(rb"Platform: (posix|nt)\b", file.read(116))  # SciPy writes these.
