"""An initializer scaled for routing."""

import math
from typing import Any

import keras

from keras_capsnet.aliases import Shape, Tensor

#: The number of input capsules to assume for sequences of unknown length.
TYPICAL_INPUTS = 256


@keras.saving.register_keras_serializable(package="keras_capsnet")
class RoutingNormal(keras.initializers.Initializer):
    """Draws transformation matrices so that a parent's input is as long as its children.

    At the start each of n input capsules sends the share 1 / parents of its prediction to every
    parent, so that |s| ≈ σ · √(n · dim) · |u| / parents. This initializer takes

        σ = gain · parents / √(n · dim).

    The scale matters more than in other networks: squashing roughly squares a short vector's
    length, so a scale that is too small vanishes within a few layers.

    Args:
        gain: The ratio of |s| to |u|.
        inputs: n, for shared weights, whose shape does not show it.
        seed: Makes the draw repeatable.
    """

    def __init__(
        self, gain: float = 1.0, inputs: int | None = None, seed: int | None = None
    ) -> None:
        self.gain = gain
        self.inputs = inputs
        self.seed = seed

    def __call__(self, shape: Shape, dtype: str | None = None) -> Tensor:
        parents, inputs, dim, _ = shape
        stddev = self.gain * parents / math.sqrt((self.inputs or inputs) * dim)
        return keras.initializers.RandomNormal(stddev=stddev, seed=self.seed)(shape, dtype)

    def get_config(self) -> dict[str, Any]:
        return {"gain": self.gain, "inputs": self.inputs, "seed": self.seed}
