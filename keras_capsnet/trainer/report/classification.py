"""A classifier's page."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from keras_capsnet import report
from keras_capsnet.models.capsnet import CapsuleModel
from keras_capsnet.models.classifier import Classifier, class_names
from keras_capsnet.models.head import pretrained_in
from keras_capsnet.preprocessing import viewer_for
from keras_capsnet.recipe import PAPER_WEIGHT
from keras_capsnet.report import capsules
from keras_capsnet.report.answers import MISTAKES, worst_rows
from keras_capsnet.report.drawing import NotApplicable, listed
from keras_capsnet.report.samples import maps_figure, signal_figure
from keras_capsnet.report.views import heated, viewed
from keras_capsnet.saliency import default_method, explain
from keras_capsnet.trainer.data.batches import Batches
from keras_capsnet.trainer.metrics.classification import as_truth
from keras_capsnet.trainer.report import findings
from keras_capsnet.trainer.report.embedding import thumbnail_url
from keras_capsnet.trainer.report.evaluated import Evaluated
from keras_capsnet.trainer.report.rendering import write_page

_EXAMPLES = 10

# The most mistakes that get a plot of their own.
_PLOTTED = 12

#: Saliency maps, by the row of their sample.
Maps = dict[int, np.ndarray]

# The sliders get no further example if their images would then take up more than this.
_SLIDER_BYTES = 1_400_000


class _Part(NamedTuple):
    """Something to show, or the reason why there is nothing."""

    value: Any = None
    reason: str = ""


def write_report(path: Path, evaluated: Evaluated, overlapping: Evaluated | None = None) -> None:
    """Write the page of a model. A second one, of `overlapping` objects, gets a section."""
    _, model, samples, scores, evaluation, _ = evaluated
    names = class_names(model)
    rows, truth = _examples(evaluated)
    x = inputs_at(evaluated, rows)
    wrong = worst_rows(model, scores, samples.labels)
    shown = _shown_mistakes(evaluated, wrong)
    right = rows[~np.isin(rows, wrong)][: 2 if pretrained_in(model) else 4]
    maps = _saliency_maps(evaluated, right, shown)
    write_page(
        path,
        "classification.html",
        evaluated,
        is_first_fold=evaluated.rows is not None,
        classes=findings.weakest_first(evaluation),
        confusions=findings.commonest_confusions(evaluation),
        confusion=report.confusion_matrix(*findings.readable_matrix(evaluation)),
        mistakes=_part(_mistakes_figure, evaluated, shown),
        shown_mistakes=_answered(evaluated, shown, maps),
        roc=_part(report.roc_curves, scores, samples.labels, names),
        precision=_part(report.precision_recall_curves, scores, samples.labels, names),
        maps=_part(_maps_section, evaluated, right, maps),
        filters=_Part()
        if pretrained_in(model) or model.contract.vocabulary
        else _part(report.feature_maps, model, x[0]),
        first=_answered(evaluated, rows[:1], {})[0],
        highest=sorted(zip(scores[rows[0]], names, strict=True), reverse=True)[:5],
        overlap=overlapping and _overlap_section(overlapping),
        **_capsule_sections(model, x, truth),
    )


def _part(function: Callable[..., Any], *arguments: Any) -> _Part:
    try:
        return _Part(function(*arguments))
    except NotApplicable as error:
        return _Part(reason=str(error))


def _examples(evaluated: Evaluated) -> tuple[np.ndarray, np.ndarray]:
    """Return some of the model's own test rows, and their truth. None is picked by eye.

    They are the first of each class, then the second, and so on. If samples have several
    labels, the first with two comes first.
    """
    _, model, samples, _, _, rows = evaluated
    rows = (np.arange(len(samples)) if rows is None else rows)[:10_000]
    truth = as_truth(samples.labels[rows], model.num_classes)
    ranks = np.where(truth, truth.cumsum(axis=0), 0).max(axis=1)
    ranks[ranks == 0] = len(rows)
    ranks[np.flatnonzero(truth.sum(axis=1) > 1)[:1]] = 0
    chosen = np.argsort(ranks, kind="stable")[:_EXAMPLES]
    return rows[chosen], truth[chosen]


def inputs_at(evaluated: Evaluated, rows: np.ndarray) -> np.ndarray:
    batches = Batches.for_model(evaluated.model, evaluated.samples).in_order(rows)
    return np.concatenate([x for x, _ in batches.as_numpy_iterator()])


def _shown_mistakes(evaluated: Evaluated, wrong: np.ndarray) -> np.ndarray:
    """Return the worst mistakes of each kind: the first of each, then the second, and so on."""
    kinds = pd.Series(_truths_and_answers(evaluated, wrong), dtype=object)
    commonest = kinds.map(kinds.value_counts())
    order = np.lexsort((-commonest, kinds.groupby(kinds).cumcount()))
    is_plotted = viewer_for(evaluated.model.contract).is_plotted
    return wrong[np.sort(order[: _PLOTTED if is_plotted else MISTAKES])]


def _mistakes_figure(evaluated: Evaluated, rows: np.ndarray) -> Any:
    """Return the tiles of these mistakes, if they have any."""
    _, model, samples, scores, _, _ = evaluated
    if not len(rows):
        raise NotApplicable("The model makes no mistake on these samples.")
    if not viewer_for(model.contract).has_tiles:
        return True
    return report.worst_mistakes(
        model, inputs_at(evaluated, rows), samples.labels[rows], scores[rows]
    )


def _truths_and_answers(evaluated: Evaluated, rows: np.ndarray) -> list[tuple[str, str]]:
    _, model, samples, scores, _, _ = evaluated
    truth = as_truth(samples.labels[rows], model.num_classes)
    answers = np.asarray(model.present(scores))[rows]
    return [(listed(model, a), listed(model, b)) for a, b in zip(truth, answers, strict=True)]


def _answered(evaluated: Evaluated, rows: np.ndarray, maps: Maps) -> list[dict[str, Any]]:
    """Return what traces some test samples: each one's view, map, name, truth, answer and score."""
    inputs = inputs_at(evaluated, rows) if len(rows) else ()
    return [
        shown_sample(evaluated, row, x, maps.get(row))
        | {"truth": truth, "answer": answer, "score": evaluated.scores[row].max()}
        for row, x, (truth, answer) in zip(
            rows, inputs, _truths_and_answers(evaluated, rows), strict=True
        )
    ]


def shown_sample(
    evaluated: Evaluated, row: int, x: np.ndarray, heat: np.ndarray | None
) -> dict[str, Any]:
    """Return a test sample's name, and its tokens, its plot or its views, under any map."""
    contract = evaluated.model.contract
    viewer = viewer_for(contract)
    each = {"file": evaluated.samples.names[row], "map": heat is not None}
    if tokens := viewer.written(x, evaluated.samples.text(row)):
        return each | {"tokens": list(zip(tokens, 0 * x if heat is None else heat, strict=False))}
    if viewer.is_plotted:
        return each | {"plot": signal_figure(contract, x, heat)}
    maps = [] if heat is None else [heated(contract, x, heat)]
    return each | {"views": [viewed(contract, x), *maps]}


def _saliency_maps(evaluated: Evaluated, right: np.ndarray, wrong: np.ndarray) -> Maps:
    """Return the map of each of these rows that the model was tested on. A backbone gets a few."""
    model = evaluated.model
    if evaluated.rows is not None:
        wrong = wrong[np.isin(wrong, evaluated.rows)]
    rows = np.concatenate([right, wrong[:2] if default_method(model) == "occlusion" else wrong])
    if not len(rows):
        return {}
    maps = explain(model, inputs_at(evaluated, rows), evaluated.scores[rows].argmax(axis=1))
    return dict(zip(rows.tolist(), maps, strict=True))


def _maps_section(evaluated: Evaluated, right: np.ndarray, maps: Maps) -> dict[str, Any]:
    if not maps:
        raise NotApplicable("There are no maps.")
    model = evaluated.model
    figure = None
    if viewer_for(model.contract).has_tiles:  # A plot can be saved by itself.
        rows = np.array(list(maps)[:8])
        titles = [f"{truth}\n→ {answer}" for truth, answer in _truths_and_answers(evaluated, rows)]
        figure = maps_figure(
            model.contract, inputs_at(evaluated, rows), [maps[x] for x in rows], titles
        )
    return {
        "method": default_method(model),
        "right": _answered(evaluated, right, maps),
        "figure": figure,
    }


def _capsule_sections(model: Classifier, x: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    """Return what the page shows of the class capsules and their routing, for the examples `x`."""
    if not isinstance(model, CapsuleModel):
        return {"dimensions": 0}
    return {
        "dimensions": model.readout.input.shape[-1],
        "weight": model.reconstruction_weight,
        "paper_weight": PAPER_WEIGHT,
        "reconstructed_values": model.objects * x[0].size,
        "reconstructions": _part(capsules.reconstruction_tiles, model, x),
        "separations": _part(capsules.separation_tiles, model, x, truth),
        "offsets": capsules.OFFSETS.round(2).tolist(),
        "sliders": _part(_sliders, model, x),
        "perturbations": _part(report.perturbations, model, x[0]),
        "examples": len(x),
        "routing": _part(findings.routing_effect, model, x),
        "one_routing": _part(findings.one_routing, model, x[0]),
        "couplings": _Part(reason="Its capsules do not stand for single tokens.")
        if model.contract.vocabulary
        else _part(report.coupling_maps, model, x[0], model.objects + 1),
    }


def _overlap_section(evaluated: Evaluated) -> dict[str, Any]:
    model = evaluated.model
    rows, truth = _examples(evaluated)
    x = inputs_at(evaluated, rows)
    return {
        "evaluation": evaluated.evaluation,
        "separations": capsules.separation_tiles(model, x, truth),
        "routing": findings.routing_effect(model, x),
        "couplings": report.coupling_maps(model, x[0], model.objects + 1),
    }


def _sliders(model: Classifier, examples: np.ndarray) -> list[dict[str, Any]]:
    """Return, for some examples, an image for every position of every slider."""
    sliders: list[dict[str, Any]] = []
    for example in examples:
        label, views = capsules.perturbed(model, example)
        sliders.append(
            {
                "name": class_names(model)[label],
                "input": thumbnail_url(viewed(model.contract, example)),
                "frames": [list(map(thumbnail_url, row)) for row in views],
                "visible": int(capsules.visible_dimensions(views).sum()),
            }
        )
        bytes_each = len(str(sliders)) / len(sliders)
        if bytes_each * (len(sliders) + 1) > _SLIDER_BYTES:
            break
    return sliders
