"""A model's inputs as RGB pictures: a signal as a line, and a volume as three slices."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from keras_capsnet.models.contract import InputContract
from keras_capsnet.report.drawing import as_rgb

_WIDTH, _HEIGHT, _FINER = 192, 96, 3

# A signal shows no more channels than these colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_GLOW = np.array([1.0, 0.6, 0.0])


def viewed(contract: InputContract, inputs: np.ndarray) -> np.ndarray:
    """Return (..., height, width, 3) from 0 to 1, for any number of a model's inputs."""
    rank = len(contract.shape)
    if rank == 3 and contract.kind == "picture":
        return as_rgb(inputs, contract.value_range)
    view = {2: _line, 3: _false_colours, 4: _slices}[rank]
    views = np.stack([view(x) for x in inputs.reshape(-1, *inputs.shape[-rank:])])
    return views.reshape(*inputs.shape[:-rank], *views.shape[1:])


def heated(contract: InputContract, x: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """Return one input under a map from 0 to 1. A volume's slices go through the map's peak."""
    if x.ndim == 4:
        peak = np.unravel_index(heat.argmax(), heat.shape)
        plain, heat = _slices(x, peak), _cut(heat, peak)
    elif x.ndim == 2:
        plain = _line(x)
        heat = np.interp(np.linspace(0, len(x) - 1, _WIDTH), range(len(x)), heat)[None]
        return np.asarray(plain * (1 - 0.8 * heat[..., None] ** 2 * (1 - _GLOW)))
    else:
        plain = viewed(contract, x)
    share = 0.6 * heat[..., None] ** 2
    return np.asarray(plain * (0.5 + 0.5 * heat[..., None]) * (1 - share) + share * _GLOW)


def _line(signal: np.ndarray) -> np.ndarray:
    """Each of the first channels gets a lane of its own, at its own scale."""
    width, height = _FINER * _WIDTH, _FINER * _HEIGHT
    image, channels = Image.new("RGB", (width, height), "#f4f4f4"), signal.T[: len(_COLOURS)]
    for lane, (values, colour) in enumerate(zip(channels, _COLOURS, strict=False)):
        y = (lane + 0.95 - 0.9 * _spanned(values, 0)) * height / len(channels)
        points = np.column_stack([np.linspace(0, width, len(y)), y])
        ImageDraw.Draw(image).line(points.ravel().tolist(), colour, _FINER + (len(y) < _WIDTH))
    return np.asarray(image.reduce(_FINER)) / 255


def _false_colours(picture: np.ndarray) -> np.ndarray:
    """Three bands from across the range stand for red, green and blue."""
    bands = (np.array([5, 3, 1]) * picture.shape[-1]) // 6
    return np.dstack([_spanned(picture[..., band], 2) for band in bands])


def _slices(volume: np.ndarray, through: Any = None) -> np.ndarray:
    """The first channel's slices through a voxel, by default the middle one."""
    middle = np.array(volume.shape[:3]) // 2 if through is None else through
    return _cut(_spanned(volume[..., 0], 1), middle)[..., None].repeat(3, axis=-1)


def _cut(x: np.ndarray, through: Any) -> np.ndarray:
    """The slice across each axis, side by side."""
    side, slices = max(x.shape), [np.rot90(x.take(through[axis], axis)) for axis in range(3)]
    padded = [np.pad(s, [((side - n) // 2, (side - n + 1) // 2) for n in s.shape]) for s in slices]
    return np.hstack(padded)


def _spanned(values: np.ndarray, clipped: float) -> np.ndarray:
    """Map values onto 0 to 1, with that percentage at each end cut off."""
    low, high = np.percentile(values, [clipped, 100 - clipped])
    return np.asarray(np.clip((values - low) / ((high - low) or 1), 0, 1))
