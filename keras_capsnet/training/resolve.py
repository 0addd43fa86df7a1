"""From a request to complete settings, with the samples and the model that they describe.

The data is resolved first, because it decides the preset. The model then decides the learning rate.
"""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import keras

from keras_capsnet.data.checks import check_pictures
from keras_capsnet.data.dataset import Dataset, require_trainable
from keras_capsnet.data.holding_out import ROLES
from keras_capsnet.data.preparing import prepare, staged, usual_size
from keras_capsnet.data.samples import Samples
from keras_capsnet.data.selection import select
from keras_capsnet.errors import UserError
from keras_capsnet.models import pretrained
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.optimizers import starting_rate
from keras_capsnet.presets import PRESETS
from keras_capsnet.runs.folder import Run
from keras_capsnet.settings import AUGMENTATIONS, FLAGS, DataSettings, Request, Selection, Settings
from keras_capsnet.training.building import ARGUMENTS, base_model, new_model, on_backbone
from keras_capsnet.values import SAMPLE, SWITCH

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
class Resolved:
    """All that a run needs before its first step."""

    settings: Settings
    dataset: Dataset
    samples: Mapping[str, Samples]
    #: Untrained. Each stage and each fold trains a copy.
    model: Classifier
    #: The samples as a frozen backbone sees them, once the job has computed that.
    features: Mapping[str, Samples] = field(default_factory=dict)

    def sizes(self) -> str:
        """Return the number of samples in each split, in words."""
        return ", ".join(f"{len(self.samples[s]):,} {s}" for s in ROLES if s in self.samples)


def resolve(request: Request) -> Resolved:
    """Decide all that a new run's `request` leaves open."""
    _require_consistent(request)
    base = base_model(request)
    dataset = select(request.complete(Selection))
    if request.get("backbone"):  # Before the pictures are decoded, because it sets their size.
        base = on_backbone(request.given, dataset)
    for name in filter(request.get, ("stop_at", "keep_best", "patience")):
        if "validation" not in dataset.splits and not request.get("folds"):
            raise UserError(f"`{name}` needs validation samples: raise `validation_split`.")
    data, samples = resolve_data(request, dataset, base)

    keras.utils.set_random_seed(data.seed)
    model = new_model(request.given, data.preset, dataset, samples["train"].picture_shape, base)

    preset, config = PRESETS[data.preset], model.get_config()
    count = len(samples["train"]) * (1 - 1 / data.folds if data.folds else 1)
    needed = math.ceil(preset.min_steps / (data.epoch_steps or math.ceil(count / data.batch_size)))
    decided = {
        **vars(data),
        **{n: config.get(a, 0) for n, a in ARGUMENTS.items() if FLAGS[n].kind is not SWITCH},
        "epochs": request.get("epochs", min(max(preset.epochs, needed), _MOST_EPOCHS)),
        "keep_best": bool(request.get("keep_best") or request.get("patience")),
        "learning_rate": request.get("learning_rate", preset.rate_factor * starting_rate(model)),
    }
    return Resolved(request.complete(Settings, decided), dataset, samples, model)


def resolve_again(request: Request, run: Run) -> Resolved:
    """Return a stored run as it was resolved. The presets are not consulted again."""
    config = run.config
    settings = config.settings.resumed_with(request)
    if settings.fine_tune and not settings.backbone:
        raise UserError(f"`fine_tune` needs a `backbone`, and {run.path} has none.")
    dataset = select(settings)
    if dataset.fingerprint() != config.data_fingerprint:
        raise UserError(
            f"Cannot resume: {settings.dataset} does not hold the samples that {run.path} was "
            "trained on. Restore them, or start a new run with `init_from` and another `out`."
        )
    if settings.stop_at and "validation" not in dataset.splits and not settings.folds:
        raise UserError(f"`stop_at` needs validation samples, and {run.path} has none.")
    size, skip = tuple(settings.image_size), settings.skip_unreadable
    decoded = prepare(dataset.splits, size, settings.channels, skip)
    samples = staged(decoded, settings, len(dataset.class_names))

    keras.utils.set_random_seed(settings.seed)
    if run.start_file.exists() or run.checkpoints.paths():
        model = run.starting_model()
    elif settings.backbone:  # It was stopped before it had stored its first weights.
        model = on_backbone(vars(settings), dataset)
    elif settings.init_from:
        base, shape = base_model(Request(init_from=settings.init_from)), (*size, settings.channels)
        keras.utils.set_random_seed(settings.seed)
        flags = {**vars(settings), "no_decoder": not config.model["decoder"]}
        model = new_model(flags, settings.preset, dataset, shape, base)
    else:
        model = config.build_model()
    return Resolved(settings, dataset, samples, model)


def resolve_data(
    request: Request, dataset: Dataset, base: CapsNet | None = None
) -> tuple[DataSettings, dict[str, Samples]]:
    """Choose the preset and the size, decode the pictures, and fit the batches to them."""
    own_size = usual_size(dataset.splits["train"]) or _PHOTO_SIZE
    is_small = max(own_size) <= _LARGEST_KEPT
    name = request.get("preset") or _default_preset(request.complete(Selection), is_small, base)
    preset = PRESETS[name]

    size = (preset.side, preset.side) if preset.side else own_size if is_small else _PHOTO_SIZE
    asked = (*request.get("image_size", size), request.get("channels"))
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
    decoded = prepare(dataset.splits, (height, width), channels, request.get("skip_unreadable"))
    require_trainable(decoded["train"].labels, dataset.class_names)
    check_pictures(decoded, dataset.class_names)

    eighth = min(height, width) // 8
    shift = eighth if preset.shift is None else preset.shift
    decided = {
        "preset": name,
        "image_size": [height, width],
        "channels": decoded["train"].picture_shape[-1],
        "batch_size": request.get("batch_size", 32 if len(decoded["train"]) < _SMALL_DATA else 128),
        "shift": request.get("shift", shift if preset.side else min(shift, eighth)),
        "cut_out": request.get("cut_out", min(preset.cut_out, min(height, width) // 4)),
    }
    settings = request.complete(DataSettings, decided)
    return settings, staged(decoded, settings, len(dataset.class_names))


def _default_preset(selection: Selection, is_small: bool, base: CapsNet | None) -> str:
    if base is not None:  # It brings the model, and takes only the preset's schedule.
        if base.backbone is None:
            return "mnist"
        return "backbone" if base.backbone.name == pretrained.NAME else "photos"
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
