"""The metrics of a classifier, as scikit-learn defines them. A ratio of 0 to 0 is `None`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn import metrics

from keras_capsnet.tasks import ModelTask
from keras_capsnet.trainer.metrics.intervals import accuracy_interval, mean_or_none


def label_metrics(
    task: ModelTask,
    scores: np.ndarray,
    labels: np.ndarray,
    names: Sequence[str],
    clusters: np.ndarray,
) -> dict[str, Any]:
    """Return the metrics of a test. The samples of one cluster are not independent."""
    truth = as_truth(labels, len(names))
    answers = np.asarray(task.present(scores))
    is_right = (truth == answers).all(axis=1)
    aucs = [metrics.roc_auc_score(truth[:, i], scores[:, i]) for i in _mixed_classes(truth)]
    of_confusions = _several_labels if task.multi_label else _one_label
    found = {
        "samples": len(labels),
        "multi_label": task.multi_label,
        "accuracy": float(is_right.mean()),
        "accuracy_interval": accuracy_interval(is_right, clusters),
        "classes": _each_class(truth, answers, names),
        **of_confusions(truth, answers),
        "auc": mean_or_none(aucs),
    }
    if task.objects > 1:
        found["object_accuracy"] = float((truth & answers).sum() / max(truth.sum(), 1))
    return found


def as_truth(labels: np.ndarray, classes: int) -> np.ndarray:
    """Return class numbers, or rows of 0 and 1, as a boolean for each sample and class."""
    return labels.astype(bool) if labels.ndim == 2 else labels[:, None] == np.arange(classes)


def _each_class(truth: np.ndarray, answers: np.ndarray, names: Sequence[str]) -> list[Any]:
    classes = []
    for name, is_true, is_answer in zip(names, truth.T, answers.T, strict=True):
        found, real, claimed = (int(x.sum()) for x in (is_true & is_answer, is_true, is_answer))
        classes.append(
            {
                "name": name,
                "precision": found / claimed if claimed else None,
                "recall": found / real if real else None,
                "f1": 2 * found / (real + claimed) if real + claimed else None,
                "support": real,
            }
        )
    return classes


def _one_label(truth: np.ndarray, answers: np.ndarray) -> dict[str, Any]:
    """The confusion matrix has a row for each true class, and a column for each answer."""
    classes = range(truth.shape[1])
    matrix = metrics.confusion_matrix(truth.argmax(axis=1), answers.argmax(axis=1), labels=classes)
    found = matrix.diagonal()
    real = matrix.sum(axis=1)
    claimed = matrix.sum(axis=0)
    return {
        "confusion_matrix": matrix.tolist(),
        "macro_f1": _mean_ratio(2 * found, real + claimed),
        "balanced_accuracy": _mean_ratio(found, real),
        "mcc": _matthews(found, real, claimed),
    }


def _matthews(found: np.ndarray, real: np.ndarray, claimed: np.ndarray) -> float | None:
    """Return Matthews's correlation, from each class's counts."""
    found, real, claimed = (counts / real.sum() for counts in (found, real, claimed))
    spread = np.sqrt((1 - real @ real) * (1 - claimed @ claimed))
    return float((found.sum() - real @ claimed) / spread) if spread > 1e-12 else None


def _several_labels(truth: np.ndarray, answers: np.ndarray) -> dict[str, Any]:
    """Each class is a question of its own, with [[absent, false alarm], [missed, found]]."""
    cells = 2 * truth + answers
    matrices = np.stack([np.bincount(each, minlength=4).reshape(2, 2) for each in cells.T])
    mixed = matrices[_mixed_classes(truth)]
    either = truth.sum(axis=0) + answers.sum(axis=0)
    return {
        "confusion_matrix": matrices.tolist(),
        "macro_f1": _mean_ratio(2 * matrices[:, 1, 1], np.maximum(either, 1)),
        "balanced_accuracy": _mean_ratio(mixed.diagonal(0, 1, 2), mixed.sum(axis=2)),
    }


def _mixed_classes(truth: np.ndarray) -> np.ndarray:
    """Return the classes that some samples have, and some do not."""
    return np.flatnonzero(truth.any(axis=0) & ~truth.all(axis=0))


def _mean_ratio(parts: np.ndarray, wholes: np.ndarray) -> float | None:
    return mean_or_none(parts[wholes > 0] / wholes[wholes > 0])


def calibration_error(probabilities: np.ndarray, labels: np.ndarray, bins: int = 15) -> float:
    """Return how far the top probability is from the share of right answers, on average."""
    confidence = probabilities.max(axis=1)
    gaps = confidence - (probabilities.argmax(axis=1) == labels)
    by_bin = np.bincount(np.minimum(confidence * bins, bins - 1).astype(int), gaps)
    return float(np.abs(by_bin).sum() / len(labels))
