"""The predictions û, which are routing's largest tensor, in forms that need not hold it.

Axes are named j (parent), b (sample), i (input capsule), D (parent dimension) and d (input
dimension). The long axis i stays innermost, so that every step vectorises.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

from keras import ops

from keras_capsnet.ops.device import on_tensorflow
from keras_capsnet.ops.fast.derived import derive
from keras_capsnet.ops.routing import predictions
from keras_capsnet.ops.vectors import add_all, length, widen
from keras_capsnet.utils.aliases import Tensor

# Added to the length of a prediction, so that a router may divide by it.
_LEAST_LENGTH = 1e-9


class Terms(NamedTuple):
    """What one pass of routing is made of. Each term may be left out.

        c(i) = softmax(key(j|i) · query(j) + prior(j) + gate(ij) · u(i)) + offsets(ij)
        sum(j) = Σi presence(i) c(ij) value(j|i)        mass(j) = Σi presence(i) c(ij)

    The keys and the values are the predictions û, or their directions.
    """

    #: As (j, b, D).
    query: Tensor = None
    #: As (j, b, 1).
    prior: Tensor = None
    #: As (j, i, 1, d).
    gate: Tensor = None
    #: As (j, 1, i).
    offsets: Tensor = None
    #: A function from capsules (…, d) to their weights (…), each by itself.
    #: Capsules of zeros get none.
    presence: Callable[[Tensor], Tensor] | None = None
    unit_keys: bool = False
    unit_values: bool = False


class Votes(NamedTuple):
    """The result of one pass of routing."""

    #: As (j, b, D).
    sum: Tensor
    #: As (j, b, 1), if the pass has a `presence`.
    mass: Tensor
    #: Returns c, as (j, b, i). The fused kernel does not store it, so calling this takes time.
    couplings: Callable[[], Tensor]


def softmax(b: Tensor, leaky: bool) -> Tensor:
    """Return the couplings for the logits b. If `leaky`, one more parent has a logit of zero."""
    peak = ops.max(ops.stop_gradient(b), axis=0, initial=0.0 if leaky else -math.inf)
    weights = ops.exp(b - peak)
    total = ops.sum(weights, axis=0)
    if leaky:
        total = total + ops.exp(-peak)
    return weights * (1.0 / total)


def presence_of(u: Tensor, presence: Callable[[Tensor], Tensor]) -> Tensor:
    """Return `presence(u)`, but 0 for padding and masked capsules."""
    weights = presence(u)
    if tuple(weights.shape[1:]) != tuple(u.shape[1:-1]):
        raise ValueError(
            f"`presence` must return one weight for each capsule, as {tuple(u.shape[:-1])}. "
            f"It returned {tuple(weights.shape)}."
        )
    return weights * ops.sign(ops.max(ops.abs(ops.stop_gradient(u)), axis=-1, initial=0.0))


class Predictions(ABC):
    """The prediction vectors û(j|i) = W(ij) u(i), as the sums that routing takes of them.

    Each sum is linear in û, so it can be taken of u and W directly. u is (b, i, d), and w is
    (j, i, D, d), or (j, 1, D, d) if the matrices are shared.
    """

    def __init__(self, u: Tensor, w: Tensor) -> None:
        self._u, self.kernel = u, w
        self.parents, _, self.dim, _ = w.shape

    @property
    def inputs(self) -> Tensor:
        """The input capsules u, as (b, i, d)."""
        return self._u

    @abstractmethod
    def total(self) -> Tensor:
        """Return Σi û(j|i), as (j, b, D)."""

    @abstractmethod
    def weighted_sum(self, c: Tensor) -> Tensor:
        """Return Σi c(ij) û(j|i), as (j, b, D), for c as (j, b, i)."""

    @abstractmethod
    def agreement(self, v: Tensor) -> Tensor:
        """Return û(j|i) · v(j), as (j, b, i), for v as (j, b, D)."""

    def formed(self) -> Tensor:
        """Return û itself, as (b, i, j, D)."""
        return predictions(self.inputs, widen(self.kernel))

    def lengths(self) -> Tensor:
        """Return |û(j|i)|, as (j, b, i). None is quite zero."""
        scale = ops.stop_gradient(length(self.inputs)) + _LEAST_LENGTH  # Or squares may overflow.
        u = self.inputs / scale[..., None]
        w = widen(self.kernel)
        if w.shape[1] == 1:
            squares = ops.sum(ops.square(ops.einsum("jDd,bid->jDbi", w[:, 0], u)), axis=1)
        else:
            squares = ops.sum(ops.square(ops.einsum("jiDd,bid->ijDb", w, u)), axis=2)
            squares = ops.transpose(squares, (1, 2, 0))
        return scale * ops.sqrt(squares + _LEAST_LENGTH**2) + _LEAST_LENGTH

    def attend(self, terms: Terms, leaky: bool) -> Votes:
        """Take one pass of routing. Routers call it through `Rules.attend`."""
        r = c = self.couplings(terms, leaky)
        mass = None
        if terms.presence is not None:
            r = c * presence_of(self.inputs, terms.presence)
            mass = ops.sum(r, axis=2, keepdims=True)
        weights = r / self._lengths if terms.unit_values else r
        return Votes(self.weighted_sum(weights), mass, lambda: c)

    def couplings(self, terms: Terms, leaky: bool) -> Tensor:
        """Return the couplings of one pass, as (j, b, i)."""
        logits = []
        if terms.query is not None:
            shape = (self.parents, ops.shape(self.inputs)[0], self.dim)
            agreement = self.agreement(terms.query + ops.zeros(shape, self.inputs.dtype))
            logits.append(agreement / self._lengths if terms.unit_keys else agreement)
        if terms.gate is not None:
            logits.append(ops.transpose(predictions(self.inputs, terms.gate)[..., 0], (2, 0, 1)))
        prior = ops.zeros((self.parents, 1, 1), self.inputs.dtype)
        if logits:
            c = softmax(add_all(logits if terms.prior is None else [*logits, terms.prior]), leaky)
        else:  # All inputs have the same. XLA would take long to fold a constant for each.
            c = softmax(prior if terms.prior is None else prior + terms.prior, leaky)
            c = c * ops.ones_like(self.inputs[..., 0])
        return c if terms.offsets is None else c + terms.offsets

    @cached_property
    def _lengths(self) -> Tensor:
        return self.lengths()


class FormedPredictions(Predictions):
    """û itself, for a device whose memory is fast enough."""

    def __init__(self, u: Tensor, w: Tensor) -> None:
        super().__init__(u, w)
        self.u_hat = self.formed()

    def total(self) -> Tensor:
        return ops.swapaxes(ops.sum(self.u_hat, axis=1), 0, 1)

    def weighted_sum(self, c: Tensor) -> Tensor:
        return ops.einsum("jbi,bijD->jbD", c, self.u_hat)

    def agreement(self, v: Tensor) -> Tensor:
        return ops.einsum("bijD,jbD->jbi", self.u_hat, v)


class WindowPredictions(Predictions):
    """û itself with the samples innermost, for the many small windows of a grid on a GPU.

    Every sum then runs over an outer axis, so neighbouring threads read neighbouring numbers.
    The sums wait for memory, so û is stored in `storage`, and only they are in float32.
    """

    def __init__(self, u: Tensor, w: Tensor, storage: str) -> None:
        super().__init__(u, w)
        self.u_hat = widen(ops.einsum("jiDd,bid->ijDb", ops.cast(w, storage), ops.cast(u, storage)))

    def total(self) -> Tensor:
        return ops.swapaxes(ops.sum(self.u_hat, axis=0), 1, 2)

    def weighted_sum(self, c: Tensor) -> Tensor:
        by_input = ops.expand_dims(ops.transpose(c, (2, 0, 1)), 2)
        return ops.swapaxes(ops.sum(by_input * self.u_hat, axis=0), 1, 2)

    def agreement(self, v: Tensor) -> Tensor:
        return ops.transpose(ops.sum(ops.swapaxes(v, 1, 2) * self.u_hat, axis=2), (1, 2, 0))


def _by_input(w: Tensor) -> list[Tensor]:
    """Lay (j, i, D, d) out as (i, d, j·D)."""
    _, inputs, _, input_dim = w.shape
    return [ops.reshape(ops.transpose(widen(w), (1, 3, 0, 2)), (inputs, input_dim, -1))]


class MatrixPredictions(Predictions):
    """û itself, by matrix products alone.

    The converters to ONNX and LiteRT store w once, and can quantize it, only in this form.
    For one sample, it takes the fewest ops.
    """

    def __init__(self, u: Tensor, w: Tensor) -> None:
        super().__init__(u, w)
        _, inputs, dim, _ = w.shape
        (w,) = derive(_by_input, w)
        u_hat = ops.reshape(ops.matmul(ops.swapaxes(u, 0, 1), w), (inputs, -1, self.parents, dim))
        self.u_hat = ops.transpose(u_hat, (2, 1, 0, 3))  # (j, b, i, D)

    def total(self) -> Tensor:
        return ops.sum(self.u_hat, axis=2)

    def weighted_sum(self, c: Tensor) -> Tensor:
        return ops.squeeze(ops.matmul(ops.expand_dims(c, 2), self.u_hat), 2)

    def agreement(self, v: Tensor) -> Tensor:
        return ops.squeeze(ops.matmul(self.u_hat, ops.expand_dims(v, 3)), 3)

    def formed(self) -> Tensor:
        return ops.transpose(self.u_hat, (1, 2, 0, 3))

    def lengths(self) -> Tensor:
        return length(self.u_hat) + _LEAST_LENGTH


class LonePredictions(MatrixPredictions):
    """The few predictions of one sample. A matrix product would take longer to start than these."""

    def weighted_sum(self, c: Tensor) -> Tensor:
        return ops.sum(ops.expand_dims(c, 3) * self.u_hat, axis=2)

    def agreement(self, v: Tensor) -> Tensor:
        return ops.sum(self.u_hat * ops.expand_dims(v, 2), axis=3)


def _by_component(w: Tensor) -> list[Tensor]:
    """Lay (j, i, D, d) out as d times (j, D, i)."""
    return list(ops.unstack(ops.transpose(widen(w), (3, 0, 2, 1))))


class PairPredictions(Predictions):
    """Predictions with one matrix for each pair.

    The sums take one component of u at a time. No intermediate is then larger than the
    couplings, and each is still in the processor's cache when it is used.
    """

    def __init__(self, u: Tensor, w: Tensor) -> None:
        super().__init__(u, w)
        self.u = ops.unstack(ops.transpose(u, (2, 0, 1)))  # d times (b, i)
        self.w = derive(_by_component, w)

    def total(self) -> Tensor:
        flat = [ops.reshape(w, (-1, w.shape[-1])) for w in self.w]
        s = _sum_over_inputs(self.u, flat)
        return ops.transpose(ops.reshape(s, (-1, self.parents, self.dim)), (1, 0, 2))

    def weighted_sum(self, c: Tensor) -> Tensor:
        return _sum_over_inputs([c * u for u in self.u], self.w)

    def agreement(self, v: Tensor) -> Tensor:
        return add_all(ops.matmul(v, w) * u for w, u in zip(self.w, self.u, strict=True))


def _sum_over_inputs(us: Sequence[Tensor], ws: Sequence[Tensor]) -> Tensor:
    return add_all(_times_transposed(u, w) for u, w in zip(us, ws, strict=True))


def _times_transposed(a: Tensor, b: Tensor) -> Tensor:
    if on_tensorflow():  # It would copy `b` to transpose it, and copy its gradient back.
        import tensorflow as tf

        return tf.matmul(a, b, transpose_b=True)
    return ops.matmul(a, ops.swapaxes(b, -1, -2))


class SharedPredictions(Predictions):
    """Predictions with one matrix for each parent."""

    def __init__(self, u: Tensor, w: Tensor) -> None:
        super().__init__(u, w)
        self.u = ops.transpose(u, (0, 2, 1))  # (b, d, i)
        self.w = ops.squeeze(widen(w), 1)

    def total(self) -> Tensor:
        return ops.einsum("jDd,bd->jbD", self.w, ops.sum(self.u, axis=2))

    def weighted_sum(self, c: Tensor) -> Tensor:
        mixed = _times_transposed(ops.swapaxes(c, 0, 1), self.u)
        return ops.einsum("jDd,bjd->jbD", self.w, mixed)

    def agreement(self, v: Tensor) -> Tensor:
        return ops.swapaxes(ops.matmul(ops.einsum("jDd,jbD->bjd", self.w, v), self.u), 0, 1)
