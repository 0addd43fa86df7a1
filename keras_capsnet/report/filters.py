"""The figure of the first layer's filters."""

from typing import Any

import keras
import numpy as np
from matplotlib.figure import Figure

from keras_capsnet import _compat
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.ops.filters import feature_map
from keras_capsnet.report.drawing import (
    NotApplicable,
    Tiles,
    as_classifier,
    as_rgb,
    checked_picture,
    draw_mosaic,
    new_figure,
)

_ACROSS, _LINES = 12, 2


def feature_maps(model: keras.Model, image: Any) -> Figure:
    """Show the first convolution's 24 most active filters, each above its map of the picture.

    A map is the filter's positive response, without the bias.
    """
    model = as_classifier(model)
    images = checked_picture(model, image)
    layers = (
        layer for layer in _compat.all_layers(model) if isinstance(layer, keras.layers.Conv2D)
    )
    first = next((c for c in layers if c.kernel.shape[2] == images.shape[-1]), None)
    if first is None:
        raise NotApplicable("This model does not begin with a convolution.")
    kernels = np.moveaxis(keras.ops.convert_to_numpy(first.kernel), -1, 0)
    planes = np.moveaxis(_input_of(first, model, images), -1, 0)

    def response(kernel: np.ndarray) -> np.ndarray:
        pairs = zip(planes, np.moveaxis(kernel, -1, 0), strict=True)
        maps = [feature_map(plane, part, first.strides[0], first.padding) for plane, part in pairs]
        return np.asarray(np.maximum(np.sum(maps, axis=0), 0)[..., None])

    maps = np.stack([response(kernel) for kernel in kernels])
    shown = np.argsort(-maps.std(axis=(1, 2, 3)), kind="stable")[: _ACROSS * _LINES]
    lines = np.array_split(shown, -(-len(shown) // _ACROSS))
    heights = [1, min(max(maps.shape[1] / maps.shape[2], 0.25), 3)] * len(lines)
    figure = new_figure(0.6 + 0.75 * len(lines[0]), 0.75 * sum(heights) + 0.3 * len(lines))
    grid = figure.subplots(len(heights), squeeze=False, height_ratios=heights).reshape(-1, 2)
    for (above, below), line in zip(grid, lines, strict=True):
        reaches = np.abs(kernels[line]).max(axis=(1, 2, 3), keepdims=True) + 1e-12
        filters = as_rgb(kernels[line] / reaches, (-1, 1))
        filters = filters.repeat(4, axis=1).repeat(4, axis=2)  # Keeps the gaps between them thin.
        draw_mosaic(above, Tiles(filters[None], ["filter"], [str(number) for number in line]))
        responses = np.stack([as_rgb(maps[number], None) for number in line])
        draw_mosaic(below, Tiles(responses[None], ["map"]))
        for axes in (above, below):  # Both rows are then as wide, whatever their tiles' shapes.
            axes.set_aspect("auto")
    return figure


def _input_of(layer: keras.Layer, model: Classifier, images: np.ndarray) -> np.ndarray:
    """Return the picture as the layer gets it. Inside a backbone, that is taken to be unchanged."""
    if layer not in model.layers or layer.input is model.input:
        return np.asarray(images[0])
    seen = keras.Model(model.input, layer.input)(images)
    return np.asarray(keras.ops.convert_to_numpy(seen)[0], "float32")
