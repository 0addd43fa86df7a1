"""Primary capsules."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import constraints, initializers, ops, regularizers

from keras_capsnet.aliases import Shape, Tensor
from keras_capsnet.arguments import ALGORITHMS, one_of, per_axis, positive_int, positive_ints
from keras_capsnet.ops.fast.convolution import convolve
from keras_capsnet.ops.geometry import Axis
from keras_capsnet.ops.vectors import squash


@keras.saving.register_keras_serializable(package="keras_capsnet")
class PrimaryCap(keras.layers.Layer):
    """Turns a feature map into capsules: a convolution, cut into vectors and squashed.

        u = squash(reshape(scale · conv(x) + bias))

    The input is an image `(batch, height, width, channels)` or a sequence
    `(batch, steps, channels)`. The output is `(batch, n, dim_capsule)`, ordered by row, then
    column, then capsule type.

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
        kernel_size: int | Sequence[int] = 9,
        strides: int | Sequence[int] = 2,
        padding: str = "valid",
        algorithm: str = "auto",
        *,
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
        self.compute_output_shape(input_shape)
        rank, channels = len(input_shape) - 2, input_shape[-1]
        if self.algorithm == "fast" and None in input_shape[1:]:
            raise ValueError(
                '`algorithm="fast"` needs an input of known size; use `algorithm="auto"`. '
                f"Received: input shape {tuple(input_shape)}"
            )
        filters = self.n_channels * self.dim_capsule
        self.kernel = self.add_weight(
            name="kernel",
            shape=(*per_axis("kernel_size", self.kernel_size, rank), channels, filters),
            initializer=self.kernel_initializer,
            regularizer=self.kernel_regularizer,
            constraint=self.kernel_constraint,
            autocast=False,
        )
        self.bias = self.add_weight(
            name="bias",
            shape=(filters,),
            initializer=self.bias_initializer,
            regularizer=self.bias_regularizer,
            constraint=self.bias_constraint,
        )
        self.input_spec = keras.InputSpec(ndim=rank + 2, axes={-1: channels})

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        count = self.compute_output_shape(inputs.shape)[1]
        x = inputs
        strides = per_axis("strides", self.strides, len(x.shape) - 2)
        if mask is not None:
            x = ops.where(ops.expand_dims(mask, -1), x, ops.zeros_like(x))
        if len(strides) == 1:  # A sequence is an image with one row.
            x, strides = ops.expand_dims(x, 1), (1, *strides)
        s = convolve(
            x, self.kernel, (strides[0], strides[1]), self.padding, self.algorithm, self._add_bias
        )
        if count is None:
            count = ops.shape(s)[1] * ops.shape(s)[2] * self.n_channels
        return squash(ops.reshape(s, (-1, count, self.dim_capsule)))

    def _add_bias(self, y: Tensor) -> Tensor:
        return ops.add(y if self.scale == 1 else y * self.scale, ops.convert_to_tensor(self.bias))

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None = None) -> Tensor | None:
        if previous_mask is None or len(inputs.shape) != 3:
            return None
        window = per_axis("kernel_size", self.kernel_size, 1) if self.padding == "valid" else 1
        gaps = ops.expand_dims(ops.cast(ops.logical_not(previous_mask), "float32"), -1)
        gaps = ops.max_pool(gaps, window, self.strides, data_format="channels_last")
        return ops.repeat(ops.equal(gaps[:, :, 0], 0), self.n_channels, axis=1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if len(input_shape) not in (3, 4) or input_shape[-1] is None:
            raise ValueError(
                "PrimaryCap expects (batch, height, width, channels) or (batch, steps, channels), "
                f"with a known number of channels. Received: input shape {tuple(input_shape)}"
            )
        sizes = tuple(input_shape[1:-1])
        taps = per_axis("kernel_size", self.kernel_size, len(sizes))
        strides = per_axis("strides", self.strides, len(sizes))
        count = self.n_channels
        for size, width, stride in zip(sizes, taps, strides, strict=True):
            if size is not None:
                count *= max(Axis(size, width, stride, self.padding).outputs, 0)
        if count == 0:
            raise ValueError(
                f"PrimaryCap's kernel {taps} does not fit on an input of size {sizes}. "
                'Use a larger input, a smaller `kernel_size` or `padding="same"`.'
            )
        return (input_shape[0], None if None in sizes else count, self.dim_capsule)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "dim_capsule": self.dim_capsule,
            "n_channels": self.n_channels,
            "kernel_size": self.kernel_size,
            "strides": self.strides,
            "padding": self.padding,
            "algorithm": self.algorithm,
            "scale": self.scale,
            "kernel_initializer": initializers.serialize(self.kernel_initializer),
            "bias_initializer": initializers.serialize(self.bias_initializer),
            "kernel_regularizer": regularizers.serialize(self.kernel_regularizer),
            "bias_regularizer": regularizers.serialize(self.bias_regularizer),
            "kernel_constraint": constraints.serialize(self.kernel_constraint),
            "bias_constraint": constraints.serialize(self.bias_constraint),
        }
