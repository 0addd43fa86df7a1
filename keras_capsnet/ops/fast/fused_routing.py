"""Routing's sums of products as XLA kernels, for training with TensorFlow on a CPU.

Between its matrix products, routing multiplies and adds tensors too large for the cache. XLA does
each such sum in one pass. It is given nothing else, because oneDNN's matrix products are faster
than its own.
"""

from collections.abc import Callable, Sequence

import tensorflow as tf

from keras_capsnet.ops.fast.predictions import PairPredictions
from keras_capsnet.ops.vectors import add_all
from keras_capsnet.utils.aliases import Tensor

Tensors = Sequence[Tensor]


class FusedPairPredictions(PairPredictions):
    """The same values and gradients as `PairPredictions`."""

    def spread(self, c: Tensor) -> Tensors:
        return _spread(c, *self.u)

    def contract(self, terms: Tensors) -> Tensor:
        return _contract(*terms, *self.u)


@tf.custom_gradient
def _spread(c: Tensor, *u: Tensor) -> tuple[Tensors, Callable[..., Tensors]]:
    return [c * part for part in u], lambda *upstream: _over_both(upstream, u, c)


@tf.custom_gradient
def _contract(*both: Tensor) -> tuple[Tensor, Callable[..., Tensors]]:
    terms, u = both[: len(both) // 2], both[len(both) // 2 :]

    def gradient(upstream: Tensor) -> Tensors:
        return [*(upstream * part for part in u), *_over_parents(terms, upstream)]

    return _over_components(terms, u), gradient


@tf.function(jit_compile=True, autograph=False)
def _over_components(terms: Tensors, u: Tensors) -> Tensor:
    return add_all(term * part for term, part in zip(terms, u, strict=True))


@tf.function(jit_compile=True, autograph=False)
def _over_parents(terms: Tensors, c: Tensor) -> Tensors:
    # Written out, because XLA is very slow to reduce over an outer axis.
    return [add_all(term[j] * c[j] for j in range(c.shape[0])) for term in terms]


@tf.function(jit_compile=True, autograph=False)
def _over_both(terms: Tensors, u: Tensors, c: Tensor) -> Tensors:
    return [_over_components(terms, u), *_over_parents(terms, c)]
