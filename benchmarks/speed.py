"""Time each feature through each interface, beside a peer or a limit. Leave the machine idle.

    python benchmarks/speed.py [--rounds 5] [--photos FOLDER] [TABLE...]

Times are medians. Where a peer runs in several ways, its fastest counts. The last table lists the
rows that are furthest behind their goals. `compact` and `gpu` need PyTorch, `exports` the extras
onnx and litert, and `commands` class folders of JPEG photos. `gpu` runs only if it is named, on the
back end that KERAS_BACKEND chooses.
"""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import commands
import contestants
import exports
import pytorch
from race import Entry, Track

OFF = {"TF_ENABLE_ONEDNN_OPTS": "0"}
AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ""}
PYTORCH = {"CONTESTANT": "pytorch"}  # A process of its own.

# A batch, then the parents, their dimension and the stride. Every window is 3×3.
GRIDS = {
    "12×12 of 8 types, to 8": ((32, 12, 12, 8, 8), 8, 8),
    "14×14 of 16 types, to 16 of 16, stride 2": ((32, 14, 14, 16, 8), 16, 16, 2),
    "6×6 of 32 types, to 32": ((32, 6, 6, 32, 8), 32, 8),
    "11×13 of 7 types of 6, to 9 of 7": ((31, 11, 13, 7, 6), 9, 7),
    "9×9 of 5 types of 10, to 6 of 13": ((30, 9, 9, 5, 10), 6, 13),
}
LISTS = {
    "the paper's class capsules": ((128, 1152, 8), 10, 16),
    "those of `compact`": ((128, 108, 8), 10, 16),
}

# Each kind of layer, and the multiple of dynamic routing's time that it may take.
ROUTERS = {"cosine": 1.5, "self": 1.5, "attention": 1.5, "em": 3, "exponential": 1.5, "own": 2}

# Side, channels, filters, kernel, stride.
CONVOLUTIONS = [(20, 256, 256, 9, 2), (24, 64, 96, 9, 2), (16, 64, 64, 3, 1), (28, 1, 256, 9, 1)]

# The segmenter's batches and patches, for the membranes and for the hippocampus.
PATCHES = {"image segmenter": (4, (128, 128, 1)), "volume segmenter": (2, (32, 48, 32, 1))}


class Row(NamedTuple):
    name: str
    ours: Entry
    peer_name: str
    peers: Sequence[Entry]
    #: The speed to reach, as a multiple of the peer's.
    goal: float = 2


def _against_textbook(name: str, prepare: Any, ours: str, *arguments: Any) -> Row:
    peers = [Entry(prepare, ("textbook", *arguments), setting) for setting in ({}, OFF)]
    return Row(name, Entry(prepare, (ours, *arguments)), "textbook", peers)


def paper(options: argparse.Namespace) -> Iterator[Row]:
    """The paper's network, from Python."""
    for batch in (8, 128):
        row = _against_textbook(f"a step of `fit`, {batch}", contestants.fit, "mnist", batch, 4)
        yield row._replace(goal=6 if batch == 128 else 2)
    yield row._replace(name="the same with oneDNN off", ours=row.ours._replace(environment=OFF))
    for count in (1, 512):
        yield _against_textbook(f"`predict`, {count}", contestants.predict, "mnist", count)
    for count in (1, 128):
        yield _against_textbook(f"a direct call, {count}", contestants.call, "mnist", count)


def compact(options: argparse.Namespace) -> Iterator[Row]:
    """A step of `fit` with the preset `compact`."""
    for precision in ("float32", "mixed_bfloat16"):
        for batch in (32, 128):
            ours = Entry(
                contestants.in_precision, (precision, contestants.fit, "compact", batch, 16)
            )
            peer = Entry(pytorch.step, ("compact", batch, precision), PYTORCH)
            yield Row(f"{precision}, {batch}", ours, "eager PyTorch", [peer])


def layers(options: argparse.Namespace) -> Iterator[Row]:
    """A layer's forward and backward pass."""
    for name, case in (LISTS | GRIDS).items():
        yield _against_textbook(name, contestants.layer, "dynamic", *case)


def routers(options: argparse.Namespace) -> Iterator[Row]:
    """The same with other routers."""
    for place, case in (
        ("grid", GRIDS["12×12 of 8 types, to 8"]),
        ("list", LISTS["those of `compact`"]),
    ):
        peer = Entry(contestants.layer, ("dynamic", *case))
        for kind, allowed in (ROUTERS | {"transposed": 2} if place == "grid" else ROUTERS).items():
            ours = Entry(contestants.layer, (kind, *case))
            yield Row(f"{kind}, on a {place}", ours, "dynamic", [peer], 1 / allowed)


def convolutions(options: argparse.Namespace) -> Iterator[Row]:
    """A convolution's forward and backward pass with `algorithm="auto"`."""
    for case in CONVOLUTIONS:
        for batch in (1, 64):
            ours, peer = (
                Entry(contestants.convolution, (x, batch, *case)) for x in ("auto", "direct")
            )
            name = "{0}×{0}×{1} to {2}, {3}×{3}, stride {4}".format(*case)
            yield Row(f"{name}, {batch}", ours, "direct", [peer], 1)


def avx2(options: argparse.Namespace) -> Iterator[Row]:
    """A step of each preset on 32 samples, with AVX2 only."""
    from keras_capsnet.recipe import PRESETS

    for name, case in (dict.fromkeys(PRESETS, (32,)) | PATCHES).items():
        ours, peer = (Entry(contestants.preset_step, (name, *case), x) for x in (AVX2, AVX2 | OFF))
        yield Row(name, ours, "oneDNN off", [peer], 1)


def exported(options: argparse.Namespace) -> Iterator[Row]:
    """A request to an export of the paper's network."""
    for format_name in exports.FORMATS:
        for count in (1, 128):
            name = f"{format_name}, {count}"
            row = _against_textbook(name, exports.request, "mnist", format_name, count)
            yield row if format_name == "SavedModel" else row._replace(peers=row.peers[:1])


def command_line(options: argparse.Namespace) -> Iterator[Row]:
    """Whole commands. None can be faster than importing Keras and decoding its files."""

    def limit(count: int) -> list[Entry]:
        return [Entry(commands.decoding, (options.photos, count))]

    for count in (1, 4_000):
        ours = Entry(commands.predicting, (options.photos, count))
        yield Row(f"`predict`, {count:,}", ours, "the limit", limit(count), 0.5)
    for count in (400, 40_000):
        ours = Entry(commands.on_photos, (options.photos, count, "inspect"))
        yield Row(f"`inspect`, {count:,}", ours, "the limit", limit(count), 0.5)


def gpu(options: argparse.Namespace) -> Iterator[Row]:
    """Steps on 128 digits and passes of a layer, in bfloat16."""

    def halved(*arguments: Any) -> Entry:
        sharing = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
        return Entry(contestants.in_precision, ("mixed_bfloat16", *arguments), sharing)

    for name in ("mnist", "compact"):
        ours = halved(contestants.fit, name, 128, options.gpu_steps)
        peer = Entry(pytorch.step, (name, 128, "mixed_bfloat16", True), PYTORCH)
        yield Row(f"`fit`, `{name}`", ours, "`torch.compile`", [peer])
    for name, case in list(GRIDS.items())[:2]:
        ours, peer = (halved(contestants.layer, kind, *case) for kind in ("dynamic", "textbook"))
        yield Row(name, ours, "textbook", [peer])


TABLES = {
    **{table.__name__: table for table in (paper, compact, layers, routers, convolutions, avx2)},
    **{"exports": exported, "commands": command_line, "gpu": gpu},
}


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 3 else f"{1000 * seconds:,.{int(seconds < 0.1)}f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(TABLES))
    parser.add_argument("--rounds", type=int, default=5, help="the turns of each contestant")
    parser.add_argument("--photos", type=Path, help="without it, `commands` is left out")
    parser.add_argument("--gpu-steps", type=int, default=512, help="in a turn of `fit` in `gpu`")
    options = parser.parse_args()
    usual = [name for name in TABLES if name != "gpu" and (name != "commands" or options.photos)]
    if unknown := set(options.tables) - {*usual, "gpu"}:
        parser.error(f"{unknown.pop()} is no table, or needs --photos")

    behind = []
    for name in options.tables or usual:
        print(f"{TABLES[name].__doc__}\n\n| {name} | ours | peer | speed |\n|---|---|---|---|")
        with closing(Track()) as track:
            for row in TABLES[name](options):
                ours, *peers = track.race([row.ours, *row.peers], options.rounds)
                speed, peer = min(peers) / ours, f"{row.peer_name}, {_duration(min(peers))}"
                print(f"| {row.name} | {_duration(ours)} | {peer} | {speed:.2f}× |", flush=True)
                behind.append(
                    (speed / row.goal, f"| {name}: {row.name} | {speed:.2f}× | {row.goal:.2f}× |")
                )
        print()
    print("| furthest behind | speed | goal |\n|---|---|---|")
    print(*(line for share, line in sorted(behind)[:10] if share < 1), sep="\n")


if __name__ == "__main__":
    main()
