"""Augmentation of signals, bands and volumes. As for images, its random numbers come first."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from keras_capsnet.ops.signals import own_steps
from keras_capsnet.recipe import AugmentRecipe
from keras_capsnet.utils.aliases import Shape, Tensor


def draw(
    augment: AugmentRecipe, rng: np.random.Generator, count: int, shape: Shape
) -> dict[str, np.ndarray]:
    """Return the random numbers for `count` samples of `shape`, mostly one for each axis.

    Stored runs resume with the same numbers, so a new kind must be drawn last.
    """
    each = (count, len(shape) - 1)
    return {
        "offsets": rng.integers(-augment.shift, augment.shift + 1, each).astype("float32"),
        "stretches": rng.uniform(1 - augment.warp, 1 + augment.warp, each).astype("float32"),
        "signs": rng.choice([-1, 1], each).astype("float32"),
        "is_transposed": rng.random(count) < 0.5,
        "gains": rng.uniform(1 - augment.contrast, 1 + augment.contrast, count).astype("float32"),
        "holes": rng.random(each, "float32"),
        "noises": rng.uniform(0, augment.noise, count).astype("float32"),
        "seeds": rng.integers(2**31, size=(count, 2)),
        "is_untouched": rng.random(count) < augment.untouched,
    }


def varied(augment: AugmentRecipe, x: Tensor, draws: Mapping[str, Tensor]) -> Tensor:
    """Stretch, mirror and shift a batch along each axis, scale it, blank a part and add noise."""
    original = x
    shape = x.shape
    axes = list(range(1, len(shape) - 1))
    per_sample = (-1, *[1] * (len(shape) - 1))
    if augment.flip and len(axes) == 2 and shape[1] == shape[2]:  # With that, all eight turns.
        is_transposed = tf.reshape(draws["is_transposed"], per_sample)
        x = tf.where(is_transposed, tf.transpose(x, (0, 2, 1, 3)), x)
    if augment.shift or augment.warp or augment.flip:
        slopes = draws["stretches"] * (draws["signs"] if augment.flip else 1.0)
        reflects = augment.reflect and len(axes) == 1
        for axis in axes:
            last = own_steps(x)[..., 0] - 1 if reflects else shape[axis] - 1.0
            steps = tf.minimum(tf.range(shape[axis], dtype="float32"), last) - last / 2
            places = (
                last / 2 + steps * slopes[:, axis - 1, None] - draws["offsets"][:, axis - 1, None]
            )
            if reflects:  # At a signal's own ends, so that any padding stays as it is.
                places = last - tf.abs(last - tf.abs(places))
            x = _sampled(x, tf.clip_by_value(places, 0.0, last), axis, bool(augment.warp))
    if augment.contrast or augment.cut_out:
        mean = tf.reduce_mean(x, axes, keepdims=True)
        gain = tf.reshape(draws["gains"], per_sample)
        x = mean + (x - mean) * gain * _outside_hole(shape, draws["holes"], augment.cut_out)
    if augment.noise and len(axes) == 1:
        x += tf.reshape(draws["noises"], per_sample) * _noise(x, draws["seeds"][0])
    if augment.untouched:
        x = tf.where(tf.reshape(draws["is_untouched"], per_sample), original, x)
    return tf.ensure_shape(x, shape)


def _noise(signals: Tensor, seed: Tensor) -> Tensor:
    """Return white noise as strong as each channel's change in a step. Padding has none."""
    lengths = own_steps(signals)
    changes = signals[:, 1:] - signals[:, :-1]
    deviations = tf.sqrt(tf.reduce_sum(changes**2, axis=1, keepdims=True) / lengths)
    is_before_last = tf.range(signals.shape[1], dtype="float32")[:, None] < lengths - 1
    noise = tf.random.stateless_normal(tf.shape(signals), seed)
    return tf.where(is_before_last, deviations * noise, 0.0)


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
