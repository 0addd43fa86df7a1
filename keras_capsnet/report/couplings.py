"""The figure of where routing sends each part of a picture."""

from typing import Any

import keras
import numpy as np
from matplotlib.figure import Figure

from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.models.classifier import Classifier, class_names
from keras_capsnet.ops.geometry import Axis
from keras_capsnet.ops.routing import dynamic_routing, predictions
from keras_capsnet.ops.vectors import widen
from keras_capsnet.report.drawing import NotApplicable, as_rgb, checked_images, literal, new_figure

_MOST_CLASSES = 10


def coupling_shares(model: Classifier, image: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return how the primary capsules of one picture are routed, iteration by iteration.

    The first array is each position's mean coupling to each class, weighted by the lengths of its
    capsules, as (iterations, classes, rows, columns). The others are the pixel row of each row of
    positions, and the pixel column of each column.
    """
    if not isinstance(model, CapsNet) or model.get_config()["hidden_capsules"]:
        raise NotApplicable("No primary capsules are routed straight to this model's classes.")
    images = checked_images(model, [image])
    primary, routed = model.primary_capsules, model.class_capsules
    features, u = keras.Model(model.input, [primary.input, primary.output])(images)
    if len(features.shape) != 4 or u.shape[1] == primary.n_channels:
        raise NotApplicable("Each primary capsule stands for the whole picture, not for a place.")
    rows, columns = (_centres(model, axis, images.shape, features.shape) for axis in (1, 2))

    lengths = np.linalg.norm(_as_floats(u), axis=-1).reshape(len(rows), len(columns), -1, 1) + 1e-9
    u_hat = predictions(widen(u), widen(routed.kernel))
    bias, shares = widen(routed.bias) if routed.use_bias else 0.0, []
    for iterations in range(1, routed.routings + 1):
        _, c = dynamic_routing(u_hat, iterations, bias, routed.leaky)
        c = _as_floats(c).reshape(*lengths.shape[:3], -1)
        shares.append((c * lengths).sum(axis=2) / lengths.sum(axis=2))
    return np.moveaxis(np.stack(shares), -1, 1), rows, columns


def coupling_maps(model: Classifier, image: Any) -> Figure:
    """Show where each class's coupling comes from: red above the even share, and blue below it.

    There is a row for each iteration, and a column for each of the ten longest class capsules.
    """
    shares, rows, columns = coupling_shares(model, image)
    images = checked_images(model, [image])
    scores, names = model.predict(images, verbose=0)[0], class_names(model)
    shown = np.argsort(-scores, kind="stable")[:_MOST_CLASSES]
    even = shares[0].mean()
    reach = max(np.abs(shares[:, shown] - even).max(), 1e-6)
    backdrop = 1 - 0.7 * as_rgb(images[0], model.value_range).mean(axis=-1)
    down, across = (np.diff(c).mean() / 2 if len(c) > 1 else 2 for c in (rows, columns))
    extent = (columns[0] - across, columns[-1] + across, rows[-1] + down, rows[0] - down)

    figure = new_figure(1.4 + 0.95 * len(shown), 0.6 + 0.95 * len(shares))
    grid = figure.subplots(len(shares), len(shown), squeeze=False)
    style: dict[str, Any] = {"cmap": "RdBu_r", "vmin": even - reach, "vmax": even + reach}
    for (iteration, place), axes in np.ndenumerate(grid):
        axes.imshow(backdrop, cmap="gray", vmin=0, vmax=1, interpolation="none")
        share = shares[iteration, shown[place]]
        heat = axes.imshow(share, extent=extent, alpha=0.75, interpolation="none", **style)
        height, width = backdrop.shape
        axes.set(xticks=[], yticks=[], xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5))
    for axes, label in zip(grid[0], shown, strict=True):
        axes.set_title(f"{literal(names[label])}\n{scores[label]:.2f}", fontsize=8)
    for iteration, axes in enumerate(grid[:, 0], 1):
        axes.set_ylabel(f"iteration {iteration}", fontsize=8)
    figure.colorbar(heat, ax=grid, label="coupling", shrink=0.8, pad=0.01)
    return figure


def _centres(model: CapsNet, axis: int, image: tuple[int, ...], features: Any) -> np.ndarray:
    """Return the pixel at the middle of what each position sees, along one axis."""

    def through(layer: keras.Layer, size: int, positions: np.ndarray | None) -> np.ndarray:
        taps, stride = (np.broadcast_to(v, 2)[axis - 1] for v in (layer.kernel_size, layer.strides))
        window = Axis(size, taps, stride, layer.padding)
        positions = np.arange(window.outputs) if positions is None else positions
        return np.asarray(positions * stride - window.before + (taps - 1) / 2)

    centres = through(model.primary_capsules, features[axis], None)
    if model.backbone is None:
        return through(model.get_layer("conv1"), image[axis], centres)
    return np.asarray((centres + 0.5) * image[axis] / features[axis] - 0.5)


def _as_floats(tensor: Any) -> np.ndarray:
    return np.asarray(keras.ops.convert_to_numpy(tensor), "float32")
