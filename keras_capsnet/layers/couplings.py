"""A second view of a `CapsuleLayer`."""

from typing import Any

import keras

from keras_capsnet.aliases import Shape, Tensor
from keras_capsnet.layers.capsule_layer import CapsuleLayer


class Couplings(keras.layers.Layer):
    """Returns the couplings of a layer that is already in a graph.

    A functional model cannot call that layer again with `return_couplings=True`, because Keras
    expects every symbolic call of a layer to return as many tensors as the first.
    """

    def __init__(self, layer: CapsuleLayer, **kwargs: Any) -> None:
        super().__init__(**{"dtype": layer.dtype_policy, **kwargs})
        self.layer = layer
        self.supports_masking = True

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.layer(inputs, mask=mask, return_couplings=True)[1]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:2], self.layer.num_capsule)
