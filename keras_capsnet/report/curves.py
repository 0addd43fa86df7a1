"""ROC and precision-recall curves, each class against the rest."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from keras_capsnet.report.drawing import NotApplicable, literal, new_figure

# With more classes, those with the smallest area are drawn.
_MOST_CURVES = 10

_DASHES: list[Any] = ["-", "--", ":", "-.", (0, (6, 1)), (0, (1, 3)), (0, (4, 1, 1, 1, 1, 1))]
_LEGEND: dict[str, Any] = {"loc": "outside lower center", "frameon": False, "fontsize": 9}

Curve = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, float]]


def roc_curves(scores: Any, labels: Any, names: Sequence[str] | None = None) -> Figure:
    """Plot each class's ROC curve, with the area under it. `scores` are those of `predict`."""
    from sklearn import metrics

    def curve(truth: np.ndarray, own: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        return *metrics.roc_curve(truth, own)[:2], metrics.roc_auc_score(truth, own)

    figure = _figure(scores, labels, names, curve, "AUC")
    figure.axes[0].set(xlabel="false positive rate", ylabel="true positive rate")
    figure.axes[0].plot([0, 1], [0, 1], ":", color="grey", linewidth=1)
    return figure


def precision_recall_curves(scores: Any, labels: Any, names: Sequence[str] | None = None) -> Figure:
    """Plot each class's precision against its recall, with its average precision."""
    from sklearn import metrics

    def curve(truth: np.ndarray, own: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        precision, recall, _ = metrics.precision_recall_curve(truth, own, drop_intermediate=True)
        return recall, precision, metrics.average_precision_score(truth, own)

    figure = _figure(scores, labels, names, curve, "average precision")
    figure.axes[0].set(xlabel="recall", ylabel="precision")
    for line in figure.axes[0].lines:
        line.set_drawstyle("steps-post")
    return figure


def _figure(
    scores: Any, labels: Any, names: Sequence[str] | None, curve: Curve, area: str
) -> Figure:
    scores, labels = np.asarray(scores), np.asarray(labels)
    if scores.ndim != 2 or len(labels) != len(scores):
        raise ValueError(f"Scores of shape {scores.shape} do not match labels of {labels.shape}.")
    classes = np.arange(scores.shape[1])
    truth = labels > 0.5 if labels.shape == scores.shape else labels.reshape(-1, 1) == classes
    curves = {i: curve(truth[:, i], scores[:, i]) for i in classes if len(set(truth[:, i])) == 2}
    if not curves:
        raise NotApplicable("A curve needs samples both with and without its class.")
    shown = sorted(sorted(curves, key=lambda i: curves[i][2])[:_MOST_CURVES])

    texts = [f"{literal(i if names is None else names[i])}: {curves[i][2]:.3f}" for i in shown]
    columns = 2 if max(map(len, texts)) <= 18 else 1
    figure = new_figure(3.8, 4.2 + 0.2 * len(shown) / columns)
    figure.set_layout_engine("constrained")
    axes = figure.subplots()
    # A class has one look in every chart, whichever others are shown with it.
    looks: list[Any] = [
        {"color": f"C{i}", "linestyle": _DASHES[i // 10 % len(_DASHES)]} for i in shown
    ]
    lines = [
        axes.plot(*curves[i][:2], linewidth=1.2, **x)[0] for i, x in zip(shown, looks, strict=True)
    ]
    title = area if len(shown) == len(curves) else f"the lowest {len(shown)} by {area}"
    figure.legend(lines, texts, title=title, ncols=columns, **_LEGEND)
    axes.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    axes.spines[["top", "right"]].set_visible(False)
    return figure
