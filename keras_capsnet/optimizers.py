"""The optimizers, and how their learning rate starts and falls."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_capsnet import _compat
from keras_capsnet.initializers import TYPICAL_INPUTS
from keras_capsnet.layers.capsule_layer import CapsuleLayer
from keras_capsnet.layers.routed import Routed
from keras_capsnet.ops.device import on_tensorflow
from keras_capsnet.ops.grids import count_of
from keras_capsnet.recipe.parts import Settings
from keras_capsnet.recipe.presets import Preset
from keras_capsnet.utils.aliases import Tensor

_PAPER_RATE = 1e-3
_PAPER_PERIOD = 2000

# The paper's class capsules share 1,152 inputs of 8 values among 10 parents.
_PAPER_VALUES_A_PARENT = 1152 * 8 / 10

# A shortened schedule has this many periods of decay, and so ends at 4% of its first rate.
_PERIODS = 80

# Adam typically moves a weight by this share of its rate.
_ADAM_STEP = 0.2

# Muon's odd polynomial. Five rounds of it take any value from 0.003 to 1 to between 0.68 and 1.21.
_QUINTIC = (3.4445, -4.7750, 2.0315)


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


def scheduled_optimizer(
    model: keras.Model, recipe: Preset | Settings, rate: float, steps: int, period: float = 0
) -> keras.Optimizer:
    """Return the optimizer for a run of `steps`. A `period` of decay replaces its schedule."""
    climb, cosine = math.floor(recipe.warm_up * steps), keras.optimizers.schedules.CosineDecay
    if recipe.decay == "paper" or period:
        schedule = paper_decay(rate, period or paper_period(getattr(model, "objects", 1), steps))
    elif climb:
        schedule = cosine(0.0, steps - climb, warmup_target=rate, warmup_steps=climb)
    else:
        schedule = cosine(rate, steps)
    weight_decay = recipe.weight_decay or None
    if recipe.optimizer == "adam":
        return FusedAdam(schedule, weight_decay=weight_decay)
    routed = [layer.name for layer in _compat.all_layers(model) if isinstance(layer, Routed)]
    return ConvMuon(schedule, weight_decay=weight_decay, exclude_layers=routed)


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


@keras.saving.register_keras_serializable(package="keras_capsnet")
class ConvMuon(FusedAdam):
    """Muon for the kernels of 2D convolutions, and Adam for all other weights.

    Muon (Jordan and others, 2024) takes a kernel's momentum as a matrix with a column for each
    filter, and makes its singular values about equal. Rare patterns are then learned as fast as
    common ones. `keras.optimizers.Muon` does this for dense layers only.

    Its steps are scaled to the size of Adam's, so one rate and one weight decay serve both.
    Biases and normalisation are not decayed.

    Args:
        exclude_layers: The names of layers whose kernels have four axes but are no filters, as
            those of routed capsules do. Adam updates them.
        *args, **kwargs: As for `keras.optimizers.Adam`. `beta_1` is Muon's Nesterov momentum too.
    """

    def __init__(self, *args: Any, exclude_layers: Sequence[str] = (), **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.exclude_layers = tuple(exclude_layers)
        self.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])

    def build(self, var_list: Sequence[keras.Variable]) -> None:
        if not self.built:
            self._is_filters = tuple(
                len(each.shape) == 4 and set(each.path.split("/")).isdisjoint(self.exclude_layers)
                for each in var_list
            )
        super().build(var_list)

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        index = self._get_variable_index(variable)
        if not self._is_filters[index]:
            return super().update_step(gradient, variable, learning_rate)
        gradient = ops.cast(gradient, variable.dtype)
        momentum = self.beta_1 * self._momentums[index] + gradient
        self.assign(self._momentums[index], momentum)
        ahead = ops.reshape(gradient + self.beta_1 * momentum, (-1, variable.shape[-1]))
        size = ops.cast(learning_rate, variable.dtype) * _ADAM_STEP * math.sqrt(max(ahead.shape))
        self.assign_sub(variable, size * ops.reshape(_orthogonalized(ahead), variable.shape))
        return None

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "exclude_layers": list(self.exclude_layers)}


def _orthogonalized(matrix: Tensor) -> Tensor:
    """Return `matrix` with its singular values moved to about 1, by Newton–Schulz iteration."""
    if matrix.shape[0] < matrix.shape[1]:
        return ops.transpose(_orthogonalized(ops.transpose(matrix)))
    (a, b, c), x = _QUINTIC, matrix / (ops.sqrt(ops.sum(ops.square(matrix))) + 1e-12)
    for _ in range(5):
        gram = ops.matmul(ops.transpose(x), x)
        x = a * x + ops.matmul(x, b * gram + c * ops.matmul(gram, gram))
    return x
