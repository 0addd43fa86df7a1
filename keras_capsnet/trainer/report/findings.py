"""The numbers behind the page's sentences: which classes are confused, and what routing did."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from keras_capsnet.models.classifier import Classifier, class_names
from keras_capsnet.report.couplings import routed
from keras_capsnet.trainer.data.manifest import describe_left_out

# Routing "did little" unless the largest couplings went this share of the way from even to 1, or
# grew by this factor. With ten classes, the two are the same.
_LITTLE, _GROWTH = 0.1, 1.9

# A confusion matrix of more classes cannot be read on a page.
_MOST_IN_MATRIX = 20

_OVERLAPS = {
    "unknown": "It is unknown whether the model, or a file that it began from, was trained on "
    "these samples: only a run folder records that.",
    "all": "This is no test accuracy: the run's old split trains on these samples' duplicates "
    "or groups. Start a new run.",
}


class Confusion(NamedTuple):
    """How often `truth` was answered as `answer`. With several labels, how often it was wrong."""

    times: int
    truth: str
    answer: str | None


def confusions(evaluation: Mapping[str, Any]) -> list[Confusion]:
    """Return each kind of mistake, the commonest first."""
    matrix = np.array(evaluation["confusion_matrix"])
    names = [row["name"] for row in evaluation["classes"]]
    if evaluation["multi_label"]:
        wrong = matrix[:, 0, 1] + matrix[:, 1, 0]
        found = [Confusion(int(wrong[i]), names[i], None) for i in np.flatnonzero(wrong)]
    else:
        cells = ((i, j) for i, j in np.argwhere(matrix) if i != j)
        found = [Confusion(int(matrix[i, j]), names[i], names[j]) for i, j in cells]
    return sorted(found, key=lambda each: -each.times)


def commonest_confusions(evaluation: Mapping[str, Any]) -> list[Confusion]:
    """Return the three commonest kinds of mistake, and all that are as common as the third."""
    found = confusions(evaluation)
    return [each for each in found if each.times >= found[:3][-1].times]


def weakest_first(evaluation: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the classes' metrics by rising F1, each with its `number`."""
    rows = [{**row, "number": number} for number, row in enumerate(evaluation["classes"])]
    return sorted(rows, key=lambda row: 2 if row["f1"] is None else row["f1"])


def readable_matrix(evaluation: Mapping[str, Any]) -> tuple[np.ndarray, list[str]]:
    """Return the confusion matrix and its names.

    Of many classes it has only the weakest, and one more column for all other answers.
    """
    classes = evaluation["classes"]
    kept = sorted(row["number"] for row in weakest_first(evaluation)[:_MOST_IN_MATRIX])
    matrix = np.array(evaluation["confusion_matrix"])[kept]
    if matrix.ndim == 2 and len(kept) < len(classes):
        others = np.delete(matrix, kept, axis=1).sum(axis=1)
        matrix = np.column_stack([matrix[:, kept], others])
    return matrix, [classes[number]["name"] for number in kept]


class RoutingEffect(NamedTuple):
    """Means over some samples, after the first iteration and after the last."""

    inputs: int
    iterations: int
    #: The share that each class would get without routing.
    even: float
    #: An input capsule's largest coupling, in the end.
    largest: float
    #: The length of the class capsule that wins in the end.
    first_length: float
    last_length: float
    #: How many samples end with another longest capsule than they began with.
    changed: int

    @property
    def is_idle(self) -> bool:
        return self.iterations == 1 and self.largest < self.even + 1e-6

    @property
    def is_little(self) -> bool:
        return self.largest < min(self.even + _LITTLE * (1 - self.even), _GROWTH * self.even)


def routing_effect(model: Classifier, x: np.ndarray) -> RoutingEffect:
    """Measure what the iterations after the first do with these inputs."""
    samples = routed(model, x)
    iterations, inputs, _ = samples[0].couplings.shape
    largest = np.mean([each.couplings[-1].max(axis=1) for each in samples])
    winner = np.mean([each.lengths[:, each.lengths[-1].argmax()] for each in samples], axis=0)
    changed = sum(each.lengths[0].argmax() != each.lengths[-1].argmax() for each in samples)
    return RoutingEffect(
        inputs, iterations, samples[0].even, float(largest), winner[0], winner[-1], int(changed)
    )


def one_routing(model: Classifier, x: np.ndarray) -> list[dict[str, Any]]:
    """Return the length and the mean coupling of one input's longest capsules, by iteration."""
    (found,) = routed(model, x[None])
    names = class_names(model)
    longest = np.argsort(-found.lengths[-1], kind="stable")[:3]
    means = found.couplings.mean(axis=1)
    return [
        {"name": names[i], "lengths": found.lengths[:, i], "couplings": means[:, i]}
        for i in longest
    ]


def notes_on(evaluation: Mapping[str, Any]) -> list[str]:
    """Return what must be said beside a test's metrics, as sentences."""
    notes = []
    if "models" in evaluation:
        notes.append(f"This is an ensemble of {evaluation['models']} models.")
    if evaluation.get("left_out"):
        notes.append(f"Left out: {describe_left_out(evaluation['left_out'])}.")
    if evaluation.get("ignore_groups"):
        notes.append("Groups were ignored, so one may be both trained on and tested.")
    if evaluation.get("overlap_with_training") in _OVERLAPS:
        notes.append(_OVERLAPS[evaluation["overlap_with_training"]])
    return notes
