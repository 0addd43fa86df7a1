"""What the figures share: pictures laid out as one mosaic, and names that stay text."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from keras_capsnet.models.classifier import Classifier, class_names

#: Larger pictures are shown at this size.
LARGEST_SIDE = 96

_LONGEST_NAME = 18
_TILE_INCHES = 0.75


class NotApplicable(ValueError):
    """The model lacks what a figure would show."""


class ShownFigure(Figure):
    """A figure that a notebook displays without pyplot."""

    def _repr_png_(self) -> bytes:
        content = io.BytesIO()
        self.savefig(content, format="png")
        return content.getvalue()


class Tiles(NamedTuple):
    """Small RGB pictures from 0 to 1, as (rows, columns, height, width, 3), and their names."""

    pictures: np.ndarray
    rows: Sequence[str] = ()
    columns: Sequence[str] = ()


def new_figure(width: float, height: float) -> Figure:
    return ShownFigure((width, height), layout="compressed")


def as_classifier(model: keras.Model) -> Classifier:
    """Return any Keras classifier as one of ours, over the same layers."""
    if isinstance(model, Classifier):
        return model
    inputs, outputs = getattr(model, "inputs", None), getattr(model, "outputs", None)
    if not inputs or not outputs or len(inputs) != 1 or len(outputs[0].shape) != 2:
        raise NotApplicable(
            "A figure needs a built Sequential or functional model, with one input and with a "
            "score for each class as its first output."
        )
    scores = outputs[0]
    if scores.shape[1] == 1:  # One sigmoid stands for two classes.
        scores = keras.ops.concatenate([1 - scores, scores], axis=1)
    return Classifier(inputs[0], scores, dtype=model.dtype_policy)


def listed(model: Classifier, chosen: np.ndarray) -> str:
    """Name the classes that are `chosen`, which is a boolean for each."""
    names = class_names(model)
    return ", ".join(names[i] for i in np.flatnonzero(chosen)) or "none"


def literal(name: object) -> str:
    """Return a class name, shortened, that Matplotlib will not read as mathematics."""
    text = "".join(c if c.isprintable() else " " for c in str(name))
    text = text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 8]}…{text[-7:]}"
    return text.replace("$", r"\$")


def checked_images(model: Classifier, images: Any) -> np.ndarray:
    """Return a batch of the model's pictures as an array."""
    images, shape = np.asarray(images, "float32"), model.input_shape[1:]
    if not 2 <= len(shape) <= 4:
        raise NotApplicable(f"Inputs of the shape {shape} cannot be drawn.")
    images = images[..., None] if images.ndim == len(shape) and shape[-1] == 1 else images
    sizes = zip(shape, images.shape[1:], strict=False)
    if (
        images.ndim != len(shape) + 1
        or not len(images)
        or any(a not in (None, b) for a, b in sizes)
    ):
        raise ValueError(f"Expected pictures of shape {shape}. Received: {images.shape[1:]}")
    return images


def checked_picture(model: Classifier, image: Any) -> np.ndarray:
    """Return a batch of one picture, for a figure that shows no signal or volume."""
    if len(model.input_shape) != 4 or model.contract.kind != "picture":
        raise NotApplicable("Only plain pictures can be drawn in that way.")
    return checked_images(model, [image])


def as_rgb(pictures: np.ndarray, value_range: tuple[float, float] | None) -> np.ndarray:
    """Return (..., height, width, 3) from 0 to 1. Other than three channels are averaged."""
    low, high = value_range or (pictures.min(), pictures.max())
    scaled = np.clip((pictures - low) / ((high - low) or 1), 0, 1)
    return scaled if scaled.shape[-1] == 3 else scaled.mean(-1, keepdims=True).repeat(3, -1)


def as_image(rgb: np.ndarray, side: int = LARGEST_SIDE) -> Image.Image:
    """Return one picture from 0 to 1 as bytes, no higher than `side`. A strip may be wider."""
    image = Image.fromarray(np.rint(255 * rgb).astype("uint8"))
    image.thumbnail((side * (2 if image.width >= 2 * image.height else 1), side))
    return image


def draw_mosaic(axes: Axes, tiles: Tiles, side: int = LARGEST_SIDE) -> None:
    """Draw the tiles as one image, with a tile for each unit of the axes."""
    small = np.array([[np.asarray(as_image(tile, side)) for tile in row] for row in tiles.pictures])
    framed = np.pad(small, [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)], constant_values=255)
    down, across, height, width, _ = framed.shape
    mosaic = framed.swapaxes(1, 2).reshape(down * height, across * width, 3)
    extent = (-0.5, across - 0.5, down - 0.5, -0.5)
    axes.imshow(mosaic, extent=extent, aspect=height / width, interpolation="nearest")
    titles = ["\n".join(map(literal, text.split("\n"))) for text in tiles.columns]
    axes.set_xticks(range(len(titles)), titles, fontsize=9)
    axes.set_yticks(range(len(tiles.rows)), tiles.rows, fontsize=9)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.set_frame_on(False)


def mosaic_figure(tiles: Tiles, inches: float = _TILE_INCHES) -> Figure:
    """Return a figure of `draw_mosaic` alone."""
    down, across, height, width, _ = tiles.pictures.shape
    inches = max(inches, 0.075 * max((len(literal(text)) for text in tiles.columns), default=0))
    inches *= 2 if width >= 2 * height and across <= 10 else 1
    tall = inches * min(max(height / width, 0.3), 2)
    figure = new_figure(1.3 + inches * across, 0.5 + tall * down)
    draw_mosaic(figure.subplots(), tiles)
    return figure
