"""The default optimizer, and how its learning rate starts and falls."""

import math
from typing import Any

import keras
from keras import ops

from keras_capsnet.aliases import Tensor
from keras_capsnet.initializers import TYPICAL_INPUTS
from keras_capsnet.layers.capsule_layer import CapsuleLayer
from keras_capsnet.ops.device import on_tensorflow
from keras_capsnet.ops.grids import count_of

_PAPER_RATE = 1e-3
_PAPER_PERIOD = 2000

# The paper's class capsules share 1,152 inputs of 8 values among 10 parents.
_PAPER_VALUES_A_PARENT = 1152 * 8 / 10

# A shortened schedule has this many periods of decay, and so ends at 4% of its first rate.
_PERIODS = 80


def starting_rate(model: keras.Model) -> float:
    """Return the paper's rate, or less if a parent capsule sums more values than the paper's do.

    Adam's first steps move every weight by the whole rate, so they move a parent's input in
    proportion to the values routed to it. With few classes or large pictures, that would carry
    every length to 1, where squashing leaves no gradient, and the model would stay at chance.
    """
    most = _PAPER_VALUES_A_PARENT
    for layer in model.layers:
        if isinstance(layer, CapsuleLayer):
            shape = keras.tree.flatten(layer.input)[0].shape  # A mask may follow.
            most = max(most, (count_of(shape) or TYPICAL_INPUTS) * shape[-1] / layer.num_capsule)
    return _PAPER_RATE * _PAPER_VALUES_A_PARENT / most


def paper_period(objects: int, steps: int = 0) -> float:
    """Return the steps in which the rate falls by 4%. Overlapping digits get ten times as many.

    A run of known `steps` that outlasts one period decays fast enough to settle by its end.
    """
    period = _PAPER_PERIOD * (10 if objects > 1 else 1)
    return min(period, shortened_period(steps)) if steps > _PAPER_PERIOD else period


def shortened_period(steps: int) -> float:
    """Return the period of decay for a schedule that is cut to `steps`."""
    return steps / _PERIODS


def paper_decay(rate: float, period: float) -> Any:
    """Return the authors' schedule: times 0.96 every `period` steps, smoothly."""
    return keras.optimizers.schedules.ExponentialDecay(rate, period, 0.96)


def scheduled_adam(
    rate: float,
    steps: int,
    *,
    decay: str,
    warm_up: float,
    weight_decay: float,
    objects: int,
    period: float = 0,
) -> keras.Optimizer:
    """Return Adam for a run of `steps`. `Preset` explains the schedule; a `period` replaces it."""
    climb, cosine = math.floor(warm_up * steps), keras.optimizers.schedules.CosineDecay
    if decay == "paper" or period:
        schedule = paper_decay(rate, period or paper_period(objects, steps))
    elif climb:
        schedule = cosine(0.0, steps - climb, warmup_target=rate, warmup_steps=climb)
    else:
        schedule = cosine(rate, steps)
    return FusedAdam(schedule, weight_decay=weight_decay or None)


@keras.saving.register_keras_serializable(package="keras_capsnet")
class FusedAdam(keras.optimizers.Adam):
    """Adam that updates a weight with TensorFlow's one op for it, instead of with a dozen.

    The arithmetic and the state are those of `keras.optimizers.Adam`, which does the work
    wherever that op does not apply.
    """

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        if not on_tensorflow() or self.amsgrad:
            return super().update_step(gradient, variable, learning_rate)
        import tensorflow as tf

        if (
            not isinstance(gradient, tf.Tensor)
            or self._distribution_strategy.num_replicas_in_sync > 1
        ):
            return super().update_step(gradient, variable, learning_rate)

        def number(value: float) -> Tensor:
            return ops.convert_to_tensor(value, variable.dtype)

        index, step = (
            self._get_variable_index(variable),
            ops.cast(self.iterations + 1, variable.dtype),
        )
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].value.handle,
            v=self._velocities[index].value.handle,
            beta1_power=number(self.beta_1) ** step,
            beta2_power=number(self.beta_2) ** step,
            lr=ops.cast(learning_rate, variable.dtype),
            beta1=number(self.beta_1),
            beta2=number(self.beta_2),
            epsilon=number(self.epsilon),
            grad=ops.cast(gradient, variable.dtype),
        )
        return None
