"""The routing kernel on NumPy arrays: laying them out, and sharing the windows among threads.

The shares depend only on the number of threads, and are added in order. So the same call always
gives the same bits.
"""

from dataclasses import dataclass

import numpy as np

from keras_capsnet.ops.fast.kernel import routing
from keras_capsnet.ops.fast.kernel.lanes import LANES, empty
from keras_capsnet.ops.fast.kernel.routing import CHUNK, Gradients, Problem, Scratch
from keras_capsnet.ops.fast.kernel.threads import Workspace, in_parallel, shares, workspace

# Waking a thread takes about as long as this many multiply-adds of vectors.
_WORK_OF_A_THREAD = 100_000


@dataclass(frozen=True)
class Kernel:
    """Routes `capsules` (places, types, d) through matrices `w` (j, i or 1, D, d) and a `bias`.

    `windows` is (count, taps): the place under each tap, counted from 1, or 0 for padding.
    """

    iterations: int
    leaky: bool
    #: The cosine router's, or 0 for the dynamic one.
    sharpness: float
    threads: int

    def forward(
        self, capsules: np.ndarray, windows: np.ndarray, w: np.ndarray, bias: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the parents as (count, j, D), and the sums that `backward` needs."""
        with workspace() as space:
            problem = self._laid_out(space, capsules, windows, w, bias)
            sums = empty(len(problem.windows), self.iterations, *bias.shape, LANES)
            parents = space.empty(len(problem.windows), *bias.shape, LANES)
            calls = [
                (part, self._scratch(space, part), sums[own], parents[own])
                for part, own in self._parts(problem)
            ]
            in_parallel(routing.forward, calls)
            listed = empty(len(parents), LANES, *bias.shape)
            listed[:] = np.moveaxis(parents, -1, 1)
        return listed.reshape(-1, *bias.shape)[: len(windows)], sums

    def backward(
        self,
        capsules: np.ndarray,
        windows: np.ndarray,
        w: np.ndarray,
        bias: np.ndarray,
        d_parents: np.ndarray,
        sums: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the gradients of `capsules`, of `w` and of `bias`."""
        with workspace() as space:
            problem = self._laid_out(space, capsules, windows, w, bias)
            parts, chunks, blocks = self._parts(problem), problem.w.shape[3], -(-bias.size // LANES)
            sums, d_sums, d_parents = _plain(sums), space.empty(*sums.shape), _in_groups(d_parents)
            d_ws = space.empty(len(parts), w.shape[1], chunks, blocks, CHUNK, LANES)
            calls = []
            for (part, own), d_w in zip(parts, d_ws, strict=True):
                gradients = self._gradients(space, part, d_w, d_sums[own])
                calls.append(
                    (part, self._scratch(space, part), sums[own], d_parents[own], gradients)
                )
            in_parallel(routing.backward, calls)

            d_w, inputs = empty(*w.shape), shares(w.shape[1], len(parts))
            in_parallel(routing.collect, [(d_ws, own.start, own.stop, d_w) for own in inputs])
            (d_capsules := empty(*capsules.shape)).fill(0)
            for *_, share in calls:
                found = _capsules_in(share.capsules, *capsules.shape[1:])
                d_capsules[share.first_place - 1 :][: len(found)] += found
            return d_capsules, d_w, d_sums.sum(axis=(0, 1)).sum(axis=-1)

    def _laid_out(
        self,
        space: Workspace,
        capsules: np.ndarray,
        windows: np.ndarray,
        w: np.ndarray,
        bias: np.ndarray,
    ) -> Problem:
        """Fill the dimension up to whole chunks, and each place up to whole vectors, with zeros."""
        places, types, d = capsules.shape
        chunks = -(-d // CHUNK)
        padded = space.zeros(1 + places, -(-types * chunks * CHUNK // LANES), LANES)
        _capsules_in(padded[1:], types, d)[:] = capsules
        if d % CHUNK:
            w = np.pad(w, ((0, 0), (0, 0), (0, 0), (0, -d % CHUNK)))
        w = _plain(w).reshape(*w.shape[:3], chunks, CHUNK)
        settings = (types, float(self.leaky), float(self.sharpness))
        return Problem(padded, _in_groups(windows), w, _plain(bias), *settings)

    def _parts(self, problem: Problem) -> list[tuple[Problem, slice]]:
        """Return each thread's part of the problem, and which groups of windows that is."""
        groups, taps, _ = problem.windows.shape
        work = groups * taps * problem.types * problem.w[:, 0].size
        count = max(min(self.threads, groups, work // _WORK_OF_A_THREAD), 1)
        return [
            (problem._replace(windows=problem.windows[own]), own) for own in shares(groups, count)
        ]

    def _scratch(self, space: Workspace, part: Problem) -> Scratch:
        inputs, (parents, dim) = part.windows.shape[1] * part.types, part.bias.shape
        return Scratch(
            tile=space.empty(LANES, LANES),
            u=space.zeros(inputs * part.w.shape[3] * CHUNK + LANES, LANES),
            u_hat=space.empty(parents, dim, LANES),
            seen=space.zeros(self.iterations, parents, dim, LANES),
            b=space.empty(parents, LANES),
            lengths=space.empty(parents, LANES),
            c=space.empty(parents, LANES),
        )

    def _gradients(
        self, space: Workspace, part: Problem, d_w: np.ndarray, d_sums: np.ndarray
    ) -> Gradients:
        last = int(part.windows.max(initial=0))
        first = int(part.windows.min(initial=max(last, 1), where=part.windows > 0))
        listed = space.zeros(d_w.shape[2] * LANES, LANES)
        by_input = (part.windows.shape[1] * part.types, len(part.bias), LANES)
        return Gradients(
            capsules=space.zeros(last + 1 - first, *part.capsules.shape[1:]),
            first_place=first,
            w=d_w,
            s=d_sums,
            seen=space.empty(*part.bias.shape, LANES),
            u_hat=listed[: part.bias.size].reshape(*part.bias.shape, LANES),
            u_hat_listed=listed,
            couplings=space.empty(self.iterations - 1, *by_input),
            agreements=space.empty(self.iterations - 1, *by_input),
            stretches=space.empty(self.iterations - 1 if self.sharpness else 0, *by_input),
        )


def _capsules_in(padded: np.ndarray, types: int, d: int) -> np.ndarray:
    """View (places, blocks, LANES) as (places, types, d), without what fills it up."""
    size = d + -d % CHUNK
    rows = padded.reshape(len(padded), padded.shape[1] * LANES)[:, : types * size]
    return rows.reshape(len(padded), types, size)[:, :, :d]


def _plain(array: np.ndarray) -> np.ndarray:
    """Numba would compile again for an array that is writeable, or not contiguous."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def _in_groups(rows: np.ndarray) -> np.ndarray:
    """Turn (count, …) into (groups, …, LANES), filled up with zeros."""
    padded = np.zeros((-(-len(rows) // LANES), LANES, *rows.shape[1:]), rows.dtype)
    padded.reshape(-1, *rows.shape[1:])[: len(rows)] = rows
    return np.ascontiguousarray(np.moveaxis(padded, 1, -1))
