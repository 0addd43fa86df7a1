"""A run's data, decoded and divided, and what that decides in its recipe."""

import logging
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_capsnet.data.checks import check_pictures
from keras_capsnet.data.dataset import Dataset, in_words
from keras_capsnet.data.groups import TrainedOn
from keras_capsnet.data.preparing import Decoded, decode, staged, usual_size
from keras_capsnet.data.samples import Samples
from keras_capsnet.data.splits import TRAIN, VALIDATION, Division, divide
from keras_capsnet.errors import UserError
from keras_capsnet.models import backbones
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.models.contract import Depth, InputContract
from keras_capsnet.ops.device import has_fast_bfloat16
from keras_capsnet.recipe import RECIPES, Recipe, Request
from keras_capsnet.recipe.kinds import SAMPLE

log = logging.getLogger(__name__)

# Pictures with no side over the first size keep theirs. Larger ones are resized to the second.
_LARGEST_KEPT = 64
_PHOTO_SIZE = (48, 48)

# Small data sets get smaller batches and more epochs, so that they see enough steps.
_SMALL_DATA = 2000
_MOST_EPOCHS = 100

# The paper's data gets the paper's network. The sample is too small for its slow decoder.
_PAPER_NETWORK = {"mnist": "mnist", SAMPLE: "digits"}


@dataclass(frozen=True)
class Prepared:
    """A data set that has been decoded and divided by a recipe."""

    recipe: Recipe
    dataset: Dataset
    decoded: Decoded
    division: Division
    depth: Depth

    def splits(self, fold: int = -1) -> dict[str, Samples]:
        """Return the splits of one fold's model, from 0, or of the model that is kept."""
        splits = self.division.splits(self.decoded.samples, fold)
        return staged(splits, self.recipe, len(self.dataset.class_names))

    def sizes(self, fold: int = -1) -> str:
        """Return the number of samples in each split, in words."""
        return ", ".join(f"{len(each):,} {name}" for name, each in self.splits(fold).items())

    @property
    def has_validation(self) -> bool:
        return bool((self.division.roles == VALIDATION).any(axis=1).all())

    def describe(self) -> str:
        """Say what was found in the data, what stays together, and what is left out."""
        dataset, division = self.dataset, self.division
        used = division.is_used
        lines = [f"Layout: {dataset.layout}"]
        if self.depth.bits or self.depth.array_range not in (None, (0, 1)):
            black, white = self.depth.array_range or (0, self.depth.white)
            lines.append(f"Taking {black:g} as black, and {white:g} as white.")
        if (count := len(np.unique(division.groups[used]))) < used.sum():
            kinds = "Named groups and copies" if (dataset.groups != "").any() else "Copies"
            lines.append(f"{kinds} stay together: {used.sum():,} pictures make {count:,} groups.")
        if self.recipe.data.ignore_groups:
            lines.append("Any named groups are ignored, so the test may flatter the model.")
        if self.recipe.data.folds and len(splits := np.unique(dataset.given)) > 1:
            lines.append(f"The folds are drawn from all splits together: {', '.join(splits)}.")
        if division.left_out:
            lines.append(f"Left out: {in_words(division.left_out)}.")
        return "\n".join(lines)


def prepare(
    request: Request, dataset: Dataset, base: CapsNet | None = None, past: TrainedOn | None = None
) -> Prepared:
    """Choose the preset, decode and divide the pictures, and fit the preset to them.

    `base` is a model that the run starts from, and `past` what that has been trained on.
    """
    selection = request.recipe.data
    depth = dataset.pictures.depth(Depth(selection.bit_depth) if selection.bit_depth else None)
    own_size = usual_size(dataset, depth) or _PHOTO_SIZE
    is_small = max(own_size) <= _LARGEST_KEPT
    name = request.recipe.model.preset or _default_preset(request, is_small, base)
    preset = (request.base or RECIPES[name]).replace(preset=name)

    size = selection.image_size or (own_size if is_small else _PHOTO_SIZE)
    asked: Any = (*size, selection.channels or dataset.pictures.channels)
    height, width, channels = asked if base is None else base.picture_shape
    if (height, width) != own_size:
        log.info(
            f"Resizing pictures of about {own_size[0]}×{own_size[1]} to {height}×{width} "
            "(height×width). `image_size` sets the size."
        )
    if min(height, width) <= preset.data.crop:
        raise UserError(f"{name} needs an `image_size` of over {preset.data.crop}.")
    if request.get("cut_out", 0) >= max(height, width):
        raise UserError(f"`cut_out` must be smaller than the pictures, which are {height}×{width}.")
    contract = InputContract((height, width, channels or 3), depth=depth)
    decoded = decode(dataset, contract, selection.skip_unreadable)
    if channels is None and decoded.samples.pictures.is_grey:
        decoded.samples.pictures.keep_one_channel()
    division = divide(dataset, decoded, selection, past or TrainedOn())
    check_pictures(dataset, decoded)

    recipe = _fitted(preset, request, min(height, width), division).replace(**request.given)
    recipe = recipe.replace(image_size=[height, width], channels=decoded.samples.picture_shape[-1])
    return Prepared(recipe, dataset, decoded, division, depth)


def _default_preset(request: Request, is_small: bool, base: CapsNet | None) -> str:
    if request.recipe.model.model:
        return "own"
    if base is not None:  # It brings the model, and takes only the preset's schedule.
        if base.backbone is None:
            return "mnist"
        return "backbone" if base.backbone.name == backbones.NAME else "photos"
    return _PAPER_NETWORK.get(request.recipe.data.dataset, "compact" if is_small else "photos")


def _fitted(preset: Recipe, request: Request, side: int, division: Division) -> Recipe:
    """Return a preset with moves that suit the pictures' `side`, enough steps and a precision."""
    if not preset.data.image_size:  # It was not made for one size.
        shift = side if preset.augment.shift is None else preset.augment.shift
        preset = preset.replace(
            shift=min(shift, side // 8), cut_out=min(preset.augment.cut_out, side // 4)
        )
    schedule, folds = preset.replace(**request.given).schedule, request.recipe.data.folds
    count = int(np.sum(division.is_used if folds else division.roles[-1] == TRAIN))
    batch = schedule.batch_size or (32 if count < _SMALL_DATA else 128)
    steps = schedule.epoch_steps or math.ceil(count * (1 - 1 / (folds or math.inf)) / batch)
    is_ours = not (request.recipe.model.model or request.recipe.model.init_from)
    return preset.replace(
        precision=preset.model.precision
        or ("mixed_bfloat16" if is_ours and has_fast_bfloat16() else "float32"),
        batch_size=batch,
        epochs=max(schedule.epochs, min(math.ceil(schedule.min_steps / steps), _MOST_EPOCHS)),
        min_steps=0,
        keep_best=schedule.keep_best or bool(schedule.patience),
    )
