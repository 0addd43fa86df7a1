"""What a model is asked: one label, several labels, several objects, or a label for each pixel.

A task owns all that depends on that: the losses, the metrics, the answer and the test's figures.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_capsnet.errors import UserError
from keras_capsnet.intervals import accuracy_interval, mean_interval
from keras_capsnet.losses import pixel_loss, sigmoid_entropy, softmax_entropy
from keras_capsnet.metrics import THRESHOLD, CapsuleAccuracy, Dice, ObjectAccuracy
from keras_capsnet.utils.aliases import Tensor
from keras_capsnet.utils.arguments import positive_int


class Answers(NamedTuple):
    """What a test found for each sample. All arrays are (samples, classes)."""

    truth: np.ndarray
    given: np.ndarray
    #: The numbers behind the answers, by name.
    values: dict[str, np.ndarray]


class Task(ABC):
    """A kind of question. Scores are from 0 to 1, as (samples, classes)."""

    #: Whether a sample may have several classes. Its label is then a row of 0 and 1.
    multi_label: ClassVar[bool]
    #: The last activation of a network without capsules.
    activation: ClassVar[str]
    #: The figure that sums up a test, and that picks the best epoch.
    headline: ClassVar[str] = "accuracy"
    #: How many objects the decoder reconstructs, each by itself.
    objects: int = 1

    def plain_loss(self) -> Any:
        """Return the loss of a network that ends in `activation`."""
        return softmax_entropy if self.activation == "softmax" else sigmoid_entropy

    @abstractmethod
    def metrics(self) -> list[keras.Metric]:
        """Return what training logs."""

    @abstractmethod
    def present(self, scores: Tensor) -> Tensor:
        """Return the answer, as a boolean for each sample and class."""

    @abstractmethod
    def require_labels(self, labels: np.ndarray) -> None:
        """Raise unless a test on these labels means something."""

    def compare(self, truth: np.ndarray, answers: np.ndarray) -> dict[str, Any]:
        """Return the figures that are particular to this task, for two arrays of booleans."""
        return {}

    def answers(self, scores: np.ndarray, labels: np.ndarray) -> Answers:
        """Return the classes that each test sample has, and those that it was given."""
        truth = as_truth(labels, scores.shape[1])
        return Answers(truth, np.asarray(self.present(scores)), {"score": scores})

    def figures(
        self, scores: np.ndarray, labels: np.ndarray, names: Sequence[str], groups: np.ndarray
    ) -> dict[str, Any]:
        """Return a test's figures, as scikit-learn defines them. A ratio of 0 to 0 is `None`."""
        from sklearn.metrics import precision_recall_fscore_support, roc_auc_score

        truth, answers, _ = self.answers(scores, labels)
        is_right = (truth == answers).all(axis=1)
        # Without a spare column, scikit-learn would take a single class for two.
        padded = (np.pad(each, ((0, 0), (0, 1))) for each in (truth, answers))
        *ratios, support = precision_recall_fscore_support(*padded, zero_division=np.nan)
        precision, recall, f1 = ([None if np.isnan(x) else float(x) for x in r] for r in ratios)
        classes = zip(names, precision, recall, f1, support.astype(int).tolist(), strict=False)
        keys = ("name", "precision", "recall", "f1", "support")
        return {
            "samples": len(labels),
            "multi_label": self.multi_label,
            "accuracy": float(is_right.mean()),
            "accuracy_interval": accuracy_interval(is_right, groups),
            "classes": [dict(zip(keys, each, strict=True)) for each in classes],
            **self.compare(truth, answers),
            "auc": _mean([roc_auc_score(truth[:, i], scores[:, i]) for i in _mixed(truth)]),
        }


@dataclass(frozen=True)
class OneLabel(Task):
    """Each sample has one class. The answer is the highest score."""

    multi_label = False
    activation = "softmax"

    def metrics(self) -> list[keras.Metric]:
        return [CapsuleAccuracy()]

    def present(self, scores: Tensor) -> Tensor:
        return _highest(scores, 1) if np.shape(scores)[-1] > 1 else ops.greater(scores, THRESHOLD)

    def require_labels(self, labels: np.ndarray) -> None:
        if labels.ndim == 2:
            raise UserError("The data has several labels a picture, but the model predicts one.")

    def compare(self, truth: np.ndarray, answers: np.ndarray) -> dict[str, Any]:
        """The confusion matrix has a row for each true class, and a column for each answer."""
        matrix = np.zeros((truth.shape[1],) * 2, int)
        np.add.at(matrix, (truth.argmax(axis=1), answers.argmax(axis=1)), 1)
        found, real, claimed = matrix.diagonal(), matrix.sum(axis=1), matrix.sum(axis=0)
        return {
            "confusion_matrix": matrix.tolist(),
            "macro_f1": _mean_ratio(2 * found, real + claimed),
            "balanced_accuracy": _mean_ratio(found, real),
        }


@dataclass(frozen=True)
class SeveralLabels(Task):
    """A sample has any number of classes. The answer is every score over 0.5."""

    multi_label = True
    activation = "sigmoid"

    def metrics(self) -> list[keras.Metric]:
        return [CapsuleAccuracy(THRESHOLD), keras.metrics.F1Score("micro", THRESHOLD, "f1")]

    def present(self, scores: Tensor) -> Tensor:
        return ops.greater(scores, THRESHOLD)

    def require_labels(self, labels: np.ndarray) -> None:
        """One label is a special case of several."""

    def compare(self, truth: np.ndarray, answers: np.ndarray) -> dict[str, Any]:
        return _class_by_class(truth, answers)


@dataclass(frozen=True)
class SeveralObjects(Task):
    """Every sample shows that many `objects`, of different classes. The highest scores answer."""

    objects: int = 2
    multi_label = True
    activation = "sigmoid"

    def metrics(self) -> list[keras.Metric]:
        return [CapsuleAccuracy(), ObjectAccuracy()]

    def present(self, scores: Tensor) -> Tensor:
        return _highest(scores, self.objects)

    def require_labels(self, labels: np.ndarray) -> None:
        if labels.ndim == 1:
            raise UserError(
                f"The data has one label a picture, but the model finds {self.objects}. Give "
                "pictures with that many labels, or the model's run folder, which makes pairs."
            )

    def compare(self, truth: np.ndarray, answers: np.ndarray) -> dict[str, Any]:
        each = float((truth & answers).sum() / max(truth.sum(), 1))
        return {**_class_by_class(truth, answers), "object_accuracy": each}


@dataclass(frozen=True)
class PixelLabels(Task):
    """Each pixel has one class. A test's "scores" are counts of pixels, as for `overlaps`."""

    multi_label = False
    activation = "softmax"
    headline = "dice"

    def plain_loss(self) -> Any:
        return pixel_loss

    def metrics(self) -> list[keras.Metric]:
        return [Dice()]

    def present(self, scores: Tensor) -> Tensor:
        return ops.equal(ops.argmax(scores, -1, keepdims=True), ops.arange(np.shape(scores)[-1]))

    def require_labels(self, labels: np.ndarray) -> None:
        """Decoding has refused data without masks."""

    def answers(self, scores: np.ndarray, labels: np.ndarray) -> Answers:
        return Answers(scores[..., 2] > 0, scores[..., 1] > 0, overlaps(scores))

    def figures(
        self, scores: np.ndarray, labels: np.ndarray, names: Sequence[str], groups: np.ndarray
    ) -> dict[str, Any]:
        """A class's figure is a mean over cases. The overall one leaves out a background."""

        def means(classes: slice) -> Iterator[tuple[str, Any]]:
            for key, values in overlaps(scores[:, classes]).items():
                yield key, _mean(np.ma.masked_invalid(values).mean(axis=0).compressed())
                yield f"{key}_interval", mean_interval(values, groups)

        supports = scores.any(axis=2).sum(axis=0).tolist()
        return {
            "samples": len(scores),
            "multi_label": False,
            "accuracy": float(scores[..., 0].sum() / max(scores[..., 2].sum(), 1)),
            **dict(means(foreground(names))),
            "background": names[0] if foreground(names).start else None,
            "classes": [
                {"name": name, "support": supports[i], **dict(means(slice(i, i + 1)))}
                for i, name in enumerate(names)
            ],
        }


def foreground(names: Sequence[str]) -> slice:
    """Return the classes but the first, unless that is a mask's value other than 0."""
    return slice(0 if re.fullmatch(r"-?[1-9]\d*|#[0-9a-f]{6}", names[0]) else 1, None)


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


def task_for(multi_label: bool = False, objects: int = 1) -> Task:
    """Return the task that a model's arguments describe."""
    if positive_int("objects", objects) > 1:
        return SeveralObjects(int(objects))
    return SeveralLabels() if multi_label else OneLabel()


def as_truth(labels: np.ndarray, classes: int) -> np.ndarray:
    """Return class numbers, or rows of 0 and 1, as a boolean for each sample and class."""
    return labels.astype(bool) if labels.ndim == 2 else labels[:, None] == np.arange(classes)


def _highest(scores: Tensor, count: int) -> Tensor:
    best = ops.expand_dims(ops.top_k(scores, count)[1], -1)
    return ops.any(ops.equal(best, ops.arange(np.shape(scores)[-1], dtype="int32")), axis=1)


def _class_by_class(truth: np.ndarray, answers: np.ndarray) -> dict[str, Any]:
    """Each class is a question of its own, with [[absent, false alarm], [missed, found]]."""
    cells = 2 * truth + answers
    matrices = np.stack([np.bincount(each, minlength=4).reshape(2, 2) for each in cells.T])
    mixed, either = matrices[_mixed(truth)], truth.sum(axis=0) + answers.sum(axis=0)
    return {
        "confusion_matrix": matrices.tolist(),
        "macro_f1": _mean_ratio(2 * matrices[:, 1, 1], np.maximum(either, 1)),
        "balanced_accuracy": _mean_ratio(mixed.diagonal(0, 1, 2), mixed.sum(axis=2)),
    }


def _mixed(truth: np.ndarray) -> np.ndarray:
    """Return the classes that some samples have, and some do not."""
    return np.flatnonzero(truth.any(axis=0) & ~truth.all(axis=0))


def _mean_ratio(parts: np.ndarray, wholes: np.ndarray) -> float | None:
    return _mean(parts[wholes > 0] / wholes[wholes > 0])


def _mean(values: Any) -> float | None:
    return float(np.mean(values)) if len(values) else None
