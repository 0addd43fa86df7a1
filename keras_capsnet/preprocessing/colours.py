"""From values to the RGB, from 0 to 1, in which they are shown."""

from typing import Any

import numpy as np

#: The colour of a saliency map.
GLOW = np.array([1.0, 0.6, 0.0])


def to_unit(values: np.ndarray, bounds: Any) -> np.ndarray:
    """Map the values between two `bounds` onto 0 to 1, and clip the others."""
    low, high = bounds
    return np.asarray(np.clip((values - low) / ((high - low) or 1), 0, 1))


def stretched(values: np.ndarray, percent: float = 0) -> np.ndarray:
    """Map values onto 0 to 1, and clip that `percent` of them at each end."""
    return to_unit(values, np.percentile(values, [percent, 100 - percent]))


def as_rgb(images: np.ndarray) -> np.ndarray:
    """Return three channels. Any other number of them is averaged."""
    return images if images.shape[-1] == 3 else images.mean(-1, keepdims=True).repeat(3, -1)


def glowing(rgb: np.ndarray, saliency: np.ndarray) -> np.ndarray:
    """Dim an image where a map from 0 to 1 is low, and tint it where that is high."""
    saliency = saliency[..., None]
    dimmed = rgb * (0.5 + 0.5 * saliency)
    tint = 0.6 * saliency**2
    return np.asarray(dimmed * (1 - tint) + tint * GLOW)
