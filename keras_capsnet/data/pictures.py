"""From a decoded picture to a model's input.

Training, `predict` and the `encoded` signature all go through `fit_picture`.
"""

import tensorflow as tf

from keras_capsnet.aliases import Shape, Tensor

#: Larger pictures are refused before they are decoded. The largest phone cameras make 200 million.
MAX_PIXELS = 250_000_000

#: Larger files are refused before they are read.
MAX_FILE_BYTES = 1_000_000_000

_LUMA = (0.299, 0.587, 0.114)


def fit_picture(pixels: Tensor, shape: Shape) -> Tensor:
    """Return uint8 pixels of any size, with 1 to 4 channels, as uint8 pixels of `shape`.

    Transparent parts become white, or black if all the rest is white. The whole picture is
    resized, with antialiasing, whatever its aspect ratio. `shape` has 1 channel or 3.
    """
    has_alpha = tf.shape(pixels)[2] % 2 == 0
    pixels = tf.cond(has_alpha, lambda: _over_white(pixels), lambda: pixels)
    resized = tf.image.resize(pixels, shape[:2], antialias=True)
    fitted = tf.broadcast_to(resized, (*shape[:2], 3))
    if shape[2] == 1:
        fitted = tf.reduce_sum(fitted * _LUMA, axis=-1, keepdims=True)
    return tf.saturate_cast(tf.round(fitted), tf.uint8)


def fit_on_canvas(pixels: Tensor, shape: Shape, inner: Shape) -> Tensor:
    """Fit a picture to the size `inner`, in the middle of a black canvas, unless it is a canvas."""
    return tf.cond(
        tf.reduce_all(tf.shape(pixels)[:2] == shape[:2]),
        lambda: fit_picture(pixels, shape),
        lambda: tf.image.resize_with_crop_or_pad(
            fit_picture(pixels, (*inner, shape[2])), *shape[:2]
        ),
    )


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


def _over_white(pixels: Tensor) -> Tensor:
    ink, alpha = (tf.cast(part, tf.uint16) for part in (255 - pixels[..., :-1], pixels[..., -1:]))
    darkness = (ink * alpha + 127) // 255
    is_white_ink = tf.reduce_max(tf.cast(darkness, tf.int32)) == 0  # It would vanish on white.
    return tf.where(is_white_ink, pixels[..., -1:], tf.cast(255 - darkness, tf.uint8))
