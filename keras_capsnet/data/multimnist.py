"""MultiMNIST: pairs of overlapping digits, made when they are read."""

from functools import cached_property, lru_cache
from typing import Any

import keras
import numpy as np

from keras_capsnet.data.affine import pasted
from keras_capsnet.data.samples import Samples, as_samples
from keras_capsnet.utils.arguments import positive_int

#: The canvas is this much larger than a digit: 36 pixels for 28.
MARGIN = 8


class Pairs(Samples):
    """Each digit under one of another class from the same samples. Every pass has new pairs.

    Both digits are shifted by up to `shift` pixels from the centre, then summed and clipped. A
    row's pair depends on nothing but `seed` and its number. `copies` passes make up the length.
    """

    def __init__(
        self, digits: Samples, classes: int, shift: int, seed: tuple[int, ...], copies: int = 1
    ) -> None:
        if digits.labels.ndim != 1 or len(np.unique(digits.labels)) < 2:
            raise ValueError("Pairs need images with one label each, from two classes or more.")
        if shift not in range(MARGIN + 1):
            raise ValueError(f"The shift must be from 0 to {MARGIN} pixels. Received: {shift!r}")
        super().__init__(digits.inputs, digits.labels, np.tile(digits.groups, copies))
        self.digits, self.classes, self.shift = digits, classes, shift
        self.seed, self.copies = seed, copies
        self._pass = lru_cache(maxsize=2)(self._draw_pass)

    def __len__(self) -> int:
        return len(self.digits) * self.copies

    @cached_property
    def labels(self) -> np.ndarray:
        hot = np.eye(self.classes, dtype="uint8")[self.digits.labels]
        return np.concatenate([hot[self._pass(i)[0]].max(axis=1) for i in range(self.copies)])

    def read(self, rows: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return the overlaps, and as targets the class and the image of each digit alone."""
        numbers, firsts = np.divmod(rows, len(self.digits))
        pairs, corners = np.empty((len(rows), 2), int), np.empty((len(rows), 2, 2), int)
        for number in np.unique(numbers):
            own = numbers == number
            pairs[own], corners[own] = (drawn[firsts[own]] for drawn in self._pass(int(number)))
        images, classes = self.digits.read(pairs.ravel())
        size = tuple(side + MARGIN for side in images.shape[1:3])
        parts = pasted(images, corners.reshape(-1, 2), size)
        parts, classes = parts.reshape(len(rows), 2, *parts.shape[1:]), classes.reshape(-1, 2)
        overlaps = np.minimum(parts.sum(axis=1, dtype="uint16"), 255).astype("uint8")
        return overlaps, {"classes": classes, "parts": parts}

    def _draw_pass(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each pair's two rows, and the top left corners of its digits."""
        rng, labels = np.random.default_rng((*self.seed, number)), self.digits.labels
        partners = np.zeros(len(labels), int)
        for label in np.unique(labels):
            own = labels == label
            partners[own] = rng.choice(np.flatnonzero(~own), own.sum())
        offsets = rng.integers(-self.shift, self.shift + 1, (len(labels), 2, 2))
        return np.stack([np.arange(len(labels)), partners], axis=1), MARGIN // 2 + offsets


class MultiMNIST(keras.utils.PyDataset):
    """Overlapping digits for `fit` and `evaluate`, with pixels from 0 to 1.

    An epoch shows each digit once, under a random digit of another class. A batch is
    `(images, {"classes": (batch, 2), "parts": (batch, 2, height, width, 1)})`, so that the decoder
    draws each digit alone.

    Args:
        images: uint8 digits of one split.
        labels: Their class numbers.
        batch_size: The pairs in a batch.
        seed: Decides the pairs, their shifts and their order.
        shift: The most that a digit moves from the centre, up to 8. Over 4, its edge may be lost.
        fixed: Whether every epoch has the same pairs, as a test set should.
    """

    def __init__(
        self,
        images: Any,
        labels: Any,
        batch_size: int = 128,
        *,
        seed: int = 0,
        shift: int = 4,
        fixed: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        digits = as_samples(images, labels)
        self._pairs = Pairs(digits, int(digits.labels.max()) + 1, shift, (seed, 1))
        self._batch_size = positive_int("batch_size", batch_size)
        self._seed, self._fixed = seed, fixed
        self._start_pass(0)

    def __len__(self) -> int:
        return -(-len(self._pairs) // self._batch_size)

    def __getitem__(self, index: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        start = range(len(self))[index] * self._batch_size
        images, targets = self._pairs.read(self._rows[start : start + self._batch_size])
        return images / np.float32(255), {**targets, "parts": targets["parts"] / np.float32(255)}

    def on_epoch_end(self) -> None:
        if not self._fixed:
            self._start_pass(self._number + 1)

    def _start_pass(self, number: int) -> None:
        order = np.random.default_rng((self._seed, 2, number)).permutation(len(self._pairs))
        self._number, self._rows = number, number * len(self._pairs) + order
