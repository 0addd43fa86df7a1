"""Digits anywhere on a larger canvas: only moved, or distorted as in affNIST."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from keras_capsnet.data.canvas import place_ink
from keras_capsnet.data.samples import Samples, as_samples

#: The canvas is this much larger than a digit: 40 pixels for 28.
MARGIN = 12

_DEGREES, _SHEAR, _SCALES = 20, 0.2, (0.8, 1.2)


@dataclass(frozen=True)
class Placed:
    """Each digit at a random place where its ink is on the canvas. Every pass has new places."""

    digits: Samples
    seed: tuple[int, ...]
    #: Whether to rotate, shear and scale the digits too.
    distort: bool = False

    def __len__(self) -> int:
        return len(self.digits)

    @property
    def labels(self) -> np.ndarray:
        return self.digits.labels

    def read(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pictures, labels = self.digits.read(rows)
        _, height, width, channels = pictures.shape
        canvases = np.zeros((len(rows), height + MARGIN, width + MARGIN, channels), "uint8")
        for canvas, picture, row in zip(canvases, pictures, rows, strict=True):
            rng = np.random.default_rng((*self.seed, int(row)))
            shown = _transformed(picture, _random_matrix(rng)) if self.distort else picture
            place_ink(canvas, shown, rng.random(2))
        return canvases, labels


def affnist_like(images: Any, seed: int = 0) -> np.ndarray:
    """Return uint8 digits, distorted as affNIST's are said to be, on a canvas 12 pixels larger.

    Each is rotated by up to 20°, sheared by up to 0.2, scaled by 0.8 to 1.2 on each axis, and put
    anywhere that keeps its ink on the canvas. This is not affNIST itself.
    """
    digits = as_samples(images, np.zeros(len(images), int))
    canvases, _ = Placed(digits, (seed,), distort=True).read(np.arange(len(digits)))
    return canvases if np.ndim(images) == 4 else canvases[..., 0]


def _random_matrix(rng: np.random.Generator) -> np.ndarray:
    angle = np.radians(rng.uniform(-_DEGREES, _DEGREES))
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    shear = np.array([[1, 0], [rng.uniform(-_SHEAR, _SHEAR), 1]])
    return np.asarray(np.diag(rng.uniform(*_SCALES, 2)) @ shear @ rotation)


def _transformed(picture: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Map (row, column) by `matrix` about the centre, onto a square large enough for any result."""
    side, inverse = 2 * max(picture.shape[:2]), np.linalg.inv(matrix)
    offset = (np.array(picture.shape[:2]) - 1) / 2 - inverse @ np.full(2, (side - 1) / 2)
    planes = [
        ndimage.affine_transform(
            plane, inverse, offset, (side, side), order=1, mode="grid-constant"
        )
        for plane in np.moveaxis(picture, -1, 0)
    ]
    return np.stack(planes, axis=-1)
