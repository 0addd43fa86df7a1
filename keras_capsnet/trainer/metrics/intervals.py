"""The 95% intervals of a test's metrics. The samples of one group are not independent."""

from typing import Any, NamedTuple

import numpy as np


def accuracy_interval(is_right: np.ndarray, groups: np.ndarray) -> list[float]:
    """Return Wilson's 95% interval, for as many independent samples as the groups are worth.

    That number is Korn and Graubard's. It comes from how much the accuracy varies between groups.
    """
    from scipy import stats

    share = is_right.mean()
    count = float(len(is_right))
    z = stats.norm.ppf(0.975)
    group_of = np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(group_of)
    hits = np.bincount(group_of, is_right)
    if len(sizes) == 1:
        count = 1
    elif len(sizes) < count:
        variance = np.sum((hits - share * sizes) ** 2) / count**2 * len(sizes) / (len(sizes) - 1)
        # If the groups do not differ, as when all is right, each may still stand or fall as one.
        worth = share * (1 - share) / variance if variance > 1e-12 else count**2 / np.sum(sizes**2)
        count = min(worth, count) * (z / stats.t.ppf(0.975, len(sizes) - 1)) ** 2
    scale = 2 * (count + z**2)
    middle = (2 * count * share + z**2) / scale
    reach = z / scale * np.sqrt(4 * count * share * (1 - share) + z**2)
    return [float(middle - reach) if share else 0.0, float(middle + reach) if share < 1 else 1.0]


def mean_interval(values: np.ndarray, groups: np.ndarray) -> list[float] | None:
    """Return the 95% interval of the mean of the columns' means, which pass over NaN.

    It is Student's, from how the mean changes as each group is left out (the jackknife).
    """
    from scipy import stats

    values = values[:, ~np.isnan(values).all(axis=0)]
    is_known = ~np.isnan(values)
    group_of = np.unique(groups, return_inverse=True)[1]
    sums, counts = np.zeros((2, group_of.max() + 1, values.shape[1]))
    np.add.at(sums, group_of, np.nan_to_num(values))
    np.add.at(counts, group_of, is_known)
    sums, counts = sums[counts.any(axis=1)], counts[counts.any(axis=1)]
    if not values.size or (np.count_nonzero(counts, axis=0) < 2).any():
        return None
    mean = np.mean(sums.sum(0) / counts.sum(0))
    count = len(sums)
    without = np.mean((sums.sum(0) - sums) / (counts.sum(0) - counts), axis=1)
    reach = stats.t.ppf(0.975, count - 1) * np.sqrt((count - 1) * without.var())
    return [float(max(mean - reach, 0)), float(min(mean + reach, 1))]


class Difference(NamedTuple):
    """How much higher a rival's mean is, with its 95% interval."""

    mean: float
    low: float
    high: float


def paired_difference(first: np.ndarray, rival: np.ndarray, groups: np.ndarray) -> Difference:
    """Compare each sample's values, which run from 0 to 1.

    The interval is Student's, from how the groups' sums of differences vary. For right and wrong
    answers, half a sample is imagined to go each way (Agresti and Min), so that it is never empty.
    """
    from scipy import stats

    is_known = ~np.isnan(differences := rival - first)
    differences = differences[is_known]
    group_of = np.unique(groups[is_known], return_inverse=True)[1]
    sizes = np.bincount(group_of)
    mean = float(differences.mean()) if is_known.any() else 0.0
    if len(sizes) < 2:
        return Difference(mean, -1.0, 1.0)
    # A large group pulls the mean towards itself, which hides that share of its deviation.
    squares = (np.bincount(group_of, differences) - mean * sizes) ** 2 / (1 - sizes / sizes.sum())
    imagined = float(np.isin(differences, (-1, 0, 1)).all())
    reach = stats.t.ppf(0.975, len(sizes) - 1) * np.sqrt(squares.sum() + imagined) / sizes.sum()
    return Difference(mean, float(max(mean - reach, -1)), float(min(mean + reach, 1)))


def mean_or_none(values: Any) -> float | None:
    """Return a mean as JSON can hold it."""
    return float(np.mean(values)) if len(values) else None
