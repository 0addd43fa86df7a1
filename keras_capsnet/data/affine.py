"""Digits anywhere on a larger canvas: only moved, or distorted as in affNIST."""

from typing import Any

import numpy as np
from scipy import ndimage

from keras_capsnet.data.samples import Samples, as_samples

#: The canvas is this much larger than a digit: 40 pixels for 28.
MARGIN = 12

_DEGREES, _SHEAR, _SCALES = 20, 0.2, (0.8, 1.2)


class Placed(Samples):
    """Each digit at a random place where its ink is on the canvas. Every pass has new places.

    With `distort`, the digits are rotated, sheared and scaled too.
    """

    def __init__(self, digits: Samples, seed: tuple[int, ...], distort: bool = False) -> None:
        super().__init__(digits.pictures, digits.labels, digits.groups, digits.origins)
        self.seed, self.distort = seed, distort

    def read(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pictures, labels = super().read(rows)
        _, height, width, channels = pictures.shape
        canvases = np.zeros((len(rows), height + MARGIN, width + MARGIN, channels), "uint8")
        for canvas, picture, row in zip(canvases, pictures, rows, strict=True):
            rng = np.random.default_rng((*self.seed, int(row)))
            shown = _transformed(picture, _random_matrix(rng)) if self.distort else picture
            _place_ink(canvas, shown, rng.random(2))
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


def paste(canvas: np.ndarray, picture: np.ndarray, top: int, left: int) -> None:
    """Copy `picture` onto `canvas`, and lose whatever falls outside."""
    visible = picture[max(-top, 0) :, max(-left, 0) :]
    target = canvas[max(top, 0) :, max(left, 0) :][: len(visible), : visible.shape[1]]
    target[...] = visible[: len(target), : target.shape[1]]


def _place_ink(canvas: np.ndarray, picture: np.ndarray, where: np.ndarray) -> None:
    """Paste what is not black. `where` is from 0 to 1 on each axis, from one edge to the other."""
    rows, columns = (np.flatnonzero(picture.any(axis=other)) for other in ((1, 2), (0, 2)))
    if len(rows):
        ink = picture[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        room = np.subtract(canvas.shape[:2], ink.shape[:2])
        paste(canvas, ink, *(where * (room + 1)).astype(int))
