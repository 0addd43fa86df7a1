"""Capsules that route to a larger grid."""

import math

import keras

from keras_capsnet.initializers import stack_initializer
from keras_capsnet.layers.conv_capsule import ConvCapsule
from keras_capsnet.ops.grids import TransposedWindow
from keras_capsnet.utils.aliases import Shape


@keras.saving.register_keras_serializable(package="keras_capsnet")
class ConvCapsuleTranspose(ConvCapsule):
    """A `ConvCapsule` whose `strides` enlarge the grid, as those of `Conv2DTranspose` do.

    It takes the same arguments. Each input capsule predicts the parents in a window of the larger
    grid, and each position there routes the predictions that reach it. With `padding="same"`, each
    axis grows by its stride. It passes on no mask.

    Example:

    >>> grid = np.ones((2, 4, 5, 6, 8), "float32")
    >>> tuple(kc.ConvCapsuleTranspose(3, 8, kernel_size=2, strides=2)(grid).shape)
    (2, 8, 10, 3, 8)
    """

    window_type = TransposedWindow

    def build(self, input_shape: Shape) -> None:
        window, (types, input_dim) = self._window(input_shape), input_shape[-2:]
        inputs = math.prod(window.taps) * types
        reaching = max(inputs // math.prod(window.strides), types)
        start = stack_initializer(self.num_capsule, reaching)
        start.inputs = reaching
        self._build_for(inputs, input_dim, start)
        self.input_spec = keras.InputSpec(ndim=len(input_shape), axes={-2: types, -1: input_dim})
