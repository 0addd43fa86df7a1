"""The length of a capsule, and the squashing functions."""

import functools
import operator
from collections.abc import Iterable

import keras
import numpy as np
from keras import ops

from keras_capsnet.ops.device import for_whole_numbers
from keras_capsnet.utils.aliases import Tensor

# Keeps the slope of the square root finite at zero. It only affects lengths under 1e-10.
_TINY = 1e-24

# A vector shorter than this has no direction to speak of.
_NO_DIRECTION = 1e-6


def dtype_of(x: Tensor) -> str:
    """Return the name of a tensor's dtype, on any back end."""
    return str(keras.backend.standardize_dtype(x.dtype))


def widen(x: Tensor) -> Tensor:
    """Return `x` in float32, unless it is in float64."""
    x = ops.convert_to_tensor(x)
    return x if dtype_of(x) == "float64" else ops.cast(x, "float32")


def add_all(terms: Iterable[Tensor]) -> Tensor:
    """Return the sum of tensors, without the zero that `sum` would start from."""
    return functools.reduce(operator.add, terms)


def square(x: Tensor) -> Tensor:
    """Return x². LiteRT can multiply whole numbers, but has no op that squares them."""
    return x * x


def _rescale(s: Tensor, axis: int) -> tuple[Tensor, Tensor, Tensor]:
    """Write `s` as `scale * t` so that squaring cannot overflow. Return scale, t and |t|²."""
    scale = ops.max(ops.abs(ops.stop_gradient(s)), axis, keepdims=True, initial=1.0)
    t = s / scale
    return scale, t, ops.sum(t * t, axis, keepdims=True) + _TINY


def _root(t: Tensor, squared: Tensor, axis: int) -> Tensor:
    """Return |t|. In whole numbers, LiteRT may lack a square root, but can normalise vectors."""
    if not for_whole_numbers():
        return ops.sqrt(squared)
    import tensorflow as tf

    return ops.sum(t * tf.math.l2_normalize(t, axis), axis, keepdims=True)


def length(v: Tensor, axis: int = -1) -> Tensor:
    """Return the Euclidean length along `axis`, in float32 or wider."""
    scale, t, squared = _rescale(widen(v), axis)
    largest = float(np.finfo(dtype_of(scale)).max)
    return ops.squeeze(ops.minimum(scale * _root(t, squared, axis), largest), axis)


def digamma(x: Tensor) -> Tensor:
    """Return ψ(x) for x > 0, to six digits, by ops that every back end and export has."""
    y = x + 4
    series = ops.log(y) - 1 / (2 * y) - (1 - 0.1 / (y * y)) / (12 * y * y)
    return series - add_all(1 / (x + n) for n in range(4))


def direction(v: Tensor) -> Tensor:
    """Return the vectors on the last axis with a length of 1. Those near zero stay near it."""
    return v * ops.rsqrt(ops.sum(v * v, axis=-1, keepdims=True) + _NO_DIRECTION**2)


@keras.saving.register_keras_serializable(package="keras_capsnet")
def squash(v: Tensor, axis: int = -1) -> Tensor:
    """Shrink vectors to a length below 1 and keep their direction (equation 1 of the paper).

        squash(v) = |v|² / (1 + |v|²) · v / |v|

    Values and gradients are finite for zero and for huge vectors, in float16 too.

    Args:
        v: A floating-point tensor.
        axis: The axis along which the vectors lie.

    Example:

    >>> v = kc.squash(np.array([3.0, 4.0], "float32"))
    >>> keras.ops.convert_to_numpy(v).round(3)
    array([0.577, 0.769], dtype=float32)
    """
    if keras.backend.is_keras_tensor(v):
        dtype = v.dtype if keras.backend.is_float_dtype(v.dtype) else "float32"
        return keras.layers.Lambda(squash, v.shape[1:], arguments={"axis": axis}, dtype=dtype)(v)
    v = ops.convert_to_tensor(v)
    scale, t, squared = _rescale(widen(v), axis)
    y = t * (_root(t, squared, axis) / (square(1.0 / scale) + squared))
    return ops.cast(y, dtype_of(v)) if keras.backend.is_float_dtype(v.dtype) else y


@keras.saving.register_keras_serializable(package="keras_capsnet")
def exponential_squash(v: Tensor) -> Tensor:
    """Efficient-CapsNet's squash, for a layer's `activation`. It keeps short vectors as they are.

        squash(v) = (1 − exp(−|v|)) · v / |v|

    Example:

    >>> v = kc.exponential_squash(np.array([0.6, 0.8], "float32"))
    >>> keras.ops.convert_to_numpy(v).round(3)
    array([0.379, 0.506], dtype=float32)
    """
    v = ops.convert_to_tensor(v)
    size = ops.expand_dims(length(v), -1)
    # This is 1 − exp(−size), in a form that is exact near zero and that every export can hold.
    half = ops.tanh(size / 2)
    y = widen(v) / size * (2 * half / (1 + half))
    return ops.cast(y, dtype_of(v)) if keras.backend.is_float_dtype(v.dtype) else y
