"""Dynamic and cosine routing, forward and backward, without ever storing the predictions û.

Each lane of a vector holds one sample, or one window of a `ConvCapsule`, so the code reads as if
it routed one sample. An iteration is one pass over the inputs i. It forms one input's û(·|i), uses
it while it is in the fastest cache, and forgets it. Forming û again costs less than fetching it.

The logits are linear in the parents: b(ij) = û(j|i) · Σ v(j), over the earlier iterations. So that
sum, here called `seen`, is all that passes from one iteration to the next.

Indices: t is the iteration, i the input, j the parent, n a parent's dimension and k an input's.
"""

from typing import Any, NamedTuple

import numpy as np

from keras_capsnet.ops.fast.kernel.lanes import (
    LANES,
    Vector,
    Vectors,
    exp,
    inlined,
    maximum,
    spread,
    sqrt,
    transpose,
    vectors,
)

#: An input's dimensions are taken in chunks of this many, which stay in registers.
CHUNK = 8


class Problem(NamedTuple):
    """What to route."""

    #: The input capsules at each place, as (places, blocks, LANES). Place 0 is all zeros.
    capsules: np.ndarray
    #: The place under each tap of each window, as (groups, taps, LANES).
    windows: np.ndarray
    #: The matrices, as (j, i, n, chunk, CHUNK). If they are shared, there is one i.
    w: np.ndarray
    #: As (j, n).
    bias: np.ndarray
    #: The number of capsules at one place.
    types: int
    #: 1 if there is a parent "none of the above", and else 0.
    leak: float
    #: The cosine router's, or 0 for the dynamic one.
    sharpness: float


class Scratch(NamedTuple):
    """One thread's working memory. Each array has a last axis of `LANES`."""

    tile: np.ndarray  # (LANES,)
    u: np.ndarray  # (i·k,), and room for one more tile
    u_hat: np.ndarray  # (j, n)
    seen: np.ndarray  # (t, j, n), of which the first stays zero
    #: One input's logits, the lengths of its predictions, and its couplings.
    b: np.ndarray  # (j,)
    lengths: np.ndarray  # (j,)
    c: np.ndarray  # (j,)


class Gradients(NamedTuple):
    """One thread's share of the gradients, and the working memory for them."""

    #: Like `Problem.capsules`, from `first_place` on.
    capsules: np.ndarray
    first_place: int
    w: np.ndarray  # (i, chunk, blocks of j·n, CHUNK, LANES)
    s: np.ndarray  # (groups, t, j, n, LANES)
    seen: np.ndarray  # (j, n, LANES)
    #: The gradient of one input's û, twice: as (j, n), and as one list filled up to whole tiles.
    u_hat: np.ndarray
    u_hat_listed: np.ndarray
    #: For each iteration but the first, as (t − 1, i, j, LANES): the couplings, the gradient of
    #: û · seen, and the multiple of û that the gradient of its length adds.
    couplings: np.ndarray
    agreements: np.ndarray
    stretches: np.ndarray


def forward(problem: Problem, scratch: Scratch, sums: np.ndarray, parents: np.ndarray) -> None:
    """Fill `parents` (groups, j, n, LANES), and each iteration's s in `sums` (groups, t, …)."""
    u = vectors(scratch.u)
    u_hat = vectors(scratch.u_hat)
    seen = vectors(scratch.seen)
    c = vectors(scratch.c)
    inputs, even = problem.windows.shape[1] * problem.types, 1 / (len(c) + problem.leak)
    for group in range(len(problem.windows)):
        _gather(problem, group, scratch)
        for t in range(sums.shape[1]):
            s = vectors(sums)[group, t]
            sums[group, t].fill(0)
            for i in range(inputs):
                if t == 0:  # The logits are zero, so the couplings are even.
                    _predict(problem.w, u, i, s, True)
                else:
                    _predict(problem.w, u, i, u_hat, False)
                    _couple(problem, scratch, seen[t])
                    _add_weighted(s, c, u_hat)
            for j, n in np.ndindex(s.shape):
                s[j, n] = s[j, n] * (1.0 if t else even) + problem.bias[j, n]
            if t + 1 < sums.shape[1]:
                _add_squashed(seen[t], s, seen[t + 1])
            else:
                _add_squashed(seen[0], s, vectors(parents)[group])


def backward(
    problem: Problem, scratch: Scratch, sums: np.ndarray, d_parents: np.ndarray, d: Gradients
) -> None:
    """Fill the gradients `d`, given that of the parents. The last iteration comes first."""
    u = vectors(scratch.u)
    u_hat = vectors(scratch.u_hat)
    seen = vectors(scratch.seen)
    d_seen = vectors(d.seen)
    inputs, last = problem.windows.shape[1] * problem.types, sums.shape[1] - 1
    d.w.fill(0)
    for group in range(len(problem.windows)):
        _gather(problem, group, scratch)
        s, d_s = vectors(sums)[group], vectors(d.s)[group]
        for t in range(last):
            _add_squashed(seen[t], s[t], seen[t + 1])
        d.seen.fill(0)

        for t in range(last, -1, -1):
            _back_through_squash(s[t], vectors(d_parents)[group] if t == last else d_seen, d_s[t])
            for i in range(inputs if t else 0):
                _predict(problem.w, u, i, u_hat, False)
                _couple(problem, scratch, seen[t])
                _back_through_couplings(problem, scratch, d_s[t], d, t - 1, i)
                _add_weighted(d_seen, vectors(d.agreements)[t - 1, i], u_hat)

        for i in range(inputs):
            _gradient_of_predictions(problem, scratch, d_s, d, i)
            _back_through_predictions(problem.w, scratch, d, i)
        _scatter(problem, group, scratch, d)


def collect(shares: np.ndarray, first: int, last: int, d_w: np.ndarray) -> None:
    """Add the threads' `Gradients.w` up into `d_w` (j, i, n, k), for some of the inputs i."""
    parents, _, dim, input_dim = d_w.shape
    for i in range(first, last):
        for j in range(parents):
            for n in range(dim):
                block, lane = divmod(j * dim + n, LANES)
                for k in range(input_dim):
                    total = np.float32(0)
                    for share in range(len(shares)):
                        total += shares[share, i, k // CHUNK, block, k % CHUNK, lane]
                    d_w[j, i, n, k] = total


# The steps of the forward pass.


@inlined
def _gather(problem: Problem, group: int, scratch: Scratch) -> None:
    """Read a group's windows into `scratch.u`, one to a lane."""
    capsules, tile, u = vectors(problem.capsules), vectors(scratch.tile), vectors(scratch.u)
    size = problem.types * problem.w.shape[3] * CHUNK
    for tap in range(problem.windows.shape[1]):
        for block in range(capsules.shape[1]):
            for lane in range(LANES):
                tile[lane] = capsules[problem.windows[group, tap, lane], block]
            transpose(tile, u[tap * size + block * LANES :])  # The next tap overwrites any excess.


@inlined
def _predict(w: np.ndarray, u: Vectors, i: int, u_hat: Vectors, adds: bool) -> None:
    """û(j|i) = W(ij) u(i), for all j. It is written to `u_hat`, or added to that."""
    own, chunks = min(i, w.shape[1] - 1), w.shape[3]
    for chunk in range(chunks):
        x = _chunk(u[(i * chunks + chunk) * CHUNK :])
        for j in range(u_hat.shape[0]):
            for n in range(u_hat.shape[1]):
                total = _dot(_chunk(w[j, own, n, chunk]), x)
                u_hat[j, n] = total + u_hat[j, n] if adds or chunk else total


@inlined
def _couple(problem: Problem, scratch: Scratch, seen: Vectors) -> None:
    """c = softmax(b), where b(j) = û(j) · seen(j). The cosine router scales that by 1 / |û(j)|."""
    u_hat, b, c = vectors(scratch.u_hat), vectors(scratch.b), vectors(scratch.c)
    lengths, peak = vectors(scratch.lengths), spread(0.0 if problem.leak else -np.inf)
    for j in range(len(b)):
        b[j] = _inner(u_hat[j], seen[j])
        if problem.sharpness:
            lengths[j] = sqrt(_inner(u_hat[j], u_hat[j]) + 1e-36) + 1e-9
            b[j] = b[j] * problem.sharpness / lengths[j]
        peak = maximum(peak, b[j])
    total = exp(0.0 - peak) if problem.leak else spread(0)
    for j in range(len(b)):
        c[j] = exp(b[j] - peak)
        total += c[j]
    share = 1 / total
    for j in range(len(b)):
        c[j] = c[j] * share


@inlined
def _add_weighted(total: Vectors, weights: Vectors, u_hat: Vectors) -> None:
    """total(j) += weight(j) û(j)."""
    for j in range(total.shape[0]):
        weight = weights[j]
        for n in range(total.shape[1]):
            total[j, n] += weight * u_hat[j, n]


@inlined
def _add_squashed(before: Vectors, s: Vectors, after: Vectors) -> None:
    """after(j) = before(j) + squash(s(j))."""
    for j in range(s.shape[0]):
        shrink, squared = _rescaled(s[j])
        factor = shrink * sqrt(squared) / (shrink * shrink + squared)
        for n in range(s.shape[1]):
            after[j, n] = before[j, n] + factor * s[j, n]


@inlined
def _rescaled(s: Vectors) -> tuple[Vector, Vector]:
    """Return a factor that brings s within ±1, so that no square overflows, and |factor · s|²."""
    largest, squared = spread(1), spread(1e-24)
    for n in range(len(s)):
        largest = maximum(largest, maximum(s[n], 0.0 - s[n]))
    shrink = 1 / largest
    for n in range(len(s)):
        squared += (shrink * s[n]) * (shrink * s[n])
    return shrink, squared


# Their gradients.


@inlined
def _back_through_squash(s: Vectors, d_v: Vectors, d_s: Vectors) -> None:
    """With v = f s and f = |s| / (1 + |s|²): ds = f dv + f′(|s|) (s · dv) s / |s|."""
    for j in range(s.shape[0]):
        shrink, squared = _rescaled(s[j])
        one, length = shrink * shrink, sqrt(squared)  # Both on the scale of shrink · s.
        factor = shrink * length / (one + squared)
        slope = shrink * (one - squared) / ((one + squared) * (one + squared))
        along = slope * (shrink * _inner(s[j], d_v[j])) / length
        for n in range(s.shape[1]):
            d_s[j, n] = factor * d_v[j, n] + along * (shrink * s[j, n])


@inlined
def _back_through_couplings(
    problem: Problem, scratch: Scratch, d_s: Vectors, d: Gradients, t: int, i: int
) -> None:
    """With dc(j) = û(j) · ds(j), the softmax gives db(j) = c(j) (dc(j) − Σ c dc)."""
    u_hat, b, c = vectors(scratch.u_hat), vectors(scratch.b), vectors(scratch.c)
    lengths, d_b, mean = vectors(scratch.lengths), vectors(d.agreements)[t, i], spread(0)
    for j in range(len(c)):
        d_b[j] = _inner(u_hat[j], d_s[j])
        mean += c[j] * d_b[j]
    for j in range(len(c)):
        vectors(d.couplings)[t, i, j] = c[j]
        d_b[j] = c[j] * (d_b[j] - mean)
        if problem.sharpness:
            vectors(d.stretches)[t, i, j] = (0.0 - d_b[j]) * b[j] / (lengths[j] * lengths[j])
            d_b[j] = d_b[j] * problem.sharpness / lengths[j]


@inlined
def _gradient_of_predictions(
    problem: Problem, scratch: Scratch, d_s: Vectors, d: Gradients, i: int
) -> None:
    """dû(j|i) = Σ c ds + db seen, over the iterations. For cosines, û's length adds a term."""
    u_hat, d_u_hat, seen = vectors(scratch.u_hat), vectors(d.u_hat), vectors(scratch.seen)
    even = spread(1 / (len(u_hat) + problem.leak))
    if problem.sharpness:
        _predict(problem.w, vectors(scratch.u), i, u_hat, False)
    for j in range(u_hat.shape[0]):
        for n in range(u_hat.shape[1]):
            d_u_hat[j, n] = even * d_s[0, j, n]
        for t in range(len(d_s) - 1):
            c, d_b = vectors(d.couplings)[t, i, j], vectors(d.agreements)[t, i, j]
            for n in range(u_hat.shape[1]):
                d_u_hat[j, n] = d_u_hat[j, n] + c * d_s[t + 1, j, n] + d_b * seen[t + 1, j, n]
    for t in range(len(d_s) - 1 if problem.sharpness else 0):
        _add_weighted(d_u_hat, vectors(d.stretches)[t, i], u_hat)


@inlined
def _back_through_predictions(w: np.ndarray, scratch: Scratch, d: Gradients, i: int) -> None:
    """dW(ij) += dû(j|i) u(i)ᵀ over the lanes, and du(i) = Σ W(ij)ᵀ dû(j|i) in the place of u(i)."""
    d_u_hat, listed, tile = vectors(d.u_hat), vectors(d.u_hat_listed), vectors(scratch.tile)
    own, chunks, nothing = min(i, w.shape[1] - 1), w.shape[3], spread(0)
    for block in range(len(listed) // LANES):
        transpose(listed[block * LANES :], tile)  # Now each vector is of one sample.
        for chunk in range(chunks):
            d_w, u = vectors(d.w)[own, chunk, block], scratch.u[(i * chunks + chunk) * CHUNK :]
            totals = _chunk(d_w)
            for lane in range(LANES):
                totals = _add_multiples(totals, _chunk(u[:, lane]), tile[lane])
            _store(d_w, totals)
    for chunk in range(chunks):
        totals = (nothing, nothing, nothing, nothing, nothing, nothing, nothing, nothing)
        for j in range(d_u_hat.shape[0]):
            for n in range(d_u_hat.shape[1]):
                totals = _add_multiples(totals, _chunk(w[j, own, n, chunk]), d_u_hat[j, n])
        _store(vectors(scratch.u)[(i * chunks + chunk) * CHUNK :], totals)


@inlined
def _scatter(problem: Problem, group: int, scratch: Scratch, d: Gradients) -> None:
    """Add each lane's du, which `scratch.u` now holds, to the places that its window covers."""
    d_capsules, tile, d_u = vectors(d.capsules), vectors(scratch.tile), vectors(scratch.u)
    size = problem.types * problem.w.shape[3] * CHUNK
    for tap in range(problem.windows.shape[1]):
        for block in range(d_capsules.shape[1]):
            transpose(d_u[tap * size + block * LANES :], tile)
            for lane in range(LANES):
                place = problem.windows[group, tap, lane]
                if place > 0:
                    d_capsules[place - d.first_place, block] += tile[lane]


# Sums of products. A chunk is a tuple, so that the compiler keeps it in registers.


@inlined
def _inner(x: Vectors, y: Vectors) -> Vector:
    total = spread(0)
    for n in range(len(x)):
        total += x[n] * y[n]
    return total


@inlined
def _chunk(x: Any) -> Any:
    return x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7]


@inlined
def _store(x: Vectors, chunk: Any) -> None:
    x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7] = chunk


@inlined
def _dot(w: Any, x: Any) -> Vector:
    first = w[0] * x[0] + w[1] * x[1] + w[2] * x[2] + w[3] * x[3]
    return first + w[4] * x[4] + w[5] * x[5] + w[6] * x[6] + w[7] * x[7]


@inlined
def _add_multiples(t: Any, w: Any, x: Vector) -> Any:
    first = (t[0] + w[0] * x, t[1] + w[1] * x, t[2] + w[2] * x, t[3] + w[3] * x)
    return (*first, t[4] + w[4] * x, t[5] + w[5] * x, t[6] + w[6] * x, t[7] + w[7] * x)
