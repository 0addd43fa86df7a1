"""The votes of matrix capsules, V(ij) = M(i) W(ij), and the sums that their routers take of them.

Axes are named b (sample), w (window), i (a child in that window), j (parent) and h (one of a
pose's 16 entries). A capsule is its pose, row by row, and then its activation.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_capsnet.utils.aliases import Tensor

#: The side of a pose matrix, and its number of entries.
SIDE, POSE = 4, 16


class Windows(NamedTuple):
    """Where the children of each parent lie."""

    #: The position under each tap of each window, as (w, taps). Padding is -1.
    places: np.ndarray
    #: What each tap adds to the votes of its children, as (taps, h).
    coordinates: np.ndarray


class Moments(NamedTuple):
    """The result of one pass of routing, with the assignments r(ij) = a(i) c(ij)."""

    #: Σi r, as (b, w, j, 1).
    mass: Tensor
    #: Σi r V and Σi r V², as (b, w, j, h).
    first: Tensor
    second: Tensor
    #: Returns c, as (b, w, i, j).
    couplings: Callable[[], Tensor]


class Votes:
    """All votes, formed with stock ops.

    Args:
        children: As (b, positions, types, 17).
        w: The matrices, as (j, i, 4, 4).
        windows: Which children each parent has.
    """

    def __init__(self, children: Tensor, w: Tensor, windows: Windows) -> None:
        self.children, self.w, self.windows = children, w, windows
        _, self.positions, self.types, _ = children.shape
        self.parents = w.shape[0]

    @property
    def usual_mass(self) -> float:
        """The mass of a parent if all children are active, and spread evenly."""
        reached = np.count_nonzero(np.unique(self.windows.places) >= 0)
        return float(reached * self.types / (len(self.windows.places) * self.parents))

    def attend(self, terms: Tensor | None) -> Moments:
        """Take one pass: c(i) = softmax(Σh a V + Σh b V² + prior), and the moments that it weighs.

        `terms` are a, b and the prior, as (b, w, j, 33). Without them, the couplings are even.
        """
        votes = self._formed
        logits = ops.zeros_like(votes[..., 0])
        if terms is not None:
            a, b, prior = ops.split(terms[:, :, None], [POSE, 2 * POSE], axis=-1)
            logits = ops.sum((a + b * votes) * votes, axis=-1) + prior[..., 0]
        c = self._softmax(logits)
        r = ops.expand_dims(c * self._in_windows(self.children[..., POSE:]), -1)
        weighted = r * votes
        mass, first, second = (ops.sum(x, axis=2) for x in (r, weighted, weighted * votes))
        return Moments(mass, first, second, lambda: c)

    @cached_property
    def _formed(self) -> Tensor:
        """The votes, as (b, w, i, j, h)."""
        poses = self._in_windows(self.children[..., :POSE])
        _, windows, inputs, _ = poses.shape
        rows = ops.reshape(ops.transpose(poses, (2, 0, 1, 3)), (inputs, -1, SIDE))
        columns = ops.reshape(ops.transpose(self.w, (1, 2, 0, 3)), (inputs, SIDE, -1))
        products = ops.reshape(ops.matmul(rows, columns), (inputs, -1, SIDE, self.parents, SIDE))
        votes = ops.transpose(products, (1, 0, 3, 2, 4))
        votes = ops.reshape(votes, (-1, windows, inputs, self.parents, POSE))
        coordinates = np.repeat(self.windows.coordinates, self.types, axis=0)[:, None]
        return votes + ops.cast(coordinates, votes.dtype) if coordinates.any() else votes

    def _in_windows(self, x: Tensor) -> Tensor:
        """Turn (b, positions, types, n) into (b, w, i, n), with zeros for padding."""
        places = self.windows.places
        padded = ops.pad(x, ((0, 0), (1, 0), (0, 0), (0, 0)))
        taken = ops.take(padded, places.ravel() + 1, axis=1)
        return ops.reshape(taken, (-1, len(places), places.shape[1] * self.types, x.shape[-1]))

    def _softmax(self, logits: Tensor) -> Tensor:
        """A child's parents compete for it across all the windows that it lies in."""
        places = self.windows.places.ravel()
        slots = [np.flatnonzero(places == place) + 1 for place in range(self.positions)]
        most = max(map(len, slots))
        slots_of = np.concatenate([np.pad(own, (0, most - len(own))) for own in slots])

        def over_rivals(reduce: Callable[..., Tensor], x: Tensor, nothing: float) -> Tensor:
            by_slot = ops.reshape(reduce(x, axis=-1), (-1, len(places), self.types))
            by_slot = ops.concatenate([ops.zeros_like(by_slot[:, :1]) + nothing, by_slot], axis=1)
            by_child = ops.reshape(
                ops.take(by_slot, slots_of, axis=1), (-1, self.positions, most, self.types)
            )
            return self._in_windows(ops.expand_dims(reduce(by_child, axis=2), -1))

        is_child = np.repeat(self.windows.places >= 0, self.types, axis=1)[..., None]
        is_child = ops.cast(is_child.astype("float32"), logits.dtype)
        peaks = over_rivals(ops.max, ops.stop_gradient(logits), -1e30)
        weights = ops.exp((logits - peaks) * is_child) * is_child
        return weights / (over_rivals(ops.sum, weights, 0.0) + (1 - is_child))
