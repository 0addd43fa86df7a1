"""Running a kernel on all cores, in working memory that is kept from call to call."""

import math
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from keras_capsnet.ops.fast.kernel.compiling import compiled
from keras_capsnet.ops.fast.kernel.lanes import empty

# No more working memory than this many numbers is kept after a call.
_MOST_KEPT = 2**25

# Results that are no longer used, by size. Past this many numbers in all, they are let go.
_spare: dict[int, list[np.ndarray]] = {}
_MOST_SPARE = 2**27


class Workspace:
    """Hands out arrays from one block. Memory that is fresh from the system is slow to touch."""

    def __init__(self) -> None:
        self.block = empty(0)
        self.used = 0
        self.lock = threading.Lock()

    def empty(self, *shape: int) -> np.ndarray:
        start = self.used
        size = math.prod(shape)
        self.used += size + -size % 16  # The next begins on a cache line too.
        fits = self.used <= len(self.block)
        return self.block[start : start + size].reshape(shape) if fits else empty(*shape)

    def zeros(self, *shape: int) -> np.ndarray:
        array = self.empty(*shape)
        array.fill(0)
        return array


@contextmanager
def workspace() -> Iterator[Workspace]:
    """Lend out the process's workspace. Calls take turns, since each of them uses all cores."""
    space, _ = _shared(os.getpid())
    with space.lock:
        space.used = 0
        yield space
        if len(space.block) < space.used <= _MOST_KEPT:
            space.block = empty(space.used)


def recycled(*shape: int) -> np.ndarray:
    """Return room for a large result. Once nothing uses it, it serves a later one of its size."""
    size = math.prod(shape)
    try:
        block = _spare.get(size, []).pop()
    except IndexError:
        block = empty(size)
    array = np.frombuffer(block.data, "float32")  # Its views keep this array alive.
    weakref.finalize(array, _keep, block).atexit = False
    return array.reshape(shape)


def _keep(block: np.ndarray) -> None:
    kept = sum(size * len(blocks) for size, blocks in list(_spare.items()))
    if kept + block.size > _MOST_SPARE:
        _spare.clear()
    if block.size <= _MOST_SPARE:
        _spare.setdefault(block.size, []).append(block)


def shares(size: int, count: int) -> list[slice]:
    """Cut `size` things into `count` runs."""
    return [slice(size * n // count, size * (n + 1) // count) for n in range(count)]


def in_parallel(function: Callable[..., None], calls: Sequence[tuple[Any, ...]]) -> None:
    """Compile `function`, and call it with each tuple of arguments in a thread of its own."""
    kernel = compiled(function, *calls[0])
    _, pool = _shared(os.getpid())
    others = []
    try:
        for arguments in calls[1:]:
            try:
                others.append(pool.submit(kernel, *arguments))
            except RuntimeError:  # A pool takes no more work once the main thread has ended.
                kernel(*arguments)
        kernel(*calls[0])
    finally:  # Even after Ctrl-C, none may go on writing into the workspace.
        for other in others:
            other.result()


@cache
def _shared(process: int) -> tuple[Workspace, ThreadPoolExecutor]:
    """A forked process does not get its parent's threads, and so needs its own."""
    return Workspace(), ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="capsules")
