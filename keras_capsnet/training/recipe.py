"""The choices that a run's settings leave to its data."""

import dataclasses
import logging
import math
from typing import Any

import keras

from keras_capsnet.data.preparing import Samples, prepare, usual_size
from keras_capsnet.data.source import Source, require_trainable
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.models.schedule import paper_schedule
from keras_capsnet.training.settings import Settings

log = logging.getLogger(__name__)

# Pictures with no side over the first size keep theirs. Larger ones are resized to the second.
_LARGEST_KEPT = 64
_PHOTO_SIZE = (48, 48)

# Small data sets get smaller batches and more epochs, so that they see enough steps.
_SMALL_DATA = 2000
_FEWEST_EPOCHS_AND_STEPS = {"mnist": (8, 225), "photos": (20, 500)}
_MOST_EPOCHS = 100


def prepare_run(
    settings: Settings, source: Source, base: CapsNet | None
) -> tuple[Settings, dict[str, Samples]]:
    """Decode the pictures, and fill in the settings that depend on them."""
    own_size = usual_size(source.parts["train"]) or _PHOTO_SIZE
    is_small = max(own_size) <= _LARGEST_KEPT
    size, channels = (
        settings.image_size or (own_size if is_small else _PHOTO_SIZE),
        settings.channels,
    )
    if base is not None:
        *size, channels = base.input_shape[1:]
    if tuple(size) != own_size:
        log.info(
            f"Resizing pictures of about {own_size[0]}×{own_size[1]} to {size[0]}×{size[1]} "
            "(height×width). --image-size sets the size."
        )
    splits = prepare(source.parts, tuple(size), channels, settings.skip_unreadable)
    require_trainable(splits["train"].labels, source.class_names)

    count, *_, channels = splits["train"].pictures.shape
    like_mnist = (is_small and channels == 1) if base is None else base.backbone is None
    preset = settings.preset or ("mnist" if like_mnist else "photos")
    batch_size = settings.batch_size or (32 if count < _SMALL_DATA else 128)
    epochs, steps = _FEWEST_EPOCHS_AND_STEPS[preset]
    epochs = min(max(epochs, math.ceil(steps / math.ceil(count / batch_size))), _MOST_EPOCHS)
    shift = 2 if preset == "mnist" else min(size) // 8
    filled = dataclasses.replace(
        settings,
        image_size=list(size),
        channels=channels,
        preset=preset,
        batch_size=batch_size,
        epochs=settings.epochs or epochs,
        shift=shift if settings.shift is None else settings.shift,
    )
    return filled, splits


def schedule(settings: Settings, samples: int) -> Any:
    """Return the paper's learning rate, or for photos one that falls to zero with the last step."""
    assert settings.learning_rate and settings.epochs and settings.batch_size
    if settings.preset == "mnist":
        return paper_schedule(settings.learning_rate)
    steps = settings.epochs * math.ceil(samples / settings.batch_size)
    return keras.optimizers.schedules.CosineDecay(settings.learning_rate, steps)
