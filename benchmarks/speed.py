"""Time our layers and networks beside their peers. Leave the machine idle.

    python benchmarks/speed.py [--rounds 5] [layers] [paper] [compact] [memory] [compiling]

Each contestant has a process of its own, because oneDNN, the allocator and the instruction set are
chosen for a whole process. They take turns, so that a machine that speeds up or slows down does so
for all of them. Times are medians. `compact` needs PyTorch.
"""

import argparse
import math
import multiprocessing
import os
import statistics
import tempfile
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import contestants

# A batch, then the parents, their dimension and the stride. Every window is 3×3.
LAYERS = {
    "the paper's class capsules": ((128, 1152, 8), 10, 16),
    "those of `compact`": ((128, 108, 8), 10, 16),
    "12×12 of 8 types, to 8": ((32, 12, 12, 8, 8), 8, 8),
    "14×14 of 16 types, to 16, stride 2": ((32, 14, 14, 16, 8), 16, 16, 2),
    "6×6 of 32 types, to 32": ((32, 6, 6, 32, 8), 32, 8),
    "11×13 of 7 types of 6, to 9 of 7": ((31, 11, 13, 7, 6), 9, 7),
    "9×9 of 5 types of 10, to 6 of 13": ((30, 9, 9, 5, 10), 6, 13),
}

OFF = {"TF_ENABLE_ONEDNN_OPTS": "0"}
COMMAND_LINE = {"AS_THE_COMMAND_LINE": "1"}
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ""}


class Entry(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
    environment: Mapping[str, str] = {}


def serve(entry: Entry, connection: Connection) -> None:
    os.environ.update({"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "1"})
    os.environ.update(entry.environment)
    if entry.environment == COMMAND_LINE:
        from keras_capsnet_launcher import tune_for_speed

        tune_for_speed()
    result = entry.function(*entry.arguments)
    while connection.recv():
        connection.send(result() if callable(result) else result)


def start(entry: Entry) -> Connection:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    context.Process(target=serve, args=(entry, theirs), daemon=True).start()
    return ours


def ask(connection: Connection) -> Any:
    connection.send(True)
    return connection.recv()


def once(entry: Entry) -> float:
    result = ask(connection := start(entry))
    connection.send(False)
    return float(result)


def race(entries: list[Entry], rounds: int) -> list[float]:
    """Return each entry's median milliseconds. The first round warms up."""
    connections = list(map(start, entries))
    turns = [[ask(each) for each in connections] for _ in range(rounds + 1)][1:]
    for connection in connections:
        connection.send(False)
    return [1000 * statistics.median(sum(times, [])) for times in zip(*turns, strict=True)]


def layers(rounds: int) -> Iterator[list[str]]:
    yield ["forward and backward", "textbook", "stock ops", "kernel", "with AVX2", "to textbook"]
    for name, case in LAYERS.items():
        kinds = [("textbook", {})] * (len(case[0]) == 5) + [("stock", {}), ("kernel", {})]
        entries = [Entry(contestants.layer, (k, *case), e) for k, e in [*kinds, ("kernel", AVX2)]]
        *textbook, stock, kernel, narrow = race(entries, rounds)
        peer = [f"{textbook[0]:.0f} ms", f"{textbook[0] / kernel:.1f}×"] if textbook else ["", ""]
        yield [name, peer[0], *(f"{each:.1f} ms" for each in (stock, kernel, narrow)), peer[1]]


def paper(rounds: int) -> Iterator[list[str]]:
    rows = {
        "textbook, oneDNN off": ("textbook", OFF),
        "textbook, oneDNN on": ("textbook", {}),
        "the library, oneDNN off": ("mnist", OFF),
        "the library, oneDNN on": ("mnist", {}),
        "the command line's settings": ("mnist", COMMAND_LINE),
    }
    columns = []
    for method in ("fit", "predict"):
        entries = [Entry(contestants.network, (name, method), env) for name, env in rows.values()]
        times = race(entries, rounds)
        columns.append([f"{each:.0f} ms, {min(times[:2]) / each:.1f}×" for each in times])
    yield ["the paper's network", "training step", "`predict`"]
    yield from map(list, zip(rows, *columns, strict=True))


def compact(rounds: int) -> Iterator[list[str]]:
    yield ["a step of `compact`", "eager PyTorch", "the library", "the command line's settings"]
    for precision in ("float32", "mixed_bfloat16"):
        ours = [
            Entry(contestants.network, ("compact", "fit", precision), e) for e in ({}, COMMAND_LINE)
        ]
        peer, *times = race([Entry(contestants.compact_in_pytorch, (precision,)), *ours], rounds)
        yield [precision, f"{peer:.0f} ms", *(f"{t:.0f} ms, {peer / t:.2f}×" for t in times)]


def memory(rounds: int) -> Iterator[list[str]]:
    yield ["rise of peak memory", "input and output", "predictions", "stock ops", "kernel"]
    for side in (12, 38):
        case, windows = ((32, side, side, 8, 8), 8, 8), 32 * (side - 2) ** 2
        sizes = [4e-6 * (math.prod(case[0]) + windows * 64), 4e-6 * windows * 72 * 64]
        sizes += [once(Entry(contestants.peak_megabytes, (k, *case))) for k in ("stock", "kernel")]
        yield [f"{side}×{side} of 8 types, to 8", *(f"{size:,.0f} MB" for size in sizes)]


def compiling(rounds: int) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as cache:
        entry = Entry(contestants.seconds_to_start, (), {"NUMBA_CACHE_DIR": cache})
        yield ["the kernel's start", "the first time", "in later processes"]
        yield ["forward and backward", *(f"{once(entry):.1f} s" for _ in range(2))]


def main() -> None:
    tables = {table.__name__: table for table in (layers, paper, compact, memory, compiling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"by default all: {', '.join(tables)}")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    for name in options.tables or tables:
        for number, row in enumerate(tables[name](options.rounds)):
            print(f"| {' | '.join(row)} |" + f"\n{'|---' * len(row)}|" * (number == 0), flush=True)
        print()


if __name__ == "__main__":
    main()
