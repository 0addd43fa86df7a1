"""A user's layer in the place of a router."""

import inspect
import weakref
from typing import Any

import keras
from keras import ops

from keras_capsnet.aliases import Shape
from keras_capsnet.ops.fast.predictions import Predictions
from keras_capsnet.ops.vectors import length, widen
from keras_capsnet.routers.router import Iterations, Router, Rules

# The routers with weights that a layer has taken. Keras would load one that is shared as two.
_TAKEN: "weakref.WeakSet[keras.Layer]" = weakref.WeakSet()


class OwnRouter(Router):
    """Calls `layer(predictions, presence)`, with the samples first as users expect them.

    `inputs` is the number of input capsules, or `None` if that may vary.
    """

    def __init__(self, layer: keras.Layer, inputs: int | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.layer, self.inputs = layer, inputs

    def build(self, kernel_shape: Shape) -> None:
        name = type(self.layer).__name__
        if self.layer in _TAKEN:
            raise ValueError(
                f"This {name} has weights, and already routes in another layer. Give each layer "
                "and each model a new one. `set_weights` copies what one has learned."
            )
        try:
            inspect.signature(self.layer.call).bind("predictions", "presence")
        except TypeError:
            raise ValueError(f"{name}.call must take `(predictions, presence)`.") from None

        parents, _, dim, _ = kernel_shape
        given = [(None, self.inputs, parents, dim), (None, self.inputs)]
        expected = [(None, parents, dim), (None, self.inputs, parents)]
        outputs = self.layer(*(keras.KerasTensor(shape, self.compute_dtype) for shape in given))
        found = [each.shape for each in keras.tree.flatten(outputs)]
        if len(found) != len(expected) or not all(map(_fits, found, expected)):
            raise ValueError(
                f"A router must return the parents {expected[0]} and the couplings {expected[1]}. "
                f"Received: {name}, which returns {', '.join(map(str, found))}"
            )
        if self.layer.weights:
            _TAKEN.add(self.layer)

    def iterate(self, u_hat: Predictions, rules: Rules) -> Iterations:
        v, c = map(widen, self.layer(u_hat.formed(), length(u_hat.inputs)))
        yield ops.transpose(v, (1, 0, 2)), ops.transpose(c, (2, 0, 1))


def _fits(shape: Shape, expected: Shape) -> bool:
    return len(shape) == len(expected) and all(
        size in (None, wanted) for size, wanted in zip(shape, expected, strict=True)
    )
