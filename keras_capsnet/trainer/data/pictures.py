"""The stored images of a data set."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np

from keras_capsnet.models.contract import Depth
from keras_capsnet.preprocessing.depth import Block, at_eight_bits, depth_of_arrays
from keras_capsnet.preprocessing.formats.images import depth_of_files, read_picture
from keras_capsnet.utils.text import clean_name


class Pictures(Protocol):
    """Pictures of any size, in a fixed order."""

    @property
    def channels(self) -> int | None:
        """The number of channels, or `None` if only decoding will tell."""

    @property
    def names(self) -> Sequence[str]:
        """The name of each picture's file, or nothing."""

    def take(self, rows: np.ndarray) -> "Pictures":
        """Return the pictures at the ascending positions `rows`."""

    def depth(self, known: Depth | None) -> Depth:
        """Return how to read the values. They decide it only if no depth is `known` yet."""

    def blocks(self, depth: Depth) -> Iterator[Callable[[], Block]]:
        """Yield functions that decode the pictures in turn, and may run in other threads.

        One that raises `UserError` stands for one picture that cannot be used.
        """

    def identity(self) -> bytes:
        """Return bytes that change when pictures are added, removed, replaced or reordered."""


# A file's name, its size and this much of its start tell it from others.
_IDENTIFYING_BYTES = 2**16


@dataclass(frozen=True)
class PictureFiles:
    """Pictures that are read one by one. `names` are relative to `root`, or absolute."""

    root: Path
    names: Sequence[str]
    channels: None = None

    def take(self, rows: np.ndarray) -> "PictureFiles":
        return PictureFiles(self.root, [self.names[row] for row in rows])

    def depth(self, known: Depth | None) -> Depth:
        return known or depth_of_files(self.root / name for name in self.names)

    def blocks(self, depth: Depth) -> Iterator[Callable[[], Block]]:
        return (partial(read_picture, self.root / name, depth) for name in self.names)

    def identity(self) -> bytes:
        digest = hashlib.sha256(ascii([clean_name(name) for name in self.names]).encode())
        for path in (self.root / name for name in self.names):
            # Decoding names the files that cannot be read.
            with contextlib.suppress(OSError), path.open("rb") as file:
                digest.update(b"%d " % path.stat().st_size + file.read(_IDENTIFYING_BYTES))
        return digest.digest()


_BLOCK_VALUES = 2**18


@dataclass(frozen=True)
class PictureArray:
    """Arrays of samples with their channels last, one after another, with the values as stored."""

    parts: Sequence[np.ndarray]
    names: Sequence[str] = ()

    @property
    def channels(self) -> int:
        return int(max((part.shape[-1] for part in self.parts), default=1))

    def take(self, rows: np.ndarray) -> "PictureArray":
        starts = np.cumsum([0, *map(len, self.parts)])
        chosen = zip(
            self.parts, starts, np.split(rows, rows.searchsorted(starts[1:])), strict=False
        )
        return PictureArray(
            [x if len(own) == len(x) else x[own - start] for x, start, own in chosen if len(own)]
        )

    def depth(self, known: Depth | None) -> Depth:
        return depth_of_arrays(self.parts, known)

    def blocks(self, depth: Depth) -> Iterator[Callable[[], Block]]:
        for x in self.parts:
            count = max(_BLOCK_VALUES // x[0].size, 1)
            for start in range(0, len(x), count):
                yield partial(at_eight_bits, x[start : start + count], depth)

    def identity(self) -> bytes:
        digest = hashlib.sha256()
        for x in self.parts:
            digest.update(np.ascontiguousarray(x).data)
        return digest.digest()
