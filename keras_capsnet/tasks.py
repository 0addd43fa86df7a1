"""What a model is asked: one label or several, several objects, each pixel's label, or numbers.

A task has the loss of a network without capsules, what training logs, and the answer to scores.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from keras_capsnet.losses import pixel_loss, sigmoid_entropy, softmax_entropy
from keras_capsnet.metrics import THRESHOLD, CapsuleAccuracy, Dice, ObjectAccuracy
from keras_capsnet.utils.aliases import Tensor
from keras_capsnet.utils.arguments import positive_int


class ModelTask(ABC):
    """A kind of question. Scores are from 0 to 1, as (samples, classes)."""

    #: Whether a sample may have several classes. Its label is then a row of 0 and 1.
    multi_label: ClassVar[bool]
    #: The last activation of a network without capsules.
    activation: ClassVar[str]
    #: The metric that sums up a test, and that picks the best epoch.
    headline: ClassVar[str] = "accuracy"
    #: How many objects the decoder reconstructs, each by itself.
    objects: int = 1

    def plain_loss(self) -> Any:
        """Return the loss of a network that ends in `activation`."""
        return softmax_entropy if self.activation == "softmax" else sigmoid_entropy

    @property
    def loss_in_words(self) -> str:
        return "the cross-entropy" if self.activation == "softmax" else "each class's cross-entropy"

    @abstractmethod
    def metrics(self) -> list[keras.Metric]:
        """Return what training logs."""

    @abstractmethod
    def present(self, scores: Tensor) -> Tensor:
        """Return the answer, as a boolean for each sample and class."""


@dataclass(frozen=True)
class OneLabel(ModelTask):
    """Each sample has one class. The answer is the highest score."""

    multi_label = False
    activation = "softmax"

    def metrics(self) -> list[keras.Metric]:
        return [CapsuleAccuracy()]

    def present(self, scores: Tensor) -> Tensor:
        return _highest(scores, 1) if np.shape(scores)[-1] > 1 else ops.greater(scores, THRESHOLD)


@dataclass(frozen=True)
class Numbers(ModelTask):
    """The scores are numbers of any size, and are the answer themselves."""

    multi_label = False
    activation = "linear"
    headline = "r2"
    loss_in_words = "the mean squared error of the standardised numbers"

    def plain_loss(self) -> Any:
        return "mean_squared_error"

    def metrics(self) -> list[keras.Metric]:
        return [keras.metrics.MeanAbsoluteError("mae")]

    def present(self, scores: Tensor) -> Tensor:
        return ops.ones_like(scores, "bool")


@dataclass(frozen=True)
class SeveralLabels(ModelTask):
    """A sample has any number of classes. The answer is every score over 0.5."""

    multi_label = True
    activation = "sigmoid"

    def metrics(self) -> list[keras.Metric]:
        return [CapsuleAccuracy(THRESHOLD), keras.metrics.F1Score("micro", THRESHOLD, "f1")]

    def present(self, scores: Tensor) -> Tensor:
        return ops.greater(scores, THRESHOLD)


@dataclass(frozen=True)
class SeveralObjects(ModelTask):
    """Every sample shows that many `objects`, of different classes. The highest scores answer."""

    objects: int = 2
    multi_label = True
    activation = "sigmoid"

    def metrics(self) -> list[keras.Metric]:
        return [CapsuleAccuracy(), ObjectAccuracy()]

    def present(self, scores: Tensor) -> Tensor:
        return _highest(scores, self.objects)


@dataclass(frozen=True)
class PixelLabels(ModelTask):
    """Each pixel has one class. A test's "scores" are counts of pixels, as for `overlaps`."""

    multi_label = False
    activation = "softmax"
    headline = "dice"
    loss_in_words = "the pixels' cross-entropy, plus 1 − Dice"

    def plain_loss(self) -> Any:
        return pixel_loss

    def metrics(self) -> list[keras.Metric]:
        return [Dice()]

    def present(self, scores: Tensor) -> Tensor:
        return ops.equal(ops.argmax(scores, -1, keepdims=True), ops.arange(np.shape(scores)[-1]))


def task_for(multi_label: bool = False, objects: int = 1) -> ModelTask:
    """Return the task that a model's arguments describe."""
    if positive_int("objects", objects) > 1:
        return SeveralObjects(int(objects))
    return SeveralLabels() if multi_label else OneLabel()


def _highest(scores: Tensor, count: int) -> Tensor:
    best = ops.expand_dims(ops.top_k(scores, count)[1], -1)
    return ops.any(ops.equal(best, ops.arange(np.shape(scores)[-1], dtype="int32")), axis=1)
