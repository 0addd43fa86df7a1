"""Plots of how well a model does."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from keras_capsnet.models.classifier import Classifier
from keras_capsnet.ops.labels import label_rows
from keras_capsnet.report.drawing import (
    NotApplicable,
    Tiles,
    as_classifier,
    as_floats,
    checked_inputs,
    draw_mosaic,
    in_lines,
    listed,
    literal,
    new_figure,
)
from keras_capsnet.report.views import viewed

# With more classes than these, a confusion matrix has no room for its counts, or for its names.
_MOST_COUNTED, _MOST_NAMED = 20, 100

#: The number of mistakes shown.
MISTAKES = 40

# A matrix with more filled cells than this is a bitmap, or its file would take megabytes.
_MOST_VECTOR_CELLS = 5000

_CURVES = (
    ("margin_loss", "loss"),
    ("reconstruction_error", "reconstruction_loss"),
    ("accuracy", "dice"),
    ("object_accuracy",),
)


def learning_curves(
    history: Mapping[str, Sequence[float]] | keras.callbacks.History, frozen_epochs: int = 0
) -> Figure:
    """Plot the losses and accuracies that `model.fit` returns, with their validation values.

    A line marks where fine-tuning began, after any `frozen_epochs`.
    """
    history = getattr(history, "history", history)
    names = curve_names(history)
    if not names:
        raise NotApplicable("There is no finished epoch to plot.")
    figure = new_figure(3.2 * len(names), 3.1)
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        for key, label in ((name, "training"), (f"val_{name}", "validation")):
            if key in history:
                axes.plot(range(1, len(history[key]) + 1), history[key], ".-", label=label)
        if frozen_epochs:
            axes.axvline(
                frozen_epochs + 0.5, color="grey", linestyle=":", label="fine-tuning begins"
            )
        axes.set(title=name.replace("_", " "), xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
    lines = figure.axes[0].get_legend_handles_labels()
    figure.legend(*lines, loc="outside lower center", ncols=2, frameon=False)
    return figure


def curve_names(history: Mapping[str, Sequence[float]]) -> list[str]:
    """Return the values of a history that are worth a plot. Of two alike, the first is better."""
    logged = [[name for name in alike if name in history] for alike in _CURVES]
    return [names[0] for names in logged if names]


def confusion_matrix(matrix: Any, names: Sequence[str] | None = None) -> Figure:
    """Draw counts with a row for each true class, as in `metrics.json`.

    A column beyond the classes stands for all other answers.
    For several labels a sample, `matrix` is (classes, 2, 2), and each class's errors are drawn.
    """
    matrix = np.asarray(matrix)
    rows = [literal(name) for name in (range(len(matrix)) if names is None else names)]
    columns = [*rows, "others"][: matrix.shape[1]]
    across = "answer"
    if matrix.ndim == 3:
        matrix = matrix.reshape(-1, 4)[:, [3, 2, 1]]
        columns = ["found", "missed", "false alarm"]
        across = ""
    figure = new_figure(_inches(columns, beside=rows), _inches(rows, beside=columns))
    axes = figure.subplots()
    norm = PowerNorm(0.4, 0, max(matrix.max(), 1))  # Rare mistakes stay visible.
    filled = np.argwhere(matrix)
    corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2
    squares = filled[:, None, ::-1] + corners
    cells = PolyCollection(list(squares), array=matrix[matrix != 0], cmap="Blues", norm=norm)
    cells.set_rasterized(len(filled) > _MOST_VECTOR_CELLS)
    axes.add_collection(cells)
    axes.set(xlim=(-0.5, len(columns) - 0.5), ylim=(len(rows) - 0.5, -0.5))
    if len(rows) <= _MOST_NAMED:
        size = 9 if len(rows) <= _MOST_COUNTED else 7
        turn = 90 if max(map(len, columns)) > 2 or size < 9 else 0
        axes.set_xticks(range(len(columns)), columns, fontsize=size, rotation=turn)
        axes.set_yticks(range(len(rows)), rows, fontsize=size)
    if len(rows) <= _MOST_COUNTED:
        for row, column in filled:
            colour = "white" if norm(matrix[row, column]) > 0.6 else "black"
            count = str(matrix[row, column])
            axes.text(column, row, count, ha="center", va="center", color=colour, fontsize=8)
    else:
        figure.colorbar(cells, shrink=0.5)
    axes.set(ylabel="true class", xlabel=across)
    return figure


def _inches(names: Sequence[str], beside: Sequence[str]) -> float:
    """Return the room for a cell for each of the `names`, and for the longest label `beside`."""
    return min(0.32 * max(len(names), 5), 12) + 0.6 + 0.07 * max(map(len, beside))


def worst_rows(model: Classifier, scores: np.ndarray, labels: Any) -> np.ndarray:
    """Return the wrongly answered rows, those first where a wrong class leads by the most."""
    truth = _truth(model, labels)
    wrong = np.flatnonzero((np.asarray(model.present(scores)) != truth).any(axis=1))
    highest_false = np.where(truth, 0, scores).max(axis=1)
    lowest_true = np.where(truth, scores, 1).min(axis=1)
    lead = highest_false - lowest_true
    return wrong[np.argsort(-lead[wrong], kind="stable")]


def worst_mistakes(model: keras.Model, images: Any, labels: Any, scores: Any = None) -> Figure:
    """Show the 40 most confident mistakes, each with its true class and the model's answer.

    `scores` stand in for the model's own, such as those from cross-validation.
    """
    model = as_classifier(model)
    images = checked_inputs(model, images)
    scores = model.predict(images, verbose=0) if scores is None else np.asarray(scores)
    truth = _truth(model, labels)
    if len(truth) != len(images):
        raise ValueError(f"There are {len(images)} images, but {len(truth)} labels.")
    rows = worst_rows(model, scores, truth)[:MISTAKES]
    if not len(rows):
        raise NotApplicable("The model makes no mistake on these samples.")
    answers = np.asarray(model.present(scores))
    lines = in_lines(rows, 8)
    figure = new_figure(1.4 * len(lines[0]), 1.8 * len(lines))
    for axes, line in zip(figure.subplots(len(lines), squeeze=False)[:, 0], lines, strict=True):
        titles = [f"{listed(model, truth[row])}\n→ {listed(model, answers[row])}" for row in line]
        draw_mosaic(axes, Tiles(viewed(model.contract, images[None, line]), columns=titles), 160)
        axes.images[0].set_interpolation("none")  # A saved figure then keeps its own pixels.
    return figure


def _truth(model: Classifier, labels: Any) -> np.ndarray:
    """Return any targets that `fit` takes as booleans, (samples, classes)."""
    return as_floats(label_rows(labels, model.num_classes)) > 0.5
