"""The predictions û in the form that hands whole passes of routing to the kernel."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import tensorflow as tf

from keras_capsnet.ops.fast.choice import choose_predictions
from keras_capsnet.ops.fast.kernel import op, squashing
from keras_capsnet.ops.fast.kernel.arrays import Kernel
from keras_capsnet.ops.fast.predictions import Predictions, Terms, Votes, presence_of
from keras_capsnet.ops.vectors import exponential_squash, squash
from keras_capsnet.utils.aliases import Tensor

_SQUASHES = {squash: squashing.PAPER, exponential_squash: squashing.EXPONENTIAL}


class FusedPredictions(Predictions):
    """Takes `total` and `attend` in the kernel, which reads each window straight from the grid.

    The sums that need a number for each pair (i, j) are left to stock ops.

    Args:
        grid: The capsules, as `(batch, *positions, types, d)`.
        windows: Turns any such grid into its windows' capsules, `(b, i, d)`.
        w: The matrices.
    """

    def __init__(self, grid: Tensor, windows: Callable[[Tensor], Tensor], w: Tensor) -> None:
        super().__init__(grid, tf.convert_to_tensor(w))
        self._grid, self._windows = grid, windows
        sizes = tf.shape(grid)[:-2]
        count = tf.reduce_prod(sizes)
        numbers = tf.reshape(tf.range(1, count + 1), (*tf.unstack(sizes), 1, 1))
        self._places = windows(numbers)[..., 0]
        self._capsules = tf.reshape(grid, (count, grid.shape[-2] or -1, grid.shape[-1]))

    @property
    def inputs(self) -> Tensor:
        return self._stock.inputs

    def weighted_sum(self, c: Tensor) -> Tensor:
        return self._stock.weighted_sum(c)

    def agreement(self, v: Tensor) -> Tensor:
        return self._stock.agreement(v)

    def total(self) -> Tensor:
        def by_stock_ops(u_hat: Predictions, **_: Tensor) -> list[Tensor]:
            return [u_hat.total() / self.parents]

        mean, _ = self._route(Kernel(op.thread_count()), by_stock_ops)  # Its couplings are even.
        return _swapped(mean) * self.parents

    def attend(self, terms: Terms, leaky: bool) -> Votes:
        counts = (_size(terms.gate, -3), _size(terms.offsets, -1))
        if self.kernel.shape[1] == 1 and counts != (1, 1):  # The kernel would share those too.
            return self._stock.attend(terms, leaky)
        operands = self._operands(terms)

        def by_stock_ops(u_hat: Predictions, **given: Tensor) -> list[Tensor]:
            votes = u_hat.attend(self._terms(terms, given), leaky)
            return [votes.sum] if votes.mass is None else [votes.sum, votes.mass]

        kernel = Kernel(op.thread_count(), leaky, terms.unit_keys, terms.unit_values)
        sums, masses = self._route(kernel, by_stock_ops, **operands)
        mass = None if terms.presence is None else tf.transpose(masses)[..., None]
        return Votes(_swapped(sums), mass, lambda: self._stock.couplings(terms, leaky))

    @staticmethod
    def knows(activation: Any) -> bool:
        """Return whether the kernel can apply `activation` by itself."""
        return any(activation is each for each in _SQUASHES)

    def agreed_parents(
        self,
        activation: Any,
        bias: Tensor,
        by_router: Callable[[Predictions, Tensor], Tensor],
        **settings: Any,
    ) -> Tensor:
        """Return the parents (b, j, D) of dynamic or cosine routing, with all passes in one call.

        `settings` are those of `Kernel`. `by_router(u_hat, bias)` must give the same, as (j, b, D).
        """
        kernel = Kernel(op.thread_count(), squash=_SQUASHES[activation], **settings)
        return self._route(kernel, lambda u_hat, bias: [by_router(u_hat, bias)], bias=bias)[0]

    @cached_property
    def _stock(self) -> Predictions:
        return choose_predictions(self._windows(self._grid), self.kernel)

    def _operands(self, terms: Terms) -> dict[str, Tensor]:
        """Return the terms as the kernel takes them. Each may have been given with sizes of 1."""
        parents, inputs, dim, input_dim = self.kernel.shape
        count = tf.shape(self._places)[0]
        found = {}
        if terms.query is not None:
            found["query"] = _swapped(tf.broadcast_to(terms.query, (parents, count, dim)))
        if terms.prior is not None:
            found["prior"] = tf.transpose(tf.broadcast_to(terms.prior, (parents, count, 1))[..., 0])
        if terms.gate is not None:
            gate = tf.broadcast_to(terms.gate, (parents, inputs, 1, input_dim))
            found["w"] = tf.concat([self.kernel, gate], axis=2)
        if terms.offsets is not None:
            found["offsets"] = tf.broadcast_to(terms.offsets, (parents, 1, inputs))[:, 0]
        if terms.presence is not None:
            found["presence"] = presence_of(self._capsules, terms.presence)
        return found

    def _terms(self, terms: Terms, operands: dict[str, Tensor]) -> Terms:
        """Undo `_operands`, so that stock ops can take derivatives with respect to those."""
        found: dict[str, Any] = {}
        if terms.query is not None:
            found["query"] = _swapped(operands["query"])
        if terms.prior is not None:
            found["prior"] = tf.transpose(operands["prior"])[..., None]
        if terms.gate is not None:
            found["gate"] = operands["gate"]
        if terms.offsets is not None:
            found["offsets"] = operands["offsets"][:, None]
        if terms.presence is not None:
            found["presence"] = lambda _: self._in_windows(operands["presence"][..., None])[..., 0]
        return terms._replace(**found)

    def _route(
        self, kernel: Kernel, by_stock_ops: Callable[..., list[Tensor]], **operands: Tensor
    ) -> Any:
        """Run `kernel`. `by_stock_ops` returns the parents and any masses, with j first."""

        def stock(capsules: Tensor, w: Tensor, **others: Tensor) -> list[Tensor]:
            gate = {"gate": w[:, :, self.dim :]} if w.shape[2] > self.dim else {}
            u_hat = choose_predictions(self._in_windows(capsules), w[:, :, : self.dim])
            parents, *mass = map(_swapped, by_stock_ops(u_hat, **gate, **others))
            return [parents, mass[0][..., 0] if mass else parents[:, :0, 0]]

        bias = tf.zeros((self.parents, self.dim))
        given = {"capsules": self._capsules, "w": self.kernel, "bias": bias, **operands}
        return op.route(kernel, self._places, given, stock)

    def _in_windows(self, by_place: Tensor) -> Tensor:
        """Turn (places, types, d) into (b, i, d)."""
        taken = tf.gather(tf.pad(by_place, ((1, 0), (0, 0), (0, 0))), self._places)
        types, taps = by_place.shape[1], self._places.shape[1]
        inputs = taps * (types or tf.shape(by_place)[1])
        return tf.reshape(taken, (tf.shape(taken)[0], inputs, by_place.shape[2]))


def _size(term: Tensor, axis: int) -> int | None:
    """Return the size of a term's axis, or 1 if it has no such axis."""
    shape = getattr(term, "shape", ())
    return shape[axis] if len(shape) >= -axis else 1


def _swapped(x: Tensor) -> Tensor:
    """The kernel has the samples first, and routers have the parents first."""
    return tf.transpose(x, (1, 0, 2))
