"""The figures of a test: accuracy and its interval, F1, AUC, and the confusion matrix."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_capsnet.data.batches import Batches
from keras_capsnet.data.samples import Samples
from keras_capsnet.data.splits import Division
from keras_capsnet.models.capsule_model import has_decoder
from keras_capsnet.models.classifier import Classifier, class_names
from keras_capsnet.recipe.parts import Selection
from keras_capsnet.utils.aliases import Tensor


def predict_scores(model: Classifier, samples: Samples) -> np.ndarray:
    """Return the capsule lengths for all samples."""
    return np.asarray(model.predict(Batches.for_model(model, samples).in_order(), verbose=0))


def ensemble_scores(models: Sequence[Classifier], samples: Sequence[Samples]) -> np.ndarray:
    """Return the mean length. It ranks classes as the paper's sum does, and suits a threshold."""
    return np.mean([predict_scores(*pair) for pair in zip(models, samples, strict=True)], axis=0)


def reconstruction_figures(model: Classifier, samples: Samples) -> dict[str, float]:
    """Return the mean squared error of a sample's drawing, if the model has a decoder."""
    if not has_decoder(model):
        return {}

    @tf.function(autograph=False)
    def summed_error(x: Tensor, y: Tensor) -> Tensor:
        error = model.squared_error(x, y, encoder(x))
        return error * tf.cast(tf.shape(x)[0], error.dtype)

    encoder, batches = model.encoder(), Batches.for_model(model, samples).in_order()
    traced = summed_error.get_concrete_function(*batches.element_spec)
    total = sum(float(traced(x, y)) for x, y in batches)
    return {"reconstruction_error": total / len(samples)}


def split_facts(division: Division, selection: Selection) -> dict[str, Any]:
    """Return what a reader of a test's figures must know about its samples."""
    return {
        "left_out": division.left_out,
        "groups": len(np.unique(division.groups[division.tested])),
        "ignore_groups": selection.ignore_groups or selection.group_column == "none",
        "overlap_with_training": division.overlap,
    }


def model_figures(model: Classifier, scores: np.ndarray, samples: Samples) -> dict[str, Any]:
    """Compare a model's answers with labels. With several objects, also count each by itself."""
    predicted, labels = np.asarray(model.present(scores)), samples.labels
    report = answer_figures(predicted, labels, class_names(model), model.multi_label)
    is_right = (predicted == _as_truth(labels, model.num_classes)).all(axis=1)
    report["accuracy_interval"] = accuracy_interval(is_right, samples.groups)
    report |= _summary_figures(report, scores, labels)
    if model.objects > 1:
        report["object_accuracy"] = float((predicted * labels).sum() / max(labels.sum(), 1))
    return report


def answer_figures(
    predicted: np.ndarray, labels: np.ndarray, names: Sequence[str], multi_label: bool
) -> dict[str, Any]:
    """Compare boolean answers, as (samples, classes), with labels.

    A ratio of 0 to 0 is `None`.
    The confusion matrix has a row for each true class and a column for each predicted one. With
    several labels a sample, each class has its own, [[absent, false alarm], [missed, found]].
    """
    present = _as_truth(labels, len(names))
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


def _summary_figures(
    report: Mapping[str, Any], scores: np.ndarray, labels: np.ndarray
) -> dict[str, Any]:
    """Return the means over the classes, as scikit-learn defines them."""
    from sklearn.metrics import roc_auc_score

    samples, classes = report["samples"], report["classes"]
    truth = _as_truth(labels, len(classes))
    mixed = [i for i, each in enumerate(classes) if 0 < each["support"] < samples]
    if report["multi_label"]:  # Each class is a task of its own, with the answers yes and no.
        f1s = [each["f1"] or 0.0 for each in classes]
        counts = np.array(report["confusion_matrix"])[mixed]
        recalls = list((counts.diagonal(0, 1, 2) / counts.sum(axis=2)).ravel())
    else:
        f1s, recalls = ([each[name] for each in classes] for name in ("f1", "recall"))
    return {
        "macro_f1": _mean(f1s),
        "balanced_accuracy": _mean(recalls),
        "auc": _mean([roc_auc_score(truth[:, i], scores[:, i]) for i in mixed]),
    }


def accuracy_interval(is_right: np.ndarray, groups: np.ndarray | None) -> list[float]:
    """Return Wilson's 95% interval, for as many independent samples as the groups are worth.

    That number is Korn and Graubard's. It comes from how much the accuracy varies between groups.
    """
    from scipy import stats

    share, count, z = is_right.mean(), float(len(is_right)), stats.norm.ppf(0.975)
    group_of = np.unique(range(len(is_right)) if groups is None else groups, return_inverse=True)[1]
    sizes, hits = np.bincount(group_of), np.bincount(group_of, is_right)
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


def _as_truth(labels: np.ndarray, classes: int) -> np.ndarray:
    return labels.astype(bool) if labels.ndim == 2 else labels[:, None] == np.arange(classes)


def calibration_error(probabilities: np.ndarray, labels: np.ndarray, bins: int = 15) -> float:
    """Return how far the top probability is from the share of right answers, on average."""
    confidence = probabilities.max(axis=1)
    gaps = confidence - (probabilities.argmax(axis=1) == labels)
    by_bin = np.bincount(np.minimum(confidence * bins, bins - 1).astype(int), gaps)
    return float(np.abs(by_bin).sum() / len(labels))


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def _ratio(part: int, whole: int) -> float | None:
    return float(part / whole) if whole else None
