"""ROC and precision-recall curves, each class against the rest."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from keras_capsnet.report.drawing import NotApplicable, literal, new_figure

# With more classes, those with the smallest area are shown.
_MOST_CURVES = 10

_DASHES: list[Any] = ["-", "--", ":", "-.", (0, (6, 1)), (0, (1, 3)), (0, (4, 1, 1, 1, 1, 1))]
_LEGEND: dict[str, Any] = {"loc": "outside lower center", "frameon": False, "fontsize": 9}


def roc_curves(scores: Any, labels: Any, names: Sequence[str] | None = None) -> Figure:
    """Plot each class's ROC curve, with the area under it. `scores` are those of `predict`."""
    from sklearn.metrics import roc_auc_score, roc_curve

    def plot(axes: Axes, truth: np.ndarray, own: np.ndarray) -> Any:
        return axes.plot(*roc_curve(truth, own)[:2])

    figure = _figure(scores, labels, names, plot, roc_auc_score, "AUC")
    figure.axes[0].set(xlabel="false positive rate", ylabel="true positive rate")
    figure.axes[0].plot([0, 1], [0, 1], ":", color="grey", linewidth=1)
    return figure


def precision_recall_curves(scores: Any, labels: Any, names: Sequence[str] | None = None) -> Figure:
    """Plot each class's precision against its recall, with its average precision."""
    from sklearn.metrics import average_precision_score, precision_recall_curve

    def plot(axes: Axes, truth: np.ndarray, own: np.ndarray) -> Any:
        precision, recall, _ = precision_recall_curve(truth, own, drop_intermediate=True)
        return axes.plot(recall, precision, drawstyle="steps-post")

    figure = _figure(scores, labels, names, plot, average_precision_score, "average precision")
    figure.axes[0].set(xlabel="recall", ylabel="precision")
    return figure


def _figure(
    scores: Any,
    labels: Any,
    names: Sequence[str] | None,
    plot: Callable[[Axes, np.ndarray, np.ndarray], Any],
    area_of: Callable[[np.ndarray, np.ndarray], float],
    title: str,
) -> Figure:
    scores, labels = np.asarray(scores), np.asarray(labels)
    if scores.ndim != 2 or len(labels) != len(scores):
        raise ValueError(f"Scores of shape {scores.shape} do not match labels of {labels.shape}.")
    classes = np.arange(scores.shape[1])
    truth = labels > 0.5 if labels.shape == scores.shape else labels.reshape(-1, 1) == classes
    areas = {i: area_of(truth[:, i], scores[:, i]) for i in classes if len(set(truth[:, i])) == 2}
    if not areas:
        raise NotApplicable("A curve needs samples both with and without its class.")
    shown = sorted(sorted(areas, key=areas.__getitem__)[:_MOST_CURVES])
    if len(shown) < len(areas):
        title = f"the lowest {len(shown)} by {title}"

    texts = [f"{literal(i if names is None else names[i])}: {areas[i]:.3f}" for i in shown]
    columns = 2 if max(map(len, texts)) <= 18 else 1
    figure = new_figure(3.8, 4.2 + 0.2 * len(shown) / columns)
    figure.set_layout_engine("constrained")
    axes = figure.subplots()
    for i in shown:  # A class has one look in every chart, whichever others are shown with it.
        (line,) = plot(axes, truth[:, i], scores[:, i])
        line.set(color=f"C{i}", linestyle=_DASHES[i // 10 % len(_DASHES)], linewidth=1.2)
    figure.legend(axes.lines, texts, title=title, ncols=columns, **_LEGEND)
    axes.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    axes.spines[["top", "right"]].set_visible(False)
    return figure
