"""Batch normalisation that does not depend on the number of devices."""

from typing import Any

import keras
from keras import ops

from keras_capsnet.ops.device import on_tensorflow
from keras_capsnet.utils.aliases import Tensor


@keras.saving.register_keras_serializable(package="keras_capsnet")
class SharedNorm(keras.layers.BatchNormalization):
    """Takes its statistics over all replicas under `tf.distribute`, and loads on any back end.

    Its moving averages start from the first batch. Keras starts them from a variance of 1, which
    hides the far smaller true one for dozens of steps, and so leaves a short run at chance.

    On one device it trains with TensorFlow's one op for it, instead of with a dozen.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "synchronized": on_tensorflow()})

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        if not (training and self.trainable):
            return super().call(inputs, training, mask)
        is_first = ops.all((self.moving_mean == 0) & (self.moving_variance == 1))
        can_fuse = mask is None and self._can_fuse(inputs)
        y = self._fused(inputs) if can_fuse else super().call(inputs, training, mask)
        kept = self.momentum * ops.cast(is_first, self.variable_dtype)
        self.moving_mean.assign(self.moving_mean / (1 - kept))
        self.moving_variance.assign((self.moving_variance - kept) / (1 - kept))
        return y

    def _fused(self, inputs: Tensor) -> Tensor:
        import tensorflow as tf

        # The op takes pictures, and any other grid has the same statistics as one column.
        column = tf.reshape(inputs, (tf.shape(inputs)[0], -1, 1, inputs.shape[-1]))
        y, mean, unbiased = tf.compat.v1.nn.fused_batch_norm(
            inputs if len(inputs.shape) == 4 else column,
            self.gamma,
            self.beta,
            epsilon=self.epsilon,
        )
        count = ops.cast(ops.prod(ops.shape(inputs)[:-1]), "float32")
        variance = unbiased * (count - 1) / count
        for moving, new in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(self.momentum * moving + (1 - self.momentum) * new)
        return tf.ensure_shape(tf.reshape(y, tf.shape(inputs)), inputs.shape)

    def _can_fuse(self, inputs: Tensor) -> bool:
        if not on_tensorflow():
            return False
        import tensorflow as tf

        is_plain = self.scale and self.center and self.axis == -1 and len(inputs.shape) >= 3
        return bool(
            is_plain
            and self.compute_dtype in ("float32", "bfloat16")
            and tf.distribute.get_strategy().num_replicas_in_sync == 1
        )
