"""A run's data, decoded and split, and what that decides in its recipe."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from keras_capsnet.data.samples import Samples
from keras_capsnet.errors import UserError, some
from keras_capsnet.models.calibration import FEWEST_SAMPLES
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.models.contract import InputContract
from keras_capsnet.preprocessing import preprocessor_for
from keras_capsnet.recipe.parts import Recipe
from keras_capsnet.trainer.data.groups import TrainedOn
from keras_capsnet.trainer.data.inputs import inputs_of
from keras_capsnet.trainer.data.loader import Dataset
from keras_capsnet.trainer.data.manifest import Manifest, class_counts, describe_left_out
from keras_capsnet.trainer.data.splits import split
from keras_capsnet.trainer.request import Request
from keras_capsnet.trainer.tasks import Task, task_of


@dataclass(frozen=True)
class Prepared:
    """A data set that has been decoded and split by a recipe."""

    recipe: Recipe
    dataset: Dataset
    contract: InputContract

    @property
    def manifest(self) -> Manifest:
        return self.dataset.manifest

    @property
    def task(self) -> Task:
        return task_of(self.manifest)

    def splits(self, fold: int = 0) -> dict[str, Samples]:
        """Return the splits of one fold's model, or by default of the model that is kept."""
        splits = self.dataset.splits(fold)
        return {name: self.stage(name, samples) for name, samples in splits.items()}

    def stage(self, name: str, samples: Samples) -> Samples:
        """Return samples as the model would see them in the split of that `name`."""
        return self.task.stage(name, samples, self.recipe, len(self.manifest.classes))

    def model_input(self) -> dict[str, Any]:
        """Return the arguments of a model that say what it takes, such as `input_shape`."""
        return preprocessor_for(self.contract).model_input(self.splits()["train"].sample_shape)

    def sizes(self, fold: int = 0) -> str:
        """Return the number of samples in each split, in words."""
        return ", ".join(f"{len(each):,} {name}" for name, each in self.splits(fold).items())

    @property
    def has_validation(self) -> bool:
        return all("validation" in each for each in self.manifest.all_splits().values())

    def describe(self) -> str:
        """Say what was found in the data, what stays together, and what is left out."""
        manifest = self.manifest
        depth = self.contract.depth
        lines = [f"Layout: {manifest.layout}"]
        if depth.bits or depth.array_range not in (None, (0, 1)):
            black, white = depth.array_range or (0, depth.white)
            lines.append(f"Taking {black:g} as black, and {white:g} as white.")
        lines += filter(None, [self.kept_together()])
        if self.recipe.data.ignore_groups:
            lines.append("Any named groups are ignored, so the test may flatter the model.")
        given = np.unique(manifest["given"])
        if manifest.folds and len(given) > 1:
            lines.append(f"The folds are drawn from all splits together: {', '.join(given)}.")
        if manifest.left_out:
            lines.append(f"Left out: {describe_left_out(manifest.left_out)}.")
        return "\n".join(lines + self.notes())

    def test_content(self) -> list[int]:
        """Two data sets may have the same test samples, or only the same names for them."""
        return list(self.dataset.marks.digests[self.manifest.is_tested])

    def kept_together(self) -> str:
        """Say in one sentence which samples no split parts, if there are any."""
        manifest = self.manifest
        clusters = len(np.unique(manifest.clusters))
        noun = inputs_of(manifest).noun
        if clusters == len(manifest):
            return ""
        which = "Named groups and duplicates" if any(manifest["group"]) else "Duplicates"
        if manifest.grouped_by:
            which = f"{noun.capitalize()}s that share {manifest.grouped_by}"
        return f"{which} stay together: {len(manifest):,} {noun}s make {clusters:,} groups."

    def notes(self) -> list[str]:
        """Say what was done to the samples."""
        manifest = self.manifest
        notes = [*manifest.notes, *inputs_of(manifest).notes(self.contract)]
        tested = class_counts(manifest.labels[manifest.is_tested], len(manifest.classes))
        if tested.any() and not tested.all():
            names = some(map(repr, itertools.compress(manifest.classes, tested == 0)))
            notes.append(f"These classes have no test sample, and only train: {names}.")
        return notes


def prepare(
    request: Request, manifest: Manifest, base: CapsNet | None = None, past: TrainedOn | None = None
) -> Prepared:
    """Choose the preset, decode and split the samples, and fit the preset to them.

    `base` is a model that the run starts from, and `past` what that has been trained on.
    """
    task = task_of(manifest)
    splitting = _splitting(request, manifest)
    selection = replace(request.recipe.data, **splitting)
    preset, contract = task.choose(request, manifest, base)
    origin = request.recipe.model.init_from
    key = ("samples", repr(selection), contract, origin)
    if key not in request.memo:
        dataset = task.load(manifest, contract, selection.skip_unreadable)
        manifest = split(dataset, selection, past or TrainedOn())
        learned = inputs_of(manifest).learned(contract)
        if learned != contract:
            dataset = task.load(manifest, learned, selection.skip_unreadable)
        request.memo[key] = dataset.following(manifest), learned
    dataset, learned = request.memo[key]
    recipe = task.fit_recipe(preset, request, dataset, contract).replace(**splitting)
    # A request that repeats this recipe states all that the data has decided here.
    *size, channels = contract.shape
    decided = replace(contract, shape=(*size, recipe.data.channels or channels))
    request.memo["samples", repr(recipe.data), decided, origin] = dataset, learned
    request.memo["manifest", repr(recipe.data)] = request.memo.get(
        ("manifest", repr(request.recipe.data))
    )
    if recipe.schedule.patience:
        recipe = recipe.replace(keep_best=True)
    return Prepared(recipe, dataset, learned)


def _splitting(request: Request, manifest: Manifest) -> dict[str, Any]:
    """Return the folds and the validation share, as far as the data decides them."""
    selection = request.recipe.data
    schedule = request.recipe.schedule
    if manifest.is_split:
        flags = ("test_split", "validation_split", "split_seed")
        request.refuse("The manifest has its splits. Clear its column split, or drop", *flags)
        if not manifest.is_tested.any():
            raise UserError(
                "The manifest has nothing to test. Mark some rows, or clear all splits."
            )
    if (manifest.is_split or manifest.folds) and selection.folds not in (0, manifest.folds):
        raise UserError(f"`folds` is {selection.folds}, but the data has {manifest.folds} folds.")
    if manifest.folds:
        request.with_flags(folds=manifest.folds).require_consistent()

    # A handful of samples calibrates nothing. In a scene, a held-out block costs its surroundings.
    share = selection.validation_split
    is_given = "validation_split" in request.given or request.repeats
    is_wanted = is_given or schedule.needs_validation or schedule.patience or schedule.no_test
    count = np.sum(manifest["given"] == "train") * (1 - request.get("test_split", 0))
    is_few = share * count < FEWEST_SAMPLES and task_of(manifest).needs_many_to_validate(manifest)
    is_scene = len(manifest.shared("start")) > 1
    if (is_few or is_scene) and not is_wanted:
        share = 0.0
    return {"folds": manifest.folds or selection.folds, "validation_split": share}
