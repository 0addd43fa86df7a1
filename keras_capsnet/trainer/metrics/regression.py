"""The errors of a regression, beside those of always guessing the training targets' mean."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_capsnet.trainer.metrics.intervals import mean_interval, mean_or_none


def number_metrics(
    values: np.ndarray,
    truth: np.ndarray,
    mean: np.ndarray,
    names: Sequence[str],
    groups: np.ndarray,
) -> dict[str, Any]:
    """Return the metrics of each number, and their means over the numbers, as scikit-learn does."""
    columns = zip(values.T, truth.T, mean, strict=True)
    each = [_of_one(*column, groups) for column in columns]
    plain = [name for name in each[0] if not name.endswith("_interval")]
    means = {name: mean_or_none([x[name] for x in each if x[name] is not None]) for name in plain}
    numbers = [{"name": name, **own} for name, own in zip(names, each, strict=True)]
    return {"samples": len(truth), **means, "numbers": numbers}


def _of_one(
    values: np.ndarray, truth: np.ndarray, mean: float, groups: np.ndarray
) -> dict[str, Any]:
    truth = truth.astype("float64")
    errors, guessed = np.abs(values - truth), np.abs(mean - truth)
    worst = errors.max() or 1.0
    interval = mean_interval(errors[:, None] / worst, groups)
    return {
        "mae": float(errors.mean()),
        "mae_interval": interval and [float(worst * end) for end in interval],
        "rmse": float(np.sqrt(np.mean(errors**2))),
        "r2": float(1 - np.mean(errors**2) / truth.var()) if np.ptp(truth) else None,
        "baseline_mae": float(guessed.mean()),
        "baseline_rmse": float(np.sqrt(np.mean(guessed**2))),
    }


def shares_of_r2(values: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return a number for each sample, of which R² is the mean."""
    varies = np.ptp(truth, axis=0) > 0
    if not varies.any():
        return np.zeros(len(truth))
    return np.asarray(1 - np.mean((values - truth)[:, varies] ** 2 / truth.var(0)[varies], axis=1))
