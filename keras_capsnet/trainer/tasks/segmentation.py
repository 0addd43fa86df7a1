"""A class for each pixel or voxel."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_capsnet.data.samples import Samples
from keras_capsnet.errors import UserError, refuse_unusable, some
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.models.classifier import Classifier, class_names
from keras_capsnet.models.contract import InputContract
from keras_capsnet.models.segmenter import Segmenter
from keras_capsnet.models.u_nets import capsule_u_net, plain_u_net
from keras_capsnet.preprocessing import PREPROCESSORS, preprocessor_for
from keras_capsnet.preprocessing.channel_files import case_named
from keras_capsnet.preprocessing.formats.masks import mask_name, values_of, write_mask
from keras_capsnet.preprocessing.resampling import resampled_classes
from keras_capsnet.recipe.parts import AugmentRecipe, DataRecipe, Recipe
from keras_capsnet.recipe.presets import RECIPES
from keras_capsnet.report.masks import overlay
from keras_capsnet.trainer.data import loader
from keras_capsnet.trainer.data.inputs import inputs_of
from keras_capsnet.trainer.data.loader import Dataset
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.data.masks import labelled_by_masks, lies_to_one_side, with_masks
from keras_capsnet.trainer.data.new_samples import NewSamples
from keras_capsnet.trainer.data.patches import Patches
from keras_capsnet.trainer.data.sources import ANY_MASKS
from keras_capsnet.trainer.metrics.segmentation import (
    case_dice,
    overlaps,
    pixel_counts,
    pixel_metrics,
)
from keras_capsnet.trainer.report.evaluated import Evaluated
from keras_capsnet.trainer.report.segmentation import write_mask_report
from keras_capsnet.trainer.request import Request
from keras_capsnet.trainer.tasks.task import (
    Columns,
    PredictOptions,
    Shown,
    Task,
    by_class,
    class_columns,
    scene_seed,
)
from keras_capsnet.utils.aliases import Shape
from keras_capsnet.utils.progress import progress_bar

# By the number of axes: the most pixels in a patch, and the steps of a run.
_PATCH_PIXELS, _STEPS = {2: 128**2, 3: 40**3}, {2: 3000, 3: 1500}
_BATCH_PIXELS = 100_000

_UNUSED_FLAGS = (
    *("preset", "backbone", "init_from", "class_weights", "cut_out", "reflect", "noise", "crop"),
    *("reconstruction_weight", "share_weights", "scale_primary", "class_bias", "capsule_dim"),
)

# What the capsule U-Net gets for the flags that were left open.
_U_NET: dict[str, Any] = {
    "routings": 3,
    "router": "dynamic",
    "primary_types": 4,
    "conv_filters": 16,
}


class Segmentation(Task):
    model_class = Segmenter
    headline = "dice"
    has_labels = False
    keeps_start = True

    def suits(self, manifest: Manifest) -> bool:
        return bool(manifest.shared("mask_form"))

    def read_targets(self, manifest: Manifest, selection: DataRecipe) -> Manifest:
        if selection.window or PREPROCESSORS[manifest.shared("kind")].axes == 1:
            raise UserError("Masks are for images and volumes. `image_size` sets their patches.")
        return labelled_by_masks(manifest, selection.skip_unreadable)

    def identity(self, manifest: Manifest) -> bytes:
        digests = (manifest.cache["mask digests"][row] for row in manifest.samples.index)
        return manifest.labels.astype("<i4").tobytes() + b"".join(digests)

    def check(self, manifest: Manifest, request: Request) -> None:
        if len(manifest.classes) < 2:
            raise UserError(f"The masks have only the class {manifest.classes[0]}. They need two.")
        request.refuse("Segmentation has a network of its own: drop", *_UNUSED_FLAGS)

    def choose(
        self, request: Request, manifest: Manifest, base: CapsNet | None
    ) -> tuple[Recipe, InputContract]:
        preset = (request.base or RECIPES["masks"]).replace(preset="masks")
        return preset, inputs_of(manifest).contract_at_own_size(request.recipe.data)

    def needs_many_to_validate(self, manifest: Manifest) -> bool:
        return True

    def load(self, manifest: Manifest, contract: InputContract, skip_unreadable: bool) -> Dataset:
        inputs = loader.load(manifest, _of_any_size(contract), skip_unreadable)
        return with_masks(inputs, inputs_of(inputs.manifest).own_sizes(), skip_unreadable)

    def fit_recipe(
        self, preset: Recipe, request: Request, dataset: Dataset, contract: InputContract
    ) -> Recipe:
        *usual, channels = dataset.samples.sample_shape
        patch = _patch_size(usual, request.recipe.data.image_size)
        if request.base is None:
            trained = dataset.splits()["train"].inputs
            preset = preset.replace(
                # A mirrored left kidney would be a right one.
                flip=len(dataset.manifest.classes) == 2 and not lies_to_one_side(trained),
                batch_size=min(max(_BATCH_PIXELS // math.prod(patch), 2), 16),
                epoch_steps=_STEPS[len(patch)] // preset.schedule.epochs,
                min_steps=0,
            )
        channels = request.recipe.data.channels or channels
        return preset.replace(**request.given).replace(image_size=patch, channels=channels)

    def stage(self, split: str, samples: Samples, recipe: Recipe, classes: int) -> Samples:
        if split == "test":  # It is on whole inputs.
            return samples
        shape = (*recipe.data.image_size, recipe.data.channels)
        moves = recipe.augment if split == "train" else AugmentRecipe(shift=0)
        return Patches(samples, shape, moves, scene_seed(split, recipe))

    def build(
        self, recipe: Recipe, manifest: Manifest, inputs: dict[str, Any], base: Any, own: Any
    ) -> tuple[Classifier, dict[str, Any]]:
        shape = inputs["input_shape"]
        sizes = {name: getattr(recipe.model, name) or usual for name, usual in _U_NET.items()}
        classes = len(manifest.classes)
        options: dict[str, Any] = {
            "value_range": inputs_of(manifest).value_range,
            "class_names": manifest.classes,
            "palette": manifest.cache["palette"],
            "conv_filters": sizes["conv_filters"],
            "dtype": recipe.model.precision,
        }
        routing = (sizes["routings"], sizes["router"], sizes["primary_types"])
        model = own or capsule_u_net(shape, classes, *routing, **options)
        if recipe.model.baseline:
            model = plain_u_net(shape, classes, model.count_params(), **options)
        return model, {} if own else sizes

    def adopt(
        self, built: Any, manifest: Manifest, precision: str
    ) -> tuple[Classifier, dict[str, Any]]:
        model = built if isinstance(built, Segmenter) else Segmenter(built, dtype=precision)
        return model, {"palette": manifest.cache["palette"]}

    def calibrate(self, model: Classifier, validation: Samples | None) -> int:
        return 0

    def scores(self, models: Sequence[Any], samples: Sequence[Samples]) -> np.ndarray:
        """Count each case's pixels, as (cases, classes, 3): right, answered, and true."""
        if len(models) > 1:
            raise UserError("Segmenters form no ensemble. Evaluate one run at a time.")
        (model,), (cases,), counts = models, samples, []
        with progress_bar("Testing", len(cases), "case") as bar:
            for case in cases.inputs:
                answer = _segmented(model, case.values, case.own_mask.shape)
                counts.append(pixel_counts(case.own_mask, answer, model.num_classes))
                bar.update()
        return np.array(counts, "float64")

    def metrics(self, model: Classifier, scores: np.ndarray, samples: Samples) -> dict[str, Any]:
        return pixel_metrics(scores, class_names(model), samples.groups)

    def answers(self, model: Classifier, scores: np.ndarray, samples: Samples) -> Columns:
        classes = class_columns(model, scores[..., 2] > 0, scores[..., 1] > 0)
        return classes | by_class(model, **overlaps(scores))

    def outcomes(self, predictions: pd.DataFrame) -> np.ndarray | None:
        dice = predictions.filter(regex="^dice_")
        if dice.columns.empty:
            return None
        classes = [name.removeprefix("dice_") for name in dice]
        # A healthy case that is left clear is wholly right, so a false alarm there counts.
        return np.nan_to_num(case_dice(dice.replace("", "nan").to_numpy(float), classes), nan=1)

    def test_selection(self, selection: DataRecipe, trained: DataRecipe) -> DataRecipe:
        masks = selection.masks or ANY_MASKS
        values = trained.mask_values or "classes"
        return replace(
            selection, masks=masks, ignore_value=trained.ignore_value, mask_values=values
        )

    def write_report(
        self, path: Path, evaluated: Evaluated, folds: np.ndarray, tester: Callable[[int], Any]
    ) -> None:
        cases = evaluated.samples.inputs
        write_mask_report(
            path, evaluated, lambda row: tester(folds[row]).segment(cases[row].values)
        )

    def view(self, contract: InputContract, samples: Samples, rows: np.ndarray) -> np.ndarray:
        patches = zip(*samples.read(rows), strict=True)
        return np.stack([overlay(x, mask) for x, mask in patches])

    def predict(self, model: Any, new: NewSamples, options: PredictOptions) -> Iterator[list[str]]:
        """Write each file's mask, below any subfolders of the folders that were given."""
        if isinstance(new, np.ndarray):
            raise UserError("A segmenter takes files here. For an array, call `model.segment`.")
        if not options.to:
            raise UserError("Give a folder for the masks, as `to`.")
        if options.all_scores:
            raise UserError("A segmenter writes masks, and prints no scores: drop `all_scores`.")
        preprocessor = preprocessor_for(_of_any_size(model.contract))
        values = values_of(class_names(model))
        targets = _mask_paths(new, options.inputs, options.to, model.contract)
        yield ["file", "mask"]
        problems = []
        for target, file in targets.items():
            try:
                x, own_size = preprocessor.read_whole(file)
                classes = _segmented(model, x, own_size)
            except UserError as error:
                problems.append(str(error))
                continue
            write_mask(target, values[classes], file, model.palette)
            yield [str(file), str(target)]
        refuse_unusable(problems)

    def shown(self, model: Any, file: str) -> list[Shown]:
        x, _ = preprocessor_for(_of_any_size(model.contract)).read_whole(Path(file))
        mask = model.segment(x)
        shares = np.bincount(mask.ravel(), minlength=model.num_classes) / mask.size
        scores = dict(zip(class_names(model), shares, strict=True))
        return [Shown(file, "The mask", {"over the input": overlay(x, mask)}, scores, "share")]

    def explain(self, model: Classifier, files: Sequence[str], folder: Path) -> Iterator[list[str]]:
        raise UserError("A segmenter's answer is a map already. `predict` writes it.")


def _segmented(model: Any, x: np.ndarray, own_size: Shape) -> np.ndarray:
    """Return the classes of an input, at the size that it has in its file."""
    classes, leads = model.classes_and_leads(x)
    return resampled_classes(classes, leads, own_size)


def _of_any_size(contract: InputContract) -> InputContract:
    return replace(contract, shape=(*[None] * (len(contract.shape) - 1), contract.shape[-1]))


def _patch_size(usual: list[int], asked: list[int] | None) -> list[int]:
    """Return the usual size in multiples of 8, with its longest sides cut down to a budget."""
    if asked:
        return asked if len(asked) == len(usual) else [max(asked)] * len(usual)
    patch = np.maximum(np.rint(np.divide(usual, 8)).astype(int), 1) * 8
    while math.prod(patch.tolist()) > _PATCH_PIXELS[len(usual)]:
        patch[patch.argmax()] -= 8
    return list(patch.tolist())


def _mask_paths(
    files: Sequence[str], given: Sequence[Path], folder: Path, contract: InputContract
) -> dict[Path, Path]:
    """Return the file of each mask that is to be written."""
    targets: dict[Path, Path] = {}
    for file in map(Path, dict.fromkeys(files)):
        above = next((each for each in given if each in file.parents), file.parent)
        name = mask_name(case_named(file, contract), len(contract.shape) - 1)
        target = folder / file.parent.relative_to(above) / name
        if targets.setdefault(target, file) != file:
            raise UserError(f"{file} and {targets[target]} would both get the mask {target}.")
    if taken := [target for target in targets if target.exists()]:
        raise UserError(f"These files would be overwritten: {some(taken, 5)}. Give another `to`.")
    return targets
