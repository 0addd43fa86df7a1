"""The functions that may stand in the place of `squash`, and how a config names them."""

from collections.abc import Callable
from typing import Any

import keras

from keras_capsnet.ops.vectors import squash
from keras_capsnet.utils.aliases import Tensor

Activation = Callable[[Tensor], Tensor]


def get(activation: Any) -> Activation:
    """Return the function for a layer's `activation`: a function, its name or its config."""
    function: Activation = squash if activation == "squash" else keras.activations.get(activation)
    # Keras's own activations work on each number alone, and leave lengths above 1.
    if isinstance(function, keras.Layer) or str(function.__module__).startswith("keras."):
        raise ValueError(
            "`activation` must be a function, such as `squash`, that maps each vector on the last "
            f"axis to one of a length below 1. Received: activation={activation!r}"
        )
    return function


def serialize(activation: Activation) -> Any:
    """Return what `get` turns back into `activation`."""
    return "squash" if activation is squash else keras.activations.serialize(activation)
