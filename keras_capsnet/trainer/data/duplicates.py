"""Finding the images that are duplicates of each other: equal, resized, recompressed or mirrored.

Each image gets a *sketch*: its lowest 16×16 spatial frequencies, which do not depend on its size.
A hash brings similar sketches together, and each pair that it finds is then confirmed. A duplicate
must be close to its original, and much closer than the look-alikes around them are.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from keras_capsnet.data.samples import digests_of

_SIDE = 16
_SLAB = 128
_LUMA = np.array([0.299, 0.587, 0.114], "float32")

# Sketches have a length of 1, and these are distances between them. `benchmarks/copies.py` counts
# the duplicates that they find, and the look-alikes that they mistake.
_ROUNDING, _NEAR = 0.02, 0.2
#: An image's crowd is the distance within which it has this many others from the same source.
_CROWD = 10
#: A duplicate is no further away than this share of the crowd.
_CLOSER = 0.25
#: In a crowd as tight as this, two images from one source may differ by the sensor's noise alone.
_TIGHT = 0.5

# The search sorts the sketches by this many hashes, and compares those within a block.
_HASHES, _BLOCK = 8, 64

# What Roboflow, Augmentor and people's own scripts add to the name of an augmented duplicate.
_AUGMENTED = re.compile(
    r"(?i)_(jpe?g|png|bmp|tiff?|webp)\.rf\.[0-9a-f]+$"
    r"|^.*_original_|\.(jpe?g|png|bmp)_[0-9a-f-]{36}$"
    r"|^aug(mented)?[_-](\d+[_-])?"
    r"|([_ -]+(aug(mented)?|[hv]?flip(ped|lr|tb)?|mirror(ed)?|rot(ated?)?|crop(ped)?|zoom(ed)?"
    r"|blur(red)?|nois[ey]|bright(ness)?|\d+deg|copy)([_ -]?\d+)?)+$"
)


class Marks(NamedTuple):
    """What images are recognised by, with a row for each."""

    #: Only images with equal pixels share one.
    digests: np.ndarray
    sketches: np.ndarray
    #: Images of one size and one encoding share one, as those of one camera do.
    sources: np.ndarray
    #: The sum of the squared values, which mirroring and turning keep exactly.
    energies: np.ndarray

    @classmethod
    def of(cls, images: np.ndarray, encoding: str = "") -> "Marks":
        """Return the marks of uint8 images at their own size: (n, height, width, channels)."""
        (source,) = digests_of([f"{images.shape[1:3]} {encoding}".encode()])
        squares = (np.square(slab, dtype="uint16") for _, slab in _slabs(images))
        energies = np.sum([x.sum(1, "uint32").sum(1, "uint64") for x in squares], axis=0)
        return cls(digests_of(images), sketches_of(images), np.full(len(images), source), energies)

    @classmethod
    def exact(cls, samples: np.ndarray) -> "Marks":
        """Return marks by which samples of any shape are recognised only if they are equal."""
        blank = cls.of(np.zeros((len(samples), 1, 1, 1), "uint8"))
        return blank._replace(digests=digests_of(samples))

    @classmethod
    def joined(cls, parts: Sequence["Marks"]) -> "Marks":
        empty = cls.of(np.zeros((0, 1, 1, 1), "uint8"))
        return cls(*map(np.concatenate, zip(empty, *parts, strict=True)))

    def take(self, rows: np.ndarray) -> "Marks":
        return Marks(*(each[rows] for each in self))


def _slabs(images: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield some rows at a time, as (n, rows, width × channels). A photo may be huge."""
    count, height, width, channels = images.shape
    rows = images.reshape(count, height, width * channels)
    for top in range(0, height, _SLAB):
        yield slice(top, top + _SLAB), rows[:, top : top + _SLAB]


def sketches_of(images: np.ndarray) -> np.ndarray:
    """Return the sketch of each of (n, height, width, channels)."""
    count, height, width, channels = images.shape
    luma = _LUMA if channels == 3 else np.full(channels, 1 / channels, "float32")
    parts = (_cosines(height)[:, rows] @ slab.astype("float32") for rows, slab in _slabs(images))
    down = np.reshape(sum(parts), (-1, channels)) @ luma
    spectra = down.reshape(count, _SIDE, width) @ _cosines(width).T
    # Weighing by frequency makes the edges count, which look-alikes do not share.
    spectra *= np.hypot(*np.indices((_SIDE, _SIDE))) ** 0.5
    # An image without contrast is all zeros, and near nothing.
    peaks = np.maximum(np.abs(spectra).max(axis=(1, 2), keepdims=True, initial=0), 0.1)
    return np.rint(127 * spectra / peaks).astype("int8")


@lru_cache(1024)
def _cosines(size: int) -> np.ndarray:
    """Return the first rows of the cosine transform, as far as `size` pixels have them."""
    waves = np.arange(_SIDE)[:, None]
    cosines = np.cos(np.pi * waves * (np.arange(size) + 0.5) / size) * (waves < size)
    return np.asarray(cosines * np.where(waves, 2**0.5, 1) / size, "float32")


def near_duplicates(marks: Marks, class_size: float = np.inf) -> np.ndarray:
    """Return pairs of rows, as (2, pairs), whose images are duplicates but are not equal.

    Of equal images, the first stands for all. Half of the usual `class_size` makes a crowd too:
    what that many images share is the look of their class.
    """
    rank = int(np.clip(class_size / 2, 2, _CROWD))
    distinct = np.sort(np.unique(marks.digests, return_index=True)[1])
    distinct = distinct[np.asarray(marks.sketches.any(axis=(1, 2)))[distinct]]
    crowds = np.full(len(marks.digests), np.inf, "float32")
    found = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0, "float32"))]
    for rows in _blocks(marks.sketches, distinct):
        distances = _distances(marks.sketches[rows])
        sources = marks.sources[rows]
        own = np.where(sources[:, :, None] == sources[:, None, :], distances, np.inf)
        if rows.shape[1] > rank:
            np.minimum.at(crowds, rows, np.partition(own, rank)[..., rank])
        limits = np.clip(_CLOSER * crowds[rows], _ROUNDING, _NEAR)
        block, i, j = np.nonzero(np.triu(distances < limits[..., None], 1))
        found.append((rows[block, i], rows[block, j], distances[block, i, j]))
    a, b, distance = map(np.concatenate, zip(*found, strict=True))
    crowd = np.minimum(crowds[a], crowds[b])
    may_be_retaken = (marks.sources[a] == marks.sources[b]) & (crowd < _TIGHT)
    is_only_turned = (distance < _ROUNDING) & (marks.energies[a] == marks.energies[b])
    return np.stack([a, b])[:, ((distance < _CLOSER * crowd) & ~may_be_retaken) | is_only_turned]


def _blocks(sketches: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield `rows` once for each hash, in blocks in which similar images stand together."""
    if len(rows) <= _HASHES * _BLOCK:
        yield from [rows[None]] if len(rows) else []
        return
    for hashes in _hashes(sketches, rows).T:
        order = rows[np.argsort(hashes, kind="stable")]
        starts = np.minimum(np.arange(0, len(order), _BLOCK), len(order) - _BLOCK)
        for first in range(0, len(starts), 16):
            yield order[starts[first : first + 16, None] + np.arange(_BLOCK)]


def _hashes(sketches: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return (rows, hashes) numbers, whose bits say on which side of random planes a sketch is."""

    def coarse(some: np.ndarray) -> np.ndarray:
        """Return what mirroring and turning leave alone."""
        x = np.abs(sketches[some, :6, :6], dtype="float32")
        x = (x + x.swapaxes(1, 2)).reshape(len(some), -1)
        return np.asarray(x / (np.linalg.norm(x, axis=1, keepdims=True) + 1e-6))

    middle = coarse(rows[:: len(rows) // 4096 + 1]).mean(axis=0)
    planes = np.random.RandomState(0).randn(len(middle), 32 * _HASHES).astype("float32")
    sides = (
        (coarse(some) - middle) @ planes > 0 for some in np.array_split(rows, len(rows) // 512)
    )
    return np.concatenate([np.packbits(each, axis=1).view(">u4").astype("u4") for each in sides])


def _distances(sketches: np.ndarray) -> np.ndarray:
    """Return the distances within each block, under the best of the eight turns and mirrorings.

    Mirroring an image changes the sign of its odd frequencies, and transposing it transposes them.
    """
    x = sketches.astype("float32")
    x /= np.sqrt(np.einsum("bnij,bnij->bn", x, x))[..., None, None]

    def by_parity(x: np.ndarray) -> list[np.ndarray]:
        return [x[..., i::2, j::2].reshape(*x.shape[:2], -1) for i in (0, 1) for j in (0, 1)]

    def best_cosines(others: list[np.ndarray]) -> np.ndarray:
        even, across, down, odd = (a @ b.swapaxes(1, 2) for a, b in zip(parts, others, strict=True))
        return even + np.maximum(np.abs(across + down) + odd, np.abs(across - down) - odd)

    parts = by_parity(x)
    cosines = np.maximum(best_cosines(parts), best_cosines(by_parity(x.swapaxes(2, 3))))
    return np.sqrt(np.maximum(2 - 2 * cosines, 0))


def _stem(name: str) -> str:
    """Return a file's name without its folder and ending. The end of scan.001 is no ending."""
    path = PurePosixPath(name)
    return path.name if path.suffix[1:2].isdigit() else path.stem


def source_stem(name: str) -> tuple[str, bool]:
    """Return a file's stem less what augmentation added, and whether that names another image."""
    stem = _AUGMENTED.sub("", own := _stem(name))
    # Unlike cat_aug_1 and cat_aug_2, a duplicate's name is particular to its original.
    return stem, stem != own and (any(map(str.isdigit, stem)) or ".rf." in own)


def originals(names: Sequence[str]) -> list[str]:
    """Return for each file a name that it shares with its original and its augmented duplicates."""
    places = {name: (name.rpartition("/")[0], _stem(name)) for name in names}
    by_place = {place: name for name, place in places.items()}
    stems = {name: source_stem(name) for name in names}
    for name, (folder, own) in places.items():
        longer = own.partition("_")[2]  # In aug_3_1, the 3 may belong to the original's name.
        if longer.endswith(f"_{stems[name][0]}") and (folder, longer) in by_place:
            stems[name] = (longer, True)
    beside = {name: by_place.get((places[name][0], stem)) for name, (stem, _) in stems.items()}
    elsewhere = {
        stem for name, (stem, is_duplicate) in stems.items() if is_duplicate and not beside[name]
    }

    def original(name: str) -> str:
        (stem, _) = stems[name]
        is_marked = stem != places[name][1]
        return stem if stem in elsewhere else (is_marked and beside[name]) or name

    return list(map(original, names))
