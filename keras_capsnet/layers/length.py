"""Capsule lengths."""

import warnings
from collections import deque
from typing import Any

import keras

from keras_capsnet.ops.vectors import length
from keras_capsnet.utils.aliases import Shape, Tensor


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

    def get_config(self) -> dict[str, Any]:
        # Keras's automatic config fails if `dtype` was given as a policy object.
        return dict(super().get_config())


@keras.saving.register_keras_serializable(package="keras_capsnet")
class Readout(Length):
    """The `Length` that ends a `CapsuleModel`. It remembers the capsules that it measured last.

    Keras hands the loss nothing but the model's output. This lets the reconstruction loss reach
    the capsules without a second forward pass.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._latest: deque[tuple[Tensor, Tensor]] = deque(maxlen=1)
        self.has_decoder = False

    def get_config(self) -> dict[str, Any]:
        if self.has_decoder:  # Its own model never asks, so Keras is copying the bare graph.
            warnings.warn(
                "This copy of a capsule network has no decoder, and trains without reconstruction. "
                "For a whole copy with new weights, use `type(model).from_config("
                "model.get_config())`.",
                stacklevel=1,
            )
        return super().get_config()

    def call(self, inputs: Tensor) -> Tensor:
        lengths = super().call(inputs)
        self._latest.append((lengths, inputs))
        return lengths

    def capsules_behind(self, lengths: Tensor) -> Tensor | None:
        """Return the input that gave `lengths`, or `None` if they are not the latest output."""
        latest, capsules = self._latest.pop() if self._latest else (None, None)
        return capsules if latest is lengths else None
