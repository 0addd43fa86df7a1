"""Values that a SavedModel computes from its weights once, when it is loaded."""

import uuid

import keras
import tensorflow as tf

from keras_capsnet.aliases import Tensor
from keras_capsnet.ops.derived import Transform


class Precomputed(tf.saved_model.experimental.TrackableResource):
    """`transform(weight)`, in a variable that the init op fills and no checkpoint holds."""

    def __init__(self, transform: Transform, weight: tf.Variable) -> None:
        super().__init__()
        self.weight = weight
        self._compute = lambda: transform(tf.convert_to_tensor(weight))
        self._shared_name = f"precomputed_{uuid.uuid4().hex}"
        value = self._compute()
        self._shape, self._dtype = value.shape, value.dtype
        tf.raw_ops.AssignVariableOp(resource=self.resource_handle, value=value)

    def read(self) -> Tensor:
        value = tf.raw_ops.ReadVariableOp(resource=self.resource_handle, dtype=self._dtype)
        return tf.ensure_shape(value, self._shape)

    def _create_resource(self) -> Tensor:
        return tf.raw_ops.VarHandleOp(
            dtype=self._dtype, shape=self._shape, shared_name=self._shared_name
        )

    def _initialize(self) -> None:
        tf.raw_ops.AssignVariableOp(resource=self.resource_handle, value=self._compute())

    def _destroy_resource(self) -> None:
        tf.raw_ops.DestroyResourceOp(resource=self.resource_handle)


class PrecomputedStore:
    """A store for `derived_from` that all signatures share."""

    def __init__(self) -> None:
        self.resources: dict[tuple[Transform, int], Precomputed] = {}

    def __call__(self, transform: Transform, weight: Tensor) -> Tensor:
        if not isinstance(weight, keras.Variable):  # It exists only inside a request.
            return transform(weight)
        key = (transform, id(weight))
        if key not in self.resources:
            with tf.init_scope():
                self.resources[key] = Precomputed(transform, weight.value)
        return self.resources[key].read()
