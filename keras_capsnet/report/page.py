"""`report.html`: what its templates are filled with. The sentences are all in `templates/`."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
from matplotlib.colors import to_hex

from keras_capsnet import report
from keras_capsnet.data.batches import Batches
from keras_capsnet.data.samples import Samples
from keras_capsnet.layers.routed import Routed
from keras_capsnet.models.capsule_model import CapsuleModel, has_decoder
from keras_capsnet.models.classifier import Classifier, class_names
from keras_capsnet.recipe import PAPER_WEIGHT
from keras_capsnet.report import answers, capsules, embedding, findings, masks
from keras_capsnet.report.drawing import NotApplicable, listed, mosaic_figure
from keras_capsnet.report.views import viewed
from keras_capsnet.utils.atomic import replacing

_EXAMPLES = 10

# The sliders get no further example if their pictures would then take up more than this.
_SLIDER_BYTES = 1_400_000


class Origin(NamedTuple):
    """Where a model comes from, as far as that is known."""

    name: str
    #: Its preset or backbone.
    design: str = ""
    trained_on: str = ""
    #: The number of training samples.
    samples: int = 0
    #: The name of the test data, if that is not held out from `trained_on`.
    tested_on: str = ""
    folds: int = 0
    history: Mapping[str, Sequence[float]] = {}


class Evaluated(NamedTuple):
    """A model, its `scores` on test `samples`, and their `evaluation`."""

    origin: Origin
    model: Classifier
    samples: Samples
    scores: np.ndarray
    evaluation: Mapping[str, Any]

    def pictures(self, rows: np.ndarray) -> np.ndarray:
        batches = Batches.for_model(self.model, self.samples).in_order(rows)
        return np.concatenate([x for x, _ in batches.as_numpy_iterator()])


class _Part(NamedTuple):
    """Something to show, or the reason why there is nothing."""

    value: Any = None
    reason: str = ""


def write_report(path: Path, evaluated: Evaluated, overlapping: Evaluated | None = None) -> None:
    """Write the page of a model. A second one, of `overlapping` objects, gets a section."""
    _, model, samples, scores, evaluation = evaluated
    labels, names = samples.labels, class_names(model)
    truth = answers.as_truth(model, labels)
    rows = _example_rows(truth)
    examples = evaluated.pictures(rows)
    worst = answers.worst_rows(model, scores, labels)
    worst = worst if len(worst) else np.arange(1)
    mistakes = (model, evaluated.pictures(worst), labels[worst], scores[worst])
    parts = {
        "confusion": _part(report.confusion_matrix, evaluation["confusion_matrix"], names),
        "mistakes": _part(report.worst_mistakes, *mistakes),
        "mistake_tiles": _part(answers.mistake_tiles, *mistakes),
        "roc": _part(report.roc_curves, scores, labels, names),
        "precision": _part(report.precision_recall_curves, scores, labels, names),
        "reconstructions": _part(capsules.reconstruction_tiles, model, examples),
        "separations": _part(capsules.separation_tiles, model, examples, truth[rows]),
        "sliders": _part(_sliders, model, examples),
        "perturbations": _part(report.perturbations, model, examples[0]),
        "routing": _part(findings.routing_effect, model, examples),
        "couplings": _part(report.coupling_maps, model, examples[0], model.objects + 1),
        "filters": _part(report.feature_maps, model, examples[0]),
    }
    first = {
        "picture": viewed(model.contract, examples[0]),
        "truth": listed(model, truth[rows[0]]),
        "scores": sorted(zip(scores[rows[0]], names, strict=True), reverse=True)[:5],
    }
    _write(
        path,
        "page.html",
        evaluated,
        confusions=findings.commonest_confusions(evaluation),
        examples=len(examples),
        first=first,
        overlap=overlapping and _taken_apart(overlapping),
        offsets=capsules.OFFSETS.round(2).tolist(),
        **parts,
    )


def write_mask_report(
    path: Path, evaluated: Evaluated, answer: Callable[[int], np.ndarray]
) -> None:
    """Write the page of a segmenter. `answer` returns the classes that a test case was given."""
    colours = list(map(to_hex, masks.colour_of(range(evaluated.model.num_classes))))
    cases = masks.shown_cases(evaluated.samples, evaluated.scores, answer)
    _write(path, "masks.html", evaluated, cases=cases, colours=colours)


def _write(path: Path, template: str, evaluated: Evaluated, **parts: Any) -> None:
    origin, model, _, _, evaluation = evaluated
    curves = [
        (name, report.learning_curves({k: v for k, v in origin.history.items() if k in pair}))
        for name in answers.curve_names(origin.history)
        for pair in [(name, f"val_{name}")]
    ]
    page = _template(template).render(
        origin=origin,
        model=_facts(model),
        noun=model.contract.noun,
        evaluation=evaluation,
        notes=findings.notes_on(evaluation),
        curves=curves,
        **parts,
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


def _template(name: str) -> jinja2.Template:
    loader = jinja2.PackageLoader("keras_capsnet.report", "templates")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters.update(
        figure_url=embedding.figure_url,
        picture_url=embedding.picture_url,
        image_url=embedding.image_url,
        mosaic=mosaic_figure,
        commas="{:,}".format,
    )
    return environment.get_template(name)


def _part(function: Callable[..., Any], *arguments: Any) -> _Part:
    try:
        return _Part(function(*arguments))
    except NotApplicable as error:
        return _Part(reason=str(error))


def _facts(model: Classifier) -> dict[str, Any]:
    routes = isinstance(model, CapsuleModel) or any(isinstance(x, Routed) for x in model.layers)
    return {
        "parameters": model.count_params(),
        "classes": model.num_classes,
        "shape": model.input_shape[1:],
        "kind": model.contract.kind,
        "design": "capsule network" if routes else "plain convolutional network",
        "values_drawn": model.objects * math.prod(size or 1 for size in model.input_shape[1:]),
        "dimensions": model.readout.input.shape[-1] if isinstance(model, CapsuleModel) else 0,
        "weight": model.reconstruction_weight if has_decoder(model) else None,
        "paper_weight": PAPER_WEIGHT,
    }


def _taken_apart(evaluated: Evaluated) -> dict[str, Any]:
    model = evaluated.model
    truth = answers.as_truth(model, evaluated.samples.labels)
    rows = _example_rows(truth)
    examples = evaluated.pictures(rows)
    return {
        "evaluation": evaluated.evaluation,
        "separations": capsules.separation_tiles(model, examples, truth[rows]),
        "couplings": report.coupling_maps(model, examples[0], model.objects + 1),
    }


def _example_rows(truth: np.ndarray) -> np.ndarray:
    """Return the first sample of each class, then the second, and so on. None is picked by eye."""
    ranks = np.where(truth[:10_000], truth[:10_000].cumsum(axis=0), 0).max(axis=1)
    return np.argsort(ranks, kind="stable")[:_EXAMPLES]


def _sliders(model: Classifier, examples: np.ndarray) -> list[dict[str, Any]]:
    """Return, for some examples, a picture for every position of every slider."""
    sliders: list[dict[str, Any]] = []
    for example in examples:
        label, drawn = capsules.perturbed(model, example)
        sliders.append(
            {
                "name": class_names(model)[label],
                "input": embedding.picture_url(viewed(model.contract, example)),
                "frames": [list(map(embedding.picture_url, row)) for row in drawn],
                "visible": int(capsules.visible_dimensions(drawn).sum()),
            }
        )
        if len(str(sliders)) * (1 + 1 / len(sliders)) > _SLIDER_BYTES:
            break
    return sliders
