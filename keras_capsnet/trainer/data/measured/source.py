"""A data set's measurements, as a source like that of its pictures."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_capsnet.errors import UserError, some
from keras_capsnet.models.contract import Depth
from keras_capsnet.preprocessing.arrays import fill_missing
from keras_capsnet.preprocessing.depth import Block
from keras_capsnet.preprocessing.formats.arrays import (
    Values,
    channels_last,
    read_values,
)
from keras_capsnet.preprocessing.formats.images import Unreadable
from keras_capsnet.utils.aliases import Shape

_BLOCK_VALUES = 2**20


class Recording(NamedTuple):
    """One signal, picture or volume. Only what is known of it is held, and not its values."""

    name: str
    load: Callable[[], Values]
    shape: Shape
    encoding: str
    digest: bytes
    #: How many of its values were missing.
    filled: int
    #: The standard deviation of its values.
    spread: float
    group: str
    #: The value of each channel of a signal that never changes, by its number.
    constants: dict[int, float]

    @classmethod
    def of(cls, name: str, load: Callable[[], Values]) -> "Recording":
        """Read it once. Raise `Unreadable` if it cannot be used."""
        try:
            stored, encoding, group = load()
            array, filled = fill_missing(stored)
        except Unreadable:
            raise
        except ValueError as error:
            raise Unreadable(f"{name}: {error}") from None
        digest = hashlib.sha256(np.ascontiguousarray(array).data).digest()
        flat = np.flatnonzero(np.ptp(array, axis=0) == 0).tolist() if array.ndim == 2 else []
        facts = (float(array.std()), group, {channel: array[0, channel] for channel in flat})
        return cls(name, load, array.shape, encoding, digest, filled, *facts)

    def values(self) -> np.ndarray:
        return fill_missing(self.load().array)[0]


def from_file(path: Path, kind: str) -> Callable[[], Values]:
    """Return a function that loads the one sample in a file."""

    def load() -> Values:
        found = read_values(path)
        return found._replace(array=channels_last(found.array, kind))

    return load


def from_array(array: np.ndarray) -> Callable[[], Values]:
    """Return a function that loads a sample that has its channels last already."""
    return lambda: Values(np.asarray(array, "float32"))


@dataclass(frozen=True)
class Measurements:
    """Samples that are whole `recordings`, or windows of them."""

    #: "signal", "bands" or "volume".
    kind: str
    recordings: Sequence[Recording]
    #: Each sample's recording.
    owners: np.ndarray
    #: Whether the recordings' names are those of files.
    are_files: bool = False
    #: The windows' side and the step between them, or 0.
    window: int = 0
    hop: int = 0
    #: Where each window begins, as (samples, axes). Beyond an edge, a scene is mirrored.
    starts: np.ndarray | None = None

    @classmethod
    def of(cls, kind: str, recordings: Sequence[Recording], are_files: bool) -> "Measurements":
        """Return the whole recordings, if they agree in their channels and their encoding."""
        _require_alike("number of channels", ((x.shape[-1], x.name) for x in recordings))
        _require_alike("sampling rate or columns", ((x.encoding, x.name) for x in recordings))
        return cls(kind, recordings, np.arange(len(recordings)), are_files)

    @property
    def channels(self) -> int:
        return int(self.recordings[0].shape[-1] or 0)

    @property
    def encoding(self) -> str:
        return max(each.encoding for each in self.recordings)

    @property
    def filled(self) -> int:
        """The number of missing values that were filled."""
        return sum(self.recordings[owner].filled for owner in np.unique(self.owners).tolist())

    @property
    def sizes(self) -> np.ndarray:
        """Each sample's size, as (samples, axes)."""
        if self.starts is not None:
            return np.full(self.starts.shape, self.window)
        return np.array([each.shape[:-1] for each in self.recordings])[self.owners]

    @cached_property
    def places(self) -> list[str]:
        """Each sample's recording and, if it is a window, its place there."""
        names = [self.recordings[owner].name for owner in self.owners.tolist()]
        if self.starts is None:
            return names
        if self.kind == "signal":
            marks = [f"{start}:{start + self.window}" for (start,) in self.starts.tolist()]
        else:  # A patch stands for its middle pixel.
            marks = [f"{y}, {x}" for y, x in (self.starts + self.window // 2).tolist()]
        return [f"{name}[{mark}]" for name, mark in zip(names, marks, strict=True)]

    @property
    def names(self) -> Sequence[str]:
        return self.places if self.are_files or self.window else ()

    def take(self, rows: np.ndarray) -> "Measurements":
        starts = None if self.starts is None else self.starts[rows]
        return replace(self, owners=self.owners[rows], starts=starts)

    def depth(self, known: Depth | None) -> Depth:
        return Depth()

    def blocks(self, depth: Depth) -> Iterator[Callable[[], Block]]:
        """Each recording is read once, when its turn comes."""
        for owner, rows in itertools.groupby(range(len(self.owners)), self.owners.__getitem__):
            x = self.recordings[owner].values()
            if self.starts is None:
                yield partial(Block, x[None])
                continue
            starts = self.starts[list(rows)]
            count = max(_BLOCK_VALUES // (self.window ** starts.shape[1] * x.shape[-1]), 1)
            for first in range(0, len(starts), count):
                yield partial(self._windows, x, starts[first : first + count])

    def _windows(self, x: np.ndarray, starts: np.ndarray) -> Block:
        def mirrored(axis: int, start: int) -> np.ndarray:
            last = x.shape[axis] - 1
            return last - np.abs(last - np.abs(start + np.arange(self.window)))

        return Block(
            np.stack([x[np.ix_(*itertools.starmap(mirrored, enumerate(s)))] for s in starts])
        )

    def identity(self) -> bytes:
        digests = (self.recordings[owner].digest for owner in np.unique(self.owners).tolist())
        return hashlib.sha256(b"".join(digests) + ascii(self.places).encode()).digest()

    def near(self, chosen: np.ndarray) -> np.ndarray:
        """Mark the windows that overlap one of the `chosen`. Those of a signal also keep a gap."""
        from scipy.spatial import KDTree

        if self.starts is None or not chosen.any():
            return np.zeros(len(self.owners), bool)
        reach = self.window * (2 if self.kind == "signal" else 1)
        points = np.column_stack([self.starts, self.owners * reach])
        return np.asarray(KDTree(points[chosen]).query(points, p=np.inf)[0] < reach)


def _require_alike(what: str, found: Iterable[tuple[object, str]]) -> None:
    known = [(value, name) for value, name in found if value]
    if len(counts := Counter(value for value, _ in known)) > 1:
        examples = dict(reversed(known))
        each = (f"{examples[value]} has {value}" for value, _ in counts.most_common())
        raise UserError(
            f"The samples differ in their {what}: {some(each, 4, '; ')}. Make them alike."
        )
