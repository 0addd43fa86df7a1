"""`report.html`: all the figures in one file that needs no network."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure

from keras_capsnet import report
from keras_capsnet.atomic import replacing
from keras_capsnet.data.batches import Batches
from keras_capsnet.data.samples import Samples
from keras_capsnet.models.classifier import Classifier, class_names
from keras_capsnet.report.capsules import OFFSETS, perturbed
from keras_capsnet.report.drawing import NotApplicable, as_image
from keras_capsnet.report.results import as_truth, worst_rows

_EXAMPLES = 10

# The sliders get no further example once their pictures take up this much.
_SLIDER_BYTES = 1_500_000


@dataclass(frozen=True)
class _Drawn:
    """A figure as a data URL, or the reason why there is none."""

    url: str = ""
    reason: str = ""


def write_report(
    path: Path,
    title: str,
    model: Classifier,
    samples: Samples,
    scores: np.ndarray,
    evaluation: Mapping[str, Any],
    history: Mapping[str, Sequence[float]],
) -> None:
    """Write the page for a model, given its `scores` on `samples` and their `evaluation`."""
    batches = Batches.for_model(model, samples)

    def pictures(rows: np.ndarray) -> np.ndarray:
        return np.concatenate([x for x, _ in batches.in_order(rows).as_numpy_iterator()])

    examples = pictures(_example_rows(as_truth(model, samples.labels)))
    worst = worst_rows(model, scores, samples.labels)
    worst = worst if len(worst) else np.arange(1)
    figures = {
        "curves": _draw(report.learning_curves, history),
        "confusion": _draw(
            report.confusion_matrix, evaluation["confusion_matrix"], class_names(model)
        ),
        "mistakes": _draw(
            report.worst_mistakes, model, pictures(worst), samples.labels[worst], scores[worst]
        ),
        "roc": _draw(report.roc_curves, scores, samples.labels, class_names(model)),
        "precision": _draw(
            report.precision_recall_curves, scores, samples.labels, class_names(model)
        ),
        "reconstructions": _draw(report.reconstructions, model, examples),
        "separations": _draw(report.separations, model, examples),
        "perturbations": _draw(report.perturbations, model, examples[0]),
        "couplings": _draw(report.coupling_maps, model, examples[0]),
        "filters": _draw(report.feature_maps, model, examples[0]),
    }
    template = files("keras_capsnet.report").joinpath("page.html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True, undefined=jinja2.StrictUndefined).render(
        title=title,
        parameters=model.count_params(),
        evaluation=evaluation,
        figures=figures,
        offsets=OFFSETS.round(2).tolist(),
        sliders=_slider_pictures(model, examples) if figures["perturbations"].url else [],
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


def _example_rows(truth: np.ndarray) -> np.ndarray:
    """Return the first sample of each class, then the second, and so on. None is picked by eye."""
    ranks = np.where(truth[:10_000], truth[:10_000].cumsum(axis=0), 0).max(axis=1)
    return np.argsort(ranks, kind="stable")[:_EXAMPLES]


def _draw(function: Callable[..., Figure], *arguments: Any) -> _Drawn:
    try:
        figure = function(*arguments)
    except NotApplicable as error:
        return _Drawn(reason=str(error))
    content = io.BytesIO()
    # The text is left to the browser, which has fonts for more scripts than Matplotlib.
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(content, format="svg", metadata={"Date": None})
    return _Drawn(_data_url("image/svg+xml", content))


def _slider_pictures(model: Classifier, examples: np.ndarray) -> list[dict[str, Any]]:
    """Return, for some examples, a picture for every position of every slider."""

    def encoded(rgb: np.ndarray) -> str:
        content, image = io.BytesIO(), as_image(rgb)
        if model.input_shape[-1] == 3:
            image.save(content, "JPEG", quality=90)
            return _data_url("image/jpeg", content)
        image.convert("L").save(content, "PNG")
        return _data_url("image/png", content)

    sliders: list[dict[str, Any]] = []
    for example in examples:
        label, tiles = perturbed(model, example)
        frames = [[encoded(tile) for tile in row] for row in tiles]
        sliders.append({"name": class_names(model)[label], "frames": frames})
        if len(str(sliders)) > _SLIDER_BYTES:
            break
    return sliders


def _data_url(kind: str, content: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
