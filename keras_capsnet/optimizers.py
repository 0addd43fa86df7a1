"""The default optimizer."""

import keras
from keras import ops

from keras_capsnet.aliases import Tensor
from keras_capsnet.ops.device import on_tensorflow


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
