"""Masking for the decoder."""

from typing import Any

import keras
from keras import ops

from keras_capsnet.ops.labels import as_multi_hot
from keras_capsnet.ops.vectors import length
from keras_capsnet.utils.aliases import Shape, Tensor


@keras.saving.register_keras_serializable(package="keras_capsnet")
class Mask(keras.layers.Layer):
    """Zeroes all capsules but the chosen ones, and flattens the result.

    `Mask()(v)` keeps the longest capsule. `Mask()([v, y])` keeps the labelled ones, for integer,
    one-hot or multi-hot `y`. Maps `(batch, num, dim)` to `(batch, num * dim)`.

    Example:

    >>> v = np.array([[[1.0, 2.0], [3.0, 4.0]]], "float32")
    >>> keras.ops.convert_to_numpy(kc.Mask()(v))
    array([[0., 0., 3., 4.]], dtype=float32)
    >>> keras.ops.convert_to_numpy(kc.Mask()([v, np.array([0])]))
    array([[1., 2., 0., 0.]], dtype=float32)
    """

    def __init__(self, **kwargs: Any) -> None:
        # Half precision would round class ids that arrive as floats.
        super().__init__(**{**kwargs, "autocast": False})

    def build(self, input_shape: Shape) -> None:
        self.compute_output_shape(input_shape)

    def call(self, inputs: Tensor) -> Tensor:
        if isinstance(inputs, list | tuple):
            v, labels = inputs
        else:
            v, labels = inputs, ops.argmax(length(inputs), axis=-1)
        _, num, dim = v.shape
        keep = ops.expand_dims(as_multi_hot(labels, num, self.compute_dtype), -1)
        return ops.reshape(ops.cast(v, self.compute_dtype) * keep, (-1, num * dim))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        with_labels = isinstance(input_shape[0], list | tuple)
        shape = tuple(input_shape[0] if with_labels else input_shape)
        if len(shape) != 3 or None in shape[1:]:
            raise ValueError(
                "Mask expects (batch, capsules, dimension) with known sizes, alone or as "
                f"[capsules, labels]. Received: input shape {input_shape}"
            )
        batch, num, dim = shape
        return (batch, num * dim)

    def get_config(self) -> dict[str, Any]:
        # Keras's automatic config fails if `dtype` was given as a policy object.
        return dict(super().get_config())
