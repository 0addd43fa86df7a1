"""Choosing held-out samples and folds, with each class's share and with whole clusters."""

import hashlib
import warnings
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from keras_capsnet.errors import UserError
from keras_capsnet.trainer.data.manifest import class_counts


def lots(keys: Sequence[object], salt: str) -> np.ndarray:
    """Draw a lot for each key. Unlike a shuffle, adding samples then moves few of the others."""
    return np.array([hashlib.sha256(f"{salt} {key!a}".encode()).digest() for key in keys], "S32")


def strata(labels: np.ndarray) -> np.ndarray:
    """Return each sample's class or, if it may have several, the rarest of them."""
    if labels.ndim == 1:
        return labels
    order = np.argsort(labels.sum(axis=0), kind="stable")
    return np.where(labels.any(axis=1), order[labels[:, order].argmax(axis=1)], -1)


def hold_out(
    labels: np.ndarray, clusters: np.ndarray, order: np.ndarray, share: float
) -> np.ndarray:
    """Mark a `share` of each class, of the rows in `order`: whole clusters, then lone samples.

    Each class gives up some of its samples, and never its last.
    """
    _, cluster_of, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    is_alone = sizes[cluster_of] == 1
    held = hold_out_clusters(labels, cluster_of, ~is_alone, order[~is_alone[order]], share)
    stratum_of = strata(labels)
    lone = order[is_alone[order]]
    for stratum, count in zip(*np.unique(stratum_of, return_counts=True), strict=True):
        wanted = min(max(round(share * count), 1), count - 1)
        missing = max(wanted - np.sum(stratum_of[held] == stratum), 0)
        held[lone[stratum_of[lone] == stratum][:missing]] = True
    if labels.ndim == 2:  # A class may also be spread thinly over the strata of others.
        for has_class in labels.T:
            if has_class.any() and not has_class[~held].any():
                held[clusters == clusters[has_class.argmax()]] = False
    return held


def hold_out_clusters(
    labels: np.ndarray, clusters: np.ndarray, chosen: np.ndarray, order: np.ndarray, share: float
) -> np.ndarray:
    """Mark each cluster, in the `order` of rows, that brings us nearer to a share of the chosen."""
    held = np.zeros(len(labels), bool)
    members = pd.Series(clusters[chosen]).groupby(clusters[chosen]).indices
    rows = np.flatnonzero(chosen)
    total = class_counts(labels)
    clustered = class_counts(labels[chosen], len(total))
    taken = np.zeros_like(total)
    for cluster in dict.fromkeys(clusters[order].tolist()):
        own = class_counts(labels[rows[members[cluster]]], len(total))
        before = np.sum((taken - share * clustered) ** 2)
        after = np.sum((taken + own - share * clustered) ** 2)
        # A class's first cluster may be up to three times its share, rather than there being none.
        is_first = ((own > 0) & (taken == 0) & (clustered == total)).any()
        is_wanted = after < before or (is_first and (own <= 3 * share * total).all())
        if is_wanted and (taken + own < total)[own > 0].all():
            taken += own
            held[rows[members[cluster]]] = True
    return held


def assign_folds(labels: np.ndarray, clusters: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Return the fold, from 1, that tests each sample."""
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    splitter = StratifiedKFold(count, shuffle=True, random_state=seed)
    groups = None
    if len(np.unique(clusters)) < len(clusters):
        splitter = StratifiedGroupKFold(count)  # Its shuffling upsets the strata in some releases.
        _, groups = np.unique(lots(clusters.tolist(), str(seed)), return_inverse=True)
    folds = np.zeros(len(labels), int)
    # It raises if there are more folds than samples in any class.
    with suppress(ValueError), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        for fold, (_, test) in enumerate(splitter.split(labels, strata(labels), groups), 1):
            folds[test] = fold
    if set(folds) != set(range(1, count + 1)):
        raise UserError(f"There are too few samples, or groups, for {count} folds. Lower `folds`.")
    return folds
