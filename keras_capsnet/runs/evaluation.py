"""Accuracy, per-class precision and recall, and the confusion matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_capsnet.data.batches import Batches
from keras_capsnet.data.samples import Samples
from keras_capsnet.models.classifier import Classifier, class_names


def predict_scores(model: Classifier, samples: Samples) -> np.ndarray:
    """Return the capsule lengths for all samples."""
    return np.asarray(model.predict(Batches.for_model(model, samples).in_order(), verbose=0))


def ensemble_scores(models: Sequence[Classifier], samples: Sequence[Samples]) -> np.ndarray:
    """Return the mean length. It ranks classes as the paper's sum does, and suits a threshold."""
    return np.mean([predict_scores(*pair) for pair in zip(models, samples, strict=True)], axis=0)


def assess_model(model: Classifier, scores: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """Compare a model's answers with labels. With several objects, also count each by itself."""
    predicted = np.asarray(model.present(scores))
    report = assess(predicted, labels, class_names(model), model.multi_label)
    if model.objects > 1:
        report["object_accuracy"] = float((predicted * labels).sum() / max(labels.sum(), 1))
    return report


def assess(
    predicted: np.ndarray, labels: np.ndarray, names: Sequence[str], multi_label: bool
) -> dict[str, Any]:
    """Compare boolean answers, as (samples, classes), with labels.

    A ratio of 0 to 0 is `None`.
    The confusion matrix has a row for each true class and a column for each predicted one. With
    several labels a sample, each class has its own, [[absent, false alarm], [missed, found]].
    """
    classes = np.arange(len(names))
    present = labels.astype(bool) if labels.ndim == 2 else labels[:, None] == classes
    if multi_label:
        cells = 2 * present + predicted
        confusion = np.stack([np.bincount(c, minlength=4).reshape(2, 2) for c in cells.T])
    else:
        confusion = np.zeros((len(names), len(names)), int)
        np.add.at(confusion, (present.argmax(axis=1), predicted.argmax(axis=1)), 1)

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
