"""The optimizers: Adam in one op, and Muon for convolutions."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_capsnet.ops.device import on_tensorflow
from keras_capsnet.utils.aliases import Tensor

# Adam typically moves a weight by this share of its rate.
_ADAM_STEP = 0.2

# Muon's odd polynomial. Five rounds of it take any value from 0.003 to 1 to between 0.68 and 1.21.
_QUINTIC = (3.4445, -4.7750, 2.0315)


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

        index = self._get_variable_index(variable)
        step = ops.cast(self.iterations + 1, variable.dtype)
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
    """Muon for the kernels of convolutions, and Adam for all other weights.

    Muon (Jordan and others, 2024) takes a kernel's momentum as a matrix with a column for each
    filter, and makes its singular values about equal. Rare patterns are then learned as fast as
    common ones. `keras.optimizers.Muon` does this for dense layers only.

    Its steps are scaled to the size of Adam's, so one rate and one weight decay serve both.
    Biases and normalisation are not decayed.

    Args:
        exclude_layers: The names of layers whose kernels have three axes or more but are no
            filters, as those of routed capsules do. Adam updates them.
        *args, **kwargs: As for `keras.optimizers.Adam`. `beta_1` is Muon's Nesterov momentum too.
    """

    def __init__(self, *args: Any, exclude_layers: Sequence[str] = (), **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.exclude_layers = tuple(exclude_layers)
        self.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])

    def build(self, var_list: Sequence[keras.Variable]) -> None:
        if not self.built:
            self._is_filters = tuple(
                len(each.shape) >= 3 and set(each.path.split("/")).isdisjoint(self.exclude_layers)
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
    a, b, c = _QUINTIC
    x = matrix / (ops.sqrt(ops.sum(ops.square(matrix))) + 1e-12)
    for _ in range(5):
        gram = ops.matmul(ops.transpose(x), x)
        x = a * x + ops.matmul(x, b * gram + c * ops.matmul(gram, gram))
    return x
