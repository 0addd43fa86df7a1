"""Which arrays are the samples, the labels and the groups of each split, by their names."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from keras_capsnet.errors import UserError, some
from keras_capsnet.preprocessing.formats.text import GROUP
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.sources.names import (
    SPLIT_NAMES,
    role_of,
    split_within,
    splits_among,
    with_split,
    words,
)
from keras_capsnet.trainer.data.sources.place import Place
from keras_capsnet.trainer.data.sources.rows import Array

_ROLES = {
    **dict.fromkeys(("x", "image", "images", "img", "imgs", "data", "features", "inputs"), "x"),
    **dict.fromkeys(("pixels", "faces", "fea", "digits", "signals", "volumes"), "x"),
    **dict.fromkeys(("y", "label", "labels", "target", "targets", "gnd"), "y"),
    **dict.fromkeys(("mask", "masks"), "masks"),
}
_SPLITS = "|".join(sorted(SPLIT_NAMES, key=len, reverse=True))
_JOINED = re.compile(f"(?i)^([xy])({_SPLITS})|({_SPLITS})([xy])$")  # As in xtrain and testy.
_PLAIN = re.compile(r"(?i)[xy](_[a-z]+)?")


@dataclass
class Part:
    """The arrays of one split, and how to read them."""

    split: str
    x: Array
    #: The labels or the masks. A competition's test samples have neither.
    y: Array | None = None
    groups: Array | None = None
    #: How a sample is `folded`.
    shape: Sequence[int] = ()
    axes: Sequence[int] = ()
    #: Whether the samples are counted on the last axis, as in MATLAB.
    has_samples_last: bool = False
    #: SVHN writes the digit 0 as 10.
    has_ten_for_zero: bool = False
    has_masks: bool = False
    #: What else is known of each sample, by its heading, and the tables that tell it.
    columns: dict[str, list[str]] = field(default_factory=dict)
    tables: list[Path] = field(default_factory=list)

    @property
    def samples(self) -> np.ndarray:
        x = np.atleast_1d(self.x.values)
        return np.moveaxis(x, -1, 0) if self.has_samples_last else x

    @property
    def targets(self) -> np.ndarray:
        return self.y.values if self.y else np.zeros(0)

    def __str__(self) -> str:
        text = f"the arrays {self.x}"
        if self.y:
            text += f" and {self.y} as masks" if self.has_masks else f" and {self.y}"
        if self.groups:
            text += f", with the groups {self.groups}"
        if self.columns:
            text += f", beside {some(map(repr, self.columns), 8)}"
        return with_split(text, self.split)

    def group_names(self, flags: DataRecipe) -> list[str]:
        """Return each sample's group, if an array or a column declares those."""
        if self.groups:
            return list(map(str, self.groups.values.ravel().tolist()))
        named = [own for name, own in self.columns.items() if GROUP.fullmatch(role_of(name))]
        if flags.group_column:
            return self.columns.get(flags.group_column, [])
        return min(named, key=lambda names: len(set(names)), default=[])


def _words(name: str) -> list[str]:
    return words(_JOINED.sub(r"\1_\2\3_\4", name))


def role_named(name: str) -> str:
    """Return "x", "y", "masks" or "groups", by the last word that says. Label names are none."""
    if GROUP.fullmatch(role_of(name)):
        return "groups"
    roles = [_ROLES[word] for word in _words(name) if word in _ROLES]
    if not roles or {"name", "names"} & set(_words(name)):
        return ""
    return "masks" if "masks" in roles and roles[-1] == "y" else roles[-1]


def _part(name: str) -> str:
    """Return the split that a name mentions, or else the words that are not its role."""
    rest = [word for word in _words(name) if word not in _ROLES and role_named(name) != "groups"]
    return split_within(" ".join(_words(name))) or "_".join(rest)


def _marks_splits(name: str) -> bool:
    """Return whether an array is named like "split" or "test_idx"."""
    is_index = _part(name) in SPLIT_NAMES and {"idx", "index", "indices"} & set(_words(name))
    return _words(name)[-1:] in (["split"], ["splits"]) or bool(is_index)


def _by_role(arrays: Sequence[Array], flags: DataRecipe) -> list[list[Array]]:
    """Return the samples, the targets and the groups. Masks count if asked for, or if alone."""
    found = defaultdict(list)
    for array in arrays:
        found[role_named(array.name)].append(array)
    pair = [found["x"], found["masks" if flags.masks or not found["y"] else "y"]]
    plain = [[array for array in own if _PLAIN.fullmatch(array.name)] for own in pair]
    if flags.group_column:
        found["groups"] = [array for array in arrays if flags.group_column in array.name]
    return [*(plain if all(plain) else pair), found["groups"]]


def parts_by_names(place: Place, arrays: Sequence[Array]) -> list[Part]:
    """Return each split's arrays."""
    inputs, targets, groups = _by_role(arrays, place.flags)
    names = [array.name for array in arrays]
    if len(arrays) == 2 and not (inputs and targets) and not groups:
        y, x = sorted(arrays, key=lambda each: (each.values.size, role_named(each.name) != "y"))
        return [Part("train", x, y)]
    if place.flags.split_column != "none" and any(map(_marks_splits, names)):
        raise UserError(
            f"{place.path} has an array of splits. Store each split's samples apart, as x_train "
            "and x_test. To draw a random split instead, pass `split_column=none`."
        )
    splits = _splits(place, inputs, targets)
    x_of = _by_split(inputs, splits)
    y_of = _by_split(targets, splits)
    groups_of = _by_split(groups, splits, "train")
    if not (x_of and y_of) or (groups and not groups_of):
        raise UserError(
            f"{place.path} needs one array of images and one of labels for each split, with names "
            f"such as x_train and y_train. It holds: {some(name or 'one' for name in names)}. "
            "`group_column` names the array of groups, or none."
        )
    for split in x_of | y_of | groups_of:
        if split not in x_of or split not in {"test", *y_of}:
            lacking = "labels" if split in x_of else "images"
            raise UserError(f"{place.path}: the {split} {lacking} are missing.")
    return [Part(split, x, y_of.get(split), groups_of.get(split)) for split, x in x_of.items()]


def _splits(place: Place, inputs: list[Array], targets: list[Array]) -> dict[str, str]:
    """Return the split of each part. Without one called train, the part that names none is that."""
    parts = {_part(array.name) for array in inputs + targets}
    nameless = set() if "train" in parts else {""} & parts or parts - SPLIT_NAMES.keys()
    labelled = {_part(array.name) for array in targets} - nameless
    chosen = splits_among(place.path, sorted(labelled), place.flags.test_set)
    unlabelled = (parts & SPLIT_NAMES.keys()) - labelled - set(chosen.values())
    return {part: part for part in unlabelled} | dict.fromkeys(nameless, "train") | chosen


def _by_split(arrays: list[Array], splits: dict[str, str], default: str = "") -> dict[str, Array]:
    """Return the array of each split, or nothing at all if a split has several."""
    found: dict[str, Array] = {}
    for array in arrays:
        split = splits.get(_part(array.name), default)
        if split and found.setdefault(split, array) is not array:
            return {}
    return found
