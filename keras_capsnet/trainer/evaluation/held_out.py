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
from keras_capsnet.models.pretrained import PRETRAINED
from keras_capsnet.recipe import DataRecipe, Recipe
from keras_capsnet.recipe.kinds import SAMPLE
from keras_capsnet.trainer.data import sources
from keras_capsnet.trainer.data.batches import Batches
from keras_capsnet.trainer.data.inputs import inputs_for, inputs_of
from keras_capsnet.trainer.data.loader import Dataset
from keras_capsnet.trainer.data.manifest import SPLITS, Manifest
from keras_capsnet.trainer.data.splits import for_testing, without_seen
from keras_capsnet.trainer.evaluation.scoring import (
    model_metrics,
    reconstruction_metrics,
    split_facts,
)
from keras_capsnet.trainer.opening import LAYOUT_FLAGS, open_dataset, require_at_hand
from keras_capsnet.trainer.request import TABLE_FLAGS, Request
from keras_capsnet.trainer.runs.folder import Run
from keras_capsnet.trainer.runs.loading import is_export, require_runs_own
from keras_capsnet.trainer.runs.provenance import record_of, trained_on
from keras_capsnet.trainer.tasks import task_of, task_of_model

log = logging.getLogger(__name__)


class HeldOut(NamedTuple):
    #: The same test samples for each model, at its size.
    samples: list[Samples]
    #: What a result says about them, beside its metrics.
    facts: dict[str, Any]
    #: If they are a cross-validated run's own, the scores that its folds gave them.
    fold_scores: np.ndarray | None


class _Test(NamedTuple):
    """Data to test on, before any model's training samples have been left out of it."""

    manifest: Manifest
    #: How to make scenes of it, if at all.
    recipe: Recipe | None = None
    #: The runs whose own test split it is, and what they recorded of it.
    owners: Sequence[Run] = ()
    fold_scores: np.ndarray | None = None
    bit_depth: int | None = None


def held_out_results(
    paths: Sequence[Path], models: Sequence[Classifier], request: Request, distort: bool = False
) -> tuple[Samples, np.ndarray, dict[str, Any]]:
    """Return test samples, the scores that the models give them together, and their metrics."""
    samples, facts, scores = held_out(paths, models, request, distort)
    if scores is None:
        scores = task_of_model(models[0]).scores(models, samples)
        alone = len(models) == 1
        facts |= reconstruction_metrics(models[0], samples[0]) if alone else {"models": len(models)}
    return samples[0], scores, {**model_metrics(models[0], scores, samples[0]), **facts}


def held_out(
    paths: Sequence[Path], models: Sequence[Classifier], request: Request, distort: bool = False
) -> HeldOut:
    """Return what to test the models at `paths` on. `request` may name other data."""
    for path in paths:
        require_runs_own(path)
    runs = [Run.holding(path) for path in paths]
    test = _own_test(runs, request) or _other_test(paths[0], runs, models[0], request, distort)
    if test.fold_scores is not None and any(map(is_export, paths)):
        raise UserError(
            "After `folds`, the model has trained on all its data. Give a new `dataset`."
        )
    recipe = test.recipe
    task = task_of_model(models[0])
    if recipe and recipe.data.scene and len({model.image_shape[:2] for model in models}) > 1:
        raise UserError(f"The scenes of {recipe.model.preset} suit only models of one input size.")

    @cache
    def loaded(contract: InputContract) -> Dataset:
        if recipe and recipe.data.scene:  # Its lone objects are smaller than the model's input.
            contract = contract.for_objects(tuple(recipe.data.image_size))
        bit_depth = request.get("bit_depth", test.bit_depth)
        contract = inputs_of(test.manifest).contract_for(contract, bit_depth)
        return task.load(test.manifest, contract, request.get("skip_unreadable", False))

    first = loaded(models[0].contract)
    manifest = first.manifest if test.owners else for_testing(first)
    for path, run, model in zip(paths, runs, models, strict=True):
        if run not in test.owners:
            past = trained_on(path)
            dataset = loaded(model.contract).following(manifest)
            manifest = without_seen(manifest, past.among(dataset, manifest.clusters))
            manifest = manifest if past.is_complete else replace(manifest, overlap=past.overlap)
    samples = [loaded(model.contract).following(manifest).samples for model in models]
    if recipe:
        samples = [task.stage("test", each, recipe, models[0].num_classes) for each in samples]
    task.require_testable(models[0], samples[0])
    facts = split_facts(manifest, (recipe if test.owners and recipe else request.recipe).data)
    return HeldOut(list(map(distorted, samples)) if distort else samples, facts, test.fold_scores)


def training_inputs(
    path: Path, model: Classifier, request: Request, count: int = 500
) -> np.ndarray:
    """Return some inputs from the training split of the model's run, or of the requested data."""
    run = Run.holding(path)
    if str(path) in PRETRAINED and not request.get("dataset"):
        request = request.with_flags(dataset=SAMPLE)
    if request.get("dataset"):
        manifest = _as_models(model, request, run.recipe.data if run else DataRecipe())
        is_trained = manifest["given"] == "train"
        recipe = _scene_for(path, model, manifest, distort=False)
    elif run and (own := _own_manifest(run, request, [run])):
        manifest, is_trained, recipe = own, own["split"] == "train", run.recipe
    else:
        raise UserError("Whole numbers are fitted to training samples. Give those as `dataset`.")
    rows = np.random.default_rng(0).permutation(np.flatnonzero(is_trained))[:count]
    if not len(rows):
        raise UserError("Whole numbers are fitted to training samples, and the data has none.")
    contract = model.contract
    if recipe and recipe.data.scene:
        contract = contract.for_objects(tuple(recipe.data.image_size))
    task, manifest = task_of_model(model), manifest.only(np.sort(rows))
    samples = task.load(manifest, inputs_of(manifest).contract_for(contract, None), True).samples
    samples = task.stage("train", samples, recipe, model.num_classes) if recipe else samples
    batches = Batches.for_model(model, samples).in_order(np.arange(min(count, len(samples))))
    return np.concatenate([x for x, _ in batches.as_numpy_iterator()])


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
    own = {run: found for run in stored if (found := _own_manifest(run, request, stored))}
    if not own:
        return None
    first, manifest = next(iter(own.items()))
    owners = [run for run, other in own.items() if manifest.has_splits_of(other)]
    if manifest.overlap == "all" or (manifest.folds and len(owners) < len(runs)):
        return _Test(manifest)  # Only what the kept models have not seen can be tested.
    scores = None
    if manifest.folds:
        log.info("Each sample is scored by the model of the fold that held it out.")
        scores = np.mean([run.read_fold_scores(manifest) for run in owners], axis=0)
    tested = manifest.only(manifest.is_tested | (manifest["not_tested"] != ""))
    tested = tested.assign(left_out=tested["not_tested"]).assign(split="test", fold=0)
    overlap = max(own[run].overlap for run in owners)  # "unknown" comes after "none".
    bit_depth = record_of(first).bit_depth
    return _Test(replace(tested, overlap=overlap), first.recipe, owners, scores, bit_depth)


def _own_manifest(run: Run, request: Request, runs: Sequence[Run]) -> Manifest | None:
    """Return a run's manifest, if the requested data is its own.

    Without a request, the data is that of the first of the `runs`, and must be there.
    """
    record = record_of(run)
    first = runs[0]
    stored = run.recipe.data
    selection = replace(stored, **_place(request, first.recipe.data))
    flags = (*LAYOUT_FLAGS, "ignore_groups")
    if any(request.get(flag, getattr(stored, flag)) != getattr(stored, flag) for flag in flags):
        if not request.get("dataset"):
            request.refuse(
                "The run's own data is read as in training. Give `dataset`, or drop", *flags
            )
        return None
    if request.get("dataset"):
        with suppress(UserError):  # Reading it as other data will say what is wrong.
            manifest = record.manifest(selection)
            if manifest and record.is_all_of(manifest, selection):
                return manifest
        return None
    if run is not first:
        is_same = run.config.data_fingerprint == first.config.data_fingerprint
        return record.manifest(selection) if is_same else None
    require_at_hand(selection)
    if manifest := record.manifest(selection):
        return manifest
    raise UserError(
        f"{selection.dataset} has changed since training, or the run's samples.csv has, so its "
        "test split is gone. metrics.json has its results. If the files have moved, give "
        "`data_dir`. To test on all that it has not been trained on, give the data as `dataset`."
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
    manifest = _as_models(model, request, stored)
    for record in map(record_of, filter(None, runs)):
        if record.exists() and not request.get("ignore_groups"):
            manifest = sources.grouped_like(manifest, record.splits())
    manifest = test_split(manifest, class_names(model))
    return _Test(manifest, _scene_for(path, model, manifest, distort))


def _as_models(model: Classifier, request: Request, stored: DataRecipe) -> Manifest:
    """Return the requested data as a model takes it, whose own was read as `stored` says."""
    contract = model.contract
    kind = inputs_for(contract.kind).kind_flag or contract.kind
    selection = replace(request.recipe.data, **_place(request, stored), kind=kind)
    selection = replace(selection, window=contract.window, hop=contract.hop)
    selection = replace(selection, task="classification", test_split=0)
    selection = task_of_model(model).test_selection(selection, stored)
    as_before = {
        name: request.get(name, getattr(stored, name)) for name in (*TABLE_FLAGS, "pattern")
    }
    if contract.vocabulary:
        as_before["columns"] = stored.columns
    if stored.pattern and not request.get("masks"):
        as_before["masks"] = stored.masks
    try:  # It may be laid out as the run's own data was.
        manifest = open_dataset(replace(selection, **as_before), contract=contract)
    except UserError:
        manifest = open_dataset(selection, contract=contract)
    if contract.kind == "tokens":  # They are read as signals.
        manifest = manifest.assign(kind=contract.kind)
    log.info(f"Layout: {manifest.layout}")
    if task_of(manifest) is not task_of_model(model):
        raise UserError("The data and the model differ in their targets: labels, masks or numbers.")
    return manifest


def test_split(manifest: Manifest, names: Sequence[str]) -> Manifest:
    """Return the last of a data set's splits, with the classes `names`."""
    if unknown := [repr(name) for name in manifest.classes if name not in names]:
        kind = "numbers" if manifest.has_values else "classes"
        raise UserError(
            f"The data has {kind} that the model does not know: {some(unknown)}. "
            f"The model's are: {some(map(repr, names))}."
        )
    splits = [split for split in SPLITS if split in manifest["given"]]
    log.info(f"Evaluating on {f'the {splits[-1]} split' if splits[1:] else 'all samples'}.")
    return manifest.with_classes(names).only(manifest["given"] == splits[-1])


def _scene_for(path: Path, model: Classifier, data: Manifest, distort: bool) -> Recipe | None:
    """Return how to make scenes of other data, if the test needs them and it has none."""
    contract = model.contract
    flags = None
    if (
        distort
        and contract.object_size
        and inputs_of(data).usual_size(contract) != contract.shape[:2]
    ):
        flags = {"preset": "affine", "image_size": contract.object_size, "shift": 0}
        flags.update(channels=contract.shape[-1], batch_size=1)
    elif model.objects > 1 and not data.multi_label:
        if run := Run.holding(path):
            return run.recipe
        flags = PRETRAINED[str(path)].note["flags"] if str(path) in PRETRAINED else None
    return Request(None, **flags).recipe if flags else None
