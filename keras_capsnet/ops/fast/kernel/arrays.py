"""The routing kernel on NumPy arrays: laying them out, and sharing the windows among threads.

The shares depend only on the number of threads, and are added in order. So the same call always
gives the same bits.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from keras_capsnet.ops.fast.kernel import matrices, routing, squashing
from keras_capsnet.ops.fast.kernel.lanes import LANES, empty
from keras_capsnet.ops.fast.kernel.matrices import CHUNK
from keras_capsnet.ops.fast.kernel.routing import Gradients, Problem, Scratch, Slopes
from keras_capsnet.ops.fast.kernel.threads import (
    Workspace,
    in_parallel,
    recycled,
    shares,
    workspace,
)

#: The arrays of a call, by name. It needs `capsules` (places, types, d), the matrices `w`
#: (j, i or 1, D, d) and a `bias` (j, D). A single pass may also have a `query` (windows, j, D), a
#: `prior` (windows, j), `offsets` (j, i or 1), a `presence` (places, types), and one more D in `w`
#: as its gate.
Operands = Mapping[str, np.ndarray]

# Waking a thread takes about as long as this many multiply-adds of vectors.
_WORK_OF_A_THREAD = 100_000

# Windows are sorted in runs of this many, so that each thread keeps to its own part of the input.
_SORTED_WINDOWS = 1024


@dataclass(frozen=True)
class Kernel:
    """Routes the capsules in each window. `Problem` explains the settings.

    `places` is (windows, taps): the place under each tap, counted from 1, or 0 for padding.
    """

    threads: int
    leaky: bool = False
    unit_keys: bool = False
    unit_values: bool = False
    passes: int = 1
    squash: int = squashing.NONE
    sharpness: float = 1.0

    def forward(self, places: np.ndarray, given: Operands) -> list[np.ndarray]:
        """Return the parents (windows, j, D), their masses, and the sums that `backward` needs."""
        with workspace() as space:
            problem = self._laid_out(space, places, given)
            count, dim = given["bias"].shape
            sums = recycled(len(problem.windows), self.passes, count, dim, LANES)
            parents = empty(len(places), count * dim)
            masses = empty(len(places), count if "presence" in given else 0)
            calls = [
                (part, self._scratch(space, part), sums[own], parents, masses)
                for part, own in self._parts(problem)
            ]
            in_parallel(routing.forward, calls)
        return [parents.reshape(-1, count, dim), masses, sums]

    def backward(
        self,
        places: np.ndarray,
        given: Operands,
        d_parents: np.ndarray,
        d_masses: np.ndarray,
        sums: np.ndarray,
    ) -> list[np.ndarray]:
        """Return the gradient of each array in `given`."""
        with workspace() as space:
            problem = self._laid_out(space, places, given)
            parts = self._parts(problem)
            count, inputs, dim, chunks, _ = problem.w.shape
            d_ws = space.empty(len(parts), inputs, chunks, -(-count * dim // LANES), CHUNK, LANES)
            d_query, d_prior = empty(*problem.query.shape), empty(*problem.prior.shape)
            upstream = (as_rows(d_parents), plain(d_masses))
            calls, found = [], []
            for (part, own), d_w in zip(parts, d_ws, strict=True):
                found.append(_gradients(space, part, d_w, d_query, d_prior))
                scratch = self._scratch(space, part)
                slopes = self._slopes(space, part)
                calls.append((part, scratch, plain(sums[own]), *upstream, slopes, found[-1]))
            in_parallel(routing.backward, calls)

            d_w = recycled(*problem.w.shape)
            runs = shares(inputs, len(parts))
            in_parallel(matrices.collect, [(d_ws, run.start, run.stop, d_w) for run in runs])
            totals = {
                "w": d_w.reshape(count, inputs, dim, -1)[..., : given["w"].shape[-1]],
                "query": d_query,
                "prior": d_prior,
                **_added_up(found, *given["capsules"].shape),
            }
            return [totals[name].reshape(array.shape) for name, array in given.items()]

    def _laid_out(self, space: Workspace, places: np.ndarray, given: Operands) -> Problem:
        """Fill the dimension up to whole chunks, and each place up to whole vectors, with zeros."""
        capsules, w, bias = given["capsules"], given["w"], given["bias"]
        count, types, d = capsules.shape
        chunks = -(-d // CHUNK)
        blocks = -(-types * chunks * CHUNK // LANES)
        if blocks * LANES > types * d:
            capsules = space.zeros(count, blocks, LANES)
            _capsules_in(capsules, types, d)[:] = given["capsules"]
        if d % CHUNK:
            w = np.pad(w, ((0, 0), (0, 0), (0, 0), (0, -d % CHUNK)))
        names = ("query", "prior", "offsets", "presence")
        terms = {name: as_rows(given.get(name, np.zeros((0, 0), "float32"))) for name in names}
        has_terms = not given.keys().isdisjoint(names) or w.shape[2] > bias.shape[1]
        order = _like_windows_together(places)
        return Problem(
            capsules=plain(capsules).reshape(count, blocks, LANES),
            places=_in_groups(places[order]),
            windows=_in_groups(order + 1),
            w=plain(w).reshape(*w.shape[:3], chunks, CHUNK),
            bias=plain(bias),
            types=types,
            leak=float(self.leaky),
            unit_keys=self.unit_keys,
            unit_values=self.unit_values,
            starts_evenly=not (has_terms or self.unit_values),
            squash=self.squash,
            sharpness=float(self.sharpness),
            **terms,
        )

    def _parts(self, problem: Problem) -> list[tuple[Problem, slice]]:
        """Return each thread's part of the problem, and which groups of windows that is."""
        groups, taps, _ = problem.places.shape
        work = groups * taps * problem.types * problem.w[:, 0].size
        count = max(min(self.threads, groups, work // _WORK_OF_A_THREAD), 1)
        return [
            (problem._replace(places=problem.places[own], windows=problem.windows[own]), own)
            for own in shares(groups, count)
        ]

    def _scratch(self, space: Workspace, part: Problem) -> Scratch:
        inputs = part.places.shape[1] * part.types
        parents, dim = part.bias.shape
        presence = space.empty(inputs, LANES)
        presence.fill(1)
        return Scratch(
            inputs=np.empty(inputs, "uint32"),
            tile=space.empty(LANES, LANES),
            u=space.zeros(inputs * part.w.shape[3] * CHUNK + LANES, LANES),
            presence=presence,
            query=space.zeros(self.passes, parents, dim, LANES),
            prior=space.zeros(parents, LANES),
            v=space.empty(parents, dim, LANES),
            mass=space.empty(parents, LANES),
            u_hat=space.empty(parents, part.w.shape[2], LANES),
            shrink=space.empty(parents, LANES),
            agreement=space.empty(parents, LANES),
            c=space.empty(parents, LANES),
        )

    def _slopes(self, space: Workspace, part: Problem) -> Slopes:
        inputs = part.places.shape[1] * part.types
        parents, dim = part.bias.shape
        rows = parents * part.w.shape[2]
        by_input = (inputs, parents, LANES)
        listed = space.zeros(rows + -rows % LANES, LANES)
        has_lengths = self.unit_keys or self.unit_values
        return Slopes(
            presence=space.empty(inputs, LANES),
            query=space.empty(parents, dim, LANES),
            prior=space.empty(parents, LANES),
            v=space.empty(parents, dim, LANES),
            mass=space.zeros(parents, LANES),
            s=space.empty(self.passes, parents, dim, LANES),
            u_hat=listed[:rows].reshape(parents, -1, LANES),
            u_hat_listed=listed,
            by_sum=space.empty(self.passes, *by_input),
            by_query=space.empty(self.passes, *by_input),
            by_itself=space.empty(self.passes if has_lengths else 0, *by_input),
        )


def _gradients(
    space: Workspace, part: Problem, d_w: np.ndarray, d_query: np.ndarray, d_prior: np.ndarray
) -> Gradients:
    """Return room for one thread's gradients, which cover only the places of its windows."""
    last = int(part.places.max(initial=0))
    first = int(part.places.min(initial=max(last, 1), where=part.places > 0))
    return Gradients(
        capsules=space.zeros(last + 1 - first, *part.capsules.shape[1:]),
        presence=space.zeros(last + 1 - first, part.presence.shape[1]),
        first_place=first,
        w=d_w,
        bias=space.zeros(*part.bias.shape, LANES),
        offsets=space.zeros(*part.offsets.shape, LANES),
        query=d_query,
        prior=d_prior,
    )


def _added_up(found: list[Gradients], places: int, types: int, d: int) -> dict[str, np.ndarray]:
    """Return the small gradients and those of the places, from the threads' shares of them."""
    capsules = recycled(places, types, d)
    presence = empty(places, found[0].presence.shape[1])
    capsules.fill(0)
    presence.fill(0)
    for share in found:
        own = slice(share.first_place - 1, share.first_place - 1 + len(share.capsules))
        capsules[own] += _capsules_in(share.capsules, types, d)
        presence[own] += share.presence
    return {
        "capsules": capsules,
        "presence": presence,
        "bias": np.sum([share.bias for share in found], axis=(0, -1)),
        "offsets": np.sum([share.offsets for share in found], axis=(0, -1)),
    }


def _like_windows_together(places: np.ndarray) -> np.ndarray:
    """Return an order of the windows. The kernel skips a tap that is padding in all its lanes.

    In a `ConvCapsuleTranspose` most taps are, but neighbouring windows use different ones.
    """
    order = np.arange(len(places))
    is_used = places > 0
    if np.count_nonzero(is_used) >= 0.6 * places.size:
        return order
    return np.lexsort([*np.packbits(is_used, axis=1).T, order // _SORTED_WINDOWS])


def _capsules_in(padded: np.ndarray, types: int, d: int) -> np.ndarray:
    """View (places, blocks, LANES) as (places, types, d), without what fills it up."""
    size = d + -d % CHUNK
    rows = padded.reshape(len(padded), padded.shape[1] * LANES)[:, : types * size]
    return rows.reshape(len(padded), types, size)[:, :, :d]


def plain(array: np.ndarray) -> np.ndarray:
    """Numba would compile again for an array that is writeable, or not contiguous."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def as_rows(array: np.ndarray) -> np.ndarray:
    return plain(array).reshape(len(array), np.prod(array.shape[1:]))


def _in_groups(rows: np.ndarray) -> np.ndarray:
    """Turn (count, …) into (groups, …, LANES), filled up with zeros."""
    padded = np.zeros((-(-len(rows) // LANES), LANES, *rows.shape[1:]), "int32")
    padded.reshape(-1, *rows.shape[1:])[: len(rows)] = rows
    return np.ascontiguousarray(np.moveaxis(padded, 1, -1))
