"""Primary capsules."""

from typing import Any

import keras
from keras import constraints, initializers, ops, regularizers

from keras_capsnet import activations
from keras_capsnet.ops.fast.convolution import convolve
from keras_capsnet.ops.grids import Window, as_list, count_of, without_masked
from keras_capsnet.ops.vectors import squash
from keras_capsnet.utils.aliases import Shape, Sizes, Tensor
from keras_capsnet.utils.arguments import ALGORITHMS, one_of, positive_int, positive_ints


@keras.saving.register_keras_serializable(package="keras_capsnet")
class PrimaryCap(keras.layers.Layer):
    """Turns a feature map into capsules: a convolution, cut into vectors and squashed.

        u = squash(reshape(scale · conv(x) + bias))

    The input is a sequence `(batch, steps, channels)`, an image `(batch, height, width, channels)`
    or a volume `(batch, depth, height, width, channels)`. The output is `(batch, n, dim_capsule)`,
    ordered by row, then column, then capsule type.

    A Keras mask on a sequence is passed on. With `"valid"` padding, a capsule is masked if its
    window touches a masked step, so padding a sequence does not change the result.

    Args:
        dim_capsule: The dimension of each capsule.
        n_channels: The number of capsule types at each position.
        kernel_size: One integer, or one for each spatial axis.
        strides: One integer, or one for each spatial axis.
        padding: `"valid"` or `"same"`.
        algorithm: `"direct"` for the back end's convolution, `"fast"` for Toom-Cook products,
            or `"auto"` to choose by shape, batch, dtype and device. The weights are the same.
            Volumes always take the back end's.
        flatten: With `False` the output keeps its grid, for a `ConvCapsule`. It is then
            `(batch, *positions, n_channels, dim_capsule)`.
        activation: A registered function in the place of `squash`, for vectors on the last axis.
        scale: A constant factor. The default initializer makes up for it, so it only changes
            how fast the kernel learns.
        kernel_initializer: By default, variance scaling that starts capsules at a useful length.
        bias_initializer, kernel_regularizer, bias_regularizer, kernel_constraint,
            bias_constraint: As in `keras.layers.Conv2D`.

    Example:

    >>> features = np.ones((2, 20, 20, 16), "float32")
    >>> tuple(kc.PrimaryCap(dim_capsule=8, n_channels=32)(features).shape)
    (2, 1152, 8)
    """

    def __init__(
        self,
        dim_capsule: int = 8,
        n_channels: int = 32,
        kernel_size: Sizes = 9,
        strides: Sizes = 2,
        padding: str = "valid",
        algorithm: str = "auto",
        *,
        flatten: bool = True,
        activation: Any = squash,
        scale: float = 1.0,
        kernel_initializer: Any = None,
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.dim_capsule = positive_int("dim_capsule", dim_capsule)
        self.n_channels = positive_int("n_channels", n_channels)
        self.kernel_size = positive_ints("kernel_size", kernel_size)
        self.strides = positive_ints("strides", strides)
        self.padding = one_of("padding", padding, ("valid", "same"))
        self.algorithm = one_of("algorithm", algorithm, ALGORITHMS)
        self.flatten = bool(flatten)
        self.activation = activations.get(activation)
        if not scale > 0:
            raise ValueError(f"`scale` must be a number above 0. Received: scale={scale}")
        self.scale = float(scale)
        self.kernel_initializer = initializers.get(
            kernel_initializer or initializers.VarianceScaling(scale=8.0 / self.scale**2)
        )
        self.bias_initializer = initializers.get(bias_initializer)
        self.kernel_regularizer = regularizers.get(kernel_regularizer)
        self.bias_regularizer = regularizers.get(bias_regularizer)
        self.kernel_constraint = constraints.get(kernel_constraint)
        self.bias_constraint = constraints.get(bias_constraint)
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        self.compute_output_shape(input_shape)  # Raises if the kernel does not fit.
        rank, channels = len(input_shape) - 2, input_shape[-1]
        if self.algorithm == "fast" and (None in input_shape[1:] or rank == 3):
            raise ValueError(
                '`algorithm="fast"` needs a sequence or an image of known size; use '
                f'`algorithm="auto"`. Received: input shape {tuple(input_shape)}'
            )
        self.kernel = self.add_weight(
            name="kernel",
            shape=self.kernel_shape(input_shape),
            initializer=self.kernel_initializer,
            regularizer=self.kernel_regularizer,
            constraint=self.kernel_constraint,
            autocast=False,
        )
        self.bias = self.add_weight(
            name="bias",
            shape=self.kernel.shape[-1:],
            initializer=self.bias_initializer,
            regularizer=self.bias_regularizer,
            constraint=self.bias_constraint,
        )
        self.input_spec = keras.InputSpec(ndim=rank + 2, axes={-1: channels})

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        self.compute_output_shape(inputs.shape)  # Raises if the kernel does not fit.
        s = self._convolve(without_masked(inputs, mask), self._window(inputs.shape).strides)
        s = ops.reshape(s, (*ops.shape(s)[:-1], self.n_channels, self.dim_capsule))
        return self.activation(as_list(s) if self.flatten else s)

    def kernel_shape(self, input_shape: Shape) -> Shape:
        """Return the shape of the kernel for a batch of `input_shape`."""
        taps = self._window(input_shape).taps
        return (*taps, input_shape[-1], self.n_channels * self.dim_capsule)

    def _convolve(self, x: Tensor, strides: Shape) -> Tensor:
        return convolve(x, self.kernel, strides, self.padding, self.algorithm, self._add_bias)

    def _add_bias(self, y: Tensor) -> Tensor:
        return ops.add(y if self.scale == 1 else y * self.scale, ops.convert_to_tensor(self.bias))

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None = None) -> Tensor | None:
        mask = self._window(inputs.shape).mask_after(previous_mask)
        return ops.repeat(mask, self.n_channels, 1) if self.flatten and mask is not None else mask

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        positions = self._window(input_shape).positions(input_shape[1:-1], "PrimaryCap")
        grid = (input_shape[0], *positions, self.n_channels, self.dim_capsule)
        return (input_shape[0], count_of(grid), self.dim_capsule) if self.flatten else grid

    def _window(self, input_shape: Shape) -> Window:
        if len(input_shape) not in (3, 4, 5) or input_shape[-1] is None:
            raise ValueError(
                "PrimaryCap expects (batch, height, width, channels), or one axis of positions "
                "fewer or more, with a known number of channels. "
                f"Received: input shape {tuple(input_shape)}"
            )
        return Window.of(self.kernel_size, self.strides, self.padding, len(input_shape) - 2)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "dim_capsule": self.dim_capsule,
            "n_channels": self.n_channels,
            "kernel_size": self.kernel_size,
            "strides": self.strides,
            "padding": self.padding,
            "algorithm": self.algorithm,
            "flatten": self.flatten,
            "activation": activations.serialize(self.activation),
            "scale": self.scale,
            "kernel_initializer": initializers.serialize(self.kernel_initializer),
            "bias_initializer": initializers.serialize(self.bias_initializer),
            "kernel_regularizer": regularizers.serialize(self.kernel_regularizer),
            "bias_regularizer": regularizers.serialize(self.bias_regularizer),
            "kernel_constraint": constraints.serialize(self.kernel_constraint),
            "bias_constraint": constraints.serialize(self.bias_constraint),
        }
