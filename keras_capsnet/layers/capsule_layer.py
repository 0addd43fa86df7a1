"""Capsules connected by routing."""

from typing import Any

import keras
from keras import ops

from keras_capsnet.initializers import TYPICAL_INPUTS, RoutingNormal
from keras_capsnet.layers.routed import Routed
from keras_capsnet.ops.device import advise_on_onednn
from keras_capsnet.ops.grids import as_list, count_of, without_masked
from keras_capsnet.ops.vectors import squash
from keras_capsnet.utils.aliases import Shape, Tensor


@keras.saving.register_keras_serializable(package="keras_capsnet")
class CapsuleLayer(Routed):
    """A layer of parent capsules that receive their input by routing.

        û(j|i) = W(ij) u(i)        v(j) = squash(Σi c(ij) û(j|i))

    The couplings c(ij) of input i sum to 1 over the parents j, and grow where û(j|i) agrees
    with v(j). Gradients flow through every iteration. `ops/routing.py` spells out the procedure.

    The input is `(batch, n, d)`, or a grid `(batch, *positions, types, d)`, which counts as the
    list of all its capsules. The output is `(batch, num_capsule, dim_capsule)`. With
    `return_couplings=True` the call also returns c as `(batch, n, num_capsule)`. Capsules
    hidden by a Keras mask take no part, and their couplings are zero.

    Args:
        num_capsule: The number of parents.
        dim_capsule: The dimension of each parent.
        routings: The number of routing iterations. With 1 the couplings are uniform.
        share_weights: Use one matrix for each parent instead of one for each pair, so that n
            may vary. The kernel is then `(num_capsule, 1, dim_capsule, d)` instead of
            `(num_capsule, n, dim_capsule, d)`.
        use_bias: Add a learned vector to each parent before squashing.
        leaky: Let inputs couple to "none of the above", so that couplings sum to less than 1.
        router: `"dynamic"` for the paper's routing. `"cosine"` measures agreement by angle,
            `"self"` learns the couplings without iterating, `"em"` fits Gaussian clusters, and
            `"attention"` is Efficient-CapsNet's.
            These are shortcuts for the objects in `kc.routers`, which may be given too.
            Or a plain layer of your own, which is called as `router(predictions, presence)` on û
            `(batch, n, num_capsule, dim_capsule)` and the inputs' lengths `(batch, n)`, and
            returns v and c. `routings` does not reach such a layer.
        activation: A registered function in the place of `squash`, for vectors on the last axis.
        kernel_initializer: By default a normal distribution scaled for routing.
        bias_initializer, kernel_regularizer, bias_regularizer, kernel_constraint,
            bias_constraint: As in `keras.layers.Dense`.

    Example:

    >>> u = np.ones((2, 72, 8), "float32")
    >>> v, c = kc.CapsuleLayer(num_capsule=10, dim_capsule=16)(u, return_couplings=True)
    >>> tuple(v.shape), tuple(c.shape)
    ((2, 10, 16), (2, 72, 10))
    """

    def __init__(
        self,
        num_capsule: int,
        dim_capsule: int,
        routings: int = 3,
        share_weights: bool = False,
        use_bias: bool = False,
        leaky: bool = False,
        *,
        router: str | keras.Layer = "dynamic",
        activation: Any = squash,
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
        self.share_weights = bool(share_weights)

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) < 3 or input_shape[-1] is None:
            raise ValueError(
                "CapsuleLayer expects (batch, capsules, dimension) with a known dimension, such "
                f"as the output of PrimaryCap. Received: input shape {tuple(input_shape)}"
            )
        inputs, input_dim = count_of(input_shape), input_shape[-1]
        if inputs is None and not self.share_weights:
            raise ValueError(
                "CapsuleLayer has one matrix for each input capsule, so their number must be "
                "known. Fix the input's size, or pass `share_weights=True`. "
                f"Received: input shape {tuple(input_shape)}"
            )
        #: The number of input capsules, unless it varies.
        self.input_count = inputs
        self._build_for(inputs, input_dim, RoutingNormal(inputs=inputs or TYPICAL_INPUTS))
        fixed = {} if self.share_weights else dict(enumerate(input_shape[1:-1], 1))
        self.input_spec = keras.InputSpec(ndim=len(input_shape), axes={**fixed, -1: input_dim})

    def call(
        self,
        inputs: Tensor,
        mask: Tensor | None = None,
        return_couplings: bool = False,
        training: bool | None = None,
    ) -> Tensor:
        if training:
            advise_on_onednn()
        u = as_list(without_masked(inputs, mask))
        if not return_couplings:
            return self._route(u, lambda capsules: capsules)  # Each sample is one window.
        *_, (v, c) = self.iterations(u)
        present = as_list(without_masked(ops.ones_like(inputs[..., :1]), mask))
        return self._parents(v), self._couplings(c, present)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None = None) -> None:
        return None

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], self.num_capsule, self.dim_capsule)

    def compute_output_spec(
        self, inputs: Tensor, mask: Tensor | None = None, return_couplings: bool = False, **_: Any
    ) -> Tensor:
        v = keras.KerasTensor(self.compute_output_shape(inputs.shape), self.compute_dtype)
        c = keras.KerasTensor((v.shape[0], count_of(inputs.shape), self.num_capsule), v.dtype)
        return (v, c) if return_couplings else v

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "share_weights": self.share_weights}


class Couplings(keras.layers.Layer):
    """Returns the couplings of a layer that is already in a graph.

    A functional model cannot call that layer again with `return_couplings=True`, because Keras
    expects every symbolic call of a layer to return as many tensors as the first.
    """

    def __init__(self, layer: CapsuleLayer, **kwargs: Any) -> None:
        super().__init__(**{"dtype": layer.dtype_policy, **kwargs})
        self.layer = layer
        self.supports_masking = True

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.layer(inputs, mask=mask, return_couplings=True)[1]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:2], self.layer.num_capsule)
