"""The 95% intervals of a test's metrics, and of the difference between two recipes.

The evidence is in groups, whose samples may stand or fall as one. So whole groups are weighed anew
at random (Rubin's Bayesian bootstrap). A small test may have met no total failure by luck, so half
a group is imagined at each end of the scale, as Jeffreys's interval does with half a sample.
"""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

#: With fewer groups, the intervals have not been shown to hold.
FEWEST_GROUPS = 4

_DRAWS, _MOST_WEIGHTS = 20_000, 2**23
_ENDS = (0.025, 0.975)


def accuracy_interval(is_right: np.ndarray, groups: np.ndarray) -> list[float]:
    """Return the 95% interval of an accuracy. For independent samples, it is Wilson's."""
    from scipy import stats

    right, count = int(is_right.sum()), len(is_right)
    sizes = _sums(np.ones((count, 1)), groups)
    ends = []
    if len(sizes) < count:
        ends = mean_interval(is_right[:, None].astype(float), groups) or [0.0, 1.0]
        hits = _sums(is_right[:, None], groups)
        if np.all((hits == 0) | (hits == sizes)):  # Each group is no more than one sample.
            count = round(count**2 / np.sum(sizes**2))
            right = round(count * is_right.mean())
    ends += stats.binomtest(right, count).proportion_ci(method="wilson")
    return [float(min(ends)), float(max(ends))]


def mean_interval(values: np.ndarray, groups: np.ndarray) -> list[float] | None:
    """Return the 95% interval of the mean of the columns' means, which pass over NaN."""
    values = values[:, ~np.isnan(values).all(axis=0)]
    sums, counts = _sums(np.nan_to_num(values), groups), _sums(~np.isnan(values), groups)
    if np.count_nonzero(counts.any(axis=1)) < 2:
        return None
    mean = np.nanmean(values, axis=0).mean()
    return _interval(_resampled(sums, counts, lowest=0), mean)


class Difference(NamedTuple):
    """How much higher a rival's mean is, with its 95% interval."""

    mean: float
    low: float
    high: float
    #: The interval would just reach zero if its confidence were 1 less this.
    doubt: float


def difference(first: np.ndarray, rival: np.ndarray, groups: np.ndarray) -> Difference:
    """Compare two recipes, by each sample's value from 0 to 1, as (seeds, samples).

    The interval covers other test groups, and with several seeds of each recipe other seeds too.
    """
    gaps = rival.mean(axis=0) - first.mean(axis=0)
    sizes = _sums(np.ones((len(gaps), 1)), groups)
    draws = _resampled(_sums(gaps[:, None], groups), sizes, lowest=-1)
    if min(len(first), len(rival), len(sizes)) > 1:
        # Each run's luck with single groups is in the spread of the seeds too. It counts once.
        luck = _luck(first, groups) + _luck(rival, groups)
        imagined = _resampled(gaps.mean() * sizes, sizes, lowest=-1).var()
        kept = max(draws.var() - luck, imagined) / draws.var()
        draws = gaps.mean() + (draws - gaps.mean()) * np.sqrt(kept)
        draws += _of_other_seeds(first.mean(axis=1), rival.mean(axis=1), len(draws))
    doubt = 2 * min(np.mean(draws <= 0), np.mean(draws >= 0))
    low, high = _interval(draws.clip(-1, 1), gaps.mean())
    return Difference(float(gaps.mean()), low, high, float(doubt))


def _sums(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the sum of each group's rows."""
    names, group_of = np.unique(groups, return_inverse=True)
    sums = np.zeros((len(names), values.shape[1]))
    np.add.at(sums, group_of, values)
    return sums


def _resampled(sums: np.ndarray, counts: np.ndarray, lowest: float) -> np.ndarray:
    """Return the means that other groups might give, from their (groups, columns)."""
    usual = np.sum(counts**2, axis=0) / counts.sum(axis=0)  # The size of a usual sample's group.
    alike = Counter(map(tuple, np.hstack([sums, counts]).round(9).tolist()))
    rows = np.array([*alike, [*lowest * usual, *usual], [*usual, *usual]])
    draws = min(_DRAWS, max(_MOST_WEIGHTS // len(rows), 2000))
    shapes = [
        *alike.values(),
        *[0.5 + 1 / len(sums)] * 2,
    ]  # Among a few groups, half is not enough.
    weights = np.random.default_rng(0).standard_gamma(shapes, (draws, len(rows)))
    totals, numbers = np.hsplit(weights @ rows, 2)
    return np.asarray(np.mean(totals / numbers, axis=1))


def _luck(values: np.ndarray, groups: np.ndarray) -> float:
    """Return the variance of a recipe's mean that comes from how each seed does on each group."""
    residuals = values - values.mean(axis=0)
    residuals -= residuals.mean(axis=1, keepdims=True)
    seeds, samples = values.shape
    return float(np.sum(_sums(residuals.T, groups) ** 2) / (seeds * (seeds - 1) * samples**2))


def _of_other_seeds(first: np.ndarray, rival: np.ndarray, count: int) -> np.ndarray:
    """Return errors of the difference of two means over seeds, by Welch's t distribution."""
    seeds = np.array([len(first), len(rival)])
    variances = np.array([first.var(ddof=1), rival.var(ddof=1)]) / seeds + 1e-18
    freedom = min(variances.sum() ** 2 / np.sum(variances**2 / (seeds + 1)), seeds.sum()) - 2
    return np.asarray(
        np.sqrt(variances.sum()) * np.random.default_rng(1).standard_t(freedom, count)
    )


def _interval(draws: np.ndarray, mean: float) -> list[float]:
    low, high = np.quantile(draws, _ENDS)
    return [float(min(low, mean)), float(max(high, mean))]


def mean_or_none(values: Any) -> float | None:
    """Return a mean as JSON can hold it."""
    return float(np.mean(values)) if len(values) else None
