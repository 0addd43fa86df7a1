"""Measure how the peak memory of `train`, `inspect` and a layer grows. Linux only.

    python benchmarks/memory.py steps             the paper's network, 1 and 10 epochs
    python benchmarks/memory.py photos FOLDER     folders of 4,000 and 40,000 photos
    python benchmarks/memory.py backbone FOLDER   400 and 4,000 photos under ResNet-18
    python benchmarks/memory.py inspect FOLDER    `inspect` on 4,000 and 40,000 photos
    python benchmarks/memory.py recordings        100 and 1,000 long signals, cut into windows
    python benchmarks/memory.py layer             `ConvCapsule` and the textbook's, on two grids

The large folders are made of links to the photos in FOLDER's class folders.
"""

import os
import resource
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import contestants
import numpy as np
from commands import COMMAND, link_photos
from race import Entry, Track

PHOTOS = {
    # A small model, so that the data's share of the memory shows.
    "photos": ((4_000, 40_000), "--epochs 1 --conv-filters 16 --primary-types 2 --no-decoder"),
    "backbone": ((400, 4_000), "--backbone hf://timm/resnet18.a1_in1k"),
    "inspect": ((4_000, 40_000), ""),
}


def training(run: Path, *flags: object) -> list[object]:
    return ["train", "--out", run, "--no-report", *flags]


def measure(title: str, arguments: list[object]) -> None:
    process = subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{title}: the command failed")
    print(f"{title}: {usage.ru_maxrss * 1024 / 1e9:.2f} GB")


def rise_of_peak(kind: str, side: int) -> contestants.Job:
    """Return a job that tells how many megabytes a layer's steps have added to the peak."""
    contestants.layer(kind, (2, 3, 3, 8, 8), 8, 8)  # Importing and compiling are not counted.
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    contestants.layer(kind, (32, side, side, 8, 8), 8, 8)
    rise = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    return lambda: rise


def measure_layers() -> None:
    for side in (12, 38):
        for kind in ("textbook", "dynamic"):
            with closing(Track()) as track:
                (rise,) = track.race([Entry(rise_of_peak, (kind, side))], rounds=1)
            print(f"{side}×{side}, {kind}: {rise:,.0f} MB")


def write_noise(target: Path, count: int) -> Path:
    for number in range(count):
        (folder := target / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{number}.npy", np.random.default_rng(number).random(102_400, "float32"))
    return target


def main(what: str, source: str = "") -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if what == "layer":
            measure_layers()
            return
        if what == "steps":
            for epochs in (1, 10):
                measure(f"{epochs} epochs", training(scratch / f"run{epochs}", "--epochs", epochs))
            return
        if what == "recordings":
            for count in (100, 1_000):
                data = write_noise(scratch / f"recordings{count}", count)
                short = ("--dataset", data, "--window", 1024, "--epochs", 1, "--epoch-steps", 50)
                measure(f"{count:,} recordings", training(scratch / f"run{count}", *short))
            return
        counts, flags = PHOTOS[what]
        for count in counts:
            data = link_photos(Path(source), scratch / f"photos{count}", count)
            train = training(scratch / f"run{count}", "--dataset", data, *flags.split())
            measure(f"{count:,} photos", ["inspect", data] if what == "inspect" else train)


if __name__ == "__main__":
    main(*sys.argv[1:])
