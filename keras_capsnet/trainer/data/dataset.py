"""A data set as it was read, before its pictures are decoded or divided."""

import hashlib
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from keras_capsnet.errors import some
from keras_capsnet.trainer.data.layout import Layout
from keras_capsnet.trainer.data.pictures import Pictures

if TYPE_CHECKING:
    from keras_capsnet.trainer.data.masks.source import MaskSource

ROLES = ("train", "validation", "test")

#: The reasons in `left_out`, and how messages word them.
REASONS = {
    "masks": "taken for masks",
    "unlisted": "in no class or split",
    "unlabelled": "without a label",
    "missing": "listed but missing",
    "unreadable": "unreadable",
    "other_classes": "of other classes",
    "conflicting_labels": "stored again under another label",
    "copies_of_held_out": "the same as a held-out picture",
    "too_short": "shorter than a window",
    "too_near": "too near to a window of another split",
    "trained_on": "not tested, as they, a copy or a group of their name were trained on",
}

_NO_LABEL = re.compile(r"(?i)un(known|label+ed)|none|null|nan?|n/a|all|dummy|-1|[-?_]")


@dataclass(frozen=True)
class Dataset:
    """All samples of a data set. Readers list them split by split, in alphabetical order."""

    pictures: Pictures
    #: Class numbers as (n,), or multi-hot rows as (n, classes).
    labels: np.ndarray
    class_names: list[str]
    #: The split that each sample came with, from `ROLES`. In undivided data, all are "train".
    given: np.ndarray
    #: The patient, video or the like that each sample belongs to, or "" if that is not known.
    groups: np.ndarray
    layout: Layout = field(default_factory=Layout)
    #: The number of samples that are not among these, by their reason in `REASONS`.
    left_out: Counter[str] = field(default_factory=Counter)
    #: The files and folders that were found and are not used.
    ignored: tuple[str, ...] = ()
    #: What else a user must know about how the samples were made, as sentences.
    notes: tuple[str, ...] = ()
    #: What samples without a file were called before some were taken from among them.
    places: np.ndarray | None = None
    #: For segmentation. `labels` then say which classes each mask has.
    masks: "MaskSource | None" = None

    @classmethod
    def from_names(
        cls,
        pictures: Pictures,
        labels: Sequence[Collection[str]],
        splits: Sequence[str],
        groups: Sequence[str],
        more: Iterable[str] = (),
    ) -> "Dataset":
        """Number the classes, given each picture's class names and any classes without pictures.

        A held-out split is left out if it has no labels, or only a stand-in such as "unknown".
        """
        named: dict[str, set[str]] = {split: set() for split in ROLES}
        for split, row in zip(splits, labels, strict=True):
            named[split].update(row)
        known = named["train"]
        blank = [
            split
            for split, own in named.items()
            if known and not own & known and all(map(_NO_LABEL.fullmatch, own))
        ]
        stand_ins = set().union(*(named.pop(split) for split in blank))
        names = sorted((set(more) - stand_ins).union(*named.values()), key=_class_order)

        kept = np.flatnonzero(~np.isin(splits, blank))
        number = {name: i for i, name in enumerate(names)}
        rows = [labels[row] for row in kept.tolist()]
        if all(len(row) == 1 for row in rows):
            encoded = np.array([number[name] for (name,) in rows], "int32")
        else:
            encoded = np.zeros((len(rows), len(names)), "uint8")
            for hot, row in zip(encoded, rows, strict=True):
                hot[[number[name] for name in row]] = 1
        given, own_groups = (np.array(each, str)[kept] for each in (splits, groups))
        dataset = cls(pictures.take(kept), encoded, names, given, own_groups)
        return dataset.counting(unlabelled=len(labels) - len(kept))

    @property
    def multi_label(self) -> bool:
        return self.labels.ndim == 2

    @cached_property
    def group_names(self) -> np.ndarray:
        """The `groups`, in which 7 and a data frame's 7.0 are one."""
        names, rows = np.unique(self.groups, return_inverse=True)
        return np.array([re.sub(r"^(\d+)[.,]0+$", r"\1", x) for x in names.tolist()], str)[rows]

    @property
    def splits(self) -> dict[str, "Dataset"]:
        """The samples of each split that the data came with."""
        return {str(s): self.take(np.flatnonzero(self.given == s)) for s in np.unique(self.given)}

    def take(self, rows: np.ndarray) -> "Dataset":
        """Return the samples at the ascending positions `rows`."""
        masks = self.masks and self.masks.take(rows)
        columns = {name: getattr(self, name)[rows] for name in ("labels", "given", "groups")}
        columns["places"] = None if self.pictures.names else self.origins[rows, 0]
        return replace(self, pictures=self.pictures.take(rows), masks=masks, **columns)

    def counting(self, **left_out: int) -> "Dataset":
        """Return this data set, with more samples counted as left out."""
        return replace(self, left_out=self.left_out + Counter(left_out))

    def with_classes(self, names: Sequence[str]) -> "Dataset":
        """Number the classes as in `names`, and leave out single-label samples of other classes."""
        number = {name: i for i, name in enumerate(names)}
        new = np.array([number.get(name, -1) for name in self.class_names], "int32")
        if self.multi_label:
            hot = np.zeros((len(self.labels), len(names)), "uint8")
            hot[:, new[new >= 0]] = self.labels[:, new >= 0]
            return replace(self, labels=hot, class_names=list(names))
        labels = new[self.labels]
        kept = replace(self, labels=labels, class_names=list(names)).take(
            np.flatnonzero(labels >= 0)
        )
        return kept.counting(other_classes=int(np.sum(labels < 0)))

    def name_of(self, row: int) -> str:
        """Return a sample's file, or else its place, for a message."""
        return str(self.origins[row, 0])

    @cached_property
    def origins(self) -> np.ndarray:
        """Each sample's file, or else its place in its split, and its group."""
        places = places_in(self.given) if self.places is None else self.places
        return np.array([self.pictures.names or list(places), self.group_names.tolist()], object).T

    def fingerprint(self) -> str:
        """Return a digest that tells whether two runs read the same samples."""
        texts = (self.class_names, self.given.tolist(), self.groups.tolist())
        content = ascii(texts).encode() + self.labels.astype("<i4").tobytes()
        content += b"".join(self.masks.digests if self.masks else ())
        return hashlib.sha256(content + self.pictures.identity()).hexdigest()


def class_counts(labels: np.ndarray, classes: int) -> np.ndarray:
    """Return the number of samples in each class."""
    return np.bincount(labels, minlength=classes) if labels.ndim == 1 else labels.sum(0, "int64")


def in_words(left_out: Mapping[str, int]) -> str:
    """Describe the counts of `left_out`."""
    return some((f"{n:,} {REASONS[reason]}" for reason, n in left_out.items()), separator="; ")


def _class_order(name: str) -> tuple[float, str]:
    """Sort whole numbers by value, ahead of other names."""
    return (float(name) if name.removeprefix("-").isdecimal() else np.inf, name)


def places_in(given: np.ndarray) -> Iterator[str]:
    """Yield a name for each sample that has no file: its number, and its split if they differ."""
    counters = {split: itertools.count() for split in set(given.tolist())}
    for split in given.tolist():
        yield f"{split + ' ' if len(counters) > 1 else ''}sample {next(counters[split])}"
