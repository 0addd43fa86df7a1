"""Timing contestants side by side.

oneDNN, the instruction set and the back end are chosen for a whole process, so each environment
gets one. The contestants take turns, so that a machine that slows down does so for all of them.
"""

import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.pool import Pool
from typing import Any, NamedTuple

# A turn lasts at least this many seconds.
_TURN = 0.25

# Stock convolutions never return on some single images, with oneDNN on AVX2.
_PATIENCE = 900


class Entry(NamedTuple):
    """`prepare(*arguments)` returns the job. A job that returns a float has timed itself."""

    prepare: Callable[..., Callable[[], Any]]
    arguments: tuple[Any, ...] = ()
    environment: Mapping[str, str] = {}


class Track:
    """The processes of some races, and a folder for their temporary files."""

    def __init__(self) -> None:
        self._pools: dict[str, Pool] = {}
        self._scratch = tempfile.TemporaryDirectory()

    def race(self, entries: Sequence[Entry], rounds: int) -> list[float]:
        """Return each entry's median seconds."""
        times: list[list[float]] = [[] for _ in entries]
        for _ in range(rounds):
            for entry, kept in zip(entries, times, strict=True):
                kept += self._pool(entry).apply_async(_turn, (entry,)).get(_PATIENCE)
        return list(map(statistics.median, times))

    def close(self) -> None:
        for pool in self._pools.values():
            pool.terminate()
        self._scratch.cleanup()

    def _pool(self, entry: Entry) -> Pool:
        if (key := repr(entry.environment)) not in self._pools:
            context = multiprocessing.get_context("spawn")
            self._pools[key] = context.Pool(
                1, _set_up, ({**entry.environment, "TMPDIR": self._scratch.name},)
            )
        return self._pools[key]


_jobs: dict[str, Callable[[], Any]] = {}


def _set_up(environment: Mapping[str, str]) -> None:
    os.environ.update({"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "1", **environment})
    tempfile.tempdir = environment["TMPDIR"]


def _turn(entry: Entry) -> list[float]:
    if (key := repr(entry)) not in _jobs:
        _jobs[key] = entry.prepare(*entry.arguments)
    times: list[float] = []
    end = time.perf_counter() + _TURN
    while (start := time.perf_counter()) < end or not times:
        result = _jobs[key]()
        times.append(result if type(result) is float else time.perf_counter() - start)
    return times


def warmed_up(job: Callable[[], Any]) -> Callable[[], Any]:
    """Return `job`, after it has traced, compiled and allocated."""
    job()
    job()
    return job
