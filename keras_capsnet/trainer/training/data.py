"""A run's data, decoded and divided, and what that decides in its recipe."""

import logging
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from keras_capsnet.data.samples import Samples
from keras_capsnet.errors import UserError, some
from keras_capsnet.models import backbones
from keras_capsnet.models.calibration import FEWEST_SAMPLES
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.models.contract import Depth, InputContract
from keras_capsnet.ops.device import has_bfloat16_gpu, has_fast_bfloat16
from keras_capsnet.recipe import RECIPES, Recipe
from keras_capsnet.recipe.kinds import SAMPLE
from keras_capsnet.recipe.presets import MEASURED
from keras_capsnet.trainer.data.checks import check_pictures
from keras_capsnet.trainer.data.dataset import Dataset, class_counts, in_words
from keras_capsnet.trainer.data.groups import TrainedOn
from keras_capsnet.trainer.data.measured.decoding import contract_for, has_no_unit
from keras_capsnet.trainer.data.measured.source import Measurements
from keras_capsnet.trainer.data.preparing import Decoded, decode, staged, usual_size
from keras_capsnet.trainer.data.splits import TRAIN, VALIDATION, Division, divide
from keras_capsnet.trainer.request import Request

log = logging.getLogger(__name__)

# Pictures with no side over the first size keep theirs. Larger ones are resized to the second.
_LARGEST_KEPT = 64
_PHOTO_SIZE = (48, 48)

# A signal is shifted by up to this share of its length.
_SIGNAL_SHIFT = 0.03

# For segmentation, by the number of axes: the most pixels in a patch, and the steps of a run.
_PATCH_PIXELS, _MASK_STEPS = {2: 128**2, 3: 40**3}, {2: 3000, 3: 1500}
_BATCH_PIXELS = 100_000
_NOT_FOR_MASKS = (
    *("preset", "backbone", "init_from", "class_weights", "cut_out", "reflect"),
    *("reconstruction_weight", "share_weights", "scale_primary", "class_bias"),
)

# Small data sets get smaller batches and more epochs, so that they see enough steps.
_SMALL_DATA = 2000
_MOST_EPOCHS = 100

# The paper's data gets the paper's network. The sample is too small for its slow decoder.
_PAPER_NETWORK = {"mnist": "mnist", SAMPLE: "digits"}

#: A preset, and the input that it gets.
_Choice = tuple[Recipe, InputContract]


@dataclass(frozen=True)
class Prepared:
    """A data set that has been decoded and divided by a recipe."""

    recipe: Recipe
    dataset: Dataset
    decoded: Decoded
    division: Division
    contract: InputContract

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
        used, noun = division.is_used, self.contract.noun
        lines = [f"Layout: {dataset.layout}"]
        if (depth := self.contract.depth).bits or depth.array_range not in (None, (0, 1)):
            black, white = depth.array_range or (0, depth.white)
            lines.append(f"Taking {black:g} as black, and {white:g} as white.")
        if (count := len(np.unique(division.groups[used]))) < used.sum():
            kinds = "Named groups and copies" if (dataset.groups != "").any() else "Copies"
            lines.append(f"{kinds} stay together: {used.sum():,} {noun}s make {count:,} groups.")
        if self.recipe.data.ignore_groups:
            lines.append("Any named groups are ignored, so the test may flatter the model.")
        if self.recipe.data.folds and len(splits := np.unique(dataset.given)) > 1:
            lines.append(f"The folds are drawn from all splits together: {', '.join(splits)}.")
        if division.left_out:
            lines.append(f"Left out: {in_words(division.left_out)}.")
        return "\n".join(lines + self.notes())

    def notes(self) -> list[str]:
        """Say how measurements were made whole and divided."""
        dataset, notes = self.dataset, list(self.dataset.notes)
        if not isinstance(source := dataset.pictures, Measurements):
            return notes
        if source.encoding:
            notes.append(f"Read from each file: {source.encoding}.")
        if source.filled:
            notes.append(f"Filled {source.filled:,} missing value(s) from those around them.")
        if self.contract.standardizes:
            notes.append("The volumes are on very different scales, so each is standardised.")
        if self.contract.varies:
            size = "×".join(map(str, self.contract.shape[:-1]))
            notes.append(f"The {self.contract.noun}s differ in size, and are brought to {size}.")
        tested = class_counts(dataset.labels[self.division.tested], len(dataset.class_names))
        if source.window and not tested.all():
            names = some(repr(dataset.class_names[i]) for i in np.flatnonzero(tested == 0))
            notes.append(f"These classes only train, as they leave no room for a test: {names}.")
        return notes


def prepare(
    request: Request, dataset: Dataset, base: CapsNet | None = None, past: TrainedOn | None = None
) -> Prepared:
    """Choose the preset, decode and divide the samples, and fit the preset to them.

    `base` is a model that the run starts from, and `past` what that has been trained on.
    """
    if dataset.masks is not None:
        return _with_masks(request, dataset)
    chosen = _for_pictures if dataset.layout.kind == "picture" else _for_measurements
    preset, contract = chosen(request, dataset, base)
    selection = replace(request.recipe.data, validation_split=_validation_share(request, dataset))
    decoded = decode(dataset, contract, selection.skip_unreadable)
    is_open = base is None and not (selection.channels or dataset.pictures.channels)
    if is_open and decoded.samples.pictures.is_grey:
        decoded.samples.pictures.keep_one_channel()
    division = divide(dataset, decoded, selection, past or TrainedOn())
    if contract.kind == "picture":
        check_pictures(dataset, decoded)

    *size, channels = decoded.samples.picture_shape
    recipe = _fitted(preset, request, contract.kind, min(size), division).replace(**request.given)
    recipe = recipe.replace(image_size=size, channels=channels, window=contract.window)
    recipe = recipe.replace(hop=contract.hop, validation_split=selection.validation_split)
    return Prepared(recipe, dataset, decoded, division, contract)


def _with_masks(request: Request, dataset: Dataset) -> Prepared:
    """The inputs keep their size. The patches, the batch and the steps follow from it."""
    request.refuse("Segmentation has a network of its own: drop", *_NOT_FOR_MASKS)
    selection = replace(request.recipe.data, validation_split=_validation_share(request, dataset))
    if isinstance(source := dataset.pictures, Measurements):
        shape = (*[None] * source.sizes.shape[1], source.channels)
        contract = InputContract(shape, None, kind=source.kind, standardizes=has_no_unit(source))
    else:
        depth = source.depth(Depth(selection.bit_depth) if selection.bit_depth else None)
        contract = InputContract((None, None, selection.channels), depth=depth)
    decoded = decode(dataset, contract, selection.skip_unreadable)
    division = divide(dataset, decoded, selection, TrainedOn())

    *usual, channels = decoded.samples.picture_shape
    patch = _patch(usual, selection.image_size)
    preset = (request.base or RECIPES["masks"]).replace(preset="masks")
    if request.base is None:
        # A mirrored left kidney would be a right one. With one structure, nothing has a side.
        preset = preset.replace(flip=len(dataset.class_names) == 2, min_steps=0)
        preset = preset.replace(batch_size=min(max(_BATCH_PIXELS // math.prod(patch), 2), 16))
        preset = preset.replace(epoch_steps=_MASK_STEPS[len(patch)] // preset.schedule.epochs)
    recipe = preset.replace(**request.given).replace(
        image_size=patch,
        channels=selection.channels or channels,
        validation_split=selection.validation_split,
        keep_best=request.recipe.schedule.keep_best or bool(request.get("patience")),
    )
    return Prepared(recipe, dataset, decoded, division, contract)


def _patch(usual: list[int], asked: list[int] | None) -> list[int]:
    """Return the usual size in multiples of 8, with its longest sides cut down to a budget."""
    if asked:
        return asked if len(asked) == len(usual) else [max(asked)] * len(usual)
    patch = np.maximum(np.rint(np.divide(usual, 8)).astype(int), 1) * 8
    while math.prod(patch.tolist()) > _PATCH_PIXELS[len(usual)]:
        patch[patch.argmax()] -= 8
    return list(patch.tolist())


def _for_pictures(request: Request, dataset: Dataset, base: CapsNet | None) -> _Choice:
    selection = request.recipe.data
    depth = dataset.pictures.depth(Depth(selection.bit_depth) if selection.bit_depth else None)
    own_size = usual_size(dataset, depth) or _PHOTO_SIZE
    is_small = max(own_size) <= _LARGEST_KEPT
    name = request.recipe.model.preset or _default_preset(request, is_small, base)
    if name in MEASURED or (base is not None and base.contract.kind != "picture"):
        raise UserError(
            f"{request.recipe.model.source} is not for plain pictures, and the data was read as "
            "those. If it holds something else, pass `kind=signal` or `kind=volume`."
        )
    preset = (request.base or RECIPES[name]).replace(preset=name)

    size = selection.image_size or (own_size if is_small else _PHOTO_SIZE)
    if len(size) != 2:
        raise UserError("`image_size` has three sides, and the data is not volumes.")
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
    return preset, InputContract((height, width, channels or 3), depth=depth)


def _for_measurements(request: Request, dataset: Dataset, base: CapsNet | None) -> _Choice:
    chosen, source = request.recipe.model, dataset.pictures
    assert isinstance(source, Measurements)
    kind, name = source.kind, chosen.preset or ("own" if chosen.model else source.kind)
    if name not in (kind, "own") or (base is not None and base.contract.kind != kind):
        raise UserError(f"{chosen.source} does not suit this data, which needs `preset={kind}`.")
    request.refuse(
        f"A {kind} keeps its values: drop", "channels", "bit_depth", "brightness", "reflect"
    )
    preset = request.base or RECIPES[kind]
    if name == "own" and not request.base:
        preset = preset.replace(optimizer="adam", rate_factor=3, weight_decay=0.0)
    contract = contract_for(source, request.recipe.data.image_size)
    if preset.augment.shift is None:
        preset = preset.replace(shift=int(_SIGNAL_SHIFT * (contract.shape[0] or 0)))
    if base is not None:
        contract = replace(
            contract, shape=base.contract.shape, varies=contract.varies or base.contract.varies
        )
    return preset.replace(preset=name), contract


def _default_preset(request: Request, is_small: bool, base: CapsNet | None) -> str:
    if request.recipe.model.model:
        return "own"
    if base is not None:  # It brings the model, and takes only the preset's schedule.
        if base.backbone is None:
            return "mnist"
        return "backbone" if backbones.pretrained_in(base) else "photos"
    return _PAPER_NETWORK.get(request.recipe.data.dataset, "compact" if is_small else "photos")


def _validation_share(request: Request, dataset: Dataset) -> float:
    """Measurements get no validation split unasked, if it would cost more than it tells.

    A handful of samples calibrates nothing. In a scene, each held-out block costs its surroundings.
    """
    share, schedule = request.recipe.data.validation_split, request.recipe.schedule
    is_given = "validation_split" in request.given or request.repeats
    is_wanted = is_given or schedule.needs_validation or schedule.patience
    count = np.sum(dataset.given == "train") * (1 - request.get("test_split", 0))
    is_few = (dataset.masks or dataset.layout.kind != "picture") and share * count < FEWEST_SAMPLES
    return 0.0 if (is_few or dataset.layout.scenes) and not is_wanted else share


def _fitted(preset: Recipe, request: Request, kind: str, side: int, division: Division) -> Recipe:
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
    is_open = kind != "picture" and not {"epochs", "epoch_steps"} & request.given.keys()
    if is_open and steps < (longer := math.ceil(schedule.min_steps / schedule.epochs)):
        preset, steps = preset.replace(epoch_steps=longer), longer  # There may be just 20 signals.
    return preset.replace(
        precision=_precision(preset, request, kind),
        batch_size=batch,
        epochs=max(schedule.epochs, min(math.ceil(schedule.min_steps / steps), _MOST_EPOCHS)),
        min_steps=0,
        keep_best=schedule.keep_best or bool(schedule.patience),
    )


def _precision(preset: Recipe, request: Request, kind: str) -> str:
    """Return bfloat16 for our own networks on images, where it is faster.

    A preset with float32 has a reason on a CPU, such as the paper's fast convolution. Measurements
    and a backbone's features need more than bfloat16's eight bits on any device.
    """
    chosen = request.recipe.model
    if request.repeats and preset.model.precision:
        return preset.model.precision  # The user's own recipe.
    if chosen.model or chosen.init_from or chosen.backbone or kind != "picture":
        return preset.model.precision or "float32"
    is_faster = has_bfloat16_gpu() or (not preset.model.precision and has_fast_bfloat16())
    return "mixed_bfloat16" if is_faster else "float32"
