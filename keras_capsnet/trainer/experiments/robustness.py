"""How models hold up as their test images are turned, scaled and shifted."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from keras_capsnet.errors import UserError
from keras_capsnet.models import head
from keras_capsnet.preprocessing import image_augmentation as augmentation
from keras_capsnet.trainer.data.batches import Batches
from keras_capsnet.trainer.data.inputs import inputs_of
from keras_capsnet.trainer.evaluation.reporting import tested_model
from keras_capsnet.trainer.metrics.classification import as_truth
from keras_capsnet.trainer.runs.folder import Run
from keras_capsnet.trainer.training.resolve import Job
from keras_capsnet.utils.aliases import Shape
from keras_capsnet.utils.progress import progress_bar

# The most test images that are changed. A backbone takes far longer over each.
_MOST, _MOST_ON_A_BACKBONE = 1000, 32


class Inputs(NamedTuple):
    """What a model takes."""

    shape: Shape
    value_range: tuple[float, float] | None
    #: The frozen backbone whose features it reads, which are computed once for all. Or nothing.
    features: str

    @classmethod
    def of(cls, job: Job) -> "Inputs":
        frozen = "" if job.recipe.schedule.fine_tune else job.recipe.model.backbone
        return cls(job.model.input_shape, job.model.value_range, frozen)


class Scorer(NamedTuple):
    """A tested model: with folds, that of the first."""

    scores: Callable[[np.ndarray], np.ndarray]
    takes: Inputs


def turned(degrees: float, x: np.ndarray, signs: np.ndarray) -> Any:
    angles = np.radians(degrees * signs[:, 0])
    cos = np.cos(angles)
    sin = np.sin(angles)
    return augmentation.warp(x, np.array([[cos, sin], [-sin, cos]], "f4").T, True)


def scaled(factor: float, x: np.ndarray, signs: np.ndarray) -> Any:
    return augmentation.warp(x, np.tile(np.eye(2, dtype="f4") / factor, (len(x), 1, 1)), True)


def shifted(percent: float, x: np.ndarray, signs: np.ndarray) -> Any:
    offsets = np.rint(signs * x.shape[1:3] * percent / 100).astype("int32")
    return augmentation.shift(x, offsets, reflect=True)


#: Each change, the amount that changes nothing, and the amounts that are tried.
CHANGES = {
    "turned by degrees": (turned, 0, (20, 45)),
    "scaled by a factor": (scaled, 1, (0.7, 1.4)),
    "shifted by % of the side": (shifted, 0, (10, 25)),
}


def scorer_of(job: Job, run: Run) -> Scorer | None:
    """Return a finished run's tested model, if it classifies images and its weights are kept."""
    if not (inputs_of(job.data.manifest).value_range and job.data.task.has_labels):
        return None
    takes = Inputs.of(job)
    try:
        model = tested_model(run, head.head_of(job.model) if takes.features else job.model)
    except UserError:
        return None
    return Scorer(model.predict_on_batch, takes)


def measure(first: Job, scorers: Mapping[str, Scorer]) -> dict[str, Any]:
    """Return each model's accuracy under each change, on the same test images.

    A model that takes other images or features than the `first` is left out.
    """
    model = first.model
    test = first.data.splits(min(first.data.manifest.folds, 1))["test"]
    on_offer = [Inputs.of(first)._replace(features=x) for x in ("", first.recipe.model.backbone)]
    scorers = {name: each for name, each in scorers.items() if each.takes in on_offer}
    rng = np.random.default_rng(0)
    is_slow = first.recipe.model.backbone
    rows = np.sort(rng.permutation(len(test))[: _MOST_ON_A_BACKBONE if is_slow else _MOST])
    x = np.concatenate([x for x, _ in Batches.for_model(model, test).in_order(rows)])
    truth = as_truth(test.labels[rows], model.num_classes)
    signs = rng.choice([-1, 1], (len(x), 2))
    needs_features = any(each.takes.features for each in scorers.values())
    extractor = head.feature_extractor(model) if needs_features else None

    def accuracies(change: Callable[..., Any]) -> dict[str, float]:
        right = dict.fromkeys(scorers, 0)
        for some in np.array_split(np.arange(len(x)), -(-len(x) // (16 if is_slow else 100))):
            images = np.asarray(ops.clip(change(x[some], signs[some]), x.min(), x.max()))
            features = extractor.predict_on_batch(images) if extractor else images
            for name, each in scorers.items():
                scores = each.scores(features if each.takes.features else images)
                answers = np.asarray(model.present(np.asarray(scores, "float32")))
                right[name] += int((answers == truth[some]).all(axis=1).sum())
        bar.update()
        return {name: count / len(x) for name, count in right.items()}

    changes = {}
    with progress_bar("Changing the test images", 1 + 2 * len(CHANGES), "change") as bar:
        plain = accuracies(lambda images, _: images)
        for title, (change, none, amounts) in CHANGES.items():
            found = {none: plain} | {each: accuracies(partial(change, each)) for each in amounts}
            curves = {name: [found[each][name] for each in sorted(found)] for name in scorers}
            changes[title] = {"amounts": sorted(found), "accuracy": curves}
    return {"samples": len(x), "changes": changes}
