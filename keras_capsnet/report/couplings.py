"""What routing does with an input: as numbers, and as a plot of where it sends each part."""

import math
from typing import Any, NamedTuple

import keras
import numpy as np
from matplotlib.figure import Figure

from keras_capsnet.layers.capsule_layer import CapsuleLayer
from keras_capsnet.layers.matrix_capsule import MatrixCapsule
from keras_capsnet.layers.primary_cap import PrimaryCap
from keras_capsnet.layers.routed import Routed
from keras_capsnet.models.classifier import Classifier, class_names
from keras_capsnet.ops.geometry import Axis
from keras_capsnet.ops.grids import as_list
from keras_capsnet.report.drawing import (
    NotApplicable,
    as_classifier,
    as_floats,
    checked_image,
    literal,
    new_figure,
)
from keras_capsnet.report.views import viewed

# The colours span at least this share of an even coupling, so that rounding errors stay pale.
_LEAST_REACH = 1e-3


class Routing(NamedTuple):
    """The routing of one input into the class capsules, iteration by iteration."""

    #: The lengths of the capsules below, as (inputs,).
    inputs: np.ndarray
    #: As (iterations, inputs, classes).
    couplings: np.ndarray
    #: The lengths of the class capsules, as (iterations, classes).
    lengths: np.ndarray
    #: The coupling without any routing.
    even: float


def routed(model: Classifier, x: np.ndarray) -> list[Routing]:
    """Route each input once more, and keep what every iteration gives."""
    layers = [layer for layer in model.layers if isinstance(layer, CapsuleLayer | MatrixCapsule)]
    if not layers:
        raise NotApplicable("This model has no `CapsuleLayer`, so it does not route.")
    layer = layers[-1]
    u = keras.Model(model.input, keras.tree.flatten(layer.input)[0])(x)
    if isinstance(layer, MatrixCapsule):
        inputs = as_floats(as_list(u))[..., -1]
    else:
        u = as_list(u)
        inputs = np.linalg.norm(as_floats(u), axis=-1)
    couplings, lengths = [], []
    for v, c in layer.iterations(u):  # Their first axis is the class, and their second the sample.
        couplings.append(np.broadcast_to(as_floats(c), (layer.num_capsule, *inputs.shape)))
        lengths.append(np.linalg.norm(as_floats(v), axis=-1))
    by_sample = (np.transpose(couplings, (2, 0, 3, 1)), np.transpose(lengths, (2, 0, 1)))
    even = 1 / (layer.num_capsule + layer.leaky)
    return [Routing(*each, even) for each in zip(inputs, *by_sample, strict=True)]


def coupling_maps(model: keras.Model, image: Any, classes: int = 10) -> Figure:
    """Show where each class's coupling comes from: red above the even share, and blue below it.

    Beside the image, there is a row for each iteration, and a column for each of the longest
    class capsules. `classes` is their number.
    """
    model = as_classifier(model)
    x = checked_image(model, image)
    rows, columns = _primary_centres(model, x)
    ((inputs, couplings, lengths, even),) = routed(model, x)

    # Each position's mean coupling to each class, weighted by the lengths of its capsules.
    weights = inputs.reshape(len(rows), len(columns), -1, 1) + 1e-9
    couplings = couplings.reshape(len(couplings), *weights.shape[:3], -1)
    shares = (couplings * weights).sum(axis=3) / weights.sum(axis=2)

    names = list(map(literal, class_names(model)))
    shown = np.argsort(-lengths[-1], kind="stable")[:classes]
    reach = max(np.abs(shares[..., shown] - even).max(), _LEAST_REACH * even)
    view = viewed(model.contract, x[0])
    height, width, _ = view.shape
    extent = (*_ends(columns, width), *_ends(rows, height)[::-1])

    side = max(0.85 if len(shown) > 4 else 1.4, *(0.08 * len(names[n]) for n in shown))
    tall = side * min(max(height / width, 0.5), 2)
    figure = new_figure(1.3 + side * (len(shown) + 1), 0.4 + (tall + 0.3) * len(shares))
    grid = figure.subplots(len(shares), 1 + len(shown), squeeze=False)
    grid[0, 0].imshow(view, interpolation="nearest")
    grid[0, 0].set_title("input", fontsize=9)
    for axes in grid[:, 0]:
        axes.set_axis_off()
    style: dict[str, Any] = {"cmap": "RdBu_r", "vmin": even - reach, "vmax": even + reach}
    for (iteration, place), axes in np.ndenumerate(grid[:, 1:]):
        label = shown[place]
        axes.imshow(1 - view.mean(axis=-1), "gray", vmin=0, vmax=1, interpolation="nearest")
        share = shares[iteration, ..., label]
        heat = axes.imshow(share, extent=extent, alpha=0.75, interpolation="nearest", **style)
        axes.set(xticks=[], yticks=[], xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5))
        axes.set_xlabel(f"length {lengths[iteration, label]:.2f}", fontsize=9, labelpad=2)
        axes.set_title("" if iteration else names[label], fontsize=9)
        axes.set_ylabel("" if place else f"iteration {iteration + 1}", fontsize=9)
    scale = figure.colorbar(heat, ax=grid, label="coupling", shrink=0.8, pad=0.02)
    # Automatic ticks may gain a digit after the layout is made, and push the label off the page.
    ticks = (max(even - reach, 0), even, min(even + reach, 1))
    scale.set_ticks(ticks, labels=[f"{tick:.3g}" for tick in ticks])
    scale.ax.set_ylim(ticks[0], ticks[-1])
    return figure


def _ends(centres: np.ndarray, size: int) -> tuple[float, float]:
    """Return where the cells around `centres` begin and end. A lone one covers the whole axis."""
    if len(centres) == 1:
        return -0.5, size - 0.5
    half = np.diff(centres).mean() / 2
    return centres[0] - half, centres[-1] + half


def _primary_centres(model: Classifier, x: np.ndarray) -> list[np.ndarray]:
    """Return the pixel rows, and the columns, at the middle of what the primary capsules see."""
    capsules = [each for each in model.layers if isinstance(each, PrimaryCap | Routed)]
    if len(capsules) != 2 or not isinstance(capsules[0], PrimaryCap):
        raise NotApplicable(
            "This model's own layers hold no primary capsules that go straight to its classes."
        )
    primary = capsules[0]
    below = model.layers[model.layers.index(primary) - 1]
    features = keras.Model(model.input, primary.input)(x).shape

    def along(axis: int) -> np.ndarray:
        size = x.shape[axis]
        centres = _window_centres(primary, axis, features[axis])
        if isinstance(below, keras.layers.Conv2D) and below.input.shape[axis] == size:
            return _window_centres(below, axis, size, centres)
        return np.asarray((centres + 0.5) * size / features[axis] - 0.5)

    centres = [along(1), along(2)] if len(features) == 4 else []
    if math.prod(map(len, centres)) == 1:
        raise NotApplicable("Each primary capsule stands for the whole image, not for a place.")
    return centres


def _window_centres(layer: keras.Layer, axis: int, size: int, outputs: Any = None) -> np.ndarray:
    """Return where in a convolution's input its `outputs` are centred, by default all of them."""
    taps = np.broadcast_to(layer.kernel_size, 2)[axis - 1]
    stride = np.broadcast_to(layer.strides, 2)[axis - 1]
    window = Axis(size, taps, stride, layer.padding)
    outputs = np.arange(window.outputs) if outputs is None else outputs
    return np.asarray(outputs * stride - window.before + (taps - 1) / 2)
