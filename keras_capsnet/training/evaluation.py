"""Accuracy, per-class precision and recall, and the confusion matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_capsnet.data.feed import Feed
from keras_capsnet.data.preparing import Samples
from keras_capsnet.metrics import THRESHOLD
from keras_capsnet.models.capsnet import CapsNet


def predict_scores(model: CapsNet, samples: Samples) -> np.ndarray:
    """Return the capsule lengths for all samples."""
    return np.asarray(model.predict(Feed(samples, 128, model.value_range).in_order(), verbose=0))


def assess(
    scores: np.ndarray, labels: np.ndarray, names: Sequence[str], multi_label: bool
) -> dict[str, Any]:
    """Compare scores with labels. A ratio of 0 to 0 is `None`.

    The confusion matrix has a row for each true class and a column for each predicted one. With
    several labels a sample, each class has its own, [[absent, false alarm], [missed, found]].
    """
    classes = np.arange(len(names))
    present = labels.astype(bool) if labels.ndim == 2 else labels[:, None] == classes
    if multi_label:
        predicted = scores > THRESHOLD
        cells = 2 * present + predicted
        confusion = np.stack([np.bincount(c, minlength=4).reshape(2, 2) for c in cells.T])
    else:
        predicted = scores.argmax(axis=1)[:, None] == classes
        confusion = np.zeros((len(names), len(names)), int)
        np.add.at(confusion, (present.argmax(axis=1), scores.argmax(axis=1)), 1)

    counts = ((present & predicted).sum(0), predicted.sum(0), present.sum(0))
    return {
        "samples": len(labels),
        "multi_label": multi_label,
        "accuracy": float((present == predicted).all(axis=1).mean()),
        "classes": [
            {
                "name": name,
                "precision": _ratio(found, claimed),
                "recall": _ratio(found, real),
                "f1": _ratio(2 * found, claimed + real),
                "support": int(real),
            }
            for name, found, claimed, real in zip(names, *counts, strict=True)
        ],
        "confusion_matrix": confusion.tolist(),
    }


def _ratio(part: int, whole: int) -> float | None:
    return float(part / whole) if whole else None
