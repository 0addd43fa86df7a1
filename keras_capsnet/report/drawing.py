"""What the figures share: pictures laid out as one mosaic, and names that stay text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from keras_capsnet.models.classifier import Classifier

#: Larger pictures are shown at this size.
LARGEST_SIDE = 96

_LONGEST_NAME = 18
_TILE_INCHES = 0.75


class NotApplicable(ValueError):
    """The model lacks what a figure would show."""


def new_figure(width: float, height: float) -> Figure:
    return Figure((width, height), layout="compressed")


def literal(name: object) -> str:
    """Return a class name, shortened, that Matplotlib will not read as mathematics."""
    text = "".join(c if c.isprintable() else " " for c in str(name))
    text = text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…"
    return text.replace("$", r"\$")


def checked_images(model: Classifier, images: Any) -> np.ndarray:
    """Return a batch of the model's pictures as an array."""
    images, shape = np.asarray(images, "float32"), model.input_shape[1:]
    if len(shape) != 3:
        raise NotApplicable(f"Only pictures can be drawn. The model takes the shape {shape}.")
    images = images[..., None] if images.ndim == 3 and shape[-1] == 1 else images
    sizes = zip(shape, images.shape[1:], strict=False)
    if images.ndim != 4 or not len(images) or any(a not in (None, b) for a, b in sizes):
        raise ValueError(f"Expected pictures of shape {shape}. Received: {images.shape[1:]}")
    return images


def as_rgb(pictures: np.ndarray, value_range: tuple[float, float] | None) -> np.ndarray:
    """Return (..., height, width, 3) from 0 to 1. Other than three channels are averaged."""
    low, high = value_range or (pictures.min(), pictures.max())
    scaled = np.clip((pictures - low) / ((high - low) or 1), 0, 1)
    return scaled if scaled.shape[-1] == 3 else scaled.mean(-1, keepdims=True).repeat(3, -1)


def as_image(rgb: np.ndarray) -> Image.Image:
    """Return one picture from 0 to 1 as bytes, no larger than `LARGEST_SIDE`."""
    image = Image.fromarray(np.rint(255 * rgb).astype("uint8"))
    image.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
    return image


def draw_mosaic(
    axes: Axes, tiles: np.ndarray, rows: Sequence[str] = (), columns: Sequence[str] = ()
) -> None:
    """Draw RGB tiles, (rows, columns, height, width, 3), as one image with a tile for each unit."""
    small = np.array([[np.asarray(as_image(tile)) for tile in row] for row in tiles])
    framed = np.pad(small, [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)], constant_values=255)
    down, across, height, width, _ = framed.shape
    mosaic = framed.swapaxes(1, 2).reshape(down * height, across * width, 3)
    extent = (-0.5, across - 0.5, down - 0.5, -0.5)
    axes.imshow(mosaic, extent=extent, aspect=height / width, interpolation="none")
    axes.set_xticks(range(len(columns)), columns, fontsize=8)
    axes.set_yticks(range(len(rows)), rows, fontsize=8)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.set_frame_on(False)


def mosaic_figure(
    tiles: np.ndarray,
    rows: Sequence[str] = (),
    columns: Sequence[str] = (),
    inches: float = _TILE_INCHES,
) -> Figure:
    """Return a figure of `draw_mosaic` alone."""
    down, across, height, width, _ = tiles.shape
    longest = max((len(line) for text in columns for line in text.splitlines()), default=0)
    inches = max(inches, 0.065 * longest)
    tall = inches * min(max(height / width, 0.3), 2)
    figure = new_figure(1.2 + inches * across, 0.5 + tall * down)
    draw_mosaic(figure.subplots(), tiles, rows, columns)
    return figure
