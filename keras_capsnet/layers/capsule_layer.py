"""Capsules connected by dynamic routing."""

from typing import Any

import keras
from keras import constraints, initializers, ops, regularizers

from keras_capsnet.aliases import Shape, Tensor
from keras_capsnet.arguments import positive_int
from keras_capsnet.initializers import TYPICAL_INPUTS, RoutingNormal
from keras_capsnet.ops.device import advise_on_onednn
from keras_capsnet.ops.fast.choice import choose_predictions
from keras_capsnet.ops.fast.routing import route
from keras_capsnet.ops.vectors import widen


@keras.saving.register_keras_serializable(package="keras_capsnet")
class CapsuleLayer(keras.layers.Layer):
    """A layer of parent capsules that receive their input by dynamic routing.

        û(j|i) = W(ij) u(i)        v(j) = squash(Σi c(ij) û(j|i))

    The couplings c(ij) of input i sum to 1 over the parents j, and grow where û(j|i) agrees
    with v(j). Gradients flow through every iteration. `ops/routing.py` spells out the procedure.

    The input is `(batch, n, d)` and the output `(batch, num_capsule, dim_capsule)`. With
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
        kernel_initializer: Any = None,
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_capsule = positive_int("num_capsule", num_capsule)
        self.dim_capsule = positive_int("dim_capsule", dim_capsule)
        self.routings = positive_int("routings", routings)
        self.share_weights = bool(share_weights)
        self.use_bias = bool(use_bias)
        self.leaky = bool(leaky)
        self.kernel_initializer = kernel_initializer and initializers.get(kernel_initializer)
        self.bias_initializer = initializers.get(bias_initializer)
        self.kernel_regularizer = regularizers.get(kernel_regularizer)
        self.bias_regularizer = regularizers.get(bias_regularizer)
        self.kernel_constraint = constraints.get(kernel_constraint)
        self.bias_constraint = constraints.get(bias_constraint)
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) != 3 or input_shape[2] is None:
            raise ValueError(
                "CapsuleLayer expects (batch, capsules, dimension) with a known dimension, such "
                f"as the output of PrimaryCap. Received: input shape {tuple(input_shape)}"
            )
        _, inputs, input_dim = input_shape
        if inputs is None and not self.share_weights:
            raise ValueError(
                "CapsuleLayer has one matrix for each input capsule, so their number must be "
                "known. Fix the input's size, or pass `share_weights=True`. "
                f"Received: input shape {tuple(input_shape)}"
            )
        matrices = 1 if self.share_weights else inputs
        self.kernel = self.add_weight(
            name="kernel",
            shape=(self.num_capsule, matrices, self.dim_capsule, input_dim),
            initializer=self.kernel_initializer or RoutingNormal(inputs=inputs or TYPICAL_INPUTS),
            regularizer=self.kernel_regularizer,
            constraint=self.kernel_constraint,
            autocast=False,
        )
        if self.use_bias:
            self.bias = self.add_weight(
                name="bias",
                shape=(self.num_capsule, self.dim_capsule),
                initializer=self.bias_initializer,
                regularizer=self.bias_regularizer,
                constraint=self.bias_constraint,
                autocast=False,
            )
        axes = {2: input_dim} if self.share_weights else {1: inputs, 2: input_dim}
        self.input_spec = keras.InputSpec(ndim=3, axes=axes)

    def call(
        self,
        inputs: Tensor,
        mask: Tensor | None = None,
        return_couplings: bool = False,
        training: bool | None = None,
    ) -> Tensor:
        if training:
            advise_on_onednn()
        u = widen(inputs)  # Routing sums thousands of terms: too many for half precision.
        if mask is not None:
            u = ops.where(ops.expand_dims(mask, -1), u, 0.0)
        # The next two lines are `ops/routing.py` in a faster form, with the parents on axis 0.
        u_hat = choose_predictions(u, self.kernel, self.share_weights, bool(training))
        v, c = route(u_hat, self.routings, widen(self.bias) if self.use_bias else None, self.leaky)
        v = ops.cast(ops.transpose(v, (1, 0, 2)), self.compute_dtype)
        if not return_couplings:
            return v
        present = ops.ones_like(u[:, :, 0]) if mask is None else ops.cast(mask, u.dtype)
        c = c * ops.stack([present] * self.num_capsule)
        return v, ops.cast(ops.transpose(c, (1, 2, 0)), self.compute_dtype)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None = None) -> None:
        return None

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], self.num_capsule, self.dim_capsule)

    def compute_output_spec(
        self, inputs: Tensor, mask: Tensor | None = None, return_couplings: bool = False, **_: Any
    ) -> Tensor:
        v = keras.KerasTensor(self.compute_output_shape(inputs.shape), self.compute_dtype)
        c = keras.KerasTensor((*inputs.shape[:2], self.num_capsule), self.compute_dtype)
        return (v, c) if return_couplings else v

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "num_capsule": self.num_capsule,
            "dim_capsule": self.dim_capsule,
            "routings": self.routings,
            "share_weights": self.share_weights,
            "use_bias": self.use_bias,
            "leaky": self.leaky,
            "kernel_initializer": initializers.serialize(self.kernel_initializer),
            "bias_initializer": initializers.serialize(self.bias_initializer),
            "kernel_regularizer": regularizers.serialize(self.kernel_regularizer),
            "bias_regularizer": regularizers.serialize(self.bias_regularizer),
            "kernel_constraint": constraints.serialize(self.kernel_constraint),
            "bias_constraint": constraints.serialize(self.bias_constraint),
        }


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
