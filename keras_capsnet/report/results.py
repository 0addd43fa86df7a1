"""Figures of how well a model does."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from keras_capsnet.models.classifier import Classifier, class_names
from keras_capsnet.ops.labels import as_multi_hot, labels_of
from keras_capsnet.report.drawing import (
    NotApplicable,
    as_rgb,
    checked_images,
    draw_mosaic,
    literal,
    new_figure,
)

# With more classes than these, a confusion matrix has no room for its counts, or for its names.
_MOST_COUNTED, _MOST_NAMED = 20, 100

#: The number of mistakes shown.
MISTAKES = 16


def learning_curves(history: Mapping[str, Sequence[float]] | keras.callbacks.History) -> Figure:
    """Plot the losses and accuracies that `model.fit` returns, with their validation values."""
    history = getattr(history, "history", history)
    wanted = ("margin_loss" if "margin_loss" in history else "loss", "reconstruction_loss")
    names = [name for name in (*wanted, "accuracy", "object_accuracy") if name in history]
    if not names:
        raise NotApplicable("There is no finished epoch to plot.")
    figure = new_figure(3.2 * len(names), 2.8)
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        for key, label in ((name, "training"), (f"val_{name}", "validation")):
            if key in history:
                axes.plot(range(1, len(history[key]) + 1), history[key], ".-", label=label)
        axes.set(title=name.replace("_", " "), xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(frameon=False)
    return figure


def confusion_matrix(matrix: Any, names: Sequence[str] | None = None) -> Figure:
    """Draw counts with a row for each true class, as in `metrics.json`.

    For several labels a sample, `matrix` is (classes, 2, 2), and each class's errors are drawn.
    """
    matrix = np.asarray(matrix)
    rows = [literal(name) for name in (range(len(matrix)) if names is None else names)]
    columns = rows
    if matrix.ndim == 3:
        matrix, columns = matrix.reshape(-1, 4)[:, [3, 2, 1]], ["found", "missed", "false alarm"]
    height, width = (min(2.2 + 0.36 * count, 12) for count in matrix.shape)
    figure = new_figure(width + 0.8, height)
    axes = figure.subplots()
    norm = PowerNorm(0.4, 0, max(matrix.max(), 1))  # Rare mistakes stay visible.
    image = axes.imshow(matrix, "Blues", norm, aspect="auto", interpolation="none")
    if len(rows) <= _MOST_NAMED:
        size = 9 if len(rows) <= _MOST_COUNTED else 6
        turn = 90 if max(map(len, columns)) > 2 or size < 9 else 0
        axes.set_xticks(range(len(columns)), columns, fontsize=size, rotation=turn)
        axes.set_yticks(range(len(rows)), rows, fontsize=size)
    if len(rows) <= _MOST_COUNTED:
        for row, column in np.argwhere(matrix):
            colour = "white" if norm(matrix[row, column]) > 0.6 else "black"
            count = str(matrix[row, column])
            axes.text(column, row, count, ha="center", va="center", color=colour, fontsize=8)
    else:
        figure.colorbar(image, shrink=0.5)
    axes.set(ylabel="true class", xlabel="answer" if columns is rows else "")
    return figure


def worst_rows(model: Classifier, scores: np.ndarray, labels: Any) -> np.ndarray:
    """Return the wrongly answered rows, those first where a wrong class leads by the most."""
    truth = as_truth(model, labels)
    wrong = np.flatnonzero((np.asarray(model.present(scores)) != truth).any(axis=1))
    lead = np.where(truth, 0, scores).max(axis=1) - np.where(truth, scores, 1).min(axis=1)
    return wrong[np.argsort(-lead[wrong], kind="stable")][:MISTAKES]


def worst_mistakes(model: Classifier, images: Any, labels: Any, scores: Any = None) -> Figure:
    """Show the 16 most confident mistakes, each with its true class and the model's answer.

    `scores` stand in for the model's own, such as those from cross-validation.
    """
    images = checked_images(model, images)
    scores = model.predict(images, verbose=0) if scores is None else np.asarray(scores)
    truth = as_truth(model, labels)
    if len(truth) != len(images):
        raise ValueError(f"There are {len(images)} images, but {len(truth)} labels.")
    rows = worst_rows(model, scores, truth)
    if not len(rows):
        raise NotApplicable("The model makes no mistake on these samples.")
    names, answers = class_names(model), np.asarray(model.present(scores))

    def listed(chosen: np.ndarray) -> str:
        return literal(", ".join(names[i] for i in np.flatnonzero(chosen)) or "none")

    lines = np.array_split(rows, -(-len(rows) // 8))
    figure = new_figure(1.3 * len(lines[0]), 1.7 * len(lines))
    for axes, line in zip(figure.subplots(len(lines), squeeze=False)[:, 0], lines, strict=True):
        titles = [f"{listed(truth[row])}\n→ {listed(answers[row])}" for row in line]
        draw_mosaic(axes, as_rgb(images[line], model.value_range)[None], columns=titles)
    return figure


def as_truth(model: Classifier, labels: Any) -> np.ndarray:
    """Return any targets that `fit` takes as booleans, (samples, classes)."""
    hot = as_multi_hot(labels_of(labels, model.num_classes), model.num_classes, "float32")
    return np.asarray(keras.ops.convert_to_numpy(hot) > 0.5)
