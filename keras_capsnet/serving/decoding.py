"""From the bytes of an image file to pixels, inside the graph."""

import tensorflow as tf

from keras_capsnet.aliases import Tensor
from keras_capsnet.serving.bmp import decode_bmp
from keras_capsnet.serving.gif import decode_gif
from keras_capsnet.serving.image_file import MAX_FILE_BYTES, ImageFile, checked


def decode_picture(content: Tensor) -> Tensor:
    """Return a PNG, JPEG, BMP or GIF file as uint8 pixels with 1 to 4 channels."""
    size = tf.strings.length(content)
    content = checked(content, size > 0, "The image file is empty.")
    too_long = f"The image file is too large. The limit is {MAX_FILE_BYTES:,} bytes. It has"
    content = checked(content, size <= MAX_FILE_BYTES, too_long, size)

    decoders = {b"\x89PNG": _png, b"\xff\xd8\xff": _jpeg, b"BM": decode_bmp, b"GIF8": decode_gif}
    matches = [tf.strings.substr(content, 0, len(magic)) == magic for magic in decoders]
    unknown = "The file is not a PNG, JPEG, BMP or GIF image."
    index = checked(tf.argmax(matches, output_type=tf.int32), tf.reduce_any(matches), unknown)
    branches = [lambda decode=decode: decode(ImageFile(content)) for decode in decoders.values()]
    return tf.ensure_shape(tf.switch_case(index, branches), (None, None, None))


def _png(file: ImageFile) -> Tensor:
    file = file.require(file.part(12, 4) == b"IHDR")
    file = file.require_size(file.number(16, 4, "big"), file.number(20, 4, "big"))
    # A grey or RGB file may name one transparent colour. Only four channels bring that out.
    has_colour_key = tf.size(tf.strings.split(file.content, "tRNS", maxsplit=1)) > 1
    return tf.cond(
        has_colour_key,
        lambda: tf.io.decode_png(file.content, channels=4),
        lambda: tf.io.decode_png(file.content),
    )


def _jpeg(file: ImageFile) -> Tensor:
    shape = tf.io.extract_jpeg_shape(file.content, tf.int64)
    file = file.require_size(shape[1], shape[0])
    # Pillow, which reads the training images, uses the same method.
    return tf.io.decode_jpeg(file.content, dct_method="INTEGER_ACCURATE")
