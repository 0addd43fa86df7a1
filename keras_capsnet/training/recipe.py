"""The choices that a run's settings leave to its preset and its data."""

import dataclasses
import logging
import math
from typing import Any

import keras

from keras_capsnet.data.affine import Placed
from keras_capsnet.data.multimnist import Pairs
from keras_capsnet.data.preparing import prepare, usual_size
from keras_capsnet.data.samples import Readable, Samples
from keras_capsnet.data.source import Source, require_trainable
from keras_capsnet.errors import UserError
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.models.schedule import paper_period, paper_schedule, shortened_period
from keras_capsnet.training.presets import PRESETS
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
    side = PRESETS[settings.preset].side if settings.preset else None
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
        "shift": min(size) // 8 if preset.shift is None else preset.shift,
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


def staged(samples: Samples, split: str, settings: Settings, classes: int) -> Readable:
    """Return a split as its preset shows it to the model. Held-out scenes ignore `--seed`."""
    scene = PRESETS[settings.preset or "mnist"].scene
    if scene is None:
        return samples
    seed = settings.seed if split == "train" else settings.split_seed
    stream = (seed, 1 + ("train", "validation", "test").index(split), 1)
    if scene == "placed":
        return Placed(samples, stream)
    copies = settings.test_pairs if split == "test" else 1
    try:
        return Pairs(samples, classes, settings.shift or 0, stream, copies)
    except ValueError as error:
        raise UserError(f"The {split} split does not suit {settings.preset}. {error}") from None


def schedule(settings: Settings, samples: int, objects: int) -> Any:
    """Return the learning rate: a cosine if the preset has one, and else the paper's decay.

    A run that outlasts the paper's first period decays fast enough to settle by its last step.
    """
    assert settings.learning_rate and settings.epochs and settings.batch_size and settings.preset
    steps = settings.epochs * (settings.epoch_steps or math.ceil(samples / settings.batch_size))
    preset = PRESETS[settings.preset]
    if preset.cosine_decay and not settings.decay_steps:
        return _cosine(settings.learning_rate, steps, math.floor(preset.warm_up * steps))
    period: float = paper_period(objects)
    if steps > paper_period(1):
        period = min(period, shortened_period(steps))
    return paper_schedule(settings.learning_rate, settings.decay_steps or period)


def _cosine(rate: float, steps: int, warm_up: int) -> Any:
    cosine = keras.optimizers.schedules.CosineDecay
    if not warm_up:
        return cosine(rate, steps)
    return cosine(0.0, steps - warm_up, warmup_target=rate, warmup_steps=warm_up)
