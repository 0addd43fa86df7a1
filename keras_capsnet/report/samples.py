"""Plots of single samples, with the saliency maps of their answers."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from keras_capsnet.models.contract import InputContract
from keras_capsnet.preprocessing import viewer_for
from keras_capsnet.preprocessing.colours import GLOW, glowing
from keras_capsnet.report.drawing import literal, new_figure

_GLOWING = LinearSegmentedColormap.from_list("glow", ["white", tuple(GLOW)])

# A signal's plot shows no more channels.
_MOST_CHANNELS = 4


def signal_figure(contract: InputContract, x: np.ndarray, saliency: np.ndarray | None) -> Figure:
    """Plot a signal's first channels against time, on a ground that glows with its saliency."""
    channels = x.T[:_MOST_CHANNELS]
    rate = contract.sampling_rate
    times = np.arange(len(x)) / (rate or 1)
    figure = new_figure(3.2, 0.8 + 0.55 * max(len(channels), 2))
    lanes = figure.subplots(len(channels), sharex=True, squeeze=False)[:, 0]
    names = contract.channel_names or [f"channel {n + 1}" for n in range(x.shape[1])]
    for axes, values, name in zip(lanes, channels, names, strict=False):
        axes.plot(times, values, linewidth=0.8)
        if saliency is not None:
            extent = (0, times[-1], *axes.get_ylim())
            axes.imshow(saliency[None], _GLOWING, vmin=0, vmax=1, extent=extent, aspect="auto")
        axes.set_ylabel(
            literal(name if x.shape[1] > 1 or contract.channel_names else "value"), fontsize=8
        )
        axes.tick_params(labelsize=8)
    more = f"; {len(channels)} of {x.shape[1]} channels" if x.shape[1] > len(channels) else ""
    lanes[-1].set_xlabel(("time, s" if rate else "step") + more, fontsize=8)
    if saliency is not None:
        _add_key(figure, _GLOWING)
    return figure


def maps_figure(
    contract: InputContract, x: np.ndarray, maps: Sequence[np.ndarray], titles: Sequence[str]
) -> Figure:
    """Plot some inputs under their saliency maps."""
    viewer = viewer_for(contract)
    views = list(map(viewer.view_saliency, x, maps))
    height, width, _ = views[0].shape
    across = min(len(x), 2 if width >= 2 * height else 4)
    down = math.ceil(len(x) / across)
    side = 5.6 / max(across, 2 if width >= 2 * height else 4)
    figure = new_figure(side * across + 0.8, (side * min(height / width, 2) + 0.4) * down)
    grid = figure.subplots(down, across, squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    for axes, view, title in zip(grid.flat, views, titles, strict=False):
        axes.imshow(view, interpolation="none")
        axes.set_title("\n".join(map(literal, title.split("\n"))), fontsize=9)
    scale = np.linspace(0, 1, 16)[None]
    grey = np.full((*scale.shape, 3), 0.5)
    _add_key(figure, LinearSegmentedColormap.from_list("glow", glowing(grey, scale)[0]))
    return figure


def _add_key(figure: Figure, colours: LinearSegmentedColormap) -> None:
    key = figure.colorbar(ScalarMappable(cmap=colours), ax=figure.axes, ticks=[0, 1], pad=0.02)
    key.set_label("saliency", fontsize=8, labelpad=-4)
    key.ax.tick_params(labelsize=8)
