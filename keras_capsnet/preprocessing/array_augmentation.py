"""Augmentation of measurements. As for pictures, its random numbers are drawn first."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from keras_capsnet.recipe import AugmentRecipe
from keras_capsnet.utils.aliases import Shape, Tensor


def draw(
    augment: AugmentRecipe, rng: np.random.Generator, count: int, shape: Shape
) -> dict[str, np.ndarray]:
    """Return the random numbers for `count` samples of `shape`, mostly one for each axis."""
    each = (count, len(shape) - 1)
    return {
        "offsets": rng.integers(-augment.shift, augment.shift + 1, each).astype("float32"),
        "stretches": rng.uniform(1 - augment.warp, 1 + augment.warp, each).astype("float32"),
        "signs": rng.choice([-1, 1], each).astype("float32"),
        "is_transposed": rng.random(count) < 0.5,
        "gains": rng.uniform(1 - augment.contrast, 1 + augment.contrast, count).astype("float32"),
        "holes": rng.random(each, "float32"),
    }


def varied(augment: AugmentRecipe, x: Tensor, draws: Mapping[str, Tensor]) -> Tensor:
    """Stretch, mirror and shift a batch along each axis, scale it, and blank a part of it."""
    shape, axes = x.shape, list(range(1, len(x.shape) - 1))
    each = (-1, *[1] * (len(shape) - 1))
    if augment.flip and len(axes) == 2 and shape[1] == shape[2]:  # With that, all eight turns.
        x = tf.where(tf.reshape(draws["is_transposed"], each), tf.transpose(x, (0, 2, 1, 3)), x)
    for axis in axes if augment.shift or augment.warp or augment.flip else ():
        middle = (shape[axis] - 1) / 2
        own = {k: v[:, axis - 1, None] for k, v in draws.items() if len(v.shape) == 2}
        slope = own["stretches"] * (own["signs"] if augment.flip else 1.0)
        places = middle + (tf.range(shape[axis], dtype="float32") - middle) * slope - own["offsets"]
        x = _sampled(x, tf.clip_by_value(places, 0, shape[axis] - 1), axis, bool(augment.warp))
    if augment.contrast or augment.cut_out:
        mean, gain = tf.reduce_mean(x, axes, keepdims=True), tf.reshape(draws["gains"], each)
        x = mean + (x - mean) * gain * _outside_hole(shape, draws["holes"], augment.cut_out)
    return tf.ensure_shape(x, shape)


def _sampled(x: Tensor, places: Tensor, axis: int, interpolates: bool) -> Tensor:
    """Read each sample at its own `places` along an axis."""
    low = tf.floor(places)
    below = tf.gather(x, tf.cast(low, "int32"), axis=axis, batch_dims=1)
    if not interpolates:
        return below
    above = tf.gather(x, tf.cast(tf.math.ceil(places), "int32"), axis=axis, batch_dims=1)
    return below + (above - below) * _along(places - low, axis, len(x.shape))


def _outside_hole(shape: Shape, middles: Tensor, side: int) -> Tensor:
    inside = 1.0
    for axis, size in enumerate(shape[1:-1], 1):
        steps = tf.range(size, dtype="float32") - tf.floor(middles[:, axis - 1, None] * size)
        is_near = (steps >= -(side // 2)) & (steps < side - side // 2)
        inside *= _along(tf.cast(is_near, "float32"), axis, len(shape))
    return 1 - inside


def _along(values: Tensor, axis: int, rank: int) -> Tensor:
    """Lay (samples, steps) along one axis of a batch."""
    return tf.reshape(values, [-1, *(values.shape[1] if a == axis else 1 for a in range(1, rank))])
