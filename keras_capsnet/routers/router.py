"""What the routers share.

Axes are named j (parent), b (sample), i (input capsule), D (parent dimension) and d (input
dimension). The softmax runs over the outermost axis j, so that it vectorises.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_capsnet.ops.fast.predictions import Predictions, Terms, Votes, softmax
from keras_capsnet.utils.aliases import Shape, Tensor

#: The parents v as (j, b, D) and the couplings c as (j, b, i), after each iteration. In the
#: place of c there may be one number, or a function that returns c.
Iterations = Iterator[tuple[Tensor, Tensor]]


class Rules(NamedTuple):
    """What a capsule layer asks of its router."""

    parents: int
    routings: int
    #: Whether there is one more parent, "none of the above", whose logit stays zero.
    leaky: bool
    #: Turns each parent's input s, as (j, b, D), into the parent v: it adds any bias, and squashes.
    activate: Callable[[Tensor], Tensor]

    @property
    def even(self) -> float:
        """The coupling that logits of zero give."""
        return 1 / (self.parents + self.leaky)

    def softmax(self, b: Tensor) -> Tensor:
        """Return the couplings for the logits b."""
        return softmax(b, self.leaky)

    def with_activation(self, direction: Tensor, logit: Tensor) -> Tensor:
        """Return parents whose length, under the paper's squash, is the sigmoid of `logit`."""
        return self.activate(direction * ops.exp(ops.minimum(logit, 40.0) / 2))

    def attend(self, u_hat: Predictions, terms: Terms) -> Votes:
        """Take a whole pass: the logits, their softmax and the sum. On a CPU that is one kernel."""
        return u_hat.attend(terms, self.leaky)


class Router(keras.layers.Layer):
    """The part of a capsule layer that divides each input's predictions among the parents.

    A subclass writes `iterate`, and `build` if it has weights. It computes in float32 under any
    policy, because routing sums too many terms for half precision.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})

    def add_weight(self, *args: Any, autocast: bool = False, **kwargs: Any) -> keras.Variable:
        """Add a weight, which the capsule layer's mixed precision does not round."""
        return super().add_weight(*args, autocast=autocast, **kwargs)

    def build(self, kernel_shape: Shape) -> None:
        """Make any weights, for matrices of (j, i, D, d). If they are shared, i is 1."""

    def iterate(self, u_hat: Predictions, rules: Rules) -> Iterations:
        """Yield the parents v as (j, b, D) and the couplings c as (j, b, i), after each pass."""
        raise NotImplementedError
