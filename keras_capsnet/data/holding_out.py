"""Which samples are held out: for a split, or for each fold. A group always stays together."""

import hashlib
import warnings
from collections.abc import Iterable, Sequence

import numpy as np

from keras_capsnet.data.dataset import class_counts
from keras_capsnet.data.samples import Samples
from keras_capsnet.errors import UserError, some
from keras_capsnet.settings import Settings

#: `fold_roles` numbers the splits in this order.
ROLES = ("train", "validation", "test")


def to_hold_out(
    labels: np.ndarray, groups: np.ndarray | None, keys: Sequence[str], share: float, salt: str
) -> np.ndarray:
    """Mark `share` of each class: at least one sample, and never its last. `keys` name them."""
    strata = _strata(labels)
    if groups is not None:
        return _held_out_groups(labels, groups, share, salt)
    held, lots = np.zeros(len(strata), bool), _lots(keys, salt)
    for stratum in np.unique(strata):
        rows = sorted(np.flatnonzero(strata == stratum), key=lots.__getitem__)
        held[rows[: min(max(round(share * len(rows)), 1), len(rows) - 1)]] = True
    if labels.ndim == 2:  # A class may also be spread thinly over the strata of others.
        for column in labels.T:
            if column.any() and not column[~held].any():
                held[column.argmax()] = False
    return held


def _held_out_groups(labels: np.ndarray, groups: np.ndarray, share: float, salt: str) -> np.ndarray:
    """Take groups in a drawn order, each if it brings the classes nearer to their share."""
    names, member_of = np.unique(groups, return_inverse=True)
    members = np.split(np.argsort(member_of), np.cumsum(np.bincount(member_of))[:-1])
    total = class_counts(labels, 0)
    taken, held = np.zeros_like(total), np.zeros(len(labels), bool)
    for _, group in sorted(zip(_lots(names.tolist(), salt), range(len(names)), strict=True)):
        own = class_counts(labels[members[group]], len(total))
        distances = [np.sum((each - share * total) ** 2) for each in (taken + own, taken)]
        # A class's first group may be up to three times its share, rather than there being none.
        is_first = ((own > 0) & (taken == 0)).any() and (own <= 3 * share * total).all()
        is_wanted = distances[0] < distances[1] or is_first
        if is_wanted and (taken + own < total)[own > 0].all():
            taken, held[members[group]] = taken + own, True
    return held


def _lots(keys: Iterable[str], salt: str) -> list[bytes]:
    """Draw a lot for each key.

    Unlike a shuffle, this leaves most samples in their split when others are added, and is the
    same in every release of NumPy. Stored runs depend on it.
    """
    return [hashlib.sha256(f"{salt} {key!a}".encode()).digest() for key in keys]


def _strata(labels: np.ndarray) -> np.ndarray:
    """Return each sample's class or, if it may have several, the rarest of them."""
    if labels.ndim == 1:
        return labels
    order = np.argsort(labels.sum(axis=0), kind="stable")
    return np.where(labels.any(axis=1), order[labels[:, order].argmax(axis=1)], -1)


def fold_roles(samples: Samples, settings: Settings, class_names: Sequence[str]) -> np.ndarray:
    """Return each sample's role in each fold, and in a last row for the model that is kept."""
    labels, groups, seed = samples.labels, samples.groups, settings.split_seed
    fold_of = _folds(labels, groups, settings.folds, seed)
    roles = np.zeros((settings.folds + 1, len(labels)), "uint8")
    for fold, own in enumerate(roles):
        rest = np.flatnonzero(fold_of != fold)
        own[fold_of == fold] = ROLES.index("test")
        if share := settings.validation_split:
            keys, their_groups = list(map(str, rest)), None if groups is None else groups[rest]
            held = to_hold_out(labels[rest], their_groups, keys, share, f"{seed} validation {fold}")
            own[rest[held]] = ROLES.index("validation")
        counts = class_counts(labels[own == 0], len(class_names))
        if lone := [repr(name) for name, n in zip(class_names, counts, strict=True) if n == 0]:
            raise UserError(
                f"For `folds`, each class needs two pictures or more, from different groups if "
                f"there are any. These have not: {some(lone)}."
            )
        if settings.needs_validation and ROLES.index("validation") not in own:
            raise UserError("A fold has no validation samples: raise `validation_split`.")
    return roles


def _folds(labels: np.ndarray, groups: np.ndarray | None, count: int, seed: int) -> np.ndarray:
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    splitter = StratifiedKFold(count, shuffle=True, random_state=seed)
    if groups is not None:  # Its own shuffling upsets the strata in some releases.
        splitter = StratifiedGroupKFold(count)
        groups = np.array([lot.hex() for lot in _lots(groups.tolist(), str(seed))])
    fold_of = np.full(len(labels), -1)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")
            for fold, (_, test) in enumerate(splitter.split(labels, _strata(labels), groups)):
                fold_of[test] = fold
    except ValueError:  # There are more folds than samples in any class.
        fold_of[:] = -1
    if set(fold_of) != set(range(count)):
        raise UserError(f"There are too few pictures, or groups, for {count} folds. Lower `folds`.")
    return fold_of
