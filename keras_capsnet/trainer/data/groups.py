"""Which samples belong together, and which of them a model has already been trained on."""

from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from keras_capsnet.data.samples import digests_of
from keras_capsnet.trainer.data.dataset import Dataset, class_counts
from keras_capsnet.trainer.data.duplicates import Marks, near_copies, originals, source_stem
from keras_capsnet.trainer.data.preparing import Decoded


def find_groups(dataset: Dataset, decoded: Decoded) -> np.ndarray:
    """Return a number for each sample, which it shares with its named group and all its copies.

    Pictures that are not equal are copies only if their labels agree. Otherwise the difference
    between them, however small, may be just what the labels are about.
    """
    labels, readable = _kinds(dataset.labels), decoded.is_readable
    a, b = near = near_copies(decoded.marks, np.median(class_counts(dataset.labels, 1)))
    named = zip(labels, originals(dataset.pictures.names), strict=False)  # Arrays have no names.
    links = [
        _sharing(dataset.group_names, dataset.groups != ""),
        _sharing(decoded.marks.digests, readable),
        _sharing(np.array([f"{label} {original}" for label, original in named])),
        near[:, labels[a] == labels[b]],
    ]
    return _components(np.concatenate(links, axis=1), len(labels))


def conflicting(dataset: Dataset, decoded: Decoded) -> np.ndarray:
    """Mark the pictures that are stored again, pixel for pixel, under other labels."""
    labels, digests = _kinds(dataset.labels), decoded.marks.digests
    a, b = _sharing(digests, decoded.is_readable)
    return np.isin(digests, digests[a[labels[a] != labels[b]]]) & decoded.is_readable


@dataclass(frozen=True)
class TrainedOn:
    """What a model has learned from, in a form by which those samples can be recognised."""

    #: A digest of each picture at the model's size.
    inputs: np.ndarray = field(default_factory=lambda: digests_of([]))
    marks: Marks = field(default_factory=lambda: Marks.joined([]))
    #: A digest of the name of each group, and of each file as its augmented copies keep it.
    groups: np.ndarray = field(default_factory=lambda: digests_of([]))
    #: Whether it is known to have learned from nothing else.
    is_complete: bool = True

    @classmethod
    def of(cls, dataset: Dataset, decoded: Decoded, rows: np.ndarray) -> "TrainedOn":
        named = rows[dataset.groups[rows] != ""]
        names = [_group_digests(dataset)[named]]
        if dataset.pictures.names:
            as_any, as_copy, is_copy = _stem_digests(dataset)
            names += [as_any[rows], as_copy[rows[is_copy[rows]]]]
        groups = np.unique(np.concatenate(names))
        return cls(decoded.samples.take(rows).digests(), decoded.marks.take(rows), groups)

    @property
    def overlap(self) -> str:
        """What is known of a test from which these samples have been left out."""
        return "none" if self.is_complete else "unknown"

    def plus(self, other: "TrainedOn") -> "TrainedOn":
        marks = Marks.joined([self.marks, other.marks])
        return TrainedOn(
            np.union1d(self.inputs, other.inputs),
            marks.take(np.sort(np.unique(marks.digests, return_index=True)[1])),
            np.union1d(self.groups, other.groups),
            self.is_complete and other.is_complete,
        )

    def among(self, dataset: Dataset, decoded: Decoded, groups: np.ndarray) -> np.ndarray:
        """Mark the samples that were trained on, their copies, and the rest of their `groups`."""
        if not len(self.inputs):
            return np.zeros(len(groups), bool)
        seen = np.isin(decoded.samples.digests(), self.inputs)
        seen |= np.isin(decoded.marks.digests, self.inputs)
        seen |= np.isin(_group_digests(dataset), self.groups)
        if dataset.pictures.names:  # Two files are one picture only if either is named as a copy.
            as_any, as_copy, is_copy = _stem_digests(dataset)
            seen |= np.isin(np.where(is_copy, as_any, as_copy), self.groups)
        if stored := len(self.marks.digests):
            marks = Marks.joined([self.marks, decoded.marks])
            links = np.concatenate([near_copies(marks), _sharing(marks.digests)], axis=1)
            copies = _components(links, len(marks.digests))
            seen |= np.isin(copies[stored:], copies[:stored])
        return np.isin(groups, groups[seen & decoded.is_readable])


def _group_digests(dataset: Dataset) -> np.ndarray:
    """Patient 7 of one data set is not patient 7 of another, so the classes are part of a name."""
    names, rows = np.unique(dataset.group_names, return_inverse=True)
    classes = sorted(dataset.class_names)
    return digests_of([ascii((classes, name)).encode() for name in names.tolist()])[rows]


def _stem_digests(dataset: Dataset) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a digest of each file's stem and labels, one for it as a copy, and if it is one."""
    stems, is_copy = zip(*map(source_stem, dataset.pictures.names), strict=True)
    classes = np.array(dataset.class_names)
    labels = (classes[y > 0 if dataset.multi_label else [y]].tolist() for y in dataset.labels)
    keys = [ascii(key).encode() for key in zip(stems, labels, strict=True)]
    return digests_of(keys), digests_of([b"copy " + key for key in keys]), np.array(is_copy)


def _kinds(labels: np.ndarray) -> np.ndarray:
    """Return a number for each sample, which only samples with the same labels share."""
    return labels if labels.ndim == 1 else np.unique(labels, axis=0, return_inverse=True)[1].ravel()


def _sharing(keys: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
    """Return pairs of rows, as (2, pairs), that link each row that `counts` to the next like it."""
    rows = np.arange(len(keys)) if counts is None else np.flatnonzero(counts)
    rows = rows[np.argsort(keys[rows], kind="stable")]
    pairs = np.stack([rows[:-1], rows[1:]])
    return pairs[:, keys[pairs[0]] == keys[pairs[1]]]


def _components(pairs: np.ndarray, count: int) -> np.ndarray:
    links = sparse.coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (count, count))
    return np.asarray(sparse.csgraph.connected_components(links, directed=False)[1])
