"""Samples at the model's size, as batches read them."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from keras_capsnet.recipe import AugmentRecipe
from keras_capsnet.utils.aliases import Shape

_CHUNK = 64


class Samples:
    """Decoded pictures of one shape, and their labels. Subclasses make scenes of the pictures.

    Args:
        pictures: uint8 pixels as (n, height, width, channels), in an array or a `PictureStore`.
            Measurements in float32 stand in for them, as do a frozen backbone's features.
        labels: Class numbers as (n,), or multi-hot rows as (n, classes).
        groups: A number for each sample, which it shares with those that are not independent of it.
            By default, each has its own.
        origins: Each sample's name and the name of its group, as (n, 2).
    """

    def __init__(
        self,
        pictures: Any,
        labels: np.ndarray,
        groups: np.ndarray | None = None,
        origins: np.ndarray | None = None,
    ) -> None:
        self.pictures, self._labels, self.origins = pictures, labels, origins
        self.groups = np.arange(len(labels)) if groups is None else groups

    def __len__(self) -> int:
        return len(self._labels)

    @property
    def labels(self) -> np.ndarray:
        """The label of each sample."""
        return self._labels

    @property
    def names(self) -> Sequence[str]:
        """Each sample's file, or else its place."""
        if self.origins is None:
            return [f"test sample {row}" for row in range(len(self))]
        return list(self.origins[:, 0])

    @property
    def group_names(self) -> Sequence[str]:
        """A sample without a named group stands for itself."""
        return (
            self.names if self.origins is None else [group or name for name, group in self.origins]
        )

    @property
    def picture_shape(self) -> Shape:
        """The shape of one picture that `read` returns."""
        return tuple(self.read(np.arange(1))[0].shape[1:])

    def read(self, rows: np.ndarray) -> tuple[np.ndarray, Any]:
        """Return pictures and their targets for `fit`.

        Rows from `len` on are later passes over the data, for which scenes are made afresh.
        """
        rows = rows % len(self._labels)
        kind = "float32" if self._labels.ndim == 2 else "int32"
        return self.pictures[rows], self._labels[rows].astype(kind)

    def unmade(self, changes: AugmentRecipe) -> AugmentRecipe:
        """Return the `changes` that `read` does not make by itself."""
        return changes

    def grouped(self, groups: np.ndarray) -> "Samples":
        """Return the same samples, in these groups."""
        return type(self)(self.pictures, self._labels, groups, self.origins)

    def take(self, rows: np.ndarray) -> "Samples":
        """Return some of the samples, without copying their pictures."""
        return Samples(_Rows(self.pictures, rows), *self._facts(rows))

    def _facts(self, rows: np.ndarray) -> list[Any]:
        return [x if x is None else x[rows] for x in (self._labels, self.groups, self.origins)]

    def digests(self) -> np.ndarray:
        """Return a number for each stored picture, by which it can be recognised elsewhere."""
        return np.concatenate([np.empty(0, "<u8"), *map(digests_of, self.chunks())])

    def chunks(self) -> Iterator[np.ndarray]:
        """Yield the stored pictures, a few at a time."""
        for start in range(0, len(self._labels), _CHUNK):
            yield self.pictures[np.arange(start, min(start + _CHUNK, len(self._labels)))]


class _Rows:
    def __init__(self, pictures: Any, rows: np.ndarray) -> None:
        self._pictures, self._rows = pictures, rows
        self.shape = (len(rows), *pictures.shape[1:])

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self._pictures[self._rows[rows]])


def as_samples(images: Any, labels: Any) -> Samples:
    """Check a library user's arrays, and give the pictures a channel if they have none."""
    images, labels = np.asarray(images), np.asarray(labels)
    if images.dtype != np.uint8 or images.ndim not in (3, 4) or not images.size:
        raise ValueError(
            "`images` must be uint8 pixels from 0 to 255, as (n, height, width) or with channels. "
            f"Received: {images.dtype} of shape {images.shape}"
        )
    if labels.dtype.kind not in "iu" or labels.shape != images.shape[:1] or labels.min() < 0:
        raise ValueError(
            f"`labels` must be {len(images):,} class numbers. "
            f"Received: {labels.dtype} of shape {labels.shape}"
        )
    return Samples(images if images.ndim == 4 else images[..., None], labels)


def digests_of(items: np.ndarray | Sequence[bytes]) -> np.ndarray:
    """Return a number for each picture or text, which only an equal one shares."""
    contents = (item if isinstance(item, bytes) else item.tobytes() for item in items)
    return np.frombuffer(b"".join(hashlib.sha256(c).digest()[:8] for c in contents), "<u8")
