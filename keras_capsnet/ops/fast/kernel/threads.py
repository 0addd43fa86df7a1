"""The kernel on NumPy arrays: laying them out, and giving each thread a share of the windows.

The shares depend only on the number of threads, and are added in order. So the same call always
gives the same bits.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from keras_capsnet.ops.fast.kernel import routing
from keras_capsnet.ops.fast.kernel.compiling import compiled
from keras_capsnet.ops.fast.kernel.lanes import LANES, zeros
from keras_capsnet.ops.fast.kernel.routing import CHUNK, Gradients, Layer, Scratch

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
        layer = self._laid_out(capsules, windows, w, bias)
        sums = zeros(len(layer.windows), self.iterations, *bias.shape, LANES)
        parents = zeros(len(layer.windows), *bias.shape, LANES)
        calls = [(*self._share(layer, own), sums[own], parents[own]) for own in self._cuts(layer)]
        _in_parallel(routing.forward, calls)
        return np.moveaxis(parents, -1, 1).reshape(-1, *bias.shape)[: len(windows)], sums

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
        layer, d_sums = self._laid_out(capsules, windows, w, bias), zeros(*sums.shape)
        sums, d_parents = np.require(sums, requirements=["C", "W"]), _in_groups(d_parents)
        calls, shares = [], []
        for own in self._cuts(layer):
            part, scratch = self._share(layer, own)
            shares.append(self._gradients(part, d_sums[own]))
            calls.append((part, scratch, sums[own], d_parents[own], shares[-1]))
        _in_parallel(routing.backward, calls)

        d_capsules, d_w = zeros(*layer.capsules.shape), shares[0].w
        for share in shares:
            d_capsules[share.first_place :][: len(share.capsules)] += share.capsules
        for share in shares[1:]:
            d_w += share.w
        (_, types, d), (inputs, chunks, *_) = capsules.shape, d_w.shape
        d_capsules = d_capsules.reshape(len(d_capsules), -1)[1:, : types * chunks * CHUNK]
        d_w = d_w.swapaxes(2, 3).reshape(inputs, chunks * CHUNK, -1)[:, :d, : bias.size]
        return (
            d_capsules.reshape(len(capsules), types, chunks * CHUNK)[..., :d],
            d_w.reshape(inputs, d, *bias.shape).transpose(2, 0, 3, 1),
            d_sums.sum(axis=(0, 1)).sum(axis=-1),
        )

    def _laid_out(
        self, capsules: np.ndarray, windows: np.ndarray, w: np.ndarray, bias: np.ndarray
    ) -> Layer:
        """Fill the dimension up to whole chunks, and each place up to whole vectors, with zeros."""
        places, types, d = capsules.shape
        chunks = -(-d // CHUNK)
        size = types * chunks * CHUNK
        padded = zeros(1 + places, -(-size // LANES), LANES)
        padded.reshape(1 + places, -1)[1:, :size].reshape(places, types, chunks * CHUNK)[
            ..., :d
        ] = capsules
        if d % CHUNK:
            w = np.pad(w, ((0, 0), (0, 0), (0, 0), (0, -d % CHUNK)))
        w = np.array(w.reshape(*w.shape[:3], chunks, CHUNK).transpose(1, 3, 0, 2, 4), order="C")
        settings = (types, float(self.leaky), float(self.sharpness))
        return Layer(padded, _in_groups(windows), w, np.array(bias, order="C"), *settings)

    def _cuts(self, layer: Layer) -> list[slice]:
        groups, taps, _ = layer.windows.shape
        work = groups * taps * layer.types * layer.w[0].size
        count = max(min(self.threads, groups, work // _WORK_OF_A_THREAD), 1)
        return [slice(groups * n // count, groups * (n + 1) // count) for n in range(count)]

    def _share(self, layer: Layer, own: slice) -> tuple[Layer, Scratch]:
        size = layer.windows.shape[1] * layer.types * layer.w.shape[1] * CHUNK
        shapes = [(LANES,), (size + LANES,), layer.bias.shape, (self.iterations, *layer.bias.shape)]
        shapes += [(len(layer.bias),)] * 3
        scratch = Scratch(*(zeros(*shape, LANES) for shape in shapes))
        return layer._replace(windows=layer.windows[own]), scratch

    def _gradients(self, part: Layer, d_sums: np.ndarray) -> Gradients:
        last = int(part.windows.max(initial=0))
        first = int(part.windows.min(initial=last, where=part.windows > 0))
        parents, blocks = part.bias.shape, -(-part.bias.size // LANES)
        listed = zeros(blocks * LANES, LANES)
        by_input = (part.windows.shape[1] * part.types, parents[0], LANES)
        return Gradients(
            capsules=zeros(last + 1 - first, *part.capsules.shape[1:]),
            first_place=first,
            w=zeros(*part.w.shape[:2], blocks, CHUNK, LANES),
            s=d_sums,
            seen=zeros(*parents, LANES),
            u_hat=listed[: part.bias.size].reshape(*parents, LANES),
            u_hat_listed=listed,
            couplings=zeros(self.iterations - 1, *by_input),
            agreements=zeros(self.iterations - 1, *by_input),
            stretches=zeros(self.iterations - 1 if self.sharpness else 0, *by_input),
        )


def _in_groups(rows: np.ndarray) -> np.ndarray:
    """Turn (count, …) into (groups, …, LANES), filled up with zeros."""
    padded = np.zeros((-(-len(rows) // LANES), LANES, *rows.shape[1:]), rows.dtype)
    padded.reshape(-1, *rows.shape[1:])[: len(rows)] = rows
    return np.ascontiguousarray(np.moveaxis(padded, 1, -1))


def _in_parallel(function: Callable[..., None], calls: Sequence[tuple[Any, ...]]) -> None:
    kernel = compiled(function, *calls[0])
    others = [_pool(os.getpid()).submit(kernel, *arguments) for arguments in calls[1:]]
    kernel(*calls[0])
    for other in others:
        other.result()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked process does not get its parent's threads, and so needs a pool of its own."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="routing")
