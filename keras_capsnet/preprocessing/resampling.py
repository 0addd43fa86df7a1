"""Bringing measurements to another sampling rate or voxel spacing, with antialiasing."""

from fractions import Fraction

import numpy as np
from scipy import ndimage

from keras_capsnet.preprocessing.formats.arrays import require_within
from keras_capsnet.preprocessing.formats.values import Values
from keras_capsnet.utils.aliases import Shape


def size_at(size: Shape, values: Values, spacing: tuple[float, ...]) -> Shape:
    """Return the size that a file's `values` have at another `spacing`, if both are known."""
    if len(values.spacing) != len(spacing) or not spacing:
        return size
    factors = np.divide(values.spacing, spacing)
    factors[np.abs(factors - 1) <= values.tolerance] = 1
    sides = np.maximum(np.rint(factors * np.array(size)), 1).astype(int).tolist()
    require_within(sides)
    return tuple(sides)


def resampled(x: np.ndarray, size: Shape) -> np.ndarray:
    """Return an array with its channels last at another `size`, which covers the same extent."""
    if x.shape[:-1] == size:
        return x
    if x.ndim == 2:
        return _signal(x, size[0] or 1)
    return np.stack([_zoomed(channel, size) for channel in np.moveaxis(x, -1, 0)], axis=-1)


def resampled_classes(classes: np.ndarray, weights: np.ndarray, size: Shape) -> np.ndarray:
    """Return a mask at another size. Each place gets the class with the most weight in it."""
    if classes.shape == size:
        return classes
    sides = np.array(size)
    found = np.zeros(sides, classes.dtype)
    most = np.zeros(sides, "float32")
    for number in np.unique(classes):
        share = _zoomed(np.where(classes == number, weights, 0).astype("float32"), size)
        found[share > most] = number
        most = np.maximum(most, share)
    return found


def _zoomed(x: np.ndarray, size: Shape) -> np.ndarray:
    factors = np.array(size) / x.shape
    smooth = ndimage.gaussian_filter(x, np.maximum(1 / factors - 1, 0) / 2, mode="nearest")
    return np.asarray(ndimage.zoom(smooth, factors, order=1, mode="nearest", grid_mode=True))


def _signal(x: np.ndarray, steps: int) -> np.ndarray:
    from scipy.signal import resample_poly

    up, down = Fraction(steps, len(x)).limit_denominator(10_000).as_integer_ratio()
    mean = x.mean(axis=0)  # The filter's ripple would turn a large offset into a tone.
    found = resample_poly(x - mean, up, down, padtype="line")[:steps] + mean
    return np.pad(found, [(0, steps - len(found)), (0, 0)], "edge").astype("float32")
