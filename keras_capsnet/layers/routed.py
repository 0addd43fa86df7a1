"""The way from `CapsuleLayer` and `ConvCapsule` to a router, and to its fastest form.

With the default router, all of it computes what `ops/routing.py` does.
"""

import weakref
from collections.abc import Callable
from typing import Any

import keras
from keras import constraints, initializers, ops, regularizers

from keras_capsnet import activations
from keras_capsnet.ops.device import may_call_python
from keras_capsnet.ops.fast.choice import choose_predictions
from keras_capsnet.ops.fast.predictions import Predictions
from keras_capsnet.ops.vectors import squash, widen
from keras_capsnet.routers import BY_NAME, Cosine, Dynamic
from keras_capsnet.routers.layer_router import LayerRouter
from keras_capsnet.routers.router import Iterations, Router, Rules
from keras_capsnet.utils.aliases import Tensor
from keras_capsnet.utils.arguments import ROUTERS, positive_int

# The routers with weights that a layer has taken. Keras would load one that is shared as two.
_TAKEN: "weakref.WeakSet[keras.Layer]" = weakref.WeakSet()


class Routed(keras.layers.Layer):
    """Parents that receive a list of capsules by routing. `CapsuleLayer` has the arguments."""

    share_weights = False

    def __init__(
        self,
        num_capsule: int,
        dim_capsule: int,
        routings: int,
        *,
        router: str | keras.Layer,
        activation: Any,
        use_bias: bool,
        leaky: bool,
        kernel_initializer: Any,
        bias_initializer: Any,
        kernel_regularizer: Any,
        bias_regularizer: Any,
        kernel_constraint: Any,
        bias_constraint: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_capsule = positive_int("num_capsule", num_capsule)
        self.dim_capsule = positive_int("dim_capsule", dim_capsule)
        self.routings = positive_int("routings", routings)
        self.router = _checked_router(router)
        self.activation = activations.get(activation)
        self.use_bias = bool(use_bias)
        self.leaky = bool(leaky)
        self.kernel_initializer = kernel_initializer and initializers.get(kernel_initializer)
        self.bias_initializer = initializers.get(bias_initializer)
        self.kernel_regularizer = regularizers.get(kernel_regularizer)
        self.bias_regularizer = regularizers.get(bias_regularizer)
        self.kernel_constraint = constraints.get(kernel_constraint)
        self.bias_constraint = constraints.get(bias_constraint)
        self.supports_masking = True
        options = {
            "use_bias": use_bias,
            "leaky": leaky,
            "activation": self.activation is not squash,
        }
        for name, is_set in options.items():
            if is_set and is_plain_layer(router):
                raise ValueError(
                    f"A plain layer returns the finished parents, so `{name}` would have no "
                    f"effect. Turn it off, and build it into {type(router).__name__}."
                )

    def _build_for(self, inputs: int | None, input_dim: int, default_initializer: Any) -> None:
        """Make the weights for a list of that many `inputs`."""
        parents = (self.num_capsule, self.dim_capsule)
        self.kernel = self.add_weight(
            name="kernel",
            shape=(parents[0], 1 if self.share_weights else inputs, parents[1], input_dim),
            initializer=self.kernel_initializer or default_initializer,
            regularizer=self.kernel_regularizer,
            constraint=self.kernel_constraint,
            autocast=False,
        )
        if self.use_bias:
            self.bias = self.add_weight(
                name="bias",
                shape=parents,
                initializer=self.bias_initializer,
                regularizer=self.bias_regularizer,
                constraint=self.bias_constraint,
                autocast=False,
            )
        self.procedure = self._built_router(None if self.share_weights else inputs)

    def _built_router(self, inputs: int | None) -> Router:
        given = self.router
        if given in _TAKEN:
            raise ValueError(
                f"This {type(given).__name__} has weights, and already routes in another layer. "
                "Give each layer and each model a new one. `set_weights` copies its weights."
            )
        if isinstance(given, str):
            router = BY_NAME[given](name="router")
        elif isinstance(given, Router):
            router = given
        else:
            router = LayerRouter(given, inputs, name="router")
        router.dtype_policy = "float64" if self.dtype == "float64" else "float32"
        if not router.built:
            router.build(self.kernel.shape)
        if router.weights and not isinstance(given, str):
            _TAKEN.add(given)
        return router

    def iterations(self, u: Tensor) -> Iterations:
        """Route u, which is `(batch, n, d)`. Yield v and c with the parents on axis 0."""
        # Routing sums thousands of terms: too many for half precision.
        u_hat = self._predictions(widen(u))
        for v, c in self.procedure.iterate(u_hat, self._rules(self._bias())):
            yield v, c() if callable(c) else c

    def _predictions(self, u: Tensor) -> Predictions:
        return choose_predictions(u, self.kernel)

    def _bias(self) -> Tensor | None:
        return widen(self.bias) if self.use_bias else None

    def _rules(self, bias: Tensor | None) -> Rules:
        def activate(s: Tensor) -> Tensor:
            return self.activation(s if bias is None else s + bias[:, None])

        return Rules(self.num_capsule, self.routings, self.leaky, activate)

    def _route(self, grid: Tensor, windows: Callable[[Tensor], Tensor]) -> Tensor:
        """Return the parents of each window, as `(windows, num_capsule, dim_capsule)`.

        `windows` turns any grid `(batch, *positions, types, d)` into `(windows, n, d)`.
        """

        def by_router(u_hat: Predictions, bias: Tensor | None) -> Tensor:
            *_, (v, _) = self.procedure.iterate(u_hat, self._rules(bias))
            return v

        if self.variable_dtype != "float32" or not may_call_python():
            return self._parents(by_router(self._predictions(widen(windows(grid))), self._bias()))
        # Numba takes a moment to import.
        from keras_capsnet.ops.fast.fused import FusedPredictions

        u_hat = FusedPredictions(widen(grid), windows, widen(self.kernel))
        if type(self.procedure) not in (Dynamic, Cosine) or not u_hat.knows(self.activation):
            return self._parents(by_router(u_hat, self._bias()))
        v = u_hat.agreed_parents(
            self.activation,
            self._bias() if self.use_bias else ops.zeros((self.num_capsule, self.dim_capsule)),
            by_router,
            passes=self.routings,
            leaky=self.leaky,
            unit_keys=isinstance(self.procedure, Cosine),
            sharpness=getattr(self.procedure, "sharpness", 1.0),
        )
        return ops.cast(v, self.compute_dtype)

    def _parents(self, v: Tensor) -> Tensor:
        """Return a router's v as `(batch, num_capsule, dim_capsule)`."""
        return ops.cast(ops.transpose(v, (1, 0, 2)), self.compute_dtype)

    def _couplings(self, c: Tensor, present: Tensor) -> Tensor:
        """Return a router's c as `(batch, n, num_capsule)`, times `present` of `(batch, n, 1)`."""
        # c may be one number. A stack gives it its shape even where the batch's size is unknown.
        every = c * ops.stack([ops.cast(present[..., 0], self.procedure.dtype)] * self.num_capsule)
        return ops.cast(ops.transpose(every, (1, 2, 0)), self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "num_capsule": self.num_capsule,
            "dim_capsule": self.dim_capsule,
            "routings": self.routings,
            "router": keras.saving.serialize_keras_object(self.router),
            "activation": activations.serialize(self.activation),
            "use_bias": self.use_bias,
            "leaky": self.leaky,
            "kernel_initializer": initializers.serialize(self.kernel_initializer),
            "bias_initializer": initializers.serialize(self.bias_initializer),
            "kernel_regularizer": regularizers.serialize(self.kernel_regularizer),
            "bias_regularizer": regularizers.serialize(self.bias_regularizer),
            "kernel_constraint": constraints.serialize(self.kernel_constraint),
            "bias_constraint": constraints.serialize(self.bias_constraint),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Routed":
        router = config.get("router")
        if isinstance(router, dict):
            config = {**config, "router": keras.saving.deserialize_keras_object(router)}
        return cls(**config)


def is_plain_layer(router: str | keras.Layer) -> bool:
    """Return whether `router` is a layer that does all of the routing, the squash included."""
    return not isinstance(router, str | Router)


def copy_router(router: str | keras.Layer) -> str | keras.Layer:
    """Return a router like `router`, with weights of its own."""
    return router if isinstance(router, str) else type(router).from_config(router.get_config())


def _checked_router(router: Any) -> str | keras.Layer:
    """Return `router`, or raise if it is neither one of our names nor a layer."""
    if not (isinstance(router, keras.Layer) or (isinstance(router, str) and router in ROUTERS)):
        raise ValueError(
            f"`router` must be one of {ROUTERS}, or an instance of a `Router` or a layer. "
            f"Received: router={router!r}"
        )
    return router
