"""Samples at the model's size, as batches read them."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np


class Readable(Protocol):
    """Samples in a fixed order, whether stored or made on demand."""

    @property
    def labels(self) -> np.ndarray:
        """Class numbers as (n,), or multi-hot rows as (n, classes)."""

    def __len__(self) -> int: ...

    def read(self, rows: np.ndarray) -> tuple[np.ndarray, Any]:
        """Return uint8 pictures and their targets for `fit`.

        Rows from `len` on are later passes over the data, for which samples may be made afresh.
        """


@dataclass(frozen=True)
class Samples:
    """uint8 pictures of one shape, in an array or a `PictureStore`, and their labels."""

    pictures: Any
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def read(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        labels = self.labels[rows % len(self)]
        kind = "float32" if labels.ndim == 2 else "int32"
        return self.pictures[rows % len(self)], labels.astype(kind)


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
