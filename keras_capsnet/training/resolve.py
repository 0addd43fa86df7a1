"""From a request to complete settings, with the samples and the model that they describe.

The data is resolved first, because it decides the preset. The model then decides the learning rate.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import keras
import numpy as np

from keras_capsnet.data.checks import check_pictures
from keras_capsnet.data.dataset import Dataset, in_words
from keras_capsnet.data.detect.arrays import in_memory
from keras_capsnet.data.groups import TrainedOn
from keras_capsnet.data.opening import requested, require_at_hand, select
from keras_capsnet.data.preparing import Decoded, decode, staged, usual_size
from keras_capsnet.data.samples import Samples
from keras_capsnet.data.splits import TRAIN, VALIDATION, Division, divide
from keras_capsnet.errors import UserError
from keras_capsnet.models import backbones
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.models.capsule_model import has_decoder
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.models.contract import Depth, InputContract
from keras_capsnet.optimizers import starting_rate
from keras_capsnet.recipe.kinds import SAMPLE, SWITCH
from keras_capsnet.recipe.parts import (
    AUGMENTATIONS,
    FLAGS,
    DataSettings,
    Request,
    Selection,
    Settings,
)
from keras_capsnet.recipe.presets import PRESETS
from keras_capsnet.runs.folder import Run
from keras_capsnet.runs.own_data import decode_own, inherited, own_dataset, own_division
from keras_capsnet.training.building import ARGUMENTS, base_model, new_model, on_backbone
from keras_capsnet.training.own_model import imported, own_model

log = logging.getLogger(__name__)

# Pictures with no side over the first size keep theirs. Larger ones are resized to the second.
_LARGEST_KEPT = 64
_PHOTO_SIZE = (48, 48)

# Small data sets get smaller batches and more epochs, so that they see enough steps.
_SMALL_DATA = 2000
_MOST_EPOCHS = 100

# The paper's data gets the paper's network. The sample is too small for its slow decoder.
_PAPER_NETWORK = {"mnist": "mnist", SAMPLE: "digits"}

# The flags that mean nothing without another.
_NEEDS = {
    "freeze": "init_from",
    "backbone_pixels": "backbone",
    "fine_tune": "backbone",
    "fine_tune_epochs": "fine_tune",
    "fine_tune_rate": "fine_tune",
}
_NOT_WITH_A_BACKBONE = ("preset", "init_from", "conv_filters", "reconstruction_weight")


@dataclass(frozen=True)
class Data:
    """A data set that has been decoded and divided."""

    settings: DataSettings
    dataset: Dataset
    decoded: Decoded
    division: Division
    depth: Depth

    def splits(self, model: int = -1) -> dict[str, Samples]:
        """Return the splits of one fold's model, or by default of the model that is kept."""
        splits = self.division.splits(self.decoded.samples, model)
        return staged(splits, self.settings, len(self.dataset.class_names))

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
        if self.settings.ignore_groups:
            lines.append("Any named groups are ignored, so the test may flatter the model.")
        if self.settings.folds and len(splits := np.unique(dataset.given)) > 1:
            lines.append(f"The folds are drawn from all splits together: {', '.join(splits)}.")
        if division.left_out:
            lines.append(f"Left out: {in_words(division.left_out)}.")
        return "\n".join(lines)


@dataclass(frozen=True)
class Resolved:
    """All that a run needs before its first step."""

    settings: Settings
    data: Data
    #: Untrained. Each stage and each fold trains a copy.
    model: Classifier
    #: What the model has learned from before this run, or `None` if the run has recorded that.
    past: TrainedOn | None
    #: The fold to train, from 0, or -1 for the model that is kept.
    fold: int = -1
    #: All samples as a frozen backbone sees them, once the job has computed that.
    all_features: Samples | None = None
    callbacks: Sequence[Any] = ()

    @cached_property
    def samples(self) -> dict[str, Samples]:
        return self.data.splits(self.fold)

    @cached_property
    def features(self) -> dict[str, Samples]:
        return self.data.division.splits(self.all_features, self.fold) if self.all_features else {}

    def sizes(self) -> str:
        """Return the number of samples in each split, in words."""
        return ", ".join(f"{len(samples):,} {name}" for name, samples in self.samples.items())


def resolve(request: Request) -> Resolved:
    """Decide all that a new run's `request` leaves open."""
    _require_consistent(request)
    base = base_model(request)
    build = request.build or (request.get("model") and imported(request.get("model")))
    past = inherited(request.get("init_from", ""), request.get("backbone", ""))
    dataset = requested(request)
    if request.get("backbone"):  # Before the pictures are decoded, because it sets their size.
        base = on_backbone(request.given, dataset)
    data = resolve_data(request, dataset, base, past)
    for name in filter(request.get, ("stop_at", "keep_best", "patience")):
        if not _has_validation(data):
            raise UserError(f"`{name}` needs validation samples: raise `validation_split`.")

    chosen, splits = data.settings, data.splits()
    keras.utils.set_random_seed(chosen.seed)
    shape = splits["train"].picture_shape
    if build:
        model = own_model(build, dataset, shape, request.get("precision", "float32"))
    else:
        model = new_model(request.given, chosen.preset, dataset, shape, base)
    _sign_contract(model, data)

    preset, config = PRESETS[chosen.preset], model.get_config()
    count = _training_size(data.division, chosen.folds) * (1 - 1 / (chosen.folds or math.inf))
    steps = chosen.epoch_steps or math.ceil(count / chosen.batch_size)
    epochs = min(max(preset.epochs, math.ceil(preset.min_steps / steps)), _MOST_EPOCHS)
    decided = {
        **vars(chosen),
        **{n: config.get(a, False if FLAGS[n].kind is SWITCH else 0) for n, a in ARGUMENTS.items()},
        "no_decoder": not has_decoder(model),
        "epochs": request.get("epochs", epochs),
        "keep_best": bool(request.get("keep_best") or request.get("patience")),
        "learning_rate": request.get("learning_rate", preset.rate_factor * starting_rate(model)),
    }
    return Resolved(request.complete(Settings, decided), data, model, past)


def resolve_again(request: Request, run: Run) -> Resolved:
    """Return a stored run as it was resolved. Nothing is detected or looked up again."""
    config = run.config
    settings = config.settings.resumed_with(request)
    if settings.fine_tune and not settings.backbone:
        raise UserError(f"`fine_tune` needs a `backbone`, and {run.path} has none.")
    if not request.get("dataset"):
        require_at_hand(settings)
    if request.get("model") and not request.build:  # It may register classes that the model has.
        imported(settings.model)
    if request.arrays is None:
        dataset = own_dataset(config, settings)
    else:
        given = select(in_memory(request.arrays, settings), settings)
        dataset = given if given.fingerprint() == config.data_fingerprint else None
    if dataset is None:
        raise UserError(
            f"Cannot resume: {settings.dataset} does not hold the samples that {run.path} was "
            "trained on. Restore them, or start a new run with `init_from` and another `out`."
        )
    decoded, past = decode_own(config, dataset), None
    if config.layout is None or run.splits_file.exists() or run.checkpoints.paths():
        division = own_division(run, dataset, decoded)
    else:  # It was stopped before it had stored its splits.
        past = inherited(settings.init_from, settings.backbone)
        division = divide(dataset, decoded, settings, past)
    data = Data(settings, dataset, decoded, division, config.depth)
    if settings.stop_at and not _has_validation(data):
        raise UserError(f"`stop_at` needs validation samples, and {run.path} has none.")

    keras.utils.set_random_seed(settings.seed)
    if run.start_file.exists() or run.checkpoints.paths() or settings.model:
        model = run.starting_model()
    elif settings.backbone:  # It was stopped before it had stored its first weights.
        model = on_backbone(vars(settings), dataset)
    elif settings.init_from:
        base = base_model(Request(init_from=settings.init_from))
        keras.utils.set_random_seed(settings.seed)
        flags = {**vars(settings), "no_decoder": not config.model["decoder"]}
        model = new_model(flags, settings.preset, dataset, decoded.samples.picture_shape, base)
    else:
        model = config.build_model()
    _sign_contract(model, data)
    return Resolved(settings, data, model, past)


def resolve_data(
    request: Request, dataset: Dataset, base: CapsNet | None = None, past: TrainedOn | None = None
) -> Data:
    """Choose the preset and the size, decode and divide the pictures, and size the batches."""
    selection, bits = request.complete(Selection), request.get("bit_depth")
    depth = dataset.pictures.depth(Depth(bits) if bits else None)
    own_size = usual_size(dataset, depth) or _PHOTO_SIZE
    is_small = max(own_size) <= _LARGEST_KEPT
    name = request.get("preset") or (
        "own" if request.get("model") else _default_preset(selection, is_small, base)
    )
    preset = PRESETS[name]

    size = (preset.side, preset.side) if preset.side else own_size if is_small else _PHOTO_SIZE
    asked = (*request.get("image_size", size), request.get("channels", dataset.pictures.channels))
    height, width, channels = asked if base is None else base.picture_shape
    if (height, width) != own_size:
        log.info(
            f"Resizing pictures of about {own_size[0]}×{own_size[1]} to {height}×{width} "
            "(height×width). `image_size` sets the size."
        )
    if min(height, width) <= preset.crop:
        raise UserError(f"{name} needs an `image_size` of over {preset.crop}.")
    if request.get("cut_out", 0) >= max(height, width):
        raise UserError(f"`cut_out` must be smaller than the pictures, which are {height}×{width}.")
    contract = InputContract((height, width, channels or 3), depth=depth)
    decoded = decode(dataset, contract, selection.skip_unreadable)
    if channels is None and decoded.samples.pictures.is_grey:
        decoded.samples.pictures.keep_one_channel()
    division = divide(dataset, decoded, selection, past or TrainedOn())
    check_pictures(dataset, decoded)

    eighth, count = min(height, width) // 8, _training_size(division, selection.folds)
    shift = eighth if preset.shift is None else preset.shift
    decided = {
        "preset": name,
        "image_size": [height, width],
        "channels": decoded.samples.picture_shape[-1],
        "batch_size": request.get("batch_size", 32 if count < _SMALL_DATA else 128),
        "shift": request.get("shift", shift if preset.side else min(shift, eighth)),
        "cut_out": request.get("cut_out", min(preset.cut_out, min(height, width) // 4)),
    }
    return Data(request.complete(DataSettings, decided), dataset, decoded, division, depth)


def _training_size(division: Division, folds: int) -> int:
    """Return the size of the training split, or of the pool from which the folds are drawn."""
    return int(np.sum(division.is_used if folds else division.roles[-1] == TRAIN))


def _has_validation(data: Data) -> bool:
    return bool((data.division.roles == VALIDATION).any(axis=1).all())


def _sign_contract(model: Classifier, data: Data) -> None:
    """Store in the model how its pictures were prepared, so that every route does the same."""
    size = tuple(data.settings.image_size) if data.settings.scene == "placed" else None
    model.contract = replace(model.contract, object_size=size, depth=data.depth)


def _default_preset(selection: Selection, is_small: bool, base: CapsNet | None) -> str:
    if base is not None:  # It brings the model, and takes only the preset's schedule.
        if base.backbone is None:
            return "mnist"
        return "backbone" if base.backbone.name == backbones.NAME else "photos"
    if selection.dataset in _PAPER_NETWORK:
        return _PAPER_NETWORK[selection.dataset]
    return "compact" if is_small else "photos"


def _require_consistent(request: Request) -> None:
    """Raise for flags that contradict each other, or that the preset would ignore."""
    if request.get("no_decoder") and request.get("reconstruction_weight"):
        raise UserError("`reconstruction_weight` needs the decoder: drop it or `no_decoder`.")
    for flag, needed in _NEEDS.items():
        if request.get(flag) and not request.get(needed):
            raise UserError(f"`{flag}` has no effect without `{needed}`.")
    if request.get("router") == "self" and request.get("routings"):
        raise UserError("The router self makes one pass: drop `routings`.")
    if request.get("folds") and request.get("test_split"):
        raise UserError("With `folds`, every sample is tested once: drop `test_split`.")
    if request.get("model"):
        ours = ("backbone", "init_from", "no_decoder", *ARGUMENTS)
        if given := [f"`{each}`" for each in ours if request.get(each) not in (None, False)]:
            raise UserError(f"`model` builds the whole network: drop {', '.join(given)}.")
        if (preset := PRESETS[request.get("preset", "own")]).crop or preset.scene:
            raise UserError(
                "`model` takes whole pictures: choose a `preset` that does not crop or place them."
            )
    if request.get("backbone"):
        if given := [f"`{each}`" for each in _NOT_WITH_A_BACKBONE if request.get(each)]:
            raise UserError(f"`backbone` brings its own network: drop {', '.join(given)}.")
        if not request.get("fine_tune") and any(map(request.get, AUGMENTATIONS)):
            raise UserError("Frozen features are computed once, so augmentation needs `fine_tune`.")
    name = request.get("preset", "mnist")
    preset, unused = PRESETS[name], []
    if preset.cnn:
        unused += ["no_decoder", *(each for each in ARGUMENTS if each != "algorithm")]
    if preset.scene:
        unused += ["folds", *(each for each in AUGMENTATIONS if each != "shift")]
        unused += ["class_weights" if preset.scene == "pairs" else "shift"]
    if given := [f"`{each}`" for each in unused if request.get(each)]:
        raise UserError(f"The preset {name} does not take {', '.join(given)}.")
