"""Matrix capsules: a 4×4 pose with an activation beside it, as 17 numbers on the last axis."""

import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_capsnet.ops.device import may_call_python
from keras_capsnet.ops.geometry import Axis
from keras_capsnet.ops.vectors import direction, widen
from keras_capsnet.ops.votes import POSE, SIDE, Votes, Windows
from keras_capsnet.routers.matrix import MATRIX_ROUTERS, Gaussians
from keras_capsnet.utils.aliases import Shape, Sizes, Tensor
from keras_capsnet.utils.arguments import one_of, per_axis, positive_int, positive_ints


@keras.saving.register_keras_serializable(package="keras_capsnet")
class PrimaryMatrixCap(keras.layers.Layer):
    """Makes matrix capsules of the features at each position, by a convolution of 1×1.

    Maps `(batch, *positions, channels)` to `(batch, *positions, n_channels, 17)`: each capsule's
    pose, row by row, and then its activation from 0 to 1.

    Args:
        n_channels: The number of capsule types at each position.
    """

    dim_capsule, kernel_size, strides, padding = POSE + 1, 1, 1, "valid"

    def __init__(self, n_channels: int = 8, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.n_channels = positive_int("n_channels", n_channels)

    def build(self, input_shape: Shape) -> None:
        width = self.n_channels * self.dim_capsule
        self.kernel = self.add_weight((input_shape[-1], width), "lecun_normal", name="kernel")
        self.bias = self.add_weight((width,), "zeros", name="bias")

    def call(self, inputs: Tensor) -> Tensor:
        s = ops.matmul(ops.reshape(inputs, (-1, inputs.shape[-1])), self.kernel) + self.bias
        s = ops.reshape(s, (-1, *ops.shape(inputs)[1:-1], self.n_channels, self.dim_capsule))
        return ops.concatenate([s[..., :POSE], ops.sigmoid(s[..., POSE:])], axis=-1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.n_channels, self.dim_capsule)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "n_channels": self.n_channels}


@keras.saving.register_keras_serializable(package="keras_capsnet")
class MatrixCapsule(keras.layers.Layer):
    """Matrix capsules that receive those below them by routing. Each child votes V = M W.

    The input is a grid `(batch, *positions, types, 17)` of known size. With a `kernel_size`, the
    layer slides over it, and returns such a grid. A child's couplings then sum to 1 over its
    parents at all positions.

    Without one, these are class capsules. All positions share their matrices, and each vote gets
    its position, from 0 to 1, added to its last column. The output is `(batch, num_capsule, 16)`:
    each pose, scaled to the length of its activation. So `Length` and `CapsuleModel` read it.

    Args:
        num_capsule: The number of parents at each position.
        kernel_size, strides, padding: As in `ConvCapsule`.
        routings: The number of routing iterations.
        router: `"em"` for the paper's routing, or `"vb"` for variational Bayes.

    Example:

    >>> grid = kc.PrimaryMatrixCap(4)(np.ones((2, 7, 7, 8), "float32"))
    >>> grid = kc.MatrixCapsule(6, kernel_size=3, strides=2)(grid)
    >>> tuple(grid.shape), tuple(kc.MatrixCapsule(5)(grid).shape)
    ((2, 3, 3, 6, 17), (2, 5, 16))
    """

    dim_capsule, leaky = POSE + 1, False

    def __init__(
        self,
        num_capsule: int,
        kernel_size: Sizes | None = None,
        strides: Sizes = 1,
        padding: str = "valid",
        routings: int = 2,
        router: str = "em",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_capsule = positive_int("num_capsule", num_capsule)
        self.kernel_size = kernel_size and positive_ints("kernel_size", kernel_size)
        self.strides = positive_ints("strides", strides)
        self.padding = one_of("padding", padding, ("valid", "same"))
        self.routings = positive_int("routings", routings)
        self.router = one_of("router", router, list(MATRIX_ROUTERS))
        if kernel_size is None and (strides, padding) != (1, "valid"):
            raise ValueError("`strides` and `padding` need a `kernel_size`.")
        self.share_weights = self.takes_spread_loss = kernel_size is None
        wide = "float64" if self.variable_dtype == "float64" else "float32"
        self.procedure = MATRIX_ROUTERS[router](dtype=wide, name="router")

    def build(self, input_shape: Shape) -> None:
        self.compute_output_shape(input_shape)
        taps = 1 if self.share_weights else self._windows(input_shape).places.shape[1]
        shape = (self.num_capsule, taps * input_shape[-2], SIDE, SIDE)
        self.kernel = self.add_weight(
            shape, self.procedure.first_matrices, autocast=False, name="kernel"
        )
        self.procedure.build(shape)
        if self.share_weights:  # The training steps so far, by which a `SpreadLoss` rises.
            options = {"trainable": False, "autocast": False, "aggregation": "only_first_replica"}
            self.steps = self.add_weight((), "zeros", name="steps", **options)
        self.input_spec = keras.InputSpec(shape=(None, *input_shape[1:]))

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        if training and self.share_weights:
            self.steps.assign_add(1.0)
        *_, (parents, _) = self.procedure.iterate(self._votes(inputs), self.routings)
        return ops.cast(self._capsules(parents, inputs.shape, training), self.compute_dtype)

    def iterations(self, grid: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the class capsules as (j, b, 16) and the couplings as (j, b, i), pass by pass."""
        for parents, moments in self.procedure.iterate(self._votes(grid), self.routings):
            v = self._capsules(parents, grid.shape, False)
            yield ops.swapaxes(v, 0, 1), ops.transpose(moments.couplings()[:, 0], (2, 0, 1))

    def _capsules(self, parents: Gaussians, input_shape: Shape, training: bool | None) -> Tensor:
        pose, activation = self.procedure.finish(parents, training)
        if self.share_weights:
            return (direction(pose) * activation)[:, 0]
        shape = self.compute_output_shape(input_shape)
        return ops.reshape(ops.concatenate([pose, activation], axis=-1), (-1, *shape[1:]))

    def _votes(self, grid: Tensor) -> Votes:
        positions = math.prod(grid.shape[1:-2])
        children = ops.reshape(widen(grid), (-1, positions, *grid.shape[-2:]))
        w = widen(self.kernel)
        w = ops.concatenate([w] * positions, axis=1) if self.share_weights else w
        if self.variable_dtype != "float32" or not may_call_python():
            return Votes(children, w, self._windows(grid.shape))
        from keras_capsnet.ops.fast.fused_votes import FusedVotes  # Numba takes a moment to import.

        return FusedVotes(children, w, self._windows(grid.shape))

    def _axes(self, sizes: Shape) -> list[Axis]:
        taps = per_axis("kernel_size", self.kernel_size or sizes, len(sizes))
        strides = per_axis("strides", self.strides, len(sizes))
        return [Axis(*each, self.padding) for each in zip(sizes, taps, strides, strict=True)]

    def _windows(self, input_shape: Shape) -> Windows:
        sizes = tuple(input_shape[1:-2])
        axes = self._axes(sizes)
        taps = np.array(list(np.ndindex(*(axis.taps for axis in axes))))
        starts = np.array(list(np.ndindex(*(axis.outputs for axis in axes))))
        starts = starts * [axis.stride for axis in axes] - [axis.before for axis in axes]
        under = starts[:, None] + taps
        places = np.ravel_multi_index(tuple(np.moveaxis(under, -1, 0)), sizes, mode="clip")
        is_inside = ((under >= 0) & (under < sizes)).all(axis=-1)
        coordinates = np.zeros((len(taps), SIDE, SIDE), "float32")
        if self.share_weights:
            coordinates[:, : len(sizes), -1] = (taps + 0.5) / sizes
        return Windows(np.where(is_inside, places, -1), coordinates.reshape(-1, POSE))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        is_grid = len(input_shape) in (4, 5, 6) and None not in tuple(input_shape[1:])
        if not is_grid or input_shape[-1] != self.dim_capsule:
            raise ValueError(
                "MatrixCapsule expects (batch, *positions, types, 17) with known sizes, such as "
                f"the output of PrimaryMatrixCap. Received: input shape {tuple(input_shape)}"
            )
        if self.share_weights:
            return (input_shape[0], self.num_capsule, POSE)
        positions = [axis.outputs for axis in self._axes(tuple(input_shape[1:-2]))]
        if min(positions) < 1:
            raise ValueError(
                f"MatrixCapsule's kernel does not fit on a grid of {tuple(input_shape[1:-2])}. Use "
                'a larger input, a smaller `kernel_size` or `padding="same"`.'
            )
        return (input_shape[0], *positions, self.num_capsule, self.dim_capsule)

    def get_config(self) -> dict[str, Any]:
        names = ("num_capsule", "kernel_size", "strides", "padding", "routings", "router")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}
