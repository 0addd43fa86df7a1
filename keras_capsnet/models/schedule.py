"""The default learning rate."""

from typing import Any

import keras

from keras_capsnet.initializers import TYPICAL_INPUTS
from keras_capsnet.layers.capsule_layer import CapsuleLayer

_PAPER_RATE = 1e-3
_PAPER_PERIOD = 2000
_PAPER_LOAD = 1152 * 8 / 10

# A shortened schedule has this many periods of decay, and so ends at 4% of its first rate.
_PERIODS = 80


def paper_period(objects: int) -> int:
    """Return the steps in which the rate falls by 4%. Overlapping digits get ten times as many."""
    return _PAPER_PERIOD * (10 if objects > 1 else 1)


def shortened_period(steps: int) -> float:
    """Return the period of decay for a schedule that is cut to `steps`."""
    return steps / _PERIODS


def paper_schedule(rate: float, period: float) -> Any:
    """Return the authors' decay: times 0.96 every `period` steps, smoothly."""
    return keras.optimizers.schedules.ExponentialDecay(rate, period, 0.96)


def starting_rate(model: keras.Model) -> float:
    """Return the paper's rate, or less if a parent capsule sums more values than the paper's do.

    Adam's first steps move every weight by the whole rate, so they move a parent's input in
    proportion to the values routed to it. With few classes or large pictures, that would carry
    every length to 1, where squashing leaves no gradient, and the model would stay at chance.
    """
    loads = [_load(layer) for layer in model.layers if isinstance(layer, CapsuleLayer)]
    return _PAPER_RATE * _PAPER_LOAD / max([_PAPER_LOAD, *loads])


def _load(layer: CapsuleLayer) -> float:
    _, inputs, dim = keras.tree.flatten(layer.input)[0].shape  # A mask may follow.
    return float((inputs or TYPICAL_INPUTS) * dim / layer.num_capsule)
