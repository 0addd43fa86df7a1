"""Which samples belong together, and which of them a model has already been trained on."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import sparse

from keras_capsnet.data.samples import digests_of
from keras_capsnet.trainer.data.duplicates import Marks, originals, source_stem
from keras_capsnet.trainer.data.inputs import inputs_of
from keras_capsnet.trainer.data.loader import Dataset
from keras_capsnet.trainer.data.manifest import (
    SPLITS,
    Manifest,
    group_key,
    plain_group,
)
from keras_capsnet.trainer.data.overlaps import ends_of, holding, in_series, overlapping
from keras_capsnet.trainer.data.sources.identifiers import names_within

NO_PAIRS = np.zeros((2, 0), int)

# A cluster with more of a class than this cannot be held out, and leaves too little to test on.
_MOST_OF_A_CLASS = 0.6


def find_clusters(dataset: Dataset, ignore_groups: bool = False) -> np.ndarray:
    """Return a number for each sample, which it shares with its group and all its duplicates."""
    manifest = dataset.manifest
    marks = dataset.marks
    labels, _ = pd.factorize(manifest["label"])
    links = [
        _links(manifest.groups, manifest.groups != ""),
        _links(marks.digests),
    ]
    inputs = inputs_of(manifest)
    if not (ignore_groups and inputs.has_relatives):
        links.append(inputs.near_duplicates(marks, labels))
    if _has_file_names(manifest):
        named = zip(labels, originals(manifest["name"].tolist()), strict=True)
        links.append(_links(np.array([f"{label} {original}" for label, original in named])))
    return _components(np.concatenate(links, axis=1), len(manifest))


def neighbours(dataset: Dataset) -> np.ndarray:
    """Return pairs of rows, as (2, pairs), that were cut from one recording, image or stack."""
    manifest = dataset.manifest
    if manifest.shared("window"):  # We have cut those, and know where each lies.
        return NO_PAIRS
    pairs = overlapping(dataset.traces)
    if any(manifest["group"]) or manifest.is_split:
        return pairs
    return np.concatenate([pairs, in_series(manifest, dataset.traces)], axis=1)


def merged(clusters: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return the clusters, with those of each pair of rows made one."""
    return np.asarray(_components(clusters[pairs], clusters.max() + 1)[clusters])


def in_blocks(
    clusters: np.ndarray, pairs: np.ndarray, labels: np.ndarray, given: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Cut the chains of neighbours that no split could keep whole, and those that `given` parts.

    Return the pairs that are left, and which samples make the gaps between the blocks.
    """
    chains = merged(clusters, pairs)
    blocks = pd.Index(SPLITS[::-1]).get_indexer(given)  # Training gives way to the others.
    shares = pd.Series(chains).groupby(labels).value_counts(normalize=True)
    graph = sparse.coo_array((np.ones(pairs.shape[1]), tuple(clusters[pairs])), (len(chains),) * 2)
    places = np.argsort(sparse.csgraph.reverse_cuthill_mckee((graph + graph.T).tocsr(), True))
    for chain in shares[shares > _MOST_OF_A_CLASS].index.unique(level=1):
        rows = np.flatnonzero((chains == chain) & (given == "train"))
        along, order = np.unique(places[clusters[rows]], return_inverse=True)
        reach = np.isin(pairs[0], rows).sum() / max(len(rows), 1)
        count = np.clip(len(along) // max(6 * reach, 6), 3, 10).astype(int)
        blocks[rows] += order * count // max(len(along), 1)
    first, second = blocks[pairs]
    is_gap = np.isin(range(len(blocks)), np.where(first > second, *pairs)[first != second])
    return pairs[:, ~is_gap[pairs].any(axis=0)], is_gap


def conflicting(dataset: Dataset) -> np.ndarray:
    """Mark the samples that are stored again, value for value, under other labels."""
    labels, _ = pd.factorize(dataset.manifest["label"])
    digests = dataset.marks.digests
    first, second = _links(digests)
    return np.isin(digests, digests[first[labels[first] != labels[second]]])


@dataclass(frozen=True)
class TrainedOn:
    """What a model has learned from, in a form by which those samples can be recognised."""

    #: A digest of each sample at the model's size.
    inputs: np.ndarray = field(default_factory=lambda: digests_of([]))
    marks: Marks = field(default_factory=lambda: Marks.joined([]))
    #: A digest of the name of each group, of each file as its augmented duplicates keep it, and
    #: of the ends of each sample.
    groups: np.ndarray = field(default_factory=lambda: digests_of([]))
    #: Whether it is known to have learned from nothing else.
    is_complete: bool = True

    @classmethod
    def of(cls, dataset: Dataset, chosen: np.ndarray) -> "TrainedOn":
        manifest = dataset.manifest
        rows = np.flatnonzero(chosen)
        names = [_group_digests(manifest, map(group_key, set(manifest.groups[chosen]) - {""}))]
        if _has_file_names(manifest):
            as_any, as_duplicate, is_duplicate = _stem_digests(manifest)
            names += [as_any[chosen], as_duplicate[chosen & is_duplicate]]
        names.append(ends_of([dataset.traces[row] for row in rows.tolist()]))
        groups = np.unique(np.concatenate(names))
        return cls(dataset.samples.take(rows).digests(), dataset.marks.take(rows), groups)

    @property
    def overlap(self) -> str:
        """What is known of a test from which these samples have been left out."""
        return "none" if self.is_complete else "unknown"

    def plus(self, other: "TrainedOn") -> "TrainedOn":
        marks = Marks.joined([self.marks, other.marks])
        _, distinct = np.unique(marks.digests, return_index=True)
        return TrainedOn(
            np.union1d(self.inputs, other.inputs),
            marks.take(np.sort(distinct)),
            np.union1d(self.groups, other.groups),
            self.is_complete and other.is_complete,
        )

    def among(self, dataset: Dataset, clusters: np.ndarray) -> np.ndarray:
        """Mark the samples that were trained on, their duplicates, and their `clusters`."""
        manifest = dataset.manifest
        if not len(self.inputs):
            return np.zeros(len(manifest), bool)
        seen = np.isin(dataset.samples.digests(), self.inputs)
        seen |= np.isin(dataset.marks.digests, self.inputs)
        seen |= self._in_its_groups(manifest) | holding(dataset.traces, self.groups)
        if _has_file_names(manifest):  # Two files are one only if either is named as a duplicate.
            as_any, as_duplicate, is_duplicate = _stem_digests(manifest)
            seen |= np.isin(np.where(is_duplicate, as_any, as_duplicate), self.groups)
        if stored := len(self.marks.digests):
            marks = Marks.joined([self.marks, dataset.marks])
            similar = inputs_of(manifest).near_duplicates(marks)
            links = np.concatenate([similar, _links(marks.digests)], axis=1)
            duplicates = _components(links, len(marks.digests))
            seen |= np.isin(duplicates[stored:], duplicates[:stored])
        return np.isin(clusters, clusters[seen])

    def _in_its_groups(self, manifest: Manifest) -> np.ndarray:
        """New data may be too little to show its groups, so any part of a path may name one."""
        names = [{plain_group(group)} if group else set() for group in manifest["group"]]
        if _has_file_names(manifest):
            names = [own or names_within(x) for own, x in zip(names, manifest["name"], strict=True)]
        distinct = list(set().union(*names))
        is_known = np.isin(_group_digests(manifest, map(group_key, distinct)), self.groups)
        is_known |= np.isin(_group_digests(manifest, distinct), self.groups)  # As in run format 3.
        known = set(itertools.compress(distinct, is_known))
        return np.array([not known.isdisjoint(own) for own in names])


def _has_file_names(manifest: Manifest) -> bool:
    return bool(manifest.shared("row") < 0)


def _group_digests(manifest: Manifest, names: Iterable[str]) -> np.ndarray:
    """Patient 7 of one data set is not patient 7 of another, so the classes are part of a name."""
    classes = sorted(manifest.classes)
    return digests_of([ascii((classes, str(name))).encode() for name in names])


def _stem_digests(manifest: Manifest) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a digest of each file's stem and labels, one for it as a duplicate, and if it is."""
    stems, is_duplicate = zip(*map(source_stem, manifest["name"]), strict=True)
    classes = np.array(manifest.classes)
    labels = (classes[y > 0 if y.ndim else [y]].tolist() for y in manifest.labels)
    keys = [ascii(key).encode() for key in zip(stems, labels, strict=True)]
    return digests_of(keys), digests_of([b"copy " + key for key in keys]), np.array(is_duplicate)


def _links(keys: np.ndarray, chosen: np.ndarray | None = None) -> np.ndarray:
    """Return pairs of rows, as (2, pairs), that link each chosen row to the next with its key."""
    rows = np.arange(len(keys)) if chosen is None else np.flatnonzero(chosen)
    rows = rows[np.argsort(keys[rows], kind="stable")]
    pairs = np.stack([rows[:-1], rows[1:]])
    return pairs[:, keys[pairs[0]] == keys[pairs[1]]]


def _components(pairs: np.ndarray, count: int) -> np.ndarray:
    links = sparse.coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (count, count))
    return np.asarray(sparse.csgraph.connected_components(links, directed=False)[1])
