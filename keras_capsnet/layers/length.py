"""Capsule lengths."""

from typing import Any

import keras

from keras_capsnet.aliases import Shape, Tensor
from keras_capsnet.ops.vectors import length


@keras.saving.register_keras_serializable(package="keras_capsnet")
class Length(keras.layers.Layer):
    """The length of each capsule: how sure it is that its entity is present.

    Maps `(..., capsules, dimension)` to `(..., capsules)`. The output is float32 under half
    precision too, as a loss needs it. Values and gradients are finite at zero.

    Example:

    >>> v = np.array([[[0.3, 0.4], [0.0, 0.0]]], "float32")
    >>> keras.ops.convert_to_numpy(kc.Length()(v)).round(3)
    array([[0.5, 0. ]], dtype=float32)
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True

    def call(self, inputs: Tensor) -> Tensor:
        return length(inputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return tuple(input_shape[:-1])

    def compute_output_spec(self, inputs: Tensor) -> Tensor:
        dtype = "float64" if self.compute_dtype == "float64" else "float32"
        return keras.KerasTensor(self.compute_output_shape(inputs.shape), dtype)
