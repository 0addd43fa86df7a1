"""Putting a picture on a black canvas."""

import numpy as np


def paste(canvas: np.ndarray, picture: np.ndarray, top: int, left: int) -> None:
    """Copy `picture` onto `canvas`, and lose whatever falls outside."""
    visible = picture[max(-top, 0) :, max(-left, 0) :]
    target = canvas[max(top, 0) :, max(left, 0) :][: len(visible), : visible.shape[1]]
    target[...] = visible[: len(target), : target.shape[1]]


def place_ink(canvas: np.ndarray, picture: np.ndarray, where: np.ndarray) -> None:
    """Paste what is not black. `where` is from 0 to 1 on each axis, from one edge to the other."""
    rows, columns = (np.flatnonzero(picture.any(axis=other)) for other in ((1, 2), (0, 2)))
    if len(rows):
        ink = picture[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        room = np.subtract(canvas.shape[:2], ink.shape[:2])
        paste(canvas, ink, *(where * (room + 1)).astype(int))
