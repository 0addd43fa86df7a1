"""Whole commands for `speed.py` to time, and the least that such a command must do."""

import itertools
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from contestants import Job
from PIL import Image

COMMAND = [sys.executable, "-m", "keras_capsnet_launcher"]


def link_photos(source: Path, target: Path, count: int) -> Path:
    """Fill class folders with links to those of `source`, again and again."""
    photos = itertools.cycle(sorted(source.resolve().glob("*/*.jpg")))
    for number, photo in zip(range(count), photos, strict=False):
        (target / photo.parent.name).mkdir(parents=True, exist_ok=True)
        (target / photo.parent.name / f"{number}.jpg").symlink_to(photo)
    return target


@cache
def _photos(source: Path, count: int) -> Path:
    return link_photos(source, Path(tempfile.mkdtemp()), count)


def _run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, capture_output=True, cwd=tempfile.mkdtemp())


def command(*arguments: object) -> Job:
    """A command, from its start to its end."""
    return lambda: _run(*COMMAND, *arguments)


def on_photos(source: Path, count: int, *arguments: object) -> Job:
    """A command whose last argument is a folder of that many photos."""
    return command(*arguments, _photos(source, count))


@cache
def predicting(source: Path, count: int) -> Job:
    """`predict` on that many photos, with a model of the preset `photos`."""
    import keras_capsnet as kc

    kc.CapsNet.from_preset("photos").save(model := Path(tempfile.mkdtemp(), "model.keras"))
    return on_photos(source, count, "predict", model)


def decoding(source: Path, count: int) -> Job:
    """Import Keras in a new process, and then decode that many photos on all cores."""
    files = list(_photos(source, count).glob("*/*"))

    def decode(path: Path) -> None:
        with Image.open(path) as image:
            image.load()

    def job() -> None:
        _run(sys.executable, "-c", "import keras")
        with ThreadPoolExecutor() as pool:
            list(pool.map(decode, files))

    return job
