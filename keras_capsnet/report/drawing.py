"""What the plots share: images laid out as one mosaic, and names that stay text."""

import io
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from keras_capsnet.models.classifier import Classifier, class_names
from keras_capsnet.preprocessing import viewer_for

#: Larger images are shown at this size.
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
    """Small RGB images from 0 to 1, as (rows, columns, height, width, 3), and their names."""

    images: np.ndarray
    rows: Sequence[str] = ()
    columns: Sequence[str] = ()


def new_figure(width: float, height: float) -> Figure:
    return ShownFigure((width, height), layout="compressed")


def as_classifier(model: keras.Model) -> Classifier:
    """Return any Keras classifier as one of ours, over the same layers."""
    if isinstance(model, Classifier):
        return model
    if len(getattr(model, "inputs", None) or ()) != 1 or len(model.outputs[0].shape) != 2:
        raise NotApplicable(
            "A figure needs a built Sequential or functional model, with one input and with a "
            "score for each class as its first output."
        )
    scores = model.outputs[0]
    if scores.shape[1] == 1:  # One sigmoid stands for two classes.
        scores = keras.ops.concatenate([1 - scores, scores], axis=1)
    return Classifier(model.inputs[0], scores, dtype=model.dtype_policy)


def listed(model: Classifier, chosen: np.ndarray) -> str:
    """Name the classes that are `chosen`, which is a boolean for each."""
    names = class_names(model)
    return ", ".join(names[i] for i in np.flatnonzero(chosen)) or "none"


def literal(name: object, longest: int = _LONGEST_NAME) -> str:
    """Return a class name, shortened, that Matplotlib will not read as mathematics."""
    text = "".join(c if c.isprintable() else " " for c in str(name))
    text = text if len(text) <= longest else f"{text[: longest - 8]}…{text[-7:]}"
    return text.replace("$", r"\$")


def checked_inputs(model: Classifier, x: Any) -> np.ndarray:
    """Return a batch of the model's inputs as an array, with its axis of channels."""
    x = np.asarray(x, "float32")
    shape = model.contract.shape
    if viewer_for(model.contract).axes != len(shape) - 1:
        raise NotApplicable(f"Inputs of the shape {shape} cannot be shown.")
    if x.ndim == len(shape) and shape[-1] == 1:
        x = x[..., None]
    expected = tuple(size or own for size, own in zip(shape, x.shape[1:], strict=False))
    if x.ndim != len(shape) + 1 or x.shape[1:] != expected or not len(x):
        raise ValueError(f"Expected inputs of shape {shape}. Received: {x.shape[1:]}")
    return x


def checked_image(model: Classifier, image: Any) -> np.ndarray:
    """Return a batch of one input, for a plot that lies over its pixels."""
    if not viewer_for(model.contract).is_shown_as_is:
        raise NotApplicable("Only plain images can be shown in that way.")
    return checked_inputs(model, [image])


def as_floats(tensor: Any) -> np.ndarray:
    return np.asarray(keras.ops.convert_to_numpy(tensor), "float32")


def as_image(rgb: np.ndarray, side: int = LARGEST_SIDE) -> Image.Image:
    """Return one image from 0 to 1 as bytes, no higher than `side`. A strip may be wider."""
    image = Image.fromarray(np.rint(255 * rgb).astype("uint8"))
    image.thumbnail((side * (2 if image.width >= 2 * image.height else 1), side))
    return image


def draw_mosaic(axes: Axes, tiles: Tiles, side: int = LARGEST_SIDE) -> None:
    """Draw the tiles as one image, with a tile for each unit of the axes."""
    small = np.array([[np.asarray(as_image(tile, side)) for tile in row] for row in tiles.images])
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
    down, across, height, width, _ = tiles.images.shape
    inches = max([inches, *(0.075 * len(literal(text)) for text in tiles.columns)])
    if width >= 2 * height and across <= 10:
        inches *= 2
    tall = inches * min(max(height / width, 0.3), 2)
    figure = new_figure(1.3 + inches * across, 0.5 + tall * down)
    draw_mosaic(figure.subplots(), tiles)
    return figure


def in_lines(items: np.ndarray, across: int) -> list[np.ndarray]:
    """Divide items evenly among lines of up to `across`."""
    return np.array_split(items, math.ceil(len(items) / across))
