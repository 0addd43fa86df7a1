"""Whether one model does better than another on the same test samples."""

from typing import NamedTuple

import numpy as np


class Difference(NamedTuple):
    """How much higher a rival's mean is, with its 95% interval."""

    mean: float
    low: float
    high: float


def paired_difference(first: np.ndarray, rival: np.ndarray, groups: np.ndarray) -> Difference:
    """Compare each sample's values, which run from 0 to 1. Those of a group are not independent.

    The interval is Student's, from how the groups' sums of differences vary. For right and wrong
    answers, half a sample is imagined to go each way (Agresti and Min), so that it is never empty.
    """
    from scipy import stats

    is_known = ~np.isnan(differences := rival - first)
    differences, group_of = (
        differences[is_known],
        np.unique(groups[is_known], return_inverse=True)[1],
    )
    sizes, mean = np.bincount(group_of), float(differences.mean()) if is_known.any() else 0.0
    if len(sizes) < 2:
        return Difference(mean, -1.0, 1.0)
    # A large group pulls the mean towards itself, which hides that share of its deviation.
    squares = (np.bincount(group_of, differences) - mean * sizes) ** 2 / (1 - sizes / sizes.sum())
    imagined = float(np.isin(differences, (-1, 0, 1)).all())
    reach = stats.t.ppf(0.975, len(sizes) - 1) * np.sqrt(squares.sum() + imagined) / sizes.sum()
    return Difference(mean, float(max(mean - reach, -1)), float(min(mean + reach, 1)))
