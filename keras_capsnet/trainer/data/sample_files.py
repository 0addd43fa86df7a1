"""Which files are the samples of a data set."""

import contextlib
from collections.abc import Collection, Iterator
from contextvars import ContextVar
from pathlib import Path

from keras_capsnet.preprocessing.formats.images import (
    IMAGE_ENDINGS,
    ending_of,
    has_ending,
    is_image,
)

_endings: ContextVar[Collection[str]] = ContextVar("endings", default=())


@contextlib.contextmanager
def samples_ending_in(endings: Collection[str]) -> Iterator[None]:
    """Take files with these endings for the samples, in the place of pictures, if any are given."""
    before = _endings.set(endings)
    try:
        yield
    finally:
        _endings.reset(before)


def has_sample_ending(path: Path | str) -> bool:
    endings = _endings.get()
    return has_ending(path, endings) if endings else ending_of(path) in IMAGE_ENDINGS


def is_sample(path: Path) -> bool:
    """Return whether a file is a sample by its ending, or an image by its content."""
    return has_sample_ending(path) if _endings.get() else is_image(path)
