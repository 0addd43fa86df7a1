"""Values that a SavedModel computes from its weights once, when it is loaded."""

import keras
import tensorflow as tf

from keras_capsnet.ops.device import as_written
from keras_capsnet.ops.fast.derived import Transform
from keras_capsnet.utils.aliases import Tensor


class Precomputed(tf.saved_model.experimental.TrackableResource):
    """`transform(weight)`, in variables that are saved empty and filled by the init op.

    It is a resource only to have `_initialize` called on load. The values are in ordinary
    variables, which live as long as any loaded signature uses them.
    """

    def __init__(self, transform: Transform, weight: tf.Variable) -> None:
        super().__init__()
        self.weight = weight
        self._compute = lambda: transform(tf.convert_to_tensor(weight))
        outputs = tf.function(self._compute, autograph=False).get_concrete_function().outputs
        self._shapes = tuple(output.shape for output in outputs)
        self.values = [
            tf.Variable(tf.zeros((0,), output.dtype), trainable=False, shape=tf.TensorShape(None))
            for output in outputs
        ]

    def read(self) -> list[Tensor]:
        return list(map(tf.ensure_shape, self.values, self._shapes))

    def _create_resource(self) -> Tensor:
        return tf.raw_ops.VarHandleOp(dtype=tf.bool, shape=())

    @as_written
    def _initialize(self) -> None:
        with tf.device("CPU"):  # A GPU would round the transform to TF32.
            values = self._compute()
        for variable, value in zip(self.values, values, strict=True):
            variable.assign(value)


class PrecomputedStore:
    """A store for `derived_from` that all signatures share."""

    def __init__(self) -> None:
        self.resources: dict[tuple[Transform, int], Precomputed] = {}

    def __call__(self, transform: Transform, weight: Tensor) -> list[Tensor]:
        if not isinstance(weight, keras.Variable):  # It exists only inside a request.
            return transform(weight)
        key = (transform, id(weight))
        if key not in self.resources:
            with tf.init_scope():
                self.resources[key] = Precomputed(transform, weight.value)
        return self.resources[key].read()
