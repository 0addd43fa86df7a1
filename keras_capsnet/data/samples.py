"""Samples at the model's size, as batches read them."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from keras_capsnet.recipe import AugmentRecipe
from keras_capsnet.utils.aliases import Shape

_CHUNK = 64


class Samples:
    """Decoded inputs of one shape, and their labels. Subclasses make scenes or patches of them.

    Args:
        inputs: uint8 pixels as (n, height, width, channels), in an array or a `Store`.
            Or float32: signals, bands, volumes, or a frozen backbone's features.
        labels: Class numbers as (n,), or rows as (n, classes): multi-hot, or numbers to predict.
        groups: A number for each sample, which it shares with those that are not independent of it.
            By default, each has its own.
        origins: Each sample's name, the name of its group, and any text that it is, as (n, 2 or 3).
    """

    def __init__(
        self,
        inputs: Any,
        labels: np.ndarray,
        groups: np.ndarray | None = None,
        origins: np.ndarray | None = None,
    ) -> None:
        self.inputs, self._labels, self.origins = inputs, labels, origins
        self.groups = np.arange(len(labels)) if groups is None else groups

    def __len__(self) -> int:
        return len(self._labels)

    @property
    def store(self) -> Any:
        """What holds these samples, and any that they were taken from among."""
        return getattr(self.inputs, "store", self.inputs)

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
        origins = self.origins
        return self.names if origins is None else [group or name for name, group, *_ in origins]

    def text(self, row: int) -> str:
        """Return a sample as it was written, or nothing if it is no text."""
        return "" if self.origins is None else "".join(self.origins[row, 2:])

    @property
    def sample_shape(self) -> Shape:
        """The shape of one image that `read` returns."""
        return tuple(self.read(np.arange(1))[0].shape[1:])

    def read(self, rows: np.ndarray) -> tuple[np.ndarray, Any]:
        """Return inputs and their targets for `fit`.

        Rows from `len` on are later passes over the data, for which scenes are made afresh.
        """
        rows = rows % len(self._labels)
        kind = "float32" if self._labels.ndim == 2 else "int32"
        return self.inputs[rows], self._labels[rows].astype(kind)

    def remaining_augmentation(self, changes: AugmentRecipe) -> AugmentRecipe:
        """Return the `changes` that `read` does not make by itself."""
        return changes

    def grouped(self, groups: np.ndarray) -> "Samples":
        """Return the same samples, in these groups."""
        return type(self)(self.inputs, self._labels, groups, self.origins)

    def take(self, rows: np.ndarray) -> "Samples":
        """Return some of the samples, without copying their inputs."""
        return Samples(_Rows(self.inputs, rows), *self._facts(rows))

    def _facts(self, rows: np.ndarray) -> list[Any]:
        return [x if x is None else x[rows] for x in (self._labels, self.groups, self.origins)]

    def digests(self) -> np.ndarray:
        """Return a number for each stored image, by which it can be recognised elsewhere."""
        return np.concatenate([np.empty(0, "<u8"), *map(digests_of, self.chunks())])

    def chunks(self) -> Iterator[np.ndarray]:
        """Yield the stored inputs, a few at a time."""
        for start in range(0, len(self._labels), _CHUNK):
            yield self.inputs[np.arange(start, min(start + _CHUNK, len(self._labels)))]


class _Rows:
    def __init__(self, store: Any, rows: np.ndarray) -> None:
        is_view = isinstance(store, _Rows)
        self.store: Any = store.store if is_view else store
        self.rows: np.ndarray = store.rows[rows] if is_view else rows

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.store[self.rows[rows]])


def as_samples(images: Any, labels: Any) -> Samples:
    """Check a library user's arrays, and give the inputs a channel if they have none."""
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
    """Return a number for each image or text, which only an equal one shares."""
    contents = (item if isinstance(item, bytes) else item.tobytes() for item in items)
    return np.frombuffer(b"".join(hashlib.sha256(c).digest()[:8] for c in contents), "<u8")
