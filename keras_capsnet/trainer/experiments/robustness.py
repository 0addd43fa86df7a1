"""How models hold up as their test images are turned, scaled, shifted and attacked."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from keras_capsnet.errors import UserError
from keras_capsnet.models import head
from keras_capsnet.preprocessing import image_augmentation as augmentation
from keras_capsnet.trainer.data.batches import Batches
from keras_capsnet.trainer.data.inputs import inputs_of
from keras_capsnet.trainer.evaluation.reporting import tested_model
from keras_capsnet.trainer.experiments.attacks import ATTACKS, STRENGTHS, Attacker
from keras_capsnet.trainer.metrics.classification import as_truth
from keras_capsnet.trainer.runs.folder import Run
from keras_capsnet.trainer.training.resolve import Job
from keras_capsnet.utils.progress import progress_bar

# The most test images that are changed, and attacked. A backbone takes far longer over each.
_MOST, _MOST_ATTACKED, _MOST_ON_A_BACKBONE = 1000, 200, 32


class Scorer(NamedTuple):
    """A tested model: with folds, that of the first."""

    job: Job
    scores: Callable[[np.ndarray], np.ndarray]
    #: The frozen backbone whose features it reads, which are computed once for all. Or nothing.
    features: str
    #: The model itself, if it can be attacked.
    model: Any = None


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
    "turned by degrees": (turned, 0, (20, 30, 45, 60, 90)),
    "scaled by a factor": (scaled, 1, (0.7, 1.4)),
    "shifted by % of the side": (shifted, 0, (10, 25)),
}


def applies_to(job: Job) -> bool:
    """Return whether a run classifies images."""
    return bool(inputs_of(job.data.manifest).value_range) and job.data.task.headline == "accuracy"


def scorer_of(job: Job, run: Run) -> Scorer | None:
    """Return a finished run's tested model, if it classifies images and its weights are kept."""
    if not applies_to(job):
        return None
    backbone = job.recipe.model.backbone
    features = "" if job.recipe.schedule.fine_tune else backbone
    try:
        model = tested_model(run, head.head_of(job.model) if features else job.model)
    except UserError:
        return None
    return Scorer(job, model.predict_on_batch, features, None if backbone else model)


def measure(rows: Mapping[str, Sequence[Scorer]]) -> dict[str, Any] | None:
    """Return each row's accuracy under each change, as a mean over its seeds."""
    scorers = {id(each): each for own in rows.values() for each in own}
    if not scorers:
        return None
    is_slow = any(each.job.recipe.model.backbone for each in scorers.values())
    alike = defaultdict(list)
    for each in scorers.values():
        alike[each.job.model.contract, each.features].append(each)

    images: dict[int, tuple[np.ndarray, np.ndarray]] = {}
    curves: dict[int, dict[str, list[float]]] = {}
    with progress_bar("Changing the test images", len(scorers), "model") as bar:
        for own in alike.values():
            x, truth = _test_images(own[0].job, _MOST_ON_A_BACKBONE if is_slow else _MOST)
            images |= dict.fromkeys(map(id, own), (x, truth))
            curves |= dict(zip(map(id, own), _under_changes(own, x, truth), strict=True))
            bar.update(len(own))
    changes = {}
    for title in CHANGES:
        means = {
            name: np.mean([curves[id(each)][title] for each in own], axis=0).tolist()
            for name, own in rows.items()
        }
        changes[title] = {"amounts": _amounts(title), "samples": len(x), "accuracy": means}

    attackable = {name: own for name, own in rows.items() if own[0].model}
    attacked = {}
    with progress_bar("Attacking", len(attackable), "row") as bar:
        for name, seeds in attackable.items():
            attacked[name] = _under_attacks(seeds, *images[id(seeds[0])])
            bar.update()
    for title in ATTACKS if attacked else ():
        changes[title] = {
            "amounts": [0, *STRENGTHS],
            "samples": min(len(x), _MOST_ATTACKED),
            "accuracy": {name: own[title] for name, own in attacked.items()},
        }
    return {"samples": len(x), "changes": changes}


def _under_attacks(
    seeds: Sequence[Scorer], x: np.ndarray, truth: np.ndarray
) -> dict[str, list[float]]:
    """Return a row's curve for each attack. Its seeds divide the images among them."""
    count = min(len(x), _MOST_ATTACKED)
    standing = {title: np.zeros(1 + len(STRENGTHS)) for title in ATTACKS}
    for each, rows in zip(seeds, np.array_split(np.arange(count), len(seeds)), strict=True):
        attacker = Attacker(each.model)
        for title, steps in ATTACKS.items():
            standing[title] += attacker.standing(x[rows], truth[rows], steps)
    return {title: (own / count).tolist() for title, own in standing.items()}


def _amounts(title: str) -> list[float]:
    _, none, amounts = CHANGES[title]
    return sorted([none, *amounts])


def _test_images(job: Job, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the same test samples for every model, in a random order, and their truth."""
    test = job.data.splits(min(job.data.manifest.folds, 1))["test"]
    rows = np.random.default_rng(0).permutation(len(test))[:most]
    x = np.concatenate([x for x, _ in Batches.for_model(job.model, test).in_order(rows)])
    return x, as_truth(test.labels[rows], job.model.num_classes)


def _under_changes(
    scorers: Sequence[Scorer], x: np.ndarray, truth: np.ndarray
) -> list[dict[str, list[float]]]:
    """Return each model's curve for each change. They all take the same inputs."""
    model = scorers[0].job.model
    extractor = head.feature_extractor(model) if scorers[0].features else None
    signs = np.random.default_rng(0).choice([-1, 1], (len(x), 2))
    batch = 16 if head.pretrained_in(model) else 100

    def accuracies(change: Callable[..., Any] | None, amount: float) -> np.ndarray:
        right = np.zeros(len(scorers))
        for some in np.array_split(np.arange(len(x)), -(-len(x) // batch)):
            images = change(amount, x[some], signs[some]) if change else x[some]
            images = np.asarray(ops.clip(images, x.min(), x.max()))
            inputs = extractor.predict_on_batch(images) if extractor else images
            for number, each in enumerate(scorers):
                answers = np.asarray(model.present(np.asarray(each.scores(inputs), "float32")))
                right[number] += (answers == truth[some]).all(axis=1).sum()
        return right / len(x)

    plain = accuracies(None, 0)
    curves: list[dict[str, list[float]]] = [defaultdict(list) for _ in scorers]
    for title, (change, none, _) in CHANGES.items():
        for amount in _amounts(title):
            found = plain if amount == none else accuracies(change, amount)
            for own, accuracy in zip(curves, found, strict=True):
                own[title].append(accuracy)
    return curves
