"""Checks that run inside an exported graph."""

import tensorflow as tf

from keras_capsnet.utils.aliases import Tensor


def checked(value: Tensor, condition: Tensor, *message: str | Tensor) -> Tensor:
    """Return `value`, which nothing can use until `condition` has been found true."""
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=list(message))]):
        return tf.identity(value)
