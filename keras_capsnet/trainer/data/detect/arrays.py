"""Telling arrays of pictures, labels and groups apart by their names, and finding their shape."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_capsnet.errors import UserError, some
from keras_capsnet.preprocessing.depth import may_be_pixels
from keras_capsnet.preprocessing.formats.named_arrays import Load, loader, names_in
from keras_capsnet.preprocessing.formats.text import GROUP
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.dataset import Dataset
from keras_capsnet.trainer.data.detect.masks import meant
from keras_capsnet.trainer.data.detect.measurements import folding_of_kind, kind_of_array
from keras_capsnet.trainer.data.layout import Arrays, Layout, Masks
from keras_capsnet.trainer.data.masks.source import in_arrays, labelled_by
from keras_capsnet.trainer.data.measured.windows import measured
from keras_capsnet.trainer.data.names import SPLIT_NAMES, split_within, splits_among, words
from keras_capsnet.trainer.data.readers.arrays import AFFNIST, dataset_of, folded
from keras_capsnet.trainer.data.walking import located, relative, visible

ENDINGS = (".npz", ".npy", ".mat")

_ROLES = {
    **dict.fromkeys(("x", "image", "images", "img", "imgs", "data", "features", "inputs"), "x"),
    **dict.fromkeys(("pixels", "faces", "fea", "digits", "signals", "volumes"), "x"),
    **dict.fromkeys(("y", "label", "labels", "target", "targets", "gnd", "mask", "masks"), "y"),
}
_SPLITS = "|".join(sorted(SPLIT_NAMES, key=len, reverse=True))
_IDX = re.compile(r"(?i)(train|t10k|test)-(images|labels)[-.]idx\d-ubyte(\.gz)?$")

# A row of more pixels than this is a flattened picture, and no strip.
_LONGEST_STRIP = 64

#: The [file, name] of a split's "x", "y" and "group".
_Roles = dict[str, list[str]]


class _Named(NamedTuple):
    name: str
    address: list[str]

    @property
    def words(self) -> list[str]:
        return words(re.sub(f"(?i)^([xy])({_SPLITS})|({_SPLITS})([xy])$", r"\1_\2\3_\4", self.name))

    @property
    def role(self) -> str:
        """ "x", "y" or "group", by the last word that says. Label names are none of these."""
        if GROUP.fullmatch("".join(word for word in self.words if word not in SPLIT_NAMES)):
            return "group"
        said = [_ROLES[word] for word in self.words if word in _ROLES]
        return said[-1] if said and not {"name", "names"} & set(self.words) else ""

    @property
    def part(self) -> str:
        """The split that its name mentions, or else the words that are not its role."""
        rest = [word for word in self.words if word not in _ROLES and self.role != "group"]
        return split_within(" ".join(self.words)) or "_".join(rest)

    @property
    def marks_splits(self) -> bool:
        """Whether it is named like "split" or "test_idx"."""
        is_index = self.part in SPLIT_NAMES and {"idx", "index", "indices"} & set(self.words)
        return self.words[-1:] in (["split"], ["splits"]) or bool(is_index)


def idx_files(folder: Path) -> list[Path]:
    """Return the files in `folder` that are named like MNIST's."""
    named = (path for path in folder.iterdir() if _IDX.search(path.name) and path.name[0] != ".")
    return sorted(filter(Path.is_file, named))


def in_file(path: Path, flags: DataRecipe) -> Layout:
    """Describe a file's arrays. A file with only one needs those that lie beside it."""
    keys, beside = names_in(path), _files_in(path.parent, [path.suffix.lower()])
    is_part = len(keys) == 1 and (len(beside) == 2 or _Named(path.stem, []).role)
    return _in_files(beside if is_part and AFFNIST not in keys else [path], path, flags)


def in_folder(folder: Path, place: Path, flags: DataRecipe) -> Layout | None:
    """Describe the arrays of a folder's files, if it has any."""
    found: dict[str, Path] = {}
    for path in idx_files(folder):
        name = "_".join(_IDX.findall(path.name)[0][:2]).lower().replace("t10k", "test")
        other = found.setdefault(name, path)
        if other.name.removesuffix(".gz") != path.name.removesuffix(".gz"):
            raise UserError(f"{folder} has both {other.name} and {path.name}. Keep one of them.")
    if found:
        named = [_Named(name, [relative(path, place), ""]) for name, path in found.items()]
        return _parts(named, loader(place), place, flags)
    return _in_files(paths, place, flags) if (paths := _files_in(folder, ENDINGS)) else None


def in_memory(data: tuple[Any, ...], flags: DataRecipe) -> Dataset:
    """Return the data set of `(x, y)`, or of `((x_train, y_train), (x_test, y_test))`."""
    pairs = data if data and isinstance(data[0], tuple) else (data,)
    if len(pairs) > 2 or any(len(pair) != 2 for pair in pairs):
        raise UserError("Arrays must be (x, y), or ((x_train, y_train), (x_test, y_test)).")
    names = ("x_train", "y_train", "x_test", "y_test")
    arrays = dict(zip(names, (np.asarray(each) for pair in pairs for each in pair), strict=False))

    def load(address: Sequence[str]) -> np.ndarray:
        return arrays[address[1]]

    named = [_Named(name, [".", name]) for name in arrays]
    layout = _parts(named, load, Path("The arrays"), flags)
    dataset = replace(dataset_of(layout.arrays, load, "The arrays"), layout=layout)
    if layout.masks:
        reading = meant(Masks(), loads := in_arrays(layout, load), flags)
        dataset = labelled_by(
            replace(dataset, layout=replace(layout, masks=[reading])), loads, flags
        )
    return measured(dataset, flags)


def _files_in(folder: Path, endings: Sequence[str]) -> list[Path]:
    return [path for path in visible(folder) if path.suffix.lower() in endings and path.is_file()]


def _in_files(paths: Sequence[Path], place: Path, flags: DataRecipe) -> Layout:
    """Among several files, a file's name counts as part of its arrays' names."""
    if batches := {path.stem.lower(): path for path in paths if AFFNIST in names_in(path)}:
        if "training_and_validation" in batches:  # It has the digits of two others.
            batches.pop("training_and_validation" if "training" in batches else "validation", None)
        return Layout(arrays=[_affnist(path, place) for path in sorted(batches.values())])
    named = [
        _Named(f"{path.stem * (len(paths) > 1)} {key}".strip(), [relative(path, place), key])
        for path in paths
        for key in names_in(path)
    ]
    return _parts(named, loader(place), place, flags)


def _affnist(path: Path, place: Path) -> Arrays:
    """Describe one of the MATLAB files of Tijmen Tieleman's affNIST."""
    is_split = place.is_dir() and path.stem.lower() in ("test", "validation")
    x, y = ([relative(path, place), f"{AFFNIST}.{field}"] for field in ("image", "label_int"))
    return Arrays(
        path.stem.lower() if is_split else "train", x, y, [], True, [40, 40, 1], [0, 1, 2]
    )


def _parts(named: list[_Named], load: Load, place: Path, flags: DataRecipe) -> Layout:
    wanted = flags.group_column
    groups = [each for each in named if (wanted in each.name if wanted else each.role == "group")]
    known = [each for each in named if each.role in ("x", "y")]
    masks = [each for each in known if each.role == "y" and {"mask", "masks"} & set(each.words)]
    labels = [each for each in known if each.role == "y" and each not in masks]
    known = [
        each for each in known if each not in (labels if flags.masks else masks * bool(labels))
    ]
    plain = [each for each in known if re.fullmatch(r"(?i)[xy](_[a-z]+)?", each.name)]
    known = plain if {each.role for each in plain} == {"x", "y"} else known
    if len(named) == 2 and len({each.role for each in known}) < 2 and not groups:
        ranked = sorted(named, key=lambda each: (load(each.address).size, each.role != "y"))
        y, x = (each.address for each in ranked)
        return _layout({"train": {"x": x, "y": y}}, load, place, flags.kind)
    if flags.split_column != "none" and any(each.marks_splits for each in named):
        raise UserError(
            f"{place} has an array of splits. Store each split's samples apart, as x_train and "
            "x_test. To draw a random split instead, pass `split_column=none`."
        )

    splits = _splits(known, place, flags)
    found: dict[tuple[str, str], list[list[str]]] = defaultdict(list)
    for role, each in [*((e.role, e) for e in known), *(("group", e) for e in groups)]:
        found[splits.get(each.part, "train" if role == "group" else ""), role].append(each.address)
    found = {(split, role): arrays for (split, role), arrays in found.items() if split}
    if not {"x", "y"} <= {role for _, role in found} or any(a[1:] for a in found.values()):
        raise UserError(
            f"{place} needs one array of images and one of labels for each split, with names such "
            f"as x_train and y_train. It holds: {some(each.name or 'one' for each in named)}. "
            "`group_column` names the array of groups, or none."
        )
    roles = {s: {role: a[0] for (own, role), a in found.items() if own == s} for s, _ in found}
    return _layout(roles, load, place, flags.kind)


def _splits(known: Sequence[_Named], place: Path, flags: DataRecipe) -> dict[str, str]:
    """Return the split of each part. Without one called train, the part that names none is that."""
    parts = {each.part for each in known}
    nameless = set() if "train" in parts else {""} & parts or parts - SPLIT_NAMES.keys()
    labelled = {each.part for each in known if each.role == "y"} - nameless
    chosen = splits_among(place, sorted(labelled), flags.test_set)
    unlabelled = (parts & SPLIT_NAMES.keys()) - labelled - set(chosen.values())
    return {part: part for part in unlabelled} | dict.fromkeys(nameless, "train") | chosen


def _layout(splits: dict[str, _Roles], load: Load, place: Path, given: str) -> Layout:
    """The training split decides what kind of samples all of them hold."""
    for split, roles in splits.items():
        if "x" not in roles or ("y" not in roles and split != "test"):
            lacking = "labels" if "x" in roles else "images"
            raise UserError(f"{place}: the {split} {lacking} are missing.")
    x, y, is_last = _loaded(splits.get("train") or min(splits.items())[1], load, place)
    if y.ndim > 2 and len(x) == len(y):
        return _with_masks(splits, x, y, given)
    kind = kind_of_array(str(place), np.moveaxis(x, -1, 0) if is_last else x, given)
    parts = [_described(split, roles, load, place, kind) for split, roles in splits.items()]
    return Layout(arrays=parts, kind=kind)


def _with_masks(splits: dict[str, _Roles], x: np.ndarray, y: np.ndarray, given: str) -> Layout:
    """The masks tell how many axes a sample has. They may end in a plane for each class."""
    has_planes = y.ndim == x.ndim > 3 and (y.shape[-1] == 1 or (y[0].sum(axis=-1) == 1).all())
    size = y.shape[1 : y.ndim - has_planes]
    is_first = x.ndim > len(size) + 1 and x.shape[1:-1] != size
    if len(size) > 3 or x.shape[1 + is_first :][: len(size)] != size:
        raise UserError(f"Masks of the shape {y.shape} do not fit inputs of the shape {x.shape}.")
    shape = [*x.shape[1:], 1][: len(size) + 1]
    axes = np.roll(range(len(size) + 1), -is_first).tolist()
    is_plain = shape[axes[-1]] in (1, 3) and may_be_pixels(x[:1000]) and given != "bands"
    parts = [
        Arrays(
            split, own["x"], [], own.get("group", []), False, shape, axes, masks=own.get("y", [])
        )
        for split, own in splits.items()
    ]
    kind = "volume" if len(size) == 3 else "picture" if is_plain else "bands"
    return Layout(arrays=parts, masks=[Masks()], kind=kind)


def _loaded(roles: _Roles, load: Load, place: Path) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return a split's samples and labels, and whether the samples are on the last axis."""
    x, y = load(roles["x"]), load(roles["y"]) if "y" in roles else np.zeros(0)
    is_matlab = located(place, roles["x"][0]).suffix.lower() == ".mat"
    counts = set(y.shape) - {1}
    prefers_last = x.ndim > 1 and (len(x) not in counts or (is_matlab and x.ndim > 2))
    return x, y, prefers_last and x.shape[-1] in counts


def _described(split: str, roles: _Roles, load: Load, place: Path, kind: str) -> Arrays:
    where, (x, y, is_last) = f"{place}: the {split}", _loaded(roles, load, place)
    labels, groups = roles.get("y", []), roles.get("group", [])
    if kind != "picture":
        shape, axes = folding_of_kind(where, x.shape[:-1] if is_last else x.shape[1:], kind)
        return Arrays(split, roles["x"], labels, groups, is_last, shape, axes)
    path, key = located(place, roles["x"][0]), roles["x"][1]
    is_matlab = path.suffix.lower() == ".mat"
    is_svhn = is_matlab and x.shape[:-1] == (32, 32, 3) and 10 in y and 0 not in y and 11 not in y
    shape, axes = folding(where, np.moveaxis(x, -1, 0) if is_last else x)
    # MATLAB flattens a picture column by column, and EMNIST stores its pictures transposed.
    is_by_column = is_matlab and x.ndim == 2 and 1 in shape and (key == "fea" or _by_matlab(path))
    if is_by_column or path.name.lower().startswith("emnist"):
        axes = [axes[1], axes[0], axes[2]]
    return Arrays(split, roles["x"], labels, groups, is_last, shape, axes, is_svhn)


def _by_matlab(path: Path) -> bool:
    with path.open("rb") as file:
        return not re.search(rb"Platform: (posix|nt)\b", file.read(116))  # SciPy writes these.


def folding(where: str, x: np.ndarray) -> tuple[list[int], list[int]]:
    """Return the `shape` and the `axes` that make (height, width, channels) of each of `x`."""
    values, as_it_is, channels_first = math.prod(x.shape[1:]), [0, 1, 2], [1, 2, 0]
    if x.ndim in (2, 3, 4) and x.size and x.dtype.kind in "biuf":
        if x.ndim > 2 and (values not in x.shape[1:] or values <= _LONGEST_STRIP):
            is_first = x.ndim == 4 and x.shape[1] <= 4 < x.shape[3]
            return [*x.shape[1:], 1][:3], channels_first if is_first else as_it_is
        for channels in (1, 3):  # Rows make squares. RGB is laid out in the way that is smoother.
            if channels * (side := math.isqrt(values // channels)) ** 2 == values:
                last, first = [side, side, channels], [channels, side, side]
                ways = [(last, as_it_is), (first, channels_first)]
                return min(ways, key=lambda way: _roughness(folded(x[:200], *way)))
    raise UserError(
        f"{where} images must be numbers of shape (n, height, width), with or without channels, or "
        f"rows that make a square. Found {x.dtype} of shape {x.shape}."
    )


def _roughness(x: np.ndarray) -> float:
    return float(sum(np.abs(np.diff(x.astype("float32"), axis=axis)).sum() for axis in (1, 2, 3)))
