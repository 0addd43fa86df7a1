"""What routing does with a picture: as numbers, and as a figure of where it sends each part."""

from typing import Any, NamedTuple

import keras
import numpy as np
from matplotlib.figure import Figure

from keras_capsnet.layers.capsule_layer import CapsuleLayer
from keras_capsnet.layers.primary_cap import PrimaryCap
from keras_capsnet.layers.routed import Routed
from keras_capsnet.models.classifier import Classifier, class_names
from keras_capsnet.ops.geometry import Axis
from keras_capsnet.ops.grids import as_list
from keras_capsnet.report.drawing import (
    NotApplicable,
    as_classifier,
    checked_picture,
    literal,
    new_figure,
)
from keras_capsnet.report.views import viewed

# The colours span at least this share of an even coupling, so that noise looks pale.
_LEAST_REACH = 0.2


class Routing(NamedTuple):
    """The routing of one picture into the class capsules, iteration by iteration."""

    #: The lengths of the capsules below, as (inputs,).
    inputs: np.ndarray
    #: As (iterations, inputs, classes).
    couplings: np.ndarray
    #: The lengths of the class capsules, as (iterations, classes).
    lengths: np.ndarray
    #: The coupling without any routing.
    even: float


def routed(model: Classifier, images: np.ndarray) -> list[Routing]:
    """Route each picture once more, and keep what every iteration gives."""
    layers = [layer for layer in model.layers if isinstance(layer, CapsuleLayer)]
    if not layers:
        raise NotApplicable("This model has no `CapsuleLayer`, so it does not route.")
    layer = layers[-1]
    u = as_list(keras.Model(model.input, keras.tree.flatten(layer.input)[0])(images))
    inputs = np.linalg.norm(_as_floats(u), axis=-1)
    couplings, lengths = [], []
    for v, c in layer.iterations(u):  # Their first axis is the class, and their second the picture.
        couplings.append(np.broadcast_to(_as_floats(c), (layer.num_capsule, *inputs.shape)))
        lengths.append(np.linalg.norm(_as_floats(v), axis=-1))
    by_picture = (np.transpose(couplings, (2, 0, 3, 1)), np.transpose(lengths, (2, 0, 1)))
    even = 1 / (layer.num_capsule + layer.leaky)
    return [Routing(*each, even) for each in zip(inputs, *by_picture, strict=True)]


def coupling_shares(model: keras.Model, image: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return how the primary capsules of one picture are routed, iteration by iteration.

    The first array is each position's mean coupling to each class, weighted by the lengths of its
    capsules, as (iterations, classes, rows, columns). The others are the pixel row of each row of
    positions, and the pixel column of each column.
    """
    model = as_classifier(model)
    images = checked_picture(model, image)
    capsules = [each for each in model.layers if isinstance(each, PrimaryCap | Routed)]
    if len(capsules) != 2 or not isinstance(primary := capsules[0], PrimaryCap):
        raise NotApplicable(
            "This model's own layers hold no primary capsules that go straight to its classes."
        )
    features = keras.Model(model.input, primary.input)(images)
    (picture,) = routed(model, images)
    if len(features.shape) != 4 or len(picture.inputs) == primary.n_channels:
        raise NotApplicable("Each primary capsule stands for the whole picture, not for a place.")
    below = model.layers[: model.layers.index(primary) + 1]
    rows, columns = (_centres(below, axis, images.shape, features.shape) for axis in (1, 2))

    grid = (len(rows), len(columns), primary.n_channels)
    weights = picture.inputs.reshape(*grid, 1) + 1e-9
    c = picture.couplings.reshape(len(picture.couplings), *grid, -1)
    return np.moveaxis((c * weights).sum(axis=3) / weights.sum(axis=2), -1, 1), rows, columns


def coupling_maps(model: keras.Model, image: Any, classes: int = 10) -> Figure:
    """Show where each class's coupling comes from: red above the even share, and blue below it.

    Beside the picture, there is a row for each iteration, and a column for each of the longest
    class capsules. `classes` is their number.
    """
    model = as_classifier(model)
    shares, rows, columns = coupling_shares(model, image)
    images = checked_picture(model, image)
    (_, _, lengths, even), names = routed(model, images)[0], class_names(model)
    shown = np.argsort(-lengths[-1], kind="stable")[:classes]
    reach = max(np.abs(shares[:, shown] - even).max(), _LEAST_REACH * even)
    picture = viewed(model.contract, images[0])
    height, width, _ = picture.shape
    extent = (*_ends(columns, width), *_ends(rows, height)[::-1])

    side = max(0.85 if len(shown) > 4 else 1.4, *(0.08 * len(literal(names[n])) for n in shown))
    tall = side * min(max(height / width, 0.5), 2)
    figure = new_figure(1.3 + side * (len(shown) + 1), 0.4 + (tall + 0.3) * len(shares))
    grid = figure.subplots(len(shares), 1 + len(shown), squeeze=False)
    grid[0, 0].imshow(picture, interpolation="nearest")
    grid[0, 0].set_title("input", fontsize=9)
    for axes in grid[:, 0]:
        axes.set_axis_off()
    style: dict[str, Any] = {"cmap": "RdBu_r", "vmin": even - reach, "vmax": even + reach}
    for (iteration, place), axes in np.ndenumerate(grid[:, 1:]):
        label = shown[place]
        axes.imshow(1 - picture.mean(axis=-1), "gray", vmin=0, vmax=1, interpolation="nearest")
        share = shares[iteration, label]
        heat = axes.imshow(share, extent=extent, alpha=0.75, interpolation="nearest", **style)
        axes.set(xticks=[], yticks=[], xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5))
        axes.set_xlabel(f"length {lengths[iteration, label]:.2f}", fontsize=9, labelpad=2)
        axes.set_title("" if iteration else literal(names[label]), fontsize=9)
        axes.set_ylabel("" if place else f"iteration {iteration + 1}", fontsize=9)
    scale = figure.colorbar(heat, ax=grid, label="coupling", shrink=0.8, pad=0.02)
    scale.ax.set_ylim(max(even - reach, 0), min(even + reach, 1))
    return figure


def _ends(centres: np.ndarray, size: int) -> tuple[float, float]:
    """Return where the cells around `centres` begin and end. A lone one covers the whole axis."""
    if len(centres) == 1:
        return -0.5, size - 0.5
    return centres[0] - (half := np.diff(centres).mean() / 2), centres[-1] + half


def _centres(layers: list[keras.Layer], axis: int, image: Any, features: Any) -> np.ndarray:
    """Return the pixel at the middle of what each primary capsule sees, along one axis."""

    def through(layer: keras.Layer, size: int, positions: np.ndarray | None) -> np.ndarray:
        taps, stride = (np.broadcast_to(v, 2)[axis - 1] for v in (layer.kernel_size, layer.strides))
        window = Axis(size, taps, stride, layer.padding)
        positions = np.arange(window.outputs) if positions is None else positions
        return np.asarray(positions * stride - window.before + (taps - 1) / 2)

    *front, primary = layers
    centres = through(primary, features[axis], None)
    if isinstance(front[-1], keras.layers.Conv2D) and front[-1].input.shape[axis] == image[axis]:
        return through(front[-1], image[axis], centres)
    return np.asarray((centres + 0.5) * image[axis] / features[axis] - 0.5)


def _as_floats(tensor: Any) -> np.ndarray:
    return np.asarray(keras.ops.convert_to_numpy(tensor), "float32")
