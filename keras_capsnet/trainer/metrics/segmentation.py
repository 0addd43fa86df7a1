"""The metrics of a segmenter, from its counts of pixels in each case."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_capsnet.preprocessing.formats.masks import code_of
from keras_capsnet.trainer.data.patches import IGNORED
from keras_capsnet.trainer.metrics.intervals import mean_interval, mean_or_none


def pixel_counts(truth: np.ndarray, answer: np.ndarray, classes: int) -> np.ndarray:
    """Return for each class the pixels that are right, answered and true."""
    truth, answer = truth[truth != IGNORED], answer[truth != IGNORED]
    each = (truth[truth == answer], answer, truth)
    return np.stack([np.bincount(x, minlength=classes) for x in each], axis=1)


def pixel_metrics(counts: np.ndarray, names: Sequence[str], clusters: np.ndarray) -> dict[str, Any]:
    """A class's metric is a mean over cases. The overall one leaves out a background."""

    def means(classes: slice) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, values in overlaps(counts[:, classes]).items():
            found[key] = mean_or_none(np.ma.masked_invalid(values).mean(axis=0).compressed())
            found[f"{key}_interval"] = mean_interval(values, clusters)
        return found

    supports = counts.any(axis=2).sum(axis=0).tolist()
    return {
        "samples": len(counts),
        "multi_label": False,
        "accuracy": float(counts[..., 0].sum() / max(counts[..., 2].sum(), 1)),
        **means(foreground(names)),
        "background": names[0] if foreground(names).start else None,
        "classes": [
            {"name": name, "support": supports[i], **means(slice(i, i + 1))}
            for i, name in enumerate(names)
        ],
    }


def foreground(names: Sequence[str]) -> slice:
    """Return the classes but the first, unless that is merely the lowest value, and not 0."""
    codes = [code_of(name) for name in names if re.fullmatch(r"-?\d+|#[0-9a-f]{6}", name)]
    is_lowest = len(codes) == len(names) and codes[0] == min(codes)
    return slice(0 if is_lowest and codes[0] else 1, None)


def overlaps(counts: np.ndarray) -> dict[str, np.ndarray]:
    """Return Dice and IoU, from the pixels that are right, answered and true on the last axis.

    They are NaN for a class that is neither true nor answered.
    """
    right, answered, true = np.moveaxis(counts, -1, 0)
    either = np.where(answered + true > 0, answered + true, np.nan)
    return {"dice": 2 * right / either, "iou": right / (either - right)}


def case_dice(dice: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Return each case's mean Dice over the foreground, or NaN if it has none of that."""
    return np.asarray(np.ma.masked_invalid(dice[:, foreground(names)]).mean(axis=1).filled(np.nan))
