"""An initializer scaled for routing."""

import math
from typing import Any

import keras

from keras_capsnet.utils.aliases import Shape, Tensor

#: The number of input capsules to assume for sequences of unknown length.
TYPICAL_INPUTS = 256

# Beyond this many classes, the class capsules' matrices start no larger. Adam's steps have a fixed
# size, so large matrices learn slowly; and no layer follows in which short capsules could vanish.
_MAX_SCALED_CLASSES = 2
# Nor do they start below this gain, or a small network stays at chance.
_MIN_CLASS_GAIN = 0.15

# Squashing shortens capsules, so that a deep stack with a gain of 1 would end in zeros.
_STACK_GAIN = 1.5
# Routing lengthens them. If a prediction is over this many times as long as its input, agreement
# carries every length to 1, where squashing leaves no gradient.
_MAX_STRETCH = 1.5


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
        self._drawn_seed = keras.initializers.RandomNormal(seed=seed).seed  # As stock ones do.

    def __call__(self, shape: Shape, dtype: str | None = None) -> Tensor:
        parents, inputs, dim, _ = shape
        stddev = self.gain * parents / math.sqrt((self.inputs or inputs) * dim)
        return keras.initializers.RandomNormal(stddev=stddev, seed=self._drawn_seed)(shape, dtype)

    def get_config(self) -> dict[str, Any]:
        return {"gain": self.gain, "inputs": self.inputs, "seed": self.seed}


def class_initializer(classes: int, inputs: int, shared: bool) -> RoutingNormal:
    """Return the initializer for the class capsules of `CapsNet`."""
    # Through one matrix, similar capsules predict alike: their sum grows with n, not with √n.
    most = 1 / math.sqrt(inputs) if shared else 1.0
    return RoutingNormal(
        min(most, max(_MAX_SCALED_CLASSES / int(classes), _MIN_CLASS_GAIN)), inputs
    )


def stack_initializer(parents: int, inputs: int) -> RoutingNormal:
    """Return the initializer of `ConvCapsule`, under which lengths last through many layers."""
    return RoutingNormal(min(_STACK_GAIN, _MAX_STRETCH * math.sqrt(inputs) / parents))
