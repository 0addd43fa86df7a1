"""The plot of the first layer's filters."""

from typing import Any

import keras
import numpy as np
from matplotlib.figure import Figure

from keras_capsnet import _compat
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.ops.fast.convolution import convolve
from keras_capsnet.preprocessing.colours import as_rgb, stretched
from keras_capsnet.report.drawing import (
    NotApplicable,
    Tiles,
    as_classifier,
    as_floats,
    checked_image,
    draw_mosaic,
    in_lines,
    new_figure,
)

_ACROSS, _LINES = 12, 2


def feature_maps(model: keras.Model, image: Any) -> Figure:
    """Show the first convolution's 24 most active filters, each above its map of the image.

    A map is the filter's positive response, without the bias.
    """
    model = as_classifier(model)
    x = checked_image(model, image)
    first = _first_convolution(model, channels=x.shape[-1])
    kernels = np.moveaxis(as_floats(first.kernel), -1, 0)
    if first in model.layers and first.input is not model.input:
        x = as_floats(keras.Model(model.input, first.input)(x))  # A backbone's layers are skipped.
    responses = convolve(x, first.kernel, first.strides, first.padding, "direct")
    maps = as_floats(responses).clip(0).transpose(3, 1, 2, 0)  # Each is (height, width, 1).
    shown = np.argsort(-maps.std(axis=(1, 2, 3)), kind="stable")[: _ACROSS * _LINES]
    lines = in_lines(shown, _ACROSS)
    heights = [1, min(max(maps.shape[1] / maps.shape[2], 0.25), 3)] * len(lines)
    figure = new_figure(0.6 + 0.75 * len(lines[0]), 0.75 * sum(heights) + 0.3 * len(lines))
    grid = figure.subplots(len(heights), squeeze=False, height_ratios=heights).reshape(-1, 2)
    for (above, below), line in zip(grid, lines, strict=True):
        reaches = np.abs(kernels[line]).max(axis=(1, 2, 3), keepdims=True) + 1e-12
        filters = as_rgb((kernels[line] / reaches + 1) / 2)
        filters = filters.repeat(4, axis=1).repeat(4, axis=2)  # Keeps the gaps between them thin.
        draw_mosaic(above, Tiles(filters[None], ["filter"], [str(number) for number in line]))
        views = np.stack([as_rgb(stretched(maps[number])) for number in line])
        draw_mosaic(below, Tiles(views[None], ["map"]))
        for axes in (above, below):  # Both rows are then as wide, whatever their tiles' shapes.
            axes.set_aspect("auto")
    return figure


def _first_convolution(model: Classifier, channels: int) -> keras.layers.Conv2D:
    for layer in _compat.all_layers(model):
        if isinstance(layer, keras.layers.Conv2D) and layer.kernel.shape[2] == channels:
            return layer
    raise NotApplicable("This model does not begin with a convolution.")
