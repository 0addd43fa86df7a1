"""The choices that a run's settings leave to its preset and its data."""

import dataclasses
import logging
import math

from keras_capsnet.data.preparing import prepare, usual_size
from keras_capsnet.data.samples import Readable
from keras_capsnet.data.source import Source, require_trainable
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.training.presets import PRESETS, Preset
from keras_capsnet.training.scenes import staged
from keras_capsnet.training.settings import Settings

log = logging.getLogger(__name__)

# Named so, the paper's data gets the paper's network.
_PAPER_DATA = ("mnist", "mnist-sample")

# Pictures with no side over the first size keep theirs. Larger ones are resized to the second.
_LARGEST_KEPT = 64
_PHOTO_SIZE = (48, 48)

# Small data sets get smaller batches and more epochs, so that they see enough steps.
_SMALL_DATA = 2000
_MOST_EPOCHS = 100


def prepare_run(
    settings: Settings, source: Source, base: CapsNet | None
) -> tuple[Settings, dict[str, Readable]]:
    """Decode the pictures, and fill in the settings that depend on them."""
    own_size = usual_size(source.parts["train"]) or _PHOTO_SIZE
    is_small = max(own_size) <= _LARGEST_KEPT
    side = settings.recipe.side
    size = settings.image_size or ((side, side) if side else own_size if is_small else _PHOTO_SIZE)
    channels = settings.channels
    if base is not None:
        *size, channels = base.picture_shape
    if tuple(size) != own_size:
        log.info(
            f"Resizing pictures of about {own_size[0]}×{own_size[1]} to {size[0]}×{size[1]} "
            "(height×width). --image-size sets the size."
        )
    splits = prepare(source.parts, tuple(size), channels, settings.skip_unreadable)
    require_trainable(splits["train"].labels, source.class_names)

    count, *_, channels = splits["train"].pictures.shape
    name = settings.preset or _default_preset(settings.dataset, is_small, base)
    preset = PRESETS[name]
    batch_size = settings.batch_size or (32 if count < _SMALL_DATA else 128)
    epoch_steps = settings.epoch_steps or math.ceil(count / batch_size)
    epochs = min(max(preset.epochs, math.ceil(preset.steps / epoch_steps)), _MOST_EPOCHS)
    defaults = {
        "shift": _default_shift(preset, min(size)),
        **{name: getattr(preset, name) for name in ("flip", "warp", "weight_decay")},
    }
    filled = dataclasses.replace(
        settings,
        image_size=list(size),
        channels=channels,
        preset=name,
        batch_size=batch_size,
        epochs=settings.epochs or epochs,
        **{name: value for name, value in defaults.items() if getattr(settings, name) is None},
    )
    classes = len(source.class_names)
    return filled, {split: staged(x, split, filled, classes) for split, x in splits.items()}


def _default_preset(dataset: str, is_small: bool, base: CapsNet | None) -> str:
    if base is not None:  # It brings the model, and takes only the preset's schedule.
        return "mnist" if base.backbone is None else "photos"
    if dataset in _PAPER_DATA:
        return "mnist"
    return "compact" if is_small else "photos"


def _default_shift(preset: Preset, side: int) -> int:
    """Presets that take pictures of any size move them by at most an eighth of the shorter side."""
    if preset.shift is None:
        return side // 8
    return preset.shift if preset.side else min(preset.shift, side // 8)
