"""Filling a template, and what the pages of all tasks share."""

from pathlib import Path
from typing import Any

import jinja2

from keras_capsnet.models.capsnet import CapsuleModel, has_decoder
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.models.head import parameters_learned, pretrained_in
from keras_capsnet.preprocessing import viewer_for
from keras_capsnet.report.answers import curve_names, learning_curves
from keras_capsnet.report.drawing import mosaic_figure
from keras_capsnet.trainer.report import embedding
from keras_capsnet.trainer.report.evaluated import Evaluated
from keras_capsnet.trainer.report.findings import notes_on
from keras_capsnet.trainer.report.method import layers_of
from keras_capsnet.utils.arguments import ONE_PASS_ROUTERS
from keras_capsnet.utils.atomic import replacing

#: What a page is known by: a line of `frame.html`, or one of an earlier release's style sheet.
PAGE_SIGNATURES = ('<meta name="generator" content="keras-capsnet">', "ink: #1c2430;")

# All that is put into a page stays text.
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("keras_capsnet.trainer.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
)
TEMPLATES.filters.update(
    figure_url=embedding.figure_url,
    thumbnail_url=embedding.thumbnail_url,
    mosaic=mosaic_figure,
    commas="{:,}".format,
    last_part=lambda name: Path(name).name,
)
TEMPLATES.globals.update(one_pass_routers=ONE_PASS_ROUTERS, is_on_patches=False)


def write_page(path: Path, template: str, evaluated: Evaluated, **parts: Any) -> None:
    """Write a model's page: how it was built and trained, and the `parts` that its task adds."""
    origin = evaluated.origin
    model = evaluated.model
    frozen_epochs = origin.metrics.get("frozen_epochs", 0)
    curves = {}
    for name in curve_names(origin.history):
        own = {key: x for key, x in origin.history.items() if key in (name, f"val_{name}")}
        curves[name] = learning_curves(own, frozen_epochs)
    notes = [*filter(None, [origin.about_test]), *notes_on(evaluated.evaluation)]
    if not origin.tested_on:
        notes += origin.metrics.get("notes", ())
    viewer = viewer_for(model.contract)
    page = TEMPLATES.get_template(template).render(
        origin=origin,
        model=_facts(model, is_fine_tuned=bool(frozen_epochs)),
        viewer=viewer,
        noun=viewer.noun,
        evaluation=evaluated.evaluation,
        notes=notes,
        curves=curves,
        **parts,
    )
    write_text(path, page)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="replace")


def has_capsules(model: Classifier) -> bool:
    return isinstance(model, CapsuleModel) or any(hasattr(x, "procedure") for x in model.layers)


def _facts(model: Classifier, is_fine_tuned: bool) -> dict[str, Any]:
    return {
        "design": "capsule network" if has_capsules(model) else "plain convolutional network",
        "parameters": model.count_params(),
        "learned": parameters_learned(model, is_fine_tuned),
        "is_pretrained": bool(pretrained_in(model)),
        "classes": model.num_classes,
        "objects": model.objects,
        "headline": model.task.headline,
        "loss": model.loss_in_words,
        "layers": layers_of(model),
        "decoder": layers_of(model.decoder) if has_decoder(model) else [],
        "reconstruction_weight": getattr(model, "reconstruction_weight", 0),
    }
