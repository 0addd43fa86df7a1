"""From a decoded picture to a model's input, as its `InputContract` says.

Training, `evaluate`, `predict` and the `encoded` signature all run these functions.
"""

import tensorflow as tf

from keras_capsnet.models.contract import InputContract
from keras_capsnet.preprocessing.ink import lifted_ink
from keras_capsnet.utils.aliases import Shape, Tensor

#: The EXIF tag that says how a picture was turned.
ORIENTATION = 0x0112

_LUMA = (0.299, 0.587, 0.114)

# A picture is white on black already if this share of it is darker than this.
_GROUND_SHARE, _DARK = 1 / 3, 64


def upright(pixels: Tensor, orientation: Tensor) -> Tensor:
    """Undo an EXIF orientation from 1 to 8."""

    def is_among(*orientations: int) -> Tensor:
        return tf.reduce_any(tf.equal(orientation, orientations))

    turned = tf.cond(
        is_among(5, 6, 7, 8), lambda: tf.transpose(pixels, (1, 0, 2)), lambda: tf.identity(pixels)
    )
    return tf.reverse(turned, tf.where([is_among(3, 4, 7, 8), is_among(2, 3, 6, 7)])[:, 0])


def opaque(pixels: Tensor) -> Tensor:
    """Lay uint8 pixels with alpha over white, or over black if all that shows is white."""
    ink, alpha = (tf.cast(part, tf.uint16) for part in (255 - pixels[..., :-1], pixels[..., -1:]))
    darkness = (ink * alpha + 127) // 255
    is_white_ink = tf.reduce_max(tf.cast(darkness, tf.int32)) == 0
    return tf.where(is_white_ink, pixels[..., -1:], tf.cast(255 - darkness, tf.uint8))


def fit_picture(pixels: Tensor, contract: InputContract) -> Tensor:
    """Return grey or RGB uint8 pixels of any size as uint8 pixels of the `picture_shape`."""
    *size, channels = shape = contract.picture_shape
    is_ready = tf.reduce_all(tf.shape(pixels)[:2] == size)
    if contract.ink_side:
        is_ready &= tf.reduce_mean(tf.cast(pixels < _DARK, "float32")) > _GROUND_SHARE

    def reframed() -> Tensor:
        if contract.ink_side:
            return lifted_ink(pixels, contract.ink_side, shape[:2])
        # The whole picture is resized, whatever its aspect ratio.
        resized = tf.image.resize(pixels, contract.object_size or size, antialias=True)
        return tf.image.resize_with_crop_or_pad(resized, *size) if contract.object_size else resized

    fitted = tf.cond(is_ready, lambda: tf.cast(pixels, "float32"), reframed)
    fitted = tf.broadcast_to(fitted, (*size, 3))
    if channels == 1:  # Counted from red, so that a grey picture stays exactly as it is.
        red = fitted[..., :1]
        fitted = red + tf.reduce_sum((fitted - red) * _LUMA, axis=-1, keepdims=True)
    return tf.ensure_shape(tf.saturate_cast(tf.round(fitted), tf.uint8), shape)


def as_inputs(fitted: Tensor, contract: InputContract) -> Tensor:
    """Return a batch from `fit_picture` as the model takes it."""
    return in_range(centre(fitted, contract.shape[:2]), contract.value_range)


def centre(pictures: Tensor, size: Shape | None) -> Tensor:
    """Return the middle of each of (n, height, width, channels), of the height and width `size`."""
    if size is None:
        return pictures
    top, left = ((pictures.shape[axis + 1] - size[axis]) // 2 for axis in (0, 1))
    return pictures[:, top : top + size[0], left : left + size[1]]


def in_range(pixels: Tensor, value_range: tuple[float, float] | None) -> Tensor:
    """Map pixels from 0 to 255 onto a model's `value_range`."""
    low, high = value_range or (0, 1)
    return tf.cast(pixels, "float32") / 255 * (high - low) + low


def as_measured(x: Tensor, contract: InputContract) -> Tensor:
    """Return a batch of the contract's `exported_shape` as the model takes it."""
    if contract.standardizes:
        x = x - _mean(x)
        x = x * tf.math.rsqrt(_mean(x * x) + 1e-30)
    is_sized = contract.varies and None not in contract.shape
    return fit_measurements(x, contract.shape) if is_sized else x


def _mean(x: Tensor) -> Tensor:
    """Return the mean of each sample's channels. An axis at a time keeps the sums short."""
    for axis in range(1, len(x.shape) - 1):
        x = tf.reduce_mean(x, axis, keepdims=True)
    return x


def fit_measurements(x: Tensor, shape: Shape) -> Tensor:
    """Bring a batch of measurements to the sample's `shape`, by linear interpolation.

    A signal that is too short is repeated instead, which keeps its frequencies.
    """
    for axis, size in enumerate(shape[:-1], 1):
        own, steps = tf.shape(x)[axis], tf.range(size)
        places = tf.cast(steps, "float32") * (tf.cast(own - 1, "float32") / max(size - 1, 1))
        if len(shape) == 2:
            places = tf.where(own <= size, tf.cast(steps - steps // own * own, "float32"), places)
        low = tf.minimum(tf.cast(places, "int32"), own - 1)
        below, above = (tf.gather(x, i, axis=axis) for i in (low, tf.minimum(low + 1, own - 1)))
        share = tf.reshape(places - tf.cast(low, "float32"), (size, *[1] * (len(shape) - axis)))
        x = below + (above - below) * share
    return tf.reshape(x, (-1, *shape))
