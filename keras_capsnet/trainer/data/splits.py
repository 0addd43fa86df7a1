"""The one place that decides which samples are trained on, held out and left out.

A cluster is never parted, and what a model has been trained on is never held out for it.
"""

from collections import Counter
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from keras_capsnet.errors import UserError, some
from keras_capsnet.recipe.parts import DataRecipe
from keras_capsnet.trainer.data import sampling
from keras_capsnet.trainer.data.checks import require_distinct, require_trainable
from keras_capsnet.trainer.data.groups import (
    NO_PAIRS,
    TrainedOn,
    conflicting,
    find_clusters,
    in_blocks,
    merged,
    neighbours,
)
from keras_capsnet.trainer.data.inputs import inputs_of
from keras_capsnet.trainer.data.inputs.windows import near
from keras_capsnet.trainer.data.loader import Dataset
from keras_capsnet.trainer.data.manifest import Manifest, describe_left_out
from keras_capsnet.utils.text import clean_name

# A class only trains if a gap around the held-out windows would leave it less than this share.
_FEWEST_KEPT, _DRAWS = 0.1, 10

_MOST_LOST = 0.2

# Each held-out split, and the splits that must give way to it.
_GIVE_WAY = {"test": ("train", "validation"), "validation": ("train",)}

_ALL_SEEN = (
    "Nothing is left to test on: every sample, a duplicate of it, or its group has been trained "
    "on. Give new data. If groups only share their names with others, rename them."
)


def split(dataset: Dataset, selection: DataRecipe, past: TrainedOn) -> Manifest:
    """Split data for training a model that has learned from `past` already."""
    clusters = find_clusters(dataset, selection.ignore_groups)
    pairs = NO_PAIRS if selection.ignore_groups else neighbours(dataset)
    is_seen = past.among(dataset, merged(clusters, pairs))
    manifest = replace(dataset.manifest, overlap=past.overlap)
    if manifest.is_split:
        manifest = _followed(manifest.assign(cluster=merged(clusters, pairs)), selection, is_seen)
    else:
        manifest, is_gap = _with_neighbours(dataset, manifest, clusters, pairs, selection)
        draft = _Draft(manifest, is_seen)
        draft.leave_out(_conflicts(dataset), "conflicting_labels")
        draft.leave_out(is_gap, "too_near")
        keeps_apart = manifest.shared("window") and not selection.ignore_groups
        manifest = (_drawn_apart if keeps_apart else _drawn)(draft, selection).finish()
    for fold in range(manifest.folds + 1):
        labels = manifest.labels[manifest.splits(fold) == "train"]
        require_trainable(labels, manifest.classes, in_folds=bool(manifest.folds))
    return manifest


def for_testing(dataset: Dataset) -> Manifest:
    """Return a test on all of `dataset` that has a clear label."""
    clusters = merged(find_clusters(dataset), neighbours(dataset))
    manifest = dataset.manifest.assign(cluster=clusters, split="test", fold=0)
    return manifest.leave_out(_conflicts(dataset), "conflicting_labels")


def without_seen(manifest: Manifest, is_seen: np.ndarray) -> Manifest:
    """Hold out none of the samples that `is_seen` marks. With folds, they still train."""
    if not manifest.folds:
        is_held_out = np.isin(manifest["split"], list(_GIVE_WAY))
        remaining = manifest.leave_out(is_seen & is_held_out, "trained_on")
    else:
        columns = {name: np.where(is_seen, "train", x) for name, x in manifest.all_splits().items()}
        reasons = np.where(is_seen, "trained_on", manifest["not_tested"])
        remaining = manifest.assign(fold=manifest["fold"] * ~is_seen, not_tested=reasons, **columns)
    if not all("test" in remaining.splits(fold) for fold in range(1, manifest.folds + 1) or [0]):
        raise UserError(_ALL_SEEN)
    return remaining


def _with_neighbours(
    dataset: Dataset, manifest: Manifest, clusters: np.ndarray, pairs: np.ndarray, flags: DataRecipe
) -> tuple[Manifest, np.ndarray]:
    """Make groups of the samples that `pairs` link. Return also those that keep two apart."""
    if not pairs.size:
        return manifest.assign(cluster=clusters), np.zeros(len(manifest), bool)
    given = np.full(len(manifest), "train") if flags.folds else manifest["given"]
    pairs, is_gap = in_blocks(clusters, pairs, sampling.strata(manifest.labels), given)
    clusters = merged(clusters, pairs)
    # A group is named by its values, since new data often has the names of old data.
    digests = pd.Series(dataset.marks.digests).groupby(clusters).transform("min")
    is_new = np.isin(range(len(manifest)), pairs) & (manifest["group"] == "")
    groups = np.where(is_new, digests.map("neighbours {:x}".format), manifest["group"])
    grouped_by = " or ".join(filter(None, [manifest.grouped_by, "much of their content"]))
    return replace(manifest.assign(cluster=clusters, group=groups), grouped_by=grouped_by), is_gap


def _conflicts(dataset: Dataset) -> np.ndarray:
    conflicts = conflicting(dataset)
    require_distinct(dataset, conflicts)
    if conflicts.all():
        left_out = dataset.manifest.leave_out(conflicts, "conflicting_labels").left_out
        raise UserError(f"No sample is left. Left out: {describe_left_out(left_out)}.")
    return conflicts


def _followed(manifest: Manifest, selection: DataRecipe, is_seen: np.ndarray) -> Manifest:
    """Return the splits that a user's manifest has, unless they leak."""
    for splits in manifest.all_splits().values():
        _require_whole_groups(manifest, splits)
        for held_out, others in _GIVE_WAY.items():
            is_held_out = splits == held_out
            clusters = manifest["cluster"]
            is_close = np.isin(clusters, clusters[is_held_out])
            if not selection.ignore_groups:
                is_close |= near(manifest, is_held_out)
            leaks = manifest["name"][is_close & np.isin(splits, others)]
            if len(leaks):
                raise UserError(
                    f"The manifest's split leaks. These duplicate or overlap samples of the "
                    f"{held_out} split: {some(leaks, 5)}. Move them, or fill in their left_out."
                )
    return without_seen(manifest, is_seen)


class _Draft:
    """Splits while they are being drawn. At first each sample has the split that it came with."""

    def __init__(self, manifest: Manifest, is_seen: np.ndarray) -> None:
        self.manifest, self.is_seen = manifest, is_seen
        self.labels, self.clusters = manifest.labels, manifest["cluster"]
        self.only_trains = np.zeros(len(manifest), bool)
        self.left_out = np.full(len(manifest), "", object)
        #: The splits of the model that is kept, and then those of each fold's.
        self.splits = manifest["given"].astype("U10")[None]

    def leave_out(self, chosen: np.ndarray, reason: str) -> None:
        self.left_out = np.where(chosen & (self.left_out == ""), reason, self.left_out)
        self.splits = np.where(chosen, "", self.splits)

    def hold_out(self, fold: int, name: str, share: float, salt: str, keys: Any = None) -> None:
        """Move a share of one model's training samples into the split `name`.

        A sample's lot depends on its group or its name. `keys` may stand in for the names.
        """
        rows = np.flatnonzero(self.splits[fold] == "train")
        if not (share and len(rows)):
            return
        keys = _keys(self.manifest, rows) if keys is None else keys[rows]
        groups = self.manifest["group"][rows]
        keys = [str(group or key) for group, key in zip(groups, keys, strict=True)]
        order = np.argsort(sampling.lots(keys, salt), kind="stable")
        order = order[~(self.is_seen | self.only_trains)[rows[order]]]
        held = sampling.hold_out(self.labels[rows], self.clusters[rows], order, share)
        self.splits[fold, rows[held]] = name

    def finish(self) -> Manifest:
        manifest = self.manifest.with_splits(self.splits)
        if manifest.folds:
            manifest = manifest.assign(not_tested=np.where(self.is_seen, "trained_on", ""))
        return manifest.assign(left_out=self.left_out)


def _keys(manifest: Manifest, rows: np.ndarray) -> Sequence[object]:
    """Drop each name's ending, so that PNG and JPEG are split alike, unless two would be equal."""
    if manifest.shared("row") >= 0 and not manifest.shared("window"):
        return range(len(rows))
    names = [clean_name(name) for name in manifest["name"][rows]]
    stems = [str(PurePosixPath(name).with_suffix("")) for name in names]
    counts = Counter(stems)
    return [stem if counts[stem] == 1 else name for stem, name in zip(stems, names, strict=True)]


def _drawn(draft: _Draft, selection: DataRecipe) -> _Draft:
    draft = copy(draft)
    draft.splits = draft.splits.copy()
    if selection.folds:
        _draw_folds(draft, selection)
    else:
        _draw_one_split(draft, selection)
    return draft


def _draw_one_split(draft: _Draft, selection: DataRecipe) -> None:
    """Keep the splits that the data came with, and take the others from its training samples."""
    manifest = draft.manifest
    clusters = draft.clusters
    if "train" not in manifest["given"]:
        raise UserError(
            f"The data has no training split, only: {some(np.unique(manifest['given']))}."
        )
    is_held_out = np.isin(clusters, clusters[manifest["given"] != "train"])
    # A few training samples give way to a group that we found. A declared one must be corrected.
    if not manifest.grouped_by or is_held_out[manifest["given"] == "train"].mean() > _MOST_LOST:
        _require_whole_groups(manifest, manifest["given"])
    for held_out, others in _GIVE_WAY.items():
        is_duplicate = np.isin(clusters, clusters[draft.splits[0] == held_out])
        draft.leave_out(is_duplicate & np.isin(draft.splits[0], others), "copies_of_held_out")
    draft.leave_out(draft.is_seen & (draft.splits[0] != "train"), "trained_on")
    remaining = draft.finish()
    labels = remaining.labels[remaining["split"] == "train"]
    require_trainable(labels, manifest.classes, left_out=remaining.left_out)

    for name, share in (("test", selection.test_split), ("validation", selection.validation_split)):
        if name not in draft.splits[0]:
            draft.hold_out(0, name, share, f"{selection.split_seed} {name}")
    if selection.test_split and "test" not in draft.splits[0]:
        raise UserError(_why_no_test(draft))


def _why_no_test(draft: _Draft) -> str:
    if draft.is_seen.any():
        return _ALL_SEEN
    if draft.only_trains.any():
        return "No window lies far enough from the others to test on. Lower `window`."
    if any(draft.manifest["group"]):
        return (
            f"No group can be held out for testing: {some(np.unique(draft.manifest.groups), 6)}. "
            "Each has all or most of the samples of some "
            "class. Add groups. If these are no subjects or the like, pass `ignore_groups=True`."
        )
    if inputs_of(draft.manifest).has_relatives:
        return (
            "Too few samples are unrelated to hold some out for testing. Add more. If they are "
            "variants of one, and the test is to be on other variants, pass `ignore_groups=True`."
        )
    return "Too few samples to hold some out for testing, apart from duplicates. Add more."


def _draw_folds(draft: _Draft, selection: DataRecipe) -> None:
    """Test each new sample once, whatever split it came with. The kept model has no test."""
    count = selection.folds
    seed = selection.split_seed
    manifest = draft.manifest
    is_used = draft.left_out == ""
    if draft.is_seen[is_used].all():
        raise UserError(_ALL_SEEN)
    rows = np.flatnonzero(is_used & ~draft.is_seen & ~draft.only_trains)
    folds = np.zeros(len(manifest), int)
    if manifest.folds:  # The data has declared them.
        _require_whole_groups(manifest, manifest["fold"])
        folds[rows] = manifest["fold"][rows]
    else:
        folds[rows] = sampling.assign_folds(draft.labels[rows], draft.clusters[rows], count, seed)

    draft.splits = np.tile(np.where(is_used, "train", "").astype("U10"), (count + 1, 1))
    for fold in range(1, count + 1):
        # Declared folds may part duplicates, which that fold's model must not train on.
        draft.splits[fold, np.isin(draft.clusters, draft.clusters[folds == fold])] = ""
        draft.splits[fold, folds == fold] = "test"
    for number, fold in enumerate([*range(1, count + 1), 0]):
        salt = f"{seed} validation {number}"
        places = np.arange(len(manifest))
        draft.hold_out(fold, "validation", selection.validation_split, salt, places)


def _drawn_apart(draft: _Draft, selection: DataRecipe) -> _Draft:
    """Draw splits of windows, and leave out those that touch held-out ones.

    If that all but empties a class in each of a few draws, the class and its surroundings only
    train, and we draw again.
    """
    manifest = draft.manifest
    may_train = draft.splits[0] == "train"
    _, classes = np.unique(sampling.strata(draft.labels), return_inverse=True)
    fewest = _FEWEST_KEPT * np.bincount(classes, may_train)
    while True:
        needs = []
        for attempt in range(_DRAWS):
            seed = selection.split_seed * _DRAWS + attempt
            drawn = _drawn(draft, replace(selection, split_seed=seed))
            for splits in drawn.splits:
                for held_out, others in _GIVE_WAY.items():
                    splits[np.isin(splits, others) & near(manifest, splits == held_out)] = ""
            kept = np.min([np.bincount(classes, each == "train") for each in drawn.splits], axis=0)
            is_emptied = (kept < fewest)[classes]
            needs.append(near(manifest, is_emptied & may_train) & ~draft.only_trains)
            if not needs[-1].any():
                drawn.leave_out((drawn.splits == "").all(axis=0), "too_near")
                return drawn
        draft.only_trains |= min(needs, key=np.sum)
        draft.clusters = np.where(draft.only_trains, -1, draft.clusters)


def _require_whole_groups(manifest: Manifest, splits: np.ndarray) -> None:
    places = set(zip(manifest.groups, splits.tolist(), strict=True))
    counts = Counter(group for group, split in places if group and split)
    if torn := sorted(group for group, count in counts.items() if count > 1):
        is_stated = manifest.is_split or manifest.folds
        anew = "draw new ones with `folds` or, if they are in a table, `split_column=none`"
        how = "clear them" if is_stated else anew
        source = f" They come from {manifest.grouped_by}." if manifest.grouped_by else ""
        raise UserError(
            f"These groups have samples in several splits: {some(map(repr, torn))}.{source} "
            f"Correct the splits, or {how}. If the groups may be parted, pass `ignore_groups=True`."
        )
