"""A data set as it was found, before its pictures are decoded or resized."""

import hashlib
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from keras_capsnet.errors import UserError, some

#: The names under which users keep each split.
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}

_NO_LABEL = re.compile(r"(?i)un(known|label+ed)|none|null|nan?|n/a|all|dummy|-1|[-?_]")


class Pictures(Protocol):
    """Pictures of any size, in a fixed order."""

    #: The number of channels, or `None` if only decoding will tell.
    channels: int | None

    def take(self, rows: np.ndarray) -> "Pictures":
        """Return the pictures at the ascending positions `rows`."""

    def then(self, other: Any) -> "Pictures":
        """Return these pictures followed by `other`, which the same reader found."""

    def stream(self, problems: dict[int, str]) -> Any:
        """Return a `tf.data.Dataset` of uint8 (height, width, channels).

        An unreadable picture gives a placeholder, and an entry for its position in `problems`.
        """

    def identity(self) -> bytes:
        """Return bytes that change when pictures are added, removed, replaced or reordered."""


@dataclass(frozen=True)
class Split:
    """One split: its pictures, and class numbers as (n,) or multi-hot rows as (n, classes)."""

    pictures: Pictures
    labels: np.ndarray
    #: For each picture, the patient, video or the like that it must not be parted from.
    groups: np.ndarray | None = None

    def then(self, other: "Split") -> "Split":
        groups = None if self.groups is None else np.r_[self.groups, other.groups]
        labels = np.concatenate([self.labels, other.labels])
        return Split(self.pictures.then(other.pictures), labels, groups)

    def take(self, rows: np.ndarray) -> "Split":
        groups = None if self.groups is None else self.groups[rows]
        return Split(self.pictures.take(rows), self.labels[rows], groups)


@dataclass(frozen=True)
class Dataset:
    """The splits that a data set comes with, among "train", "validation" and "test"."""

    splits: dict[str, Split]
    class_names: list[str]
    #: The files, arrays and splits that were found and are not used.
    ignored: tuple[str, ...] = ()

    @classmethod
    def from_names(
        cls,
        splits: Mapping[str, tuple[Pictures, Sequence[Collection[str]]]],
        more: Iterable[str] = (),
    ) -> "Dataset":
        """Number the classes, given each picture's class names and any classes without pictures.

        A held-out split is left out if it has no labels, or only a stand-in such as "unknown".
        """
        named = {s: {name for row in labels for name in row} for s, (_, labels) in splits.items()}
        known = named.get("train", set())
        blank = [
            split
            for split, own in named.items()
            if known and not own & known and all(map(_NO_LABEL.fullmatch, own))
        ]
        ignored = tuple(f"the {s} split's {len(splits[s][1]):,} unlabelled pictures" for s in blank)
        more = set(more).difference(*(named[split] for split in blank))
        splits = {split: each for split, each in splits.items() if split not in blank}

        rows = [row for _, labels in splits.values() for row in labels]
        names = sorted({*more, *(name for row in rows for name in row)}, key=_class_order)
        number = {name: i for i, name in enumerate(names)}
        multi_label = any(len(row) != 1 for row in rows)

        def encode(labels: Sequence[Collection[str]]) -> np.ndarray:
            if not multi_label:
                return np.array([number[name] for (name,) in labels], "int32")
            hot = np.zeros((len(labels), len(names)), "uint8")
            for row, present in zip(hot, labels, strict=True):
                row[[number[name] for name in present]] = 1
            return hot

        return cls({split: Split(x, encode(y)) for split, (x, y) in splits.items()}, names, ignored)

    def with_groups(self, groups: Mapping[str, np.ndarray]) -> "Dataset":
        """Return this data set with each picture's group, if every split has them."""
        if self.splits.keys() - groups:
            return self
        return replace(
            self, splits={s: replace(x, groups=groups[s]) for s, x in self.splits.items()}
        )

    def ignoring(self, more: Iterable[object]) -> "Dataset":
        """Return this data set, with a note of more that is not used."""
        return replace(self, ignored=(*self.ignored, *map(str, more)))

    @property
    def multi_label(self) -> bool:
        return any(split.labels.ndim == 2 for split in self.splits.values())

    def fingerprint(self) -> str:
        """Return a digest that tells whether two runs saw the same samples."""
        digest = hashlib.sha256(ascii(self.class_names).encode())
        for name, split in sorted(self.splits.items()):
            digest.update(name.encode() + split.labels.astype("<i4").tobytes())
            digest.update(split.pictures.identity())
            if split.groups is not None:
                digest.update(ascii(split.groups.tolist()).encode())
        return digest.hexdigest()

    def with_classes(self, names: Sequence[str]) -> "Dataset":
        """Number the classes as in `names`, and leave out single-label samples of other classes."""
        number = {name: i for i, name in enumerate(names)}
        new = np.array([number.get(name, -1) for name in self.class_names], "int32")

        def renumber(split: Split) -> Split:
            if split.labels.ndim == 1:
                labels = new[split.labels]
                return replace(split, labels=labels).take(np.flatnonzero(labels >= 0))
            hot = np.zeros((len(split.labels), len(names)), "uint8")
            hot[:, new[new >= 0]] = split.labels[:, new >= 0]
            return replace(split, labels=hot)

        splits = {name: renumber(split) for name, split in self.splits.items()}
        return replace(self, splits=splits, class_names=list(names))


def class_counts(labels: np.ndarray, classes: int) -> np.ndarray:
    """Return the number of samples in each class."""
    return np.bincount(labels, minlength=classes) if labels.ndim == 1 else labels.sum(0, "int64")


def require_trainable(labels: np.ndarray, class_names: Sequence[str]) -> None:
    """Raise unless the training labels cover all the classes, and those are two or more."""
    counts = class_counts(labels, len(class_names))
    if empty := [repr(name) for name, n in zip(class_names, counts, strict=True) if n == 0]:
        raise UserError(
            f"These classes have no training pictures: {some(empty)}. Add some, correct the "
            "labels, or list the classes that you want with `classes`."
        )
    if len(class_names) < 2:
        raise UserError(
            f"The data has a single class, {some(map(repr, class_names))}. A classifier needs at "
            "least two. For a folder, give the one that holds the class folders."
        )


def clean_name(name: str) -> str:
    """Return a name as it reads: macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", name).strip()


def _class_order(name: str) -> tuple[float, str]:
    """Sort whole numbers by value, ahead of other names."""
    return (float(name) if name.removeprefix("-").isdecimal() else np.inf, name)
