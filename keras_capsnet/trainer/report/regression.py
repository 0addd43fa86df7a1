"""A regression's page."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from keras_capsnet.models.classifier import class_names
from keras_capsnet.report.drawing import literal, new_figure
from keras_capsnet.saliency import default_method, explain
from keras_capsnet.trainer.report.classification import inputs_at, shown_sample
from keras_capsnet.trainer.report.evaluated import Evaluated
from keras_capsnet.trainer.report.rendering import write_page

_WORST, _MOST_POINTS = 8, 2000


def write_number_report(path: Path, evaluated: Evaluated) -> None:
    """Write the page, with each number's answers against its truth, and the worst answers."""
    origin, model, samples, values, _, _ = evaluated
    names = class_names(model)
    truth = samples.labels
    errors = np.abs(values - truth) / np.maximum(truth.std(axis=0), 1e-30)
    rows = np.argsort(-errors.max(axis=1), kind="stable")[:_WORST]
    numbers = errors[rows].argmax(axis=1)
    x = inputs_at(evaluated, rows)
    # With folds, another model gave each answer. A backbone's maps take long.
    mapped = 0 if origin.folds else 2 if default_method(model) == "occlusion" else len(rows)
    maps = [*explain(model, x[:mapped], numbers[:mapped])] if mapped else []
    worst = []
    for place, (row, number) in enumerate(zip(rows, numbers, strict=True)):
        name = f"{names[number]} " if names[1:] else ""
        cells = {"truth": f"{name}{truth[row, number]:.4g}", "answer": f"{values[row, number]:.4g}"}
        heat = maps[place] if place < mapped else None
        worst.append(shown_sample(evaluated, row, x[place], heat) | cells)
    plots = list(map(_against_truth, names, values.T, truth.T))
    write_page(path, "regression.html", evaluated, plots=plots, worst=worst)


def _against_truth(name: str, values: np.ndarray, truth: np.ndarray) -> Figure:
    shown = np.random.default_rng(0).permutation(len(truth))[:_MOST_POINTS]
    figure = new_figure(3.6, 3.6)
    axes = figure.subplots()
    axes.plot(truth[shown], values[shown], ".", alpha=0.5, markeredgewidth=0)
    axes.axline((truth[0], truth[0]), slope=1, color="grey", linestyle=":", linewidth=1)
    axes.set(xlabel=f"true {literal(name)}", ylabel="answer")
    axes.set_aspect("equal", "datalim")
    axes.spines[["top", "right"]].set_visible(False)
    return figure
