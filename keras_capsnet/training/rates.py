"""How a run's learning rate changes with its steps."""

import math
from typing import Any

import keras

from keras_capsnet.models.schedule import paper_period, paper_schedule, shortened_period
from keras_capsnet.training.settings import Settings


def schedule(settings: Settings, samples: int, objects: int) -> Any:
    """Return the learning rate: a cosine if the preset has one, and else the paper's decay.

    A run that outlasts the paper's first period decays fast enough to settle by its last step.
    """
    assert settings.learning_rate and settings.epochs and settings.batch_size
    steps = settings.epochs * (settings.epoch_steps or math.ceil(samples / settings.batch_size))
    preset = settings.recipe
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
