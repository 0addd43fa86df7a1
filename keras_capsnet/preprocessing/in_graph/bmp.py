"""BMP files in the graph. TensorFlow's decoder ignores palettes and takes padding for alpha."""

import tensorflow as tf

from keras_capsnet.preprocessing.assertions import checked
from keras_capsnet.preprocessing.in_graph.image_file import ImageFile
from keras_capsnet.utils.aliases import Tensor

_PLAIN, _BIT_FIELDS = 0, 3


def decode_bmp(file: ImageFile) -> Tensor:
    """Return an uncompressed BMP as RGB or RGBA pixels."""
    header = file.number(14, 4)
    bits = file.number(28, 2)
    method = file.number(30, 4)
    plain = (method == _PLAIN) & tf.reduce_any(bits == [1, 4, 8, 24, 32])
    file = file.require(
        (header >= 40) & (plain | ((method == _BIT_FIELDS) & (bits == 32))),
        "The BMP file is corrupt, or not an uncompressed one of 1, 4, 8, 24 or 32 bits a pixel.",
    )
    width, height = file.number(18, 4), file.number(22, 4)
    top_down = height >= 2**31  # The height is negative.
    height = tf.where(top_down, 2**32 - height, height)
    file = file.require_size(width, height)

    row_bytes = (width * bits + 31) // 32 * 4
    rows = tf.reshape(file.array(file.number(10, 4), height * row_bytes), (height, row_bytes))
    rows = tf.cond(top_down, lambda: rows, lambda: tf.reverse(rows, [0]))

    def from_palette() -> Tensor:
        count = file.number(46, 4)
        count = tf.where(count == 0, 2**bits, count)
        palette = tf.reshape(file.array(14 + header, 4 * count), (-1, 4))[:, 2::-1]
        palette = tf.pad(palette, ((0, 256), (0, 0)))  # Colours that it lacks are black.
        shifts = tf.cast(tf.range(8 - bits, -1, -bits), tf.uint8)
        indices = tf.bitwise.right_shift(rows[..., None], shifts) & tf.cast(2**bits - 1, tf.uint8)
        return tf.gather(palette, tf.cast(tf.reshape(indices, (height, -1))[:, :width], tf.int32))

    def from_channels() -> Tensor:
        pixels = tf.reshape(rows[:, : width * bits // 8], (height, width, -1))
        order = tf.cond(plain, lambda: tf.constant([2, 1, 0]), lambda: _masked_order(file, header))
        return tf.gather(pixels, order, axis=2)

    return tf.cond(bits <= 8, from_palette, from_channels)


def _masked_order(file: ImageFile, header: Tensor) -> Tensor:
    """Return which byte of a pixel holds red, green, blue and, if there is one, alpha."""
    masks = tf.reshape(file.array(54, tf.where(header >= 56, 16, 12)), (-1, 4))
    masks = tf.cast(masks, tf.int32)
    masks = masks[: tf.where(tf.reduce_any(masks[3:] > 0), 4, 3)]
    order = tf.argmax(masks, axis=1, output_type=tf.int32)
    whole_bytes = tf.reduce_all(masks == 255 * tf.one_hot(order, 4, dtype=tf.int32))
    return checked(order, whole_bytes, "The BMP file's channels do not have 8 bits each.")
