"""Capsules that are routed at every position of a grid."""

import math
from typing import Any

import keras
from keras import ops

from keras_capsnet.initializers import stack_initializer
from keras_capsnet.layers.routed import Routed
from keras_capsnet.ops.fast.choice import choose_window_predictions
from keras_capsnet.ops.fast.predictions import Predictions
from keras_capsnet.ops.grids import TransposedWindow, Window, without_masked
from keras_capsnet.ops.vectors import squash
from keras_capsnet.utils.aliases import Shape, Sizes, Tensor
from keras_capsnet.utils.arguments import one_of, positive_ints


@keras.saving.register_keras_serializable(package="keras_capsnet")
class ConvCapsule(Routed):
    """A `CapsuleLayer` that slides over a grid of capsules, as a filter slides over pixels.

    The input is `(batch, *positions, types, d)`, with one, two or three axes of positions. The
    output is `(batch, *positions', num_capsule, dim_capsule)`. At each position, the inputs are
    the capsules in the window, ordered by row, then column, then type. All positions share the
    kernel, which is `(num_capsule, window × types, dim_capsule, d)`.

    Padding and masked capsules take no part. A sequence's mask is passed on, as by `PrimaryCap`.
    With `return_couplings=True` the call also returns the couplings, as
    `(batch, *positions', window × types, num_capsule)`.

    Args:
        num_capsule: The number of parents at each position.
        dim_capsule: The dimension of each parent.
        kernel_size: The size of the window: one integer, or one for each axis.
        strides: One integer, or one for each axis.
        padding: `"valid"` or `"same"`.
        routings, router, activation, use_bias, leaky: As in `CapsuleLayer`.
        kernel_initializer: By default a normal distribution that keeps a deep stack's lengths.
        bias_initializer, kernel_regularizer, bias_regularizer, kernel_constraint,
            bias_constraint: As in `keras.layers.Conv2D`.

    Example:

    >>> grid = np.ones((2, 9, 9, 4, 8), "float32")
    >>> tuple(kc.ConvCapsule(num_capsule=6, dim_capsule=12, kernel_size=3, strides=2)(grid).shape)
    (2, 4, 4, 6, 12)
    """

    window_type = Window

    def __init__(
        self,
        num_capsule: int,
        dim_capsule: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: str = "valid",
        routings: int = 3,
        router: str | keras.Layer = "dynamic",
        *,
        activation: Any = squash,
        use_bias: bool = False,
        leaky: bool = False,
        kernel_initializer: Any = None,
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            num_capsule,
            dim_capsule,
            routings,
            router=router,
            activation=activation,
            use_bias=use_bias,
            leaky=leaky,
            kernel_initializer=kernel_initializer,
            bias_initializer=bias_initializer,
            kernel_regularizer=kernel_regularizer,
            bias_regularizer=bias_regularizer,
            kernel_constraint=kernel_constraint,
            bias_constraint=bias_constraint,
            **kwargs,
        )
        self.kernel_size = positive_ints("kernel_size", kernel_size)
        self.strides = positive_ints("strides", strides)
        self.padding = one_of("padding", padding, ("valid", "same"))

    def build(self, input_shape: Shape) -> None:
        self.compute_output_shape(input_shape)  # Raises if the kernel does not fit.
        *_, types, input_dim = input_shape
        inputs = math.prod(self._window(input_shape).taps) * types
        self._build_for(inputs, input_dim, stack_initializer(self.num_capsule, inputs))
        self.input_spec = keras.InputSpec(ndim=len(input_shape), axes={-2: types, -1: input_dim})

    def call(
        self,
        inputs: Tensor,
        mask: Tensor | None = None,
        return_couplings: bool = False,
        training: bool | None = None,
    ) -> Tensor:
        self.compute_output_shape(inputs.shape)  # Raises if the kernel does not fit.
        window = self._window(inputs.shape)
        grid = without_masked(inputs, mask)
        batch, *sizes, _, _ = ops.shape(inputs)
        positions = (batch, *window.counts(sizes))

        def windows(grid: Tensor) -> Tensor:
            u = window.contents(grid)
            return ops.reshape(u, (-1, *u.shape[-2:]))

        def on_grid(x: Tensor) -> Tensor:
            return ops.reshape(x, (*positions, *x.shape[1:]))

        if not return_couplings:
            return on_grid(self._route(grid, windows))
        *_, (v, c) = self.iterations(windows(grid))
        present = windows(without_masked(ops.ones_like(inputs[..., :1]), mask))
        return on_grid(self._parents(v)), on_grid(self._couplings(c, present))

    def _predictions(self, u: Tensor) -> Predictions:
        return choose_window_predictions(u, self.kernel, self.compute_dtype)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None = None) -> Tensor | None:
        return self._window(inputs.shape).mask_after(previous_mask)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        positions = self._window(input_shape).positions(input_shape[1:-2], "ConvCapsule")
        return (input_shape[0], *positions, self.num_capsule, self.dim_capsule)

    def compute_output_spec(
        self, inputs: Tensor, mask: Tensor | None = None, return_couplings: bool = False, **_: Any
    ) -> Tensor:
        v = keras.KerasTensor(self.compute_output_shape(inputs.shape), self.compute_dtype)
        c = keras.KerasTensor((*v.shape[:-2], self.kernel.shape[1], self.num_capsule), v.dtype)
        return (v, c) if return_couplings else v

    def _window(self, input_shape: Shape) -> Window:
        if len(input_shape) not in (4, 5, 6) or None in tuple(input_shape[-2:]):
            raise ValueError(
                "ConvCapsule expects (batch, *positions, types, dimension) with one to three axes "
                "of positions, such as the output of `PrimaryCap(flatten=False)`. "
                f"Received: input shape {tuple(input_shape)}"
            )
        return self.window_type.of(
            self.kernel_size, self.strides, self.padding, len(input_shape) - 3
        )

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "kernel_size": self.kernel_size,
            "strides": self.strides,
            "padding": self.padding,
        }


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
        window = self._window(input_shape)
        *_, types, input_dim = input_shape
        inputs = math.prod(window.taps) * types
        reaching = max(inputs // math.prod(window.strides), types)
        initializer = stack_initializer(self.num_capsule, reaching)
        initializer.inputs = reaching
        self._build_for(inputs, input_dim, initializer)
        self.input_spec = keras.InputSpec(ndim=len(input_shape), axes={-2: types, -1: input_dim})
