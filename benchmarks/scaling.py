"""Measure how the time and the peak memory of `train` and `inspect` grow. Linux only.

    python benchmarks/scaling.py steps             the paper's network, 1 and 10 epochs
    python benchmarks/scaling.py photos FOLDER     folders of 4,000 and 40,000 photos
    python benchmarks/scaling.py backbone FOLDER   400 and 4,000 photos under ResNet-18
    python benchmarks/scaling.py inspect FOLDER    `inspect` on 4,000 and 40,000 photos
    python benchmarks/scaling.py recordings        100 and 1,000 long signals, cut into windows

The large folders are made of links to the photos in FOLDER's class folders.
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

PHOTOS = {
    # A small model, so that the data's share of the memory shows.
    "photos": ((4_000, 40_000), "--epochs 1 --conv-filters 16 --primary-types 2 --no-decoder"),
    "backbone": ((400, 4_000), "--backbone hf://timm/resnet18.a1_in1k"),
    "inspect": ((4_000, 40_000), ""),
}


def training(run: Path, *flags: object) -> list[object]:
    return ["train", "--out", run, "--no-report", *flags]


def measure(title: str, arguments: list[object]) -> None:
    command = [sys.executable, "-m", "keras_capsnet_launcher", *arguments]
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{title}: the command failed")
    print(f"{title}: {time.perf_counter() - start:.0f} s, {usage.ru_maxrss * 1024 / 1e9:.2f} GB")


def link_photos(source: Path, target: Path, count: int) -> Path:
    photos = itertools.cycle(sorted(source.resolve().glob("*/*.jpg")))
    for number, photo in zip(range(count), photos, strict=False):
        (target / photo.parent.name).mkdir(parents=True, exist_ok=True)
        (target / photo.parent.name / f"{number}.jpg").symlink_to(photo)
    return target


def write_noise(target: Path, count: int) -> Path:
    for number in range(count):
        (folder := target / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{number}.npy", np.random.default_rng(number).random(102_400, "float32"))
    return target


def main(what: str, source: str = "") -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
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
