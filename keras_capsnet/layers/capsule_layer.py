"""Capsules connected by routing, and the two layers that read them: `Length` and `Mask`."""

from typing import Any

import keras
from keras import ops

from keras_capsnet.initializers import TYPICAL_INPUTS, RoutingNormal
from keras_capsnet.layers.routed import Routed
from keras_capsnet.ops.device import advise_on_onednn
from keras_capsnet.ops.grids import as_list, count_of, without_masked
from keras_capsnet.ops.labels import as_multi_hot
from keras_capsnet.ops.vectors import length, squash
from keras_capsnet.utils.aliases import Shape, Tensor


@keras.saving.register_keras_serializable(package="keras_capsnet")
class CapsuleLayer(Routed):
    """A layer of parent capsules that receive their input by routing.

        û(j|i) = W(ij) u(i)        v(j) = squash(Σi c(ij) û(j|i))

    The couplings c(ij) of input i sum to 1 over the parents j, and grow where û(j|i) agrees
    with v(j). Gradients flow through every iteration. `kc.dynamic_routing` is that procedure.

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
            `"attention"` is Efficient-CapsNet's. `"vb"` is variational Bayes routing, and
            `"inverted"` is inverted dot-product attention.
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
        inputs = count_of(input_shape)
        input_dim = input_shape[-1]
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


@keras.saving.register_keras_serializable(package="keras_capsnet")
class Length(keras.layers.Layer):
    """The length of each capsule: how sure it is that its entity is present.

    Maps `(..., capsules, dimension)` to `(..., capsules)`. The output is float32 under half
    precision too, as a loss needs it. Values and gradients are finite at zero.

    Example:

    >>> v = np.array([[[0.3, 0.4], [0.0, 0.0]]], "float32")
    >>> keras.ops.convert_to_numpy(kc.Length()(v)).round(3)
    array([[0.5, 0. ]], dtype=float32)
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True

    def call(self, inputs: Tensor) -> Tensor:
        return length(inputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return tuple(input_shape[:-1])

    def compute_output_spec(self, inputs: Tensor) -> Tensor:
        dtype = "float64" if self.compute_dtype == "float64" else "float32"
        return keras.KerasTensor(self.compute_output_shape(inputs.shape), dtype)

    def get_config(self) -> dict[str, Any]:
        # Keras's automatic config fails if `dtype` was given as a policy object.
        return dict(super().get_config())


@keras.saving.register_keras_serializable(package="keras_capsnet")
class Mask(keras.layers.Layer):
    """Zeroes all capsules but the chosen ones, and flattens the result.

    `Mask()(v)` keeps the longest capsule. `Mask()([v, y])` keeps the labelled ones, for integer,
    one-hot or multi-hot `y`. Maps `(batch, num, dim)` to `(batch, num * dim)`.

    Example:

    >>> v = np.array([[[1.0, 2.0], [3.0, 4.0]]], "float32")
    >>> keras.ops.convert_to_numpy(kc.Mask()(v))
    array([[0., 0., 3., 4.]], dtype=float32)
    >>> keras.ops.convert_to_numpy(kc.Mask()([v, np.array([0])]))
    array([[1., 2., 0., 0.]], dtype=float32)
    """

    def __init__(self, **kwargs: Any) -> None:
        # Half precision would round class ids that arrive as floats.
        super().__init__(**{**kwargs, "autocast": False})

    def build(self, input_shape: Shape) -> None:
        self.compute_output_shape(input_shape)

    def call(self, inputs: Tensor) -> Tensor:
        if isinstance(inputs, list | tuple):
            v, labels = inputs
        else:
            v = inputs
            labels = ops.argmax(length(v), axis=-1)
        _, num, dim = v.shape
        keep = ops.expand_dims(as_multi_hot(labels, num, self.compute_dtype), -1)
        return ops.reshape(ops.cast(v, self.compute_dtype) * keep, (-1, num * dim))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        with_labels = isinstance(input_shape[0], list | tuple)
        shape = tuple(input_shape[0] if with_labels else input_shape)
        if len(shape) != 3 or None in shape[1:]:
            raise ValueError(
                "Mask expects (batch, capsules, dimension) with known sizes, alone or as "
                f"[capsules, labels]. Received: input shape {input_shape}"
            )
        batch, num, dim = shape
        return (batch, num * dim)

    def get_config(self) -> dict[str, Any]:
        # Keras's automatic config fails if `dtype` was given as a policy object.
        return dict(super().get_config())
