"""The one place that decides which samples are trained on, held out and left out.

A group is never parted, and what a model has been trained on is never held out for it.
"""

import hashlib
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

import numpy as np

from keras_capsnet.data.samples import Samples
from keras_capsnet.errors import UserError, some
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.checks import require_distinct, require_trainable
from keras_capsnet.trainer.data.dataset import ROLES, Dataset, class_counts, in_words
from keras_capsnet.trainer.data.groups import TrainedOn, conflicting, find_groups
from keras_capsnet.trainer.data.measured.source import Measurements
from keras_capsnet.trainer.data.preparing import Decoded
from keras_capsnet.utils.text import clean_name

TRAIN, VALIDATION, TEST, LEFT_OUT = range(len(ROLES) + 1)

# A class only trains if a gap around the held-out windows would leave it less than this share.
_FEWEST_KEPT, _DRAWS = 0.1, 10

_ALL_SEEN = (
    "Nothing is left to test on: every picture, a copy of it, or its group has been trained on. "
    "Give new data. If groups only share their names with others, rename them."
)


@dataclass(frozen=True)
class Division:
    """What each sample of a data set is used for."""

    #: A row of roles for each fold, and a last one for the model that is kept.
    roles: np.ndarray
    #: A number for each sample, which it shares with its group and its copies.
    groups: np.ndarray
    #: The number of samples that are not used, by reason.
    left_out: dict[str, int]
    #: Which test samples have been trained on: "none", "unknown", or in an old run "all".
    overlap: str = "none"

    @property
    def is_used(self) -> np.ndarray:
        """Whether each sample is in a split of some model."""
        return np.asarray((self.roles != LEFT_OUT).any(axis=0))

    @property
    def tested(self) -> np.ndarray:
        """The rows of the samples that some model is tested on."""
        return np.flatnonzero((self.roles == TEST).any(axis=0))

    @property
    def folds(self) -> np.ndarray | None:
        """The fold, from 1, that tests each of the `tested` samples, if there are folds."""
        return (
            1 + (self.roles[:, self.tested] == TEST).argmax(axis=0) if self.roles[1:].size else None
        )

    def of_tested(self) -> "Division":
        """Return the division of a data set that has only the `tested` samples."""
        rows = self.tested
        return replace(self, roles=np.full((1, len(rows)), TEST), groups=self.groups[rows])

    def splits(self, samples: Samples, model: int = -1) -> dict[str, Samples]:
        """Return the splits that one fold's model has, or by default the model that is kept."""
        grouped = samples.grouped(self.groups)
        rows = {name: np.flatnonzero(self.roles[model] == i) for i, name in enumerate(ROLES)}
        return {name: grouped.take(own) for name, own in rows.items() if len(own)}

    def test_samples(self, samples: Samples) -> Samples:
        """Return the samples that are `tested`."""
        return samples.grouped(self.groups).take(self.tested)


def divide(dataset: Dataset, decoded: Decoded, selection: DataRecipe, past: TrainedOn) -> Division:
    """Divide data for training a model that has learned from `past` already."""
    pool = _Pool(dataset, decoded)
    pool.is_seen = past.among(dataset, decoded, pool.groups)
    source, groups = dataset.pictures, pool.groups
    if isinstance(source, Measurements) and source.window and not selection.ignore_groups:
        roles = _drawn_apart(pool, source, selection)
    else:
        roles = _drawn(pool, selection)
    for own in roles:
        require_trainable(dataset.labels[own == TRAIN], dataset.class_names, bool(selection.folds))
    return Division(roles, groups, dict(+pool.left_out), past.overlap)


def for_testing(dataset: Dataset, decoded: Decoded) -> Division:
    """Return a test on all of `dataset` that is readable and has a clear label."""
    pool = _Pool(dataset, decoded)
    roles = np.where(pool.roles == LEFT_OUT, LEFT_OUT, TEST)[None]
    return Division(roles, pool.groups, dict(+pool.left_out))


def without(division: Division, is_seen: np.ndarray) -> Division:
    """Leave out the test samples that `is_seen` marks, for all models or in a row for each."""
    dropped = (division.roles == TEST) & is_seen
    roles = np.where(dropped, LEFT_OUT, division.roles).astype("uint8")
    if (dropped.any(axis=1) & ~(roles == TEST).any(axis=1)).any():
        raise UserError(_ALL_SEEN)
    left_out = Counter(division.left_out) + Counter(trained_on=int(dropped.sum()))
    return replace(division, roles=roles, left_out=dict(left_out))


class _Pool:
    """The samples while they are being divided. At first each has the role that it came with."""

    def __init__(self, dataset: Dataset, decoded: Decoded) -> None:
        self.dataset, self.labels = dataset, dataset.labels
        self.groups, self.left_out = find_groups(dataset, decoded), dataset.left_out.copy()
        self.roles = np.array([*map(ROLES.index, dataset.given.tolist())], "uint8")
        self.is_seen, self.only_trains = np.zeros((2, len(self.roles)), bool)
        self.leave_out(~decoded.is_readable, "unreadable")
        require_distinct(dataset, decoded, conflicts := conflicting(dataset, decoded))
        self.leave_out(conflicts, "conflicting_labels")
        if (self.roles == LEFT_OUT).all():
            raise UserError(f"No picture is left. Left out: {in_words(+self.left_out)}.")

    def leave_out(self, chosen: np.ndarray, reason: str) -> None:
        self.left_out[reason] += int(np.sum(chosen & (self.roles != LEFT_OUT)))
        self.roles[chosen] = LEFT_OUT

    def hold_out(
        self, roles: np.ndarray, role: int, share: float, salt: str, by_place: bool = False
    ) -> None:
        """Give `role` to a share of each class's training samples: some, and never its last."""
        rows, names = np.flatnonzero(roles == TRAIN), self.dataset.pictures.names
        if not (share and len(rows)):
            return
        keys = [str(key) for key in (rows if by_place else range(len(rows)))]
        if names and not by_place:
            keys = _keys_of([clean_name(names[i]) for i in rows.tolist()])
        keys = [str(name or key) for name, key in zip(self.dataset.groups[rows], keys, strict=True)]
        order = np.argsort(_lots(keys, salt), kind="stable")
        order = order[~(self.is_seen | self.only_trains)[rows[order]]]
        roles[rows[_held(self.labels[rows], self.groups[rows], order, share)]] = role


def _single_split(pool: _Pool, selection: DataRecipe) -> np.ndarray:
    """Keep the splits that the data came with, and take the others from its training samples."""
    dataset, roles, groups = pool.dataset, pool.roles, pool.groups
    if "train" not in dataset.given:
        raise UserError(f"The data has no training split, only: {some(np.unique(dataset.given))}.")
    _require_whole_groups(dataset)
    for role in (TEST, VALIDATION):
        is_copy = (roles < role) & np.isin(groups, groups[roles == role])
        pool.leave_out(is_copy, "copies_of_held_out")
    pool.leave_out(pool.is_seen & (roles != TRAIN), "trained_on")
    require_trainable(pool.labels[roles == TRAIN], dataset.class_names, left_out=+pool.left_out)

    for role, share in ((TEST, selection.test_split), (VALIDATION, selection.validation_split)):
        if role not in roles:
            pool.hold_out(roles, role, share, f"{selection.split_seed} {ROLES[role]}")
    if TEST in roles or not selection.test_split:
        return roles
    if pool.is_seen.any():
        raise UserError(_ALL_SEEN)
    if pool.only_trains.any():
        raise UserError("No window lies far enough from the others to test on. Lower `window`.")
    if (dataset.groups != "").any():
        raise UserError(
            "No group can be held out for testing, because each has the only pictures of some "
            "class. Add groups. If the column means something else, pass `ignore_groups=True`."
        )
    raise UserError("Too few pictures to hold some out for testing, apart from copies. Add more.")


def _drawn(pool: _Pool, selection: DataRecipe) -> np.ndarray:
    return np.stack(
        _folds(pool, selection) if selection.folds else [_single_split(pool, selection)]
    )


def _drawn_apart(pool: _Pool, source: Measurements, selection: DataRecipe) -> np.ndarray:
    """Draw splits of windows, and leave out those that touch held-out ones.

    If that all but empties a class in each of a few draws, the class and its surroundings only
    train, and we draw again.
    """
    classes = np.unique(_strata(pool.labels), return_inverse=True)[1]
    before, left_out = pool.roles.copy(), pool.left_out.copy()

    def draw(attempt: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the roles, and the windows that would have to train for no class to be emptied."""
        pool.roles, pool.left_out = before.copy(), left_out.copy()
        roles = _drawn(pool, replace(selection, split_seed=selection.split_seed * _DRAWS + attempt))
        for own in roles:
            for role in (TEST, VALIDATION):
                own[(own < role) & source.near(own == role)] = LEFT_OUT
        kept = np.min([np.bincount(classes, own == TRAIN) for own in roles], axis=0)
        is_emptied = (kept < _FEWEST_KEPT * np.bincount(classes, before == TRAIN))[classes]
        return roles, source.near(is_emptied & (before == TRAIN)) & ~pool.only_trains

    while True:
        needs = []
        for roles, needed in map(draw, range(_DRAWS)):
            if not needed.any():
                pool.leave_out((roles == LEFT_OUT).all(axis=0), "too_near")
                return roles
            needs.append(needed)
        pool.only_trains |= min(needs, key=np.sum)
        pool.groups = np.where(pool.only_trains, -1, pool.groups)


def _require_whole_groups(dataset: Dataset) -> None:
    places = set(zip(dataset.group_names.tolist(), dataset.given.tolist(), strict=True))
    counts = Counter(name for name, _ in places if name)
    if torn := sorted(name for name, count in counts.items() if count > 1):
        raise UserError(
            f"These groups have pictures in several splits: {some(map(repr, torn))}. Correct the "
            "splits, or draw new ones with `split_column=none` or `folds`. If the groups may be "
            "parted, pass `ignore_groups=True`."
        )


def _held(labels: np.ndarray, groups: np.ndarray, order: np.ndarray, share: float) -> np.ndarray:
    """Mark the samples to hold out, of those in `order`: whole groups first, then lone samples."""
    _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    is_alone, held = sizes[group_of] == 1, np.zeros(len(labels), bool)
    members = np.split(np.argsort(group_of), np.cumsum(sizes)[:-1]) if not is_alone.all() else []
    total = class_counts(labels, 0)
    grouped, taken = class_counts(labels[~is_alone], len(total)), np.zeros_like(total)
    for group in dict.fromkeys(group_of[order[~is_alone[order]]].tolist()):
        own = class_counts(labels[members[group]], len(total))
        after, before = (np.sum((each - share * grouped) ** 2) for each in (taken + own, taken))
        # A class's first group may be up to three times its share, rather than there being none.
        is_first = ((own > 0) & (taken == 0) & (grouped == total)).any()
        is_wanted = after < before or (is_first and (own <= 3 * share * total).all())
        if is_wanted and (taken + own < total)[own > 0].all():
            taken, held[members[group]] = taken + own, True

    strata, lone = _strata(labels), order[is_alone[order]]
    for stratum, count in zip(*np.unique(strata, return_counts=True), strict=True):
        wanted = min(max(round(share * count), 1), count - 1) - np.sum(strata[held] == stratum)
        held[lone[strata[lone] == stratum][: max(wanted, 0)]] = True
    if labels.ndim == 2:  # A class may also be spread thinly over the strata of others.
        for column in labels.T:
            if column.any() and not column[~held].any():
                held[groups == groups[column.argmax()]] = False
    return held


def _keys_of(names: Sequence[str]) -> list[str]:
    """Drop each name's ending, so that PNG and JPEG are split alike, unless two would be equal."""
    counts = Counter(stems := [str(PurePosixPath(name).with_suffix("")) for name in names])
    return [stem if counts[stem] == 1 else name for stem, name in zip(stems, names, strict=True)]


def _lots(keys: Sequence[object], salt: str) -> np.ndarray:
    """Draw a lot for each key. Unlike a shuffle, adding samples then moves few of the others."""
    return np.array([hashlib.sha256(f"{salt} {key!a}".encode()).digest() for key in keys], "S32")


def _strata(labels: np.ndarray) -> np.ndarray:
    """Return each sample's class or, if it may have several, the rarest of them."""
    if labels.ndim == 1:
        return labels
    order = np.argsort(labels.sum(axis=0), kind="stable")
    return np.where(labels.any(axis=1), order[labels[:, order].argmax(axis=1)], -1)


def _folds(pool: _Pool, selection: DataRecipe) -> list[np.ndarray]:
    """Test each new sample once, whatever split it came with. The last model has no test."""
    is_used, seed = pool.roles != LEFT_OUT, selection.split_seed
    if not len(rows := np.flatnonzero(is_used & ~pool.is_seen)):
        raise UserError(_ALL_SEEN)
    rows = rows[~pool.only_trains[rows]]
    pool.left_out["trained_on"] += int(np.sum(is_used & pool.is_seen))
    fold_of = np.full(len(is_used), -1)
    fold_of[rows] = _fold_of(pool.labels[rows], pool.groups[rows], selection.folds, seed)
    found = []
    for fold in range(selection.folds + 1):
        found.append(
            np.select([~is_used, fold_of == fold], [LEFT_OUT, TEST], TRAIN).astype("uint8")
        )
        salt = f"{seed} validation {fold}"
        pool.hold_out(found[-1], VALIDATION, selection.validation_split, salt, by_place=True)
    return found


def _fold_of(labels: np.ndarray, groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    splitter, lots = StratifiedKFold(count, shuffle=True, random_state=seed), None
    if len(np.unique(groups)) < len(groups):
        splitter = StratifiedGroupKFold(count)  # Its shuffling upsets the strata in some releases.
        lots = np.unique(_lots(groups.tolist(), str(seed)), return_inverse=True)[1]
    fold_of = np.full(len(labels), -1)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")
            for fold, (_, test) in enumerate(splitter.split(labels, _strata(labels), lots)):
                fold_of[test] = fold
    except ValueError:  # There are more folds than samples in any class.
        fold_of[:] = -1
    if set(fold_of) != set(range(count)):
        raise UserError(f"There are too few pictures, or groups, for {count} folds. Lower `folds`.")
    return fold_of
