"""Masks, laid over their inputs."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np

from keras_capsnet.preprocessing import viewer_of

# A sample with a longer side than this is thinned out.
_LARGEST_SIDE = 768

_COLOURS = np.array(matplotlib.color_sequences["tab10"])[[1, 0, 2, 3, 4, 8, 9, 6, 5]]


def colour_of(classes: Any) -> np.ndarray:
    """Return the colour of each class but the first, which is left clear."""
    return np.asarray(_COLOURS[(np.asarray(classes) - 1) % len(_COLOURS)])


def overlays(x: np.ndarray, masks: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return a stored sample as RGB, and then under each mask."""
    thinned = (slice(None, None, math.ceil(max(masks[0].shape) / _LARGEST_SIDE)),) * masks[0].ndim
    plain, *masks = viewer_of(x).view_with_masks(x[thinned], [mask[thinned] for mask in masks])
    tinted = [np.where(m[..., None] > 0, (plain + colour_of(m)) / 2, plain) for m in masks]
    return [plain, *tinted]
