"""The samples on which stored models are tested: a run's own test split, or other data.

Whatever any of the models was trained on is left out.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_capsnet.data.affine import Placed
from keras_capsnet.data.samples import Samples
from keras_capsnet.errors import UserError, some
from keras_capsnet.models.classifier import Classifier, class_names
from keras_capsnet.models.contract import InputContract
from keras_capsnet.models.segmenter import Segmenter
from keras_capsnet.models.shipped import SHIPPED
from keras_capsnet.recipe import DataRecipe, Recipe
from keras_capsnet.trainer.data.dataset import Dataset
from keras_capsnet.trainer.data.detect import ANY_MASKS
from keras_capsnet.trainer.data.detect.measurements import PLAIN_PICTURES
from keras_capsnet.trainer.data.opening import open_dataset, require_at_hand
from keras_capsnet.trainer.data.preparing import Decoded, decode, for_data, staged, usual_size
from keras_capsnet.trainer.data.splits import Division, for_testing, without
from keras_capsnet.trainer.evaluation.figures import (
    ensemble_scores,
    model_figures,
    reconstruction_figures,
    split_facts,
)
from keras_capsnet.trainer.request import TABLE_FLAGS, Request
from keras_capsnet.trainer.runs.folder import Run
from keras_capsnet.trainer.runs.migrations import OLD_BIT_DEPTH
from keras_capsnet.trainer.runs.own_data import own_dataset, own_division, trained_on

log = logging.getLogger(__name__)


class HeldOut(NamedTuple):
    #: The same test samples for each model, at its size.
    samples: list[Samples]
    #: What a result says about them, beside its figures.
    facts: dict[str, Any]
    #: If they are a cross-validated run's own, the scores that its folds gave them.
    fold_scores: np.ndarray | None


class _Test(NamedTuple):
    """Data to test on, before any model's training samples have been left out of it."""

    dataset: Dataset
    #: How to make scenes of it, if at all.
    recipe: Recipe | None = None
    #: The runs whose own test split it is, and what they recorded of it.
    owners: Sequence[Run] = ()
    division: Division | None = None
    fold_scores: np.ndarray | None = None
    bit_depth: int | None = None


def held_out_results(
    paths: Sequence[Path], models: Sequence[Classifier], request: Request, distort: bool = False
) -> tuple[Samples, np.ndarray, dict[str, Any]]:
    """Return test samples, the scores that the models give them together, and their figures."""
    if models[1:] and isinstance(models[0], Segmenter):
        raise UserError("Segmenters form no ensemble. Evaluate one run at a time.")
    samples, facts, scores = held_out(paths, models, request, distort)
    if scores is None:
        scores = ensemble_scores(models, samples)
        alone = len(models) == 1
        facts |= reconstruction_figures(models[0], samples[0]) if alone else {"models": len(models)}
    return samples[0], scores, {**model_figures(models[0], scores, samples[0]), **facts}


def held_out(
    paths: Sequence[Path], models: Sequence[Classifier], request: Request, distort: bool = False
) -> HeldOut:
    """Return what to test the models at `paths` on. `request` may name other data."""
    runs = [Run.holding(path) for path in paths]
    test = _own_test(runs, request) or _other_test(paths[0], runs, models[0], request, distort)
    dataset, recipe = test.dataset, test.recipe
    if recipe and recipe.data.scene and len({model.picture_shape[:2] for model in models}) > 1:
        raise UserError(f"The scenes of {recipe.model.preset} suit only models of one input size.")

    @cache
    def decoded(contract: InputContract) -> Decoded:
        if recipe and recipe.data.scene:  # Its lone objects are smaller than the model's input.
            contract = contract.for_objects(tuple(recipe.data.image_size))
        contract = for_data(contract, dataset.pictures, request.get("bit_depth", test.bit_depth))
        return decode(dataset, contract, request.get("skip_unreadable", False))

    division = test.division or for_testing(dataset, decoded(models[0].contract))
    for path, run, model in zip(paths, runs, models, strict=True):
        if run not in test.owners:
            past = trained_on(path)
            division = without(
                division, past.among(dataset, decoded(model.contract), division.groups)
            )
            division = division if past.is_complete else replace(division, overlap=past.overlap)

    samples = [division.test_samples(decoded(model.contract).samples) for model in models]
    if recipe:
        samples = [staged({"test": x}, recipe, models[0].num_classes)["test"] for x in samples]
    models[0].task.require_labels(samples[0].labels)
    facts = split_facts(division, (recipe if test.owners and recipe else request.recipe).data)
    return HeldOut(list(map(distorted, samples)) if distort else samples, facts, test.fold_scores)


def distorted(samples: Samples) -> Samples:
    """Return the affNIST-like test set made of the same digits. It is the same for every run."""
    if not isinstance(samples, Placed):
        raise UserError(
            "`distort` needs a model that placed digits on a canvas (`preset=affine` or affnist)"
            ", and digits that are not on one yet."
        )
    return Placed(samples, (0,), distort=True)


def _own_test(runs: Sequence[Run | None], request: Request) -> _Test | None:
    """Return the first run's test split, or that of the first run that has the requested data."""
    stored = list(filter(None, runs))
    if not stored and not request.get("dataset"):
        raise UserError("A model without a run folder does not record its data. Give `dataset`.")
    found = ((run, dataset) for run in stored if (dataset := _own_dataset(run, request)))
    if not (first := next(found, None)):
        return None
    config, dataset = first[0].config, first[1]
    same = [run for run in stored if run.config.data_fingerprint == config.data_fingerprint]
    divisions = {run: own_division(run, dataset) for run in same}
    division = divisions[first[0]]
    owners = [run for run in same if np.array_equal(divisions[run].roles, division.roles)]
    if division.overlap == "all" or (config.recipe.data.folds and len(owners) < len(runs)):
        return _Test(dataset)  # Only what the kept models have not seen can be tested.

    scores = None
    if config.recipe.data.folds:
        log.info("Each sample is scored by the model of the fold that held it out.")
        scores = np.mean([run.read_fold_scores(division) for run in owners], axis=0)
    overlap = max(divisions[run].overlap for run in owners)  # "unknown" comes after "none".
    tested = replace(division.of_tested(), overlap=overlap)
    bits = None if config.layout else OLD_BIT_DEPTH
    return _Test(dataset.take(division.tested), config.recipe, owners, tested, scores, bits)


def _own_dataset(run: Run, request: Request) -> Dataset | None:
    """Return the requested data if it is the run's own. Without a request, that must be there."""
    selection = replace(run.recipe.data, **_place(request, run.recipe.data))
    if request.get("dataset"):
        with suppress(UserError):
            return own_dataset(run.config, selection)
        return None
    require_at_hand(selection)
    if dataset := own_dataset(run.config, selection):
        return dataset
    raise UserError(
        f"{selection.dataset} has changed since training, so the run's test split is gone. "
        "metrics.json has its results. To test on all that it has not been trained on, give the "
        "data as `dataset`."
    )


def _place(request: Request, stored: DataRecipe) -> dict[str, Any]:
    place = request.get("dataset", stored.dataset)
    data_dir = request.get("data_dir", stored.data_dir if place == stored.dataset else "")
    return {"dataset": place, "data_dir": data_dir}


def _other_test(
    path: Path, runs: Sequence[Run | None], model: Classifier, request: Request, distort: bool
) -> _Test:
    """Return the test split of new data, or its only split, numbered like a model's classes."""
    stored = next((run.recipe.data for run in runs if run), DataRecipe())
    contract = model.contract
    kind = PLAIN_PICTURES if contract.kind == "picture" else contract.kind
    selection = replace(request.recipe.data, **_place(request, stored), kind=kind)
    selection = replace(selection, window=contract.window, hop=contract.hop)
    if isinstance(model, Segmenter):
        selection = replace(
            selection, masks=selection.masks or ANY_MASKS, ignore_value=stored.ignore_value
        )
    as_before = {name: request.get(name, getattr(stored, name)) for name in TABLE_FLAGS}
    try:  # A table may have the columns that the run's own had.
        dataset = open_dataset(replace(selection, **as_before))
    except UserError:
        dataset = open_dataset(selection)
    log.info(f"Layout: {dataset.layout}")
    if dataset.masks and not isinstance(model, Segmenter):
        raise UserError("The data has masks, and the model gives one answer for a whole input.")
    dataset = test_split(dataset, class_names(model))
    return _Test(dataset, _scene_for(path, model, dataset, distort))


def test_split(dataset: Dataset, names: Sequence[str]) -> Dataset:
    """Return the last of a data set's splits, with the classes `names`."""
    if unknown := [repr(name) for name in dataset.class_names if name not in names]:
        raise UserError(
            f"The data has classes that the model does not know: {some(unknown)}. "
            f"The model's are: {some(map(repr, names))}."
        )
    splits = dataset.with_classes(names).splits
    name = next(name for name in ("test", "validation", "train") if name in splits)
    log.info(f"Evaluating on {f'the {name} split' if len(splits) > 1 else 'all samples'}.")
    return splits[name]


def _scene_for(path: Path, model: Classifier, data: Dataset, distort: bool) -> Recipe | None:
    """Return how to make scenes of other data, if the test needs them and it has none."""
    contract, flags = model.contract, None
    if distort and contract.object_size and usual_size(data, contract.depth) != contract.shape[:2]:
        flags = {"preset": "affine", "image_size": contract.object_size, "shift": 0}
        flags.update(channels=contract.shape[-1], batch_size=1)
    elif model.objects > 1 and not data.multi_label:
        if run := Run.holding(path):
            return run.recipe
        flags = SHIPPED[str(path)].note["flags"] if str(path) in SHIPPED else None
    return Request(None, **flags).recipe if flags else None
