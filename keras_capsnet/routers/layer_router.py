"""A plain Keras layer in the place of a router. It gets the predictions whole."""

import inspect
from typing import Any

import keras
from keras import ops

from keras_capsnet.ops.fast.predictions import Predictions
from keras_capsnet.ops.vectors import length, widen
from keras_capsnet.routers.router import Iterations, Router, Rules
from keras_capsnet.utils.aliases import Shape


class LayerRouter(Router):
    """Calls `layer(predictions, presence)`, with the samples first as users expect them.

    `inputs` is the number of input capsules, or `None` if that may vary.
    """

    def __init__(self, layer: keras.Layer, inputs: int | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.layer, self.inputs = layer, inputs

    def build(self, kernel_shape: Shape) -> None:
        name = type(self.layer).__name__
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

    def iterate(self, u_hat: Predictions, rules: Rules) -> Iterations:
        v, c = map(widen, self.layer(u_hat.formed(), length(u_hat.inputs)))
        yield ops.transpose(v, (1, 0, 2)), ops.transpose(c, (2, 0, 1))


def _fits(shape: Shape, expected: Shape) -> bool:
    return len(shape) == len(expected) and all(
        size in (None, wanted) for size, wanted in zip(shape, expected, strict=True)
    )
