"""A pass of routing, forward and backward, without ever storing the predictions û.

The pass is `Terms` of `ops/fast/predictions.py`: logits, their softmax, and the sum that it weighs.
Every router is made of it. It forms one input's û(·|i), uses it while it is in the fastest cache,
and forgets it. Forming û again costs less than fetching it.

Dynamic and cosine routing only squash between their passes. The kernel can do that too, and then
takes all their passes in one call, with one backward pass through the matrices.

Each lane of a vector holds one sample, or one window of a `ConvCapsule`, so the code reads as if
it routed one sample. t is the pass, i the input, j the parent, n a parent's dimension and k an
input's.
"""

from typing import NamedTuple

import numpy as np

from keras_capsnet.ops.fast.kernel.lanes import (
    Vector,
    Vectors,
    exp,
    inlined,
    inner,
    maximum,
    spread,
    sqrt,
    vectors,
)
from keras_capsnet.ops.fast.kernel.matrices import back_through_predictions, predict
from keras_capsnet.ops.fast.kernel.squashing import add_squashed, back_through_squash
from keras_capsnet.ops.fast.kernel.windows import (
    add_rows,
    gather,
    is_empty,
    read_rows,
    scatter,
    write_rows,
)


class Problem(NamedTuple):
    """What to route. Places and windows are counted from 1, and 0 stands for none."""

    #: The input capsules at each place, as (places, blocks, LANES).
    capsules: np.ndarray
    #: The place under each tap of each lane's window, as (groups, taps, LANES).
    places: np.ndarray
    #: Each lane's window, as (groups, LANES).
    windows: np.ndarray
    #: The matrices, as (j, i or 1, n, chunk, CHUNK). One more n is the gate.
    w: np.ndarray
    #: Added to each sum, as (j, n).
    bias: np.ndarray
    #: These four are empty if the pass has no such term.
    query: np.ndarray  # (windows, j·n)
    prior: np.ndarray  # (windows, j)
    offsets: np.ndarray  # (j, i or 1)
    presence: np.ndarray  # (places, types)
    #: The number of capsules at one place.
    types: int
    #: 1 if there is a parent "none of the above", and else 0.
    leak: float
    unit_keys: bool
    unit_values: bool
    #: Whether the first pass has no terms, and so adds up all predictions evenly.
    starts_evenly: bool
    #: One of `squashing.KINDS`. Each pass adds its parents, times `sharpness`, to the next query.
    squash: int
    sharpness: float


class Scratch(NamedTuple):
    """One thread's working memory. Each array but the first has a last axis of `LANES`."""

    inputs: np.ndarray  # (i,): those that are not padding in every lane
    tile: np.ndarray  # (LANES,)
    u: np.ndarray  # (i·k,), and room for one more tile
    presence: np.ndarray  # (i,)
    query: np.ndarray  # (t, j, n)
    prior: np.ndarray  # (j,)
    v: np.ndarray  # (j, n)
    mass: np.ndarray  # (j,)
    #: One input's predictions, 1 / their lengths, their agreement with the query, and couplings.
    u_hat: np.ndarray  # (j, n)
    shrink: np.ndarray  # (j,)
    agreement: np.ndarray  # (j,)
    c: np.ndarray  # (j,)


class Gradients(NamedTuple):
    """The gradients of a `Problem`'s arrays, or one thread's share of them."""

    #: These two begin at `first_place`.
    capsules: np.ndarray
    presence: np.ndarray
    first_place: int
    w: np.ndarray  # (i, chunk, blocks of j·n, CHUNK, LANES)
    bias: np.ndarray  # (j, n, LANES)
    offsets: np.ndarray  # (j, i, LANES)
    query: np.ndarray
    prior: np.ndarray


class Slopes(NamedTuple):
    """One thread's working memory for gradients. Each array is that of its name in `Scratch`."""

    presence: np.ndarray
    query: np.ndarray  # (j, n): the sum over the passes
    prior: np.ndarray
    v: np.ndarray
    mass: np.ndarray
    s: np.ndarray  # (t, j, n)
    #: That of û twice: as (j, n), and as one list that is filled up to whole tiles.
    u_hat: np.ndarray
    u_hat_listed: np.ndarray
    #: As (t, i, j): the multiples of ds, of the query and of û that a pass adds to dû.
    by_sum: np.ndarray
    by_query: np.ndarray
    by_itself: np.ndarray


def forward(
    problem: Problem, scratch: Scratch, sums: np.ndarray, parents: np.ndarray, masses: np.ndarray
) -> None:
    """Fill `parents` (windows, j·n), `masses`, and each pass's s in `sums` (groups, t, j, n)."""
    u, u_hat, v = vectors(scratch.u), vectors(scratch.u_hat), vectors(scratch.v)
    query = vectors(scratch.query)
    passes = sums.shape[1]
    for group in range(len(problem.windows)):
        inputs = scratch.inputs[: _read(problem, group, scratch)]
        scratch.mass.fill(0)
        for t in range(passes):
            s = vectors(sums)[group, t]
            share = 1.0
            sums[group, t].fill(0)
            if t == 0 and problem.starts_evenly:
                share = 1 / (len(s) + problem.leak)
                for i in inputs:
                    predict(problem.w, u, i, s, True)
            else:
                for i in inputs:
                    predict(problem.w, u, i, u_hat, False)
                    _couple(problem, scratch, query[t])
                    _add_votes(problem, scratch, i, s)
            for j, n in np.ndindex(s.shape):
                s[j, n] = s[j, n] * share + problem.bias[j, n]
            if t + 1 < passes:
                add_squashed(problem.squash, query[t], problem.sharpness, s, query[t + 1])
            else:
                scratch.v.fill(0)
                add_squashed(problem.squash, v, 1.0, s, v)
        write_rows(scratch.v, problem.windows[group], parents)
        write_rows(scratch.mass, problem.windows[group], masses)


def backward(
    problem: Problem,
    scratch: Scratch,
    sums: np.ndarray,
    d_parents: np.ndarray,
    d_masses: np.ndarray,
    d: Slopes,
    found: Gradients,
) -> None:
    """Fill `found`, given the gradients of the parents and masses. The last pass comes first."""
    u, u_hat, query = vectors(scratch.u), vectors(scratch.u_hat), vectors(scratch.query)
    d_s = vectors(d.s)
    d_bias = vectors(found.bias)
    last = sums.shape[1] - 1
    found.w.fill(0)
    for group in range(len(problem.windows)):
        inputs = scratch.inputs[: _read(problem, group, scratch)]
        s = vectors(sums)[group]
        read_rows(d_parents, problem.windows[group], d.v)
        read_rows(d_masses, problem.windows[group], d.mass)
        d.query.fill(0)
        d.prior.fill(0)
        for t in range(last):
            add_squashed(problem.squash, query[t], problem.sharpness, s[t], query[t + 1])

        for t in range(last, -1, -1):
            d_v, factor = (d.v, 1.0) if t == last else (d.query, problem.sharpness)
            back_through_squash(problem.squash, s[t], factor, vectors(d_v), d_s[t])
            for j, n in np.ndindex(d_bias.shape):
                d_bias[j, n] += d_s[t, j, n]
            has_terms = t > 0 or not problem.starts_evenly
            for i in inputs:
                if has_terms or problem.unit_keys:
                    predict(problem.w, u, i, u_hat, False)
                if has_terms:
                    _couple(problem, scratch, query[t])
                    _back_through_pass(problem, scratch, d, found, t, i)
                if t == 0:  # All passes have now had their say.
                    _gradient_of_predictions(problem, scratch, d, i)
                    back_through_predictions(
                        problem.w, scratch.u, i, d.u_hat, d.u_hat_listed, scratch.tile, found.w
                    )
        _write_gradients(problem, group, scratch, d, found)


# The steps of the forward pass.


@inlined
def _read(problem: Problem, group: int, scratch: Scratch) -> int:
    """Read a group's windows, one to a lane. List and count the inputs that any of them has."""
    types = problem.types
    count = 0
    size = types * problem.w.shape[3] * problem.w.shape[4]
    for tap in range(problem.places.shape[1]):
        places = problem.places[group, tap]
        if is_empty(places):
            continue
        gather(problem.capsules, places, scratch.tile, scratch.u[tap * size :])
        read_rows(problem.presence, places, scratch.presence[tap * types :])
        for i in range(tap * types, (tap + 1) * types):
            scratch.inputs[count] = i
            count += 1
    read_rows(problem.query, problem.windows[group], scratch.query)
    read_rows(problem.prior, problem.windows[group], scratch.prior)
    return count


@inlined
def _couple(problem: Problem, scratch: Scratch, query: Vectors) -> None:
    """c = softmax(key · query + prior + gate), where the key is û or its direction."""
    u_hat, shrink, c = vectors(scratch.u_hat), vectors(scratch.shrink), vectors(scratch.c)
    agreement = vectors(scratch.agreement)
    prior = vectors(scratch.prior)
    dim = query.shape[1]
    if problem.unit_keys or problem.unit_values:
        for j in range(len(c)):
            shrink[j] = 1 / (sqrt(inner(u_hat[j, :dim], u_hat[j]) + 1e-36) + 1e-9)
    peak = spread(0.0 if problem.leak else -np.inf)
    for j in range(len(c)):
        product = inner(query[j], u_hat[j])
        agreement[j] = product * shrink[j] if problem.unit_keys else product
        logit = agreement[j] + prior[j]
        c[j] = logit + u_hat[j, dim] if u_hat.shape[1] > dim else logit
        peak = maximum(peak, c[j])
    total = exp(0.0 - peak) if problem.leak else spread(0)
    for j in range(len(c)):
        c[j] = exp(c[j] - peak)
        total += c[j]
    share = 1 / total
    for j in range(len(c)):
        c[j] = c[j] * share


@inlined
def _with_offset(problem: Problem, c: Vector, j: int, i: int) -> Vector:
    columns = problem.offsets.shape[1]
    return c + problem.offsets[j, min(i, columns - 1)] if columns else c


@inlined
def _add_votes(problem: Problem, scratch: Scratch, i: int, s: Vectors) -> None:
    """s(j) += r(j) value(j) and mass(j) += r(j), with r = presence · (c + offset)."""
    u_hat, shrink, c = vectors(scratch.u_hat), vectors(scratch.shrink), vectors(scratch.c)
    mass = vectors(scratch.mass)
    presence = vectors(scratch.presence)[i]
    for j in range(len(c)):
        r = presence * _with_offset(problem, c[j], j, i)
        mass[j] += r
        weight = r * shrink[j] if problem.unit_values else r
        for n in range(s.shape[1]):
            s[j, n] += weight * u_hat[j, n]


# Their gradients.


@inlined
def _back_through_pass(
    problem: Problem, scratch: Scratch, d: Slopes, found: Gradients, t: int, i: int
) -> None:
    """With dr = value · ds + dmass, the softmax gives the logits db = c (dc − Σ c dc)."""
    u_hat, shrink, c = vectors(scratch.u_hat), vectors(scratch.shrink), vectors(scratch.c)
    presence = vectors(scratch.presence)[i]
    d_s = vectors(d.s)[t]
    d_query = vectors(d.query)
    by_sum, by_query = vectors(d.by_sum)[t, i], vectors(d.by_query)[t, i]
    by_itself, d_offsets = vectors(d.by_itself), vectors(found.offsets)
    d_c = by_query  # Each is read before its place is needed.
    mean = d_presence = spread(0)
    for j in range(len(c)):
        coupling = _with_offset(problem, c[j], j, i)
        along = inner(d_s[j], u_hat[j])
        by_sum[j] = presence * coupling
        if problem.unit_values:
            along, by_sum[j] = along * shrink[j], by_sum[j] * shrink[j]
            by_itself[t, i, j] = (0.0 - by_sum[j]) * along * shrink[j]
        elif problem.unit_keys:
            by_itself[t, i, j] = spread(0)
        d_r = along + vectors(d.mass)[j]
        d_presence += coupling * d_r
        d_c[j] = presence * d_r
        mean += c[j] * d_c[j]
        if d_offsets.shape[1]:
            d_offsets[j, min(i, d_offsets.shape[1] - 1)] += d_c[j]
    vectors(d.presence)[i] = d_presence

    for j in range(len(c)):
        d_b = c[j] * (d_c[j] - mean)
        vectors(d.prior)[j] += d_b
        if u_hat.shape[1] > d_s.shape[1]:
            vectors(d.u_hat)[j, d_s.shape[1]] = d_b
        if problem.unit_keys:
            d_b = d_b * shrink[j]
            by_itself[t, i, j] += (0.0 - d_b) * vectors(scratch.agreement)[j] * shrink[j]
        by_query[j] = d_b
        for n in range(d_s.shape[1]):
            d_query[j, n] += d_b * u_hat[j, n]


@inlined
def _gradient_of_predictions(problem: Problem, scratch: Scratch, d: Slopes, i: int) -> None:
    """Add up dû(j|i) over the passes."""
    u_hat, d_u_hat = vectors(scratch.u_hat), vectors(d.u_hat)
    d_s, query = vectors(d.s), vectors(scratch.query)
    passes, parents, dim = d_s.shape
    even = spread(1 / (parents + problem.leak) if problem.starts_evenly else 0)
    for j in range(parents):
        for n in range(dim):
            d_u_hat[j, n] = even * d_s[0, j, n]
        stretch = spread(0)
        for t in range(1 if problem.starts_evenly else 0, passes):
            by_sum, by_query = vectors(d.by_sum)[t, i, j], vectors(d.by_query)[t, i, j]
            for n in range(dim):
                d_u_hat[j, n] = d_u_hat[j, n] + by_sum * d_s[t, j, n] + by_query * query[t, j, n]
            if len(d.by_itself):
                stretch += vectors(d.by_itself)[t, i, j]
        for n in range(dim if len(d.by_itself) else 0):
            d_u_hat[j, n] += stretch * u_hat[j, n]


@inlined
def _write_gradients(
    problem: Problem, group: int, scratch: Scratch, d: Slopes, found: Gradients
) -> None:
    """Hand each lane's gradients to its window and its places. `scratch.u` now holds du."""
    types = problem.types
    size = types * problem.w.shape[3] * problem.w.shape[4]
    for tap in range(problem.places.shape[1]):
        places = problem.places[group, tap]
        if not is_empty(places):
            first = found.first_place
            scatter(scratch.u[tap * size :], scratch.tile, places, first, found.capsules)
            add_rows(d.presence[tap * types :], places, first, found.presence)
    write_rows(d.query, problem.windows[group], found.query)
    write_rows(d.prior, problem.windows[group], found.prior)
