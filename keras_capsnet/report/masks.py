"""Masks, laid over their inputs."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from keras_capsnet.models.contract import InputContract
from keras_capsnet.preprocessing import viewer_of
from keras_capsnet.preprocessing.colours import as_rgb, stretched
from keras_capsnet.report.drawing import literal, new_figure

# A slice with a longer side than this is thinned out.
_LARGEST_SIDE = 768

_COLOURS = np.array(matplotlib.color_sequences["tab10"])[[1, 0, 2, 3, 4, 8, 9, 6, 5]]
_ERRORS = {
    "missed": (0.0, 0.9, 1.0),
    "false alarm": (1.0, 0.1, 0.6),
    "other class": (1.0, 0.9, 0.0),
}

# The plane across each axis of a volume that is stored as RAS.
_PLANES = ("sagittal", "coronal", "axial")


def colour_of(classes: Any) -> np.ndarray:
    """Return the colour of each class but the first, which is left clear."""
    return np.asarray(_COLOURS[(np.asarray(classes) - 1) % len(_COLOURS)])


def overlay(x: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return a stored sample as RGB, under its mask. Of a volume, that is the fullest slice."""
    plain, (mask,) = _in_plane(x, [mask], *_fullest_slice(mask > 0))
    return _tinted(plain, mask)


def case_figure(
    contract: InputContract,
    x: np.ndarray,
    truth: np.ndarray,
    answer: np.ndarray,
    names: Sequence[str],
) -> Figure:
    """Plot an input, its mask, the answer and the errors. A volume shows its worst slice."""
    is_wrong = (answer != truth) & (truth >= 0)
    axis, index = _fullest_slice(is_wrong if is_wrong.any() else truth > 0)
    plain, (true, answered, wrong) = _in_plane(x, [truth, answer, is_wrong], axis, index)
    errors = 0.6 * plain
    kinds = (answered == 0, true == 0, (answered > 0) & (true > 0))
    for is_kind, colour in zip(kinds, _ERRORS.values(), strict=True):
        errors[wrong & is_kind] = colour
    views = {"input": plain, "truth": _tinted(plain, true), "answer": _tinted(plain, answered)}

    across, down = (
        np.delete(contract.spacing, axis) if contract.spacing and truth.ndim == 3 else (1, 1)
    )
    shown = [number for number in np.union1d(true, answered) if number > 0][:12]
    key = [Patch(color=tuple(colour_of(number)), label=literal(names[number])) for number in shown]
    key += [Patch(color=x, label=name) for name, x in list(_ERRORS.items())[: min(len(names), 3)]]
    tall = 1.6 * np.clip(down / across * true.shape[0] / true.shape[1], 0.4, 1.6)
    figure = new_figure(3.4, 2 * tall + 0.8 + 0.25 * math.ceil(len(key) / 2))
    for axes, (title, view) in zip(
        figure.subplots(2, 2).flat, {**views, "errors": errors}.items(), strict=True
    ):
        axes.imshow(view, aspect=down / across, interpolation="none")
        axes.set_title(title, fontsize=9)
        axes.set_axis_off()
    if truth.ndim == 3:
        plane = (
            f"{_PLANES[axis]} slice" if contract.orientation == "RAS" else f"axis {axis + 1}, slice"
        )
        figure.suptitle(f"{plane} {index + 1} of {truth.shape[axis]}", fontsize=9)
    figure.legend(handles=key, loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    return figure


def _fullest_slice(chosen: np.ndarray) -> tuple[int, int]:
    """Return the axis and the number of the slice with the most `chosen` voxels, in any plane."""
    if chosen.ndim == 2:
        return 0, 0
    counts = [np.moveaxis(chosen, axis, 0).sum(axis=(1, 2)) for axis in range(3)]
    axis = int(np.argmax([each.max() for each in counts]))
    return axis, int(counts[axis].argmax())


def _in_plane(
    x: np.ndarray, masks: Sequence[np.ndarray], axis: int, index: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the view of an image or of a volume's slice, and the part of each mask over it."""
    is_volume = masks[0].ndim == 3
    if is_volume:
        x, *masks = (np.rot90(each.take(index, axis)) for each in (x[..., :1], *masks))
    thinned = (slice(None, None, math.ceil(max(x.shape[:2]) / _LARGEST_SIDE)),) * 2
    view = as_rgb(stretched(x[thinned], 2)) if is_volume else viewer_of(x).view(x[thinned])
    return view, [mask[thinned] for mask in masks]


def _tinted(plain: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return np.where(mask[..., None] > 0, (plain + colour_of(mask)) / 2, plain)
