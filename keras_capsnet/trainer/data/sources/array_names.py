"""Which arrays are the samples, the labels and the groups of each split, by their names."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from keras_capsnet.errors import UserError, some
from keras_capsnet.preprocessing.formats.text import GROUP
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.sources.names import (
    SPLIT_NAMES,
    role_of,
    split_within,
    splits_among,
    words,
)
from keras_capsnet.trainer.data.sources.place import Place
from keras_capsnet.trainer.data.sources.rows import (
    Address,
    array_at,
)

_ROLES = {
    **dict.fromkeys(("x", "image", "images", "img", "imgs", "data", "features", "inputs"), "x"),
    **dict.fromkeys(("pixels", "faces", "fea", "digits", "signals", "volumes"), "x"),
    **dict.fromkeys(("y", "label", "labels", "target", "targets", "gnd"), "y"),
    **dict.fromkeys(("mask", "masks"), "masks"),
}
_SPLITS = "|".join(sorted(SPLIT_NAMES, key=len, reverse=True))
_JOINED = re.compile(f"(?i)^([xy])({_SPLITS})|({_SPLITS})([xy])$")  # As in xtrain and testy.


@dataclass(frozen=True)
class Part:
    """The arrays of one split, and how to read them."""

    split: str
    x: Address
    #: The labels or the masks. A competition's test samples have neither.
    y: Address | None = None
    groups: Address | None = None
    #: How a sample is `folded`.
    shape: Sequence[int] = ()
    axes: Sequence[int] = ()
    #: Whether the samples are counted on the last axis, as in MATLAB.
    has_samples_last: bool = False
    #: SVHN writes the digit 0 as 10.
    has_ten_for_zero: bool = False
    has_masks: bool = False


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


def _roles(named: Mapping[Address, str], flags: DataRecipe) -> dict[Address, str]:
    """Return the arrays that are "x" or "y". Masks are y if asked for, or without labels."""
    roles = {address: role_named(name) for address, name in named.items()}
    target = "masks" if flags.masks or "y" not in roles.values() else "y"
    roles = {
        address: "x" if role == "x" else "y"
        for address, role in roles.items()
        if role in ("x", target)
    }
    plain = {a: role for a, role in roles.items() if re.fullmatch(r"(?i)[xy](_[a-z]+)?", named[a])}
    return plain if len(set(plain.values())) == 2 else roles


def parts_by_names(place: Place, named: Mapping[Address, str]) -> list[Part]:
    """Return each split's arrays."""
    wanted, roles = place.flags.group_column, _roles(named, place.flags)
    groups = [
        a
        for a, name in named.items()
        if (wanted in name if wanted else role_named(name) == "groups")
    ]
    if len(named) == 2 and len(set(roles.values())) < 2 and not groups:
        y, x = sorted(named, key=lambda a: (array_at(place, *a).size, role_named(named[a]) != "y"))
        return [Part("train", x, y)]
    if place.flags.split_column != "none" and any(map(_marks_splits, named.values())):
        raise UserError(
            f"{place.path} has an array of splits. Store each split's samples apart, as x_train "
            "and x_test. To draw a random split instead, pass `split_column=none`."
        )
    splits = _splits(place, [(_part(named[address]), role) for address, role in roles.items()])
    found: dict[str, dict[str, Address]] = defaultdict(dict)
    is_clear = True
    for address, role in [*roles.items(), *dict.fromkeys(groups, "groups").items()]:
        if split := splits.get(_part(named[address]), "train" if role == "groups" else ""):
            is_clear &= found[split].setdefault(role, address) == address
    if not is_clear or not {"x", "y"} <= set().union(*found.values()):
        raise UserError(
            f"{place.path} needs one array of images and one of labels for each split, with names "
            f"such as x_train and y_train. It holds: {some(x or 'one' for x in named.values())}. "
            "`group_column` names the array of groups, or none."
        )
    return [_complete(place, split, own) for split, own in found.items()]


def _complete(place: Place, split: str, arrays: Mapping[str, Address]) -> Part:
    if "x" not in arrays or ("y" not in arrays and split != "test"):
        lacking = "labels" if "x" in arrays else "images"
        raise UserError(f"{place.path}: the {split} {lacking} are missing.")
    return Part(split, arrays["x"], arrays.get("y"), arrays.get("groups"))


def _splits(place: Place, known: Sequence[tuple[str, str]]) -> dict[str, str]:
    """Return the split of each part. Without one called train, the part that names none is that."""
    parts = {part for part, _ in known}
    nameless = set() if "train" in parts else {""} & parts or parts - SPLIT_NAMES.keys()
    labelled = {part for part, role in known if role == "y"} - nameless
    chosen = splits_among(place.path, sorted(labelled), place.flags.test_set)
    unlabelled = (parts & SPLIT_NAMES.keys()) - labelled - set(chosen.values())
    return {part: part for part in unlabelled} | dict.fromkeys(nameless, "train") | chosen
