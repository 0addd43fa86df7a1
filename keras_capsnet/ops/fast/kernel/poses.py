"""A pass of routing between matrix capsules, forward and backward, without storing the votes.

The pass is `Votes.attend` of `ops/votes.py`, and serves each of their routers. It stores one number
for each vote, where the vote has 16, and forms the vote again whenever it is needed.
Each lane of a vector holds one sample.
"""

from typing import Any, NamedTuple

import numpy as np

from keras_capsnet.ops.fast.kernel.arrays import as_rows, plain
from keras_capsnet.ops.fast.kernel.lanes import LANES, exp, flat, inlined, maximum, spread, vectors
from keras_capsnet.ops.fast.kernel.threads import (
    Workspace,
    in_parallel,
    recycled,
    shares,
    workspace,
)
from keras_capsnet.ops.fast.kernel.windows import read_rows, write_rows
from keras_capsnet.ops.votes import Windows

# The numbers of a child, and those that a parent has as terms or as moments: 16, 16 and 1.
_CHILD, _PARENT = 17, 33


class Problem(NamedTuple):
    """What to route."""

    children: np.ndarray  # (samples, positions · types · 17)
    terms: np.ndarray  # (samples, w · j · 33), or no columns
    w: np.ndarray  # (j, i, 16)
    #: The child at each input of each window, or -1, as (w, i).
    members: np.ndarray
    coordinates: np.ndarray  # (i, 16)
    #: Each lane's sample, counted from 1, as (groups, LANES).
    samples: np.ndarray


class Scratch(NamedTuple):
    """One thread's working memory, or its gradients. Each array has a last axis of `LANES`."""

    children: np.ndarray
    terms: np.ndarray
    moments: np.ndarray
    vote: np.ndarray  # (16,)
    #: One number for each vote, as (j, w, i), and two for each child.
    by_vote: np.ndarray
    peak: np.ndarray
    total: np.ndarray


def forward(problem: Problem, scratch: Scratch, couplings: np.ndarray, moments: np.ndarray) -> None:
    """Fill `moments` (samples, w · j · 33), and `couplings` (groups, j, w, i, LANES)."""
    parents, inputs, _ = problem.w.shape
    children, vote = flat(vectors(scratch.children)), flat(vectors(scratch.vote))
    for group in range(len(problem.samples)):
        _read(problem, group, scratch)
        c = vectors(couplings)[group]
        couplings[group].fill(0)
        if problem.terms.shape[1]:
            _quadratic(problem, scratch, scratch.terms, c)
        _softmax(problem, scratch, c)
        scratch.moments.fill(0)
        for j, w in np.ndindex(parents, len(problem.members)):
            sums = flat(vectors(scratch.moments)[(w * parents + j) * _PARENT :])
            for i in range(inputs):
                child = problem.members[w, i]
                if child >= 0:
                    _vote(problem, scratch, j, i, child)
                    _add_moments(sums, c[j, w, i] * children[child * _CHILD + 16], vote)
        write_rows(scratch.moments, problem.samples[group], moments)


def backward(
    problem: Problem,
    scratch: Scratch,
    couplings: np.ndarray,
    d_moments: np.ndarray,
    d: Scratch,
    d_children: np.ndarray,
    d_terms: np.ndarray,
    d_w: np.ndarray,
) -> None:
    """Fill the last three arrays. `d_w` is (j, i, 16, LANES)."""
    parents, inputs, _ = problem.w.shape
    children, vote = flat(vectors(scratch.children)), flat(vectors(scratch.vote))
    d_r, d_vote = vectors(d.by_vote), flat(vectors(d.vote))
    d_child = flat(vectors(d.children))
    d_w.fill(0)
    for group in range(len(problem.samples)):
        _read(problem, group, scratch)
        read_rows(d_moments, problem.samples[group], d.moments)
        c = vectors(couplings)[group]
        d.children.fill(0)
        d.terms.fill(0)
        # With r = a c, the activation gets Σj c dr, and the logits get a c (dr − Σj c dr).
        _quadratic(problem, scratch, d.moments, d_r)
        for j, w, i in np.ndindex(c.shape):
            if problem.members[w, i] >= 0:
                d_child[problem.members[w, i] * _CHILD + 16] += c[j, w, i] * d_r[j, w, i]

        for j, w in np.ndindex(parents, len(problem.members)):
            start = (w * parents + j) * _PARENT
            terms, d_own = flat(vectors(scratch.terms)[start:]), flat(vectors(d.terms)[start:])
            d_sums = flat(vectors(d.moments)[start:])
            for i in range(inputs):
                child = problem.members[w, i]
                if child < 0:
                    continue
                _vote(problem, scratch, j, i, child)
                r = c[j, w, i] * children[child * _CHILD + 16]
                for h in range(16):
                    d_vote[h] = r * (d_sums[h] + (vote[h] + vote[h]) * d_sums[16 + h])
                if problem.terms.shape[1]:
                    d_logit = r * (d_r[j, w, i] - d_child[child * _CHILD + 16])
                    _add_moments(d_own, d_logit, vote)
                    for h in range(16):
                        d_vote[h] += d_logit * (terms[h] + (vote[h] + vote[h]) * terms[16 + h])
                _back_through_vote(problem, scratch, d, j, i, child, d_w)
        write_rows(d.children, problem.samples[group], d_children)
        write_rows(d.terms, problem.samples[group], d_terms)


@inlined
def _read(problem: Problem, group: int, scratch: Scratch) -> None:
    read_rows(problem.children, problem.samples[group], scratch.children)
    read_rows(problem.terms, problem.samples[group], scratch.terms)


@inlined
def _vote(problem: Problem, scratch: Scratch, j: int, i: int, child: int) -> None:
    """V = M W, plus the child's coordinates."""
    m, vote = flat(vectors(scratch.children)), flat(vectors(scratch.vote))
    w, shift = flat(problem.w), flat(problem.coordinates)
    at = (j * problem.w.shape[1] + i) * 16
    for row in range(0, 16, 4):
        first = child * _CHILD + row
        m0, m1, m2, m3 = m[first], m[first + 1], m[first + 2], m[first + 3]
        for column in range(4):
            k = at + column
            start = m0 * w[k] + shift[i * 16 + row + column]
            vote[row + column] = start + m1 * w[k + 4] + m2 * w[k + 8] + m3 * w[k + 12]


@inlined
def _back_through_vote(
    problem: Problem, scratch: Scratch, d: Scratch, j: int, i: int, child: int, d_w: np.ndarray
) -> None:
    """dM += dV Wᵀ, and dW += Mᵀ dV."""
    m, d_m = flat(vectors(scratch.children)), flat(vectors(d.children))
    w, d_matrix, d_vote = flat(problem.w), flat(vectors(d_w)), flat(vectors(d.vote))
    at, first = (j * problem.w.shape[1] + i) * 16, child * _CHILD
    for row in range(0, 16, 4):
        v0, v1, v2, v3 = d_vote[row], d_vote[row + 1], d_vote[row + 2], d_vote[row + 3]
        for column in range(4):
            k, n = at + 4 * column, first + row + column
            d_m[n] = d_m[n] + v0 * w[k] + v1 * w[k + 1] + v2 * w[k + 2] + v3 * w[k + 3]
    for row in range(4):
        m0, m1, m2, m3 = m[first + row], m[first + row + 4], m[first + row + 8], m[first + row + 12]
        for column in range(4):
            k = at + 4 * row + column
            upper = d_matrix[k] + m0 * d_vote[column] + m1 * d_vote[column + 4]
            d_matrix[k] = upper + m2 * d_vote[column + 8] + m3 * d_vote[column + 12]


@inlined
def _add_moments(sums: Any, r: Any, vote: Any) -> None:
    for h in range(16):
        weighted = r * vote[h]
        sums[h] += weighted
        sums[16 + h] += weighted * vote[h]
    sums[32] += r


@inlined
def _quadratic(problem: Problem, scratch: Scratch, terms: np.ndarray, found: Any) -> None:
    """Σh a V + Σh b V² + prior, for each vote."""
    parents, inputs, _ = problem.w.shape
    vote = flat(vectors(scratch.vote))
    for j, w in np.ndindex(parents, len(problem.members)):
        own = flat(vectors(terms)[(w * parents + j) * _PARENT :])
        for i in range(inputs):
            if problem.members[w, i] >= 0:
                _vote(problem, scratch, j, i, problem.members[w, i])
                upper, lower = own[32], spread(0)  # Two sums, so that neither waits for itself.
                for h in range(8):
                    upper += (own[h] + own[16 + h] * vote[h]) * vote[h]
                    lower += (own[8 + h] + own[24 + h] * vote[8 + h]) * vote[8 + h]
                found[j, w, i] = upper + lower


@inlined
def _softmax(problem: Problem, scratch: Scratch, c: Any) -> None:
    """Turn logits into couplings, which sum to 1 for each child over all its windows."""
    peak, total = flat(vectors(scratch.peak)), flat(vectors(scratch.total))
    members, count = flat(problem.members), problem.members.size
    scratch.peak.fill(-np.inf)
    scratch.total.fill(0)
    for step in range(3):
        for j in range(len(c)):
            own = flat(c[j])
            for n in range(count):
                child = members[n]
                if child >= 0 and step == 0:
                    peak[child] = maximum(peak[child], own[n])
                elif child >= 0 and step == 1:
                    own[n] = exp(own[n] - peak[child])
                    total[child] += own[n]
                elif child >= 0:
                    own[n] = own[n] / total[child]


class PoseKernel(NamedTuple):
    """Runs those two functions on NumPy arrays, with the samples shared among `threads`."""

    threads: int
    windows: Windows

    def forward(self, children: np.ndarray, w: np.ndarray, terms: np.ndarray) -> list[np.ndarray]:
        """Return the moments as (b, w, j, 33), and the couplings that `backward` needs."""
        problem = self._laid_out(children, w, terms)
        shape = (len(w), *problem.members.shape)
        couplings = recycled(len(problem.samples), *shape, LANES)
        moments = recycled(len(children), shape[1] * len(w) * _PARENT)
        with workspace() as space:
            calls = [
                (part, _scratch(space, part), couplings[own], moments)
                for part, own in self._parts(problem)
            ]
            in_parallel(forward, calls)
        return [moments.reshape(-1, shape[1], len(w), _PARENT), couplings]

    def backward(
        self,
        children: np.ndarray,
        w: np.ndarray,
        terms: np.ndarray,
        d_moments: np.ndarray,
        couplings: np.ndarray,
    ) -> list[np.ndarray]:
        """Return the gradients of the first three arrays."""
        problem = self._laid_out(children, w, terms)
        parts = self._parts(problem)
        d_children, d_terms = recycled(*problem.children.shape), recycled(*problem.terms.shape)
        with workspace() as space:
            d_ws = space.empty(len(parts), *problem.w.shape, LANES)
            calls = []
            for (part, own), d_w in zip(parts, d_ws, strict=True):
                given = (part, _scratch(space, part), plain(couplings[own]), as_rows(d_moments))
                calls.append((*given, _scratch(space, part), d_children, d_terms, d_w))
            in_parallel(backward, calls)
            d_w = np.einsum("tjihl->jih", d_ws)
        return [
            d_children.reshape(children.shape),
            d_w.reshape(w.shape),
            d_terms.reshape(terms.shape),
        ]

    def _laid_out(self, children: np.ndarray, w: np.ndarray, terms: np.ndarray) -> Problem:
        places, coordinates = self.windows
        types = children.shape[2]
        members = np.maximum(places[..., None] * types + np.arange(types), -1)
        samples = np.arange(1, len(children) + 1)
        return Problem(
            as_rows(children),
            as_rows(terms),
            plain(w).reshape(*w.shape[:2], 16),
            members.reshape(len(places), -1),
            np.repeat(coordinates, types, axis=0).astype("float32"),
            np.pad(samples, (0, -len(samples) % LANES)).reshape(-1, LANES),
        )

    def _parts(self, problem: Problem) -> list[tuple[Problem, slice]]:
        groups = len(problem.samples)
        runs = shares(groups, max(min(self.threads, groups), 1))
        return [(problem._replace(samples=problem.samples[own]), own) for own in runs]


def _scratch(space: Workspace, problem: Problem) -> Scratch:
    parents, values = len(problem.w), problem.children.shape[1]
    by_parent = len(problem.members) * parents * _PARENT
    sizes = [(values,), (by_parent,), (by_parent,), (16,), (parents, *problem.members.shape)]
    sizes += [(values // _CHILD,)] * 2
    return Scratch(*(space.empty(*size, LANES) for size in sizes))
