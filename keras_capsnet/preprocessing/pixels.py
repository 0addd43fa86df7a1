"""What a viewer does to a decoded image. Training and the `encoded` signature share it."""

import tensorflow as tf

from keras_capsnet.utils.aliases import Tensor

#: The EXIF tag that says how an image was turned.
ORIENTATION = 0x0112


def upright(pixels: Tensor, orientation: Tensor) -> Tensor:
    """Undo an EXIF orientation from 1 to 8."""

    def is_among(*orientations: int) -> Tensor:
        return tf.reduce_any(tf.equal(orientation, orientations))

    turned = tf.cond(
        is_among(5, 6, 7, 8), lambda: tf.transpose(pixels, (1, 0, 2)), lambda: tf.identity(pixels)
    )
    mirrored_axes = tf.where([is_among(3, 4, 7, 8), is_among(2, 3, 6, 7)])[:, 0]
    return tf.reverse(turned, mirrored_axes)


def opaque(pixels: Tensor) -> Tensor:
    """Lay uint8 pixels with alpha over white, or over black if all that shows is white."""
    ink = tf.cast(255 - pixels[..., :-1], tf.uint16)
    alpha = pixels[..., -1:]
    darkness = (ink * tf.cast(alpha, tf.uint16) + 127) // 255
    is_white_ink = tf.reduce_max(tf.cast(darkness, tf.int32)) == 0
    return tf.where(is_white_ink, alpha, tf.cast(255 - darkness, tf.uint8))
