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
        super().__init__(digits.inputs, digits.labels, digits.groups, digits.origins)
        self.seed, self.distort = seed, distort

    def read(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        images, labels = super().read(rows)
        size = tuple(side + MARGIN for side in images.shape[1:3])
        rngs = [np.random.default_rng((*self.seed, int(row))) for row in rows]
        if self.distort:
            matrices = map(_random_matrix, rngs)
            images = np.stack(list(map(_transformed, images, matrices)))
        where = np.reshape([rng.random(2) for rng in rngs], (-1, 2))
        corners = [_corners(images, axis, size[axis], where[:, axis]) for axis in (0, 1)]
        return pasted(images, np.stack(corners, axis=1), size), labels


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


def _transformed(image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Map (row, column) by `matrix` about the centre, onto a square large enough for any result."""
    side, inverse = 2 * max(image.shape[:2]), np.linalg.inv(matrix)
    offset = (np.array(image.shape[:2]) - 1) / 2 - inverse @ np.full(2, (side - 1) / 2)
    planes = [
        ndimage.affine_transform(
            plane, inverse, offset, (side, side), order=1, mode="grid-constant"
        )
        for plane in np.moveaxis(image, -1, 0)
    ]
    return np.stack(planes, axis=-1)


def pasted(images: np.ndarray, corners: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Return each image on a black canvas, with its top left corner there. The rest is lost."""
    before = corners.max(axis=0, initial=0)
    after = np.maximum(size - corners.min(axis=0, initial=0) - images.shape[1:3], 0)
    padded = np.pad(images, [(0, 0), *zip(before, after, strict=True), (0, 0)])
    views = np.lib.stride_tricks.sliding_window_view(padded, size, axis=(1, 2))
    return np.moveaxis(views[(np.arange(len(images)), *(before - corners).T)], 1, -1).copy()


def _corners(images: np.ndarray, axis: int, side: int, where: np.ndarray) -> np.ndarray:
    """Return where each image begins, if its ink lies `where` from 0 to 1 along a canvas."""
    has_ink = images.max(axis=(2 - axis, 3)) > 0
    first, last = has_ink.argmax(axis=1), has_ink.shape[1] - has_ink[:, ::-1].argmax(axis=1)
    return np.asarray((where * (side - (last - first) + 1)).astype(int) - first)
