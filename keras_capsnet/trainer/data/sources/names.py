"""What the name of a folder, a file, an array or a column says about its part in a data set."""

import re
from collections.abc import Collection
from functools import lru_cache

from keras_capsnet.errors import UserError, some

#: The names under which users keep each split.
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}

_FILLER = re.compile(r"[\W_\d]|set|list|data|images?|imgs?|photos?|pictures?")
_CONTAINERS = re.compile(r"image|img|photo|picture|part|batch|fold")
_DOWNLOAD_PARTS = re.compile(
    r"(jpeg)?images|imgs|annotations?|labels|meta(data)?|segmentations?|examples"
)
_NUMBERED_CLASS = re.compile(r"(?i)(c|class|label|grade|stage|type)?[_ -]?\d\d?([_ .-]\D+)?")


# FER-2013's two held-out parts, and a training split that is yet to be divided.
_OTHER_NAMES = {"publictest": "validation", "privatetest": "test", "trainval": "train"}


class Unclear(UserError):
    """The layout is clear, so no other is tried, but a flag must say what a part of it means."""


def words(name: str) -> list[str]:
    """Return the words of a name such as "seg_train", "trainLabels" or "X_test", in lower case."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def role_of(name: str) -> str:
    """Return a name in lower case, without digits, punctuation or the name of a split."""
    return "".join(word for word in words(name) if word not in SPLIT_NAMES)


def split_named(name: str) -> str | None:
    """Return the split that a whole name such as "Train" or "test_set" stands for."""
    return SPLIT_NAMES.get(_FILLER.sub("", name.lower()))


@lru_cache(1024)  # A column of splits asks the same for every row.
def split_within(name: str) -> str | None:
    """Return the split that a name such as "seg_train" mentions, if it mentions just one."""
    if whole := split_named(name) or _OTHER_NAMES.get("".join(words(name))):
        return whole
    found = {SPLIT_NAMES[word] for word in words(name) if word in SPLIT_NAMES}
    found -= {"validation"} if "train" in found else set()  # As in "train_val_list".
    return found.pop() if len(found) == 1 else None


def splits_among(where: object, names: Collection[str], test_set: str) -> dict[str, str]:
    """Return the split of each of `names` that is one. They all hold labelled samples.

    A name that says nothing is passed over only if there is a test split without it.
    """
    found = {name: split for name in names if (split := split_within(name))}
    if chosen := [n for n in names if test_set and test_set.lower() in (n.lower(), *words(n))]:
        return {n: s for n, s in found.items() if s != "test"} | dict.fromkeys(chosen, "test")
    if "test" in found.values() or test_set == "none":
        return found
    others = [name for name in names if name not in found and "extra" not in words(name)]
    if chosen := [name for name in others if {"eval", "evaluation"} & set(words(name))]:
        return found | dict.fromkeys(chosen, "test")
    if others:
        raise UserError(
            f"{where} has no test split, but has {some(map(repr, others))} beside its training "
            f"split. To test on it, pass `test_set={others[0]}`. To leave it out, `test_set=none`."
        )
    return found


def splits_of_cells(where: object, cells: Collection[str], test_set: str) -> dict[str, str]:
    """Return the split of each cell. If none is named like one, all but the `test_set` train."""
    if test_set and test_set in cells and not any(map(split_within, cells)):
        return {cell: "test" if cell == test_set else "train" for cell in cells}
    return splits_among(where, cells, test_set)


def are_numbered_subjects(names: Collection[str]) -> bool:
    """Return whether folders are named like mouse03 or TCGA_CS_4941, and not like 3 or class3."""
    return all(re.search(r"\d", x) and not _NUMBERED_CLASS.fullmatch(x) for x in names)


def with_split(part: str, split: str) -> str:
    """Describe a part of a layout, with its split if all its samples are in one."""
    return f"{part} ({split})" if split else part


def is_part_of_a_download(name: str) -> bool:
    """Return whether a folder is named like "images" or "annotations"."""
    return bool(_DOWNLOAD_PARTS.fullmatch(name.lower()))


def hold_no_classes(names: Collection[str]) -> bool:
    """Return whether folders are named like splits, or like parts such as "images_1"."""
    kinds = set(map(role_of, names))
    is_parts = len(kinds) == 1 and _CONTAINERS.search(min(kinds))
    return bool(is_parts) or all(
        split_within(n) or is_part_of_a_download(n) or n == "masks" for n in names
    )
