"""Capsules that route to a larger grid."""

import math
from typing import Any

import keras
from keras import ops

from keras_capsnet.initializers import stack_initializer
from keras_capsnet.layers.conv_capsule import ConvCapsule
from keras_capsnet.ops.grids import Window, as_channels, spread, without_masked
from keras_capsnet.utils.aliases import Shape, Tensor


@keras.saving.register_keras_serializable(package="keras_capsnet")
class ConvCapsuleTranspose(ConvCapsule):
    """A `ConvCapsule` whose `strides` enlarge the grid, as those of `Conv2DTranspose` do.

    It takes the same arguments. Each input capsule predicts the parents in a window of the larger
    grid, and each position there routes the predictions that reach it. With `padding="same"`, each
    axis grows by its stride. It passes on no mask, and returns no couplings.

    Example:

    >>> grid = np.ones((2, 4, 5, 6, 8), "float32")
    >>> tuple(kc.ConvCapsuleTranspose(3, 8, kernel_size=2, strides=2)(grid).shape)
    (2, 8, 10, 3, 8)
    """

    def build(self, input_shape: Shape) -> None:
        window, (types, input_dim) = super()._window(input_shape), input_shape[-2:]
        inputs = math.prod(window.taps) * types
        reaching = max(inputs // math.prod(window.strides), types)
        start = stack_initializer(self.num_capsule, reaching)
        start.inputs = reaching
        self._build_for(inputs, input_dim, start)
        self.input_spec = keras.InputSpec(ndim=len(input_shape), axes={-2: types, -1: input_dim})

    def call(  # type: ignore[override]
        self, inputs: Tensor, mask: Tensor | None = None, training: bool | None = None
    ) -> Tensor:
        """Put empty capsules between the inputs, and slide over them. Those predict nothing."""
        window, x = super()._window(inputs.shape), as_channels(without_masked(inputs, mask))
        ends = []
        for axis, (taps, stride) in enumerate(zip(window.taps, window.strides, strict=True), 1):
            x, overhang = spread(x, axis, stride, ops.zeros_like), max(taps - stride, 0)
            cut = overhang // 2 if self.padding == "same" else 0
            ends.append((taps - 1 - cut, cut if self.padding == "same" else overhang))
        x = ops.pad(x, [(0, 0), *ends, (0, 0)])
        return super().call(ops.reshape(x, (*ops.shape(x)[:-1], *inputs.shape[-2:])))

    def compute_mask(self, inputs: Tensor, previous_mask: Any = None) -> None:
        return None

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        window = super()._window(input_shape)
        sizes = (
            size and size * stride + max(taps - stride, 0) * (self.padding == "valid")
            for size, taps, stride in zip(
                input_shape[1:], window.taps, window.strides, strict=False
            )
        )
        return (input_shape[0], *sizes, self.num_capsule, self.dim_capsule)

    def _window(self, input_shape: Shape) -> Window:
        return Window.of(self.kernel_size, 1, "valid", len(input_shape) - 3)
