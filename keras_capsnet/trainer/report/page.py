"""`report.html`: what its templates are filled with. The sentences are all in `templates/`."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
from matplotlib.colors import to_hex

from keras_capsnet import report
from keras_capsnet.data.samples import Samples
from keras_capsnet.layers.routed import Routed
from keras_capsnet.models.backbones import pretrained_in
from keras_capsnet.models.capsule_model import CapsuleModel, has_decoder
from keras_capsnet.models.classifier import Classifier, class_names
from keras_capsnet.models.head import parameters_learned
from keras_capsnet.recipe import PAPER_WEIGHT, Recipe
from keras_capsnet.report import answers, capsules, masks
from keras_capsnet.report.drawing import NotApplicable, listed, mosaic_figure
from keras_capsnet.report.views import heated, viewed
from keras_capsnet.saliency import explain
from keras_capsnet.tasks import Answers
from keras_capsnet.trainer.data.batches import Batches
from keras_capsnet.trainer.report import embedding, findings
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
    #: The numbers of training and validation samples.
    sizes: tuple[int, int] = (0, 0)
    #: The name of the test data, if that is not held out from `trained_on`.
    tested_on: str = ""
    folds: int = 0
    history: Mapping[str, Sequence[float]] = {}
    #: The record of its run.
    has_given_test: bool = False
    recipe: Recipe | None = None
    metrics: Mapping[str, Any] = {}
    versions: Mapping[str, str] = {}


class Evaluated(NamedTuple):
    """A model, the `scores` of test `samples`, and their `evaluation`."""

    origin: Origin
    model: Classifier
    samples: Samples
    scores: np.ndarray
    evaluation: Mapping[str, Any]
    #: With folds, `model` is that of the first, and these are the samples that it was tested on.
    rows: np.ndarray | None = None

    def pictures(self, rows: np.ndarray) -> np.ndarray:
        batches = Batches.for_model(self.model, self.samples).in_order(rows)
        return np.concatenate([x for x, _ in batches.as_numpy_iterator()])

    def answers(self, rows: np.ndarray) -> Answers:
        return self.model.task.answers(self.scores[rows], self.samples.labels[rows])

    def examples(self) -> tuple[np.ndarray, np.ndarray]:
        """Return some of the model's own test rows, and their truth. None is picked by eye.

        They are the first of each class, then the second, and so on. If samples have several
        labels, the first with two comes first.
        """
        rows = (np.arange(len(self.samples)) if self.rows is None else self.rows)[:10_000]
        truth = self.answers(rows).truth
        ranks = np.where(truth, truth.cumsum(axis=0), 0).max(axis=1)
        ranks[ranks == 0] = len(rows)
        ranks[np.flatnonzero(truth.sum(axis=1) > 1)[:1]] = 0
        chosen = np.argsort(ranks, kind="stable")[:_EXAMPLES]
        return rows[chosen], truth[chosen]


class _Part(NamedTuple):
    """Something to show, or the reason why there is nothing."""

    value: Any = None
    reason: str = ""


def write_report(path: Path, evaluated: Evaluated, overlapping: Evaluated | None = None) -> None:
    """Write the page of a model. A second one, of `overlapping` objects, gets a section."""
    _, model, samples, scores, evaluation, _ = evaluated
    labels, names, (rows, truth) = samples.labels, class_names(model), evaluated.examples()
    examples, wrong = evaluated.pictures(rows), answers.worst_rows(model, scores, labels)
    worst = wrong[: answers.MISTAKES] if len(wrong) else np.arange(1)
    pictures, is_pretrained = evaluated.pictures(worst), bool(pretrained_in(model))
    parts = {
        "confusion": _part(report.confusion_matrix, *findings.readable_matrix(evaluation)),
        "mistakes": _part(report.worst_mistakes, model, pictures, labels[worst], scores[worst]),
        "maps": _part(_maps, evaluated, rows, wrong),
        "roc": _part(report.roc_curves, scores, labels, names),
        "precision": _part(report.precision_recall_curves, scores, labels, names),
        "reconstructions": _part(capsules.reconstruction_tiles, model, examples),
        "separations": _part(capsules.separation_tiles, model, examples, truth),
        "sliders": _part(_sliders, model, examples),
        "perturbations": _part(report.perturbations, model, examples[0]),
        "routing": _part(findings.routing_effect, model, examples),
        "one_routing": _part(findings.one_routing, model, examples[0]),
        "couplings": _part(report.coupling_maps, model, examples[0], model.objects + 1),
        "filters": _Part() if is_pretrained else _part(report.feature_maps, model, examples[0]),
    }
    first = {
        **_answered(evaluated, rows[:1], examples)[0],
        "scores": sorted(zip(scores[rows[0]], names, strict=True), reverse=True)[:5],
    }
    _write(
        path,
        "page.html",
        evaluated,
        confusions=findings.commonest_confusions(evaluation),
        classes=findings.weakest_first(evaluation),
        shown_mistakes=_answered(evaluated, worst, pictures),
        examples=len(examples),
        is_first_fold=evaluated.rows is not None,
        first=first,
        overlap=overlapping and _taken_apart(overlapping),
        offsets=capsules.OFFSETS.round(2).tolist(),
        **parts,
    )


def _answered(evaluated: Evaluated, rows: np.ndarray, pictures: np.ndarray) -> list[dict[str, Any]]:
    """Return what traces some test samples: each one's picture, name, truth, answer and score."""
    model, names, scores = evaluated.model, evaluated.samples.names, evaluated.scores[rows]
    truth, given, _ = evaluated.answers(rows)
    return [
        {
            "picture": viewed(model.contract, pictures[i]),
            "file": names[row],
            "truth": listed(model, truth[i]),
            "answer": listed(model, given[i]),
            "score": scores[i].max(),
        }
        for i, row in enumerate(rows)
    ]


def _maps(evaluated: Evaluated, examples: np.ndarray, wrong: np.ndarray) -> dict[str, Any]:
    """Return a few right and wrong answers, each with its map."""
    model, count = evaluated.model, 2 if pretrained_in(evaluated.model) else 4
    own = wrong if evaluated.rows is None else wrong[np.isin(wrong, evaluated.rows)]
    found = {}
    for title, rows in {"right": examples[~np.isin(examples, wrong)], "wrong": own}.items():
        if len(rows := rows[:count]):
            x = evaluated.pictures(rows)
            maps = explain(model, x, evaluated.scores[rows].argmax(axis=1))
            each = zip(_answered(evaluated, rows, x), x, maps, strict=True)
            found[title] = [
                {**facts, "map": heated(model.contract, *pair)} for facts, *pair in each
            ]
    return found


def write_mask_report(
    path: Path, evaluated: Evaluated, answer: Callable[[int], np.ndarray]
) -> None:
    """Write the page of a segmenter. `answer` returns the classes that a test case was given."""
    colours = list(map(to_hex, masks.colour_of(range(evaluated.model.num_classes))))
    cases = masks.shown_cases(
        evaluated.samples, evaluated.scores, class_names(evaluated.model), answer
    )
    _write(path, "masks.html", evaluated, cases=cases, colours=colours)


def _write(path: Path, template: str, evaluated: Evaluated, **parts: Any) -> None:
    origin, model, _, _, evaluation, _ = evaluated
    frozen_epochs, curves = origin.metrics.get("frozen_epochs", 0), []
    for name in answers.curve_names(origin.history):
        own = {key: x for key, x in origin.history.items() if key in (name, f"val_{name}")}
        curves.append((name, report.learning_curves(own, frozen_epochs)))
    page = rendered(
        template,
        origin=origin,
        model=_facts(model, bool(frozen_epochs)),
        noun=model.contract.noun,
        evaluation=evaluation,
        notes=[
            *findings.notes_on(evaluation),
            *([] if origin.tested_on else origin.metrics.get("notes", ())),
        ],
        curves=curves,
        **parts,
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


def rendered(template: str, **parts: Any) -> str:
    """Return a page. All that is put into it stays text."""
    loader = jinja2.PackageLoader("keras_capsnet.trainer.report", "templates")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters.update(
        figure_url=embedding.figure_url,
        picture_url=embedding.picture_url,
        image_url=embedding.image_url,
        mosaic=mosaic_figure,
        commas="{:,}".format,
        last_part=lambda name: Path(name).name,
    )
    return environment.get_template(template).render(**parts)


def _part(function: Callable[..., Any], *arguments: Any) -> _Part:
    try:
        return _Part(function(*arguments))
    except NotApplicable as error:
        return _Part(reason=str(error))


def _facts(model: Classifier, is_fine_tuned: bool) -> dict[str, Any]:
    routes = isinstance(model, CapsuleModel) or any(isinstance(x, Routed) for x in model.layers)
    return {
        "parameters": model.count_params(),
        "learned": parameters_learned(model, is_fine_tuned),
        "is_pretrained": bool(pretrained_in(model)),
        "task": type(model.task).__name__,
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
    model, (rows, truth) = evaluated.model, evaluated.examples()
    examples = evaluated.pictures(rows)
    return {
        "evaluation": evaluated.evaluation,
        "separations": capsules.separation_tiles(model, examples, truth),
        "routing": findings.routing_effect(model, examples),
        "couplings": report.coupling_maps(model, examples[0], model.objects + 1),
    }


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
