"""From the bytes of an image file to pixels, inside the graph."""

from collections.abc import Callable

import tensorflow as tf

from keras_capsnet.models.contract import Depth
from keras_capsnet.preprocessing.assertions import checked
from keras_capsnet.preprocessing.in_graph.bmp import decode_bmp
from keras_capsnet.preprocessing.in_graph.gif import decode_gif
from keras_capsnet.preprocessing.in_graph.image_file import MAX_FILE_BYTES, ImageFile
from keras_capsnet.preprocessing.in_graph.orientation import jpeg_orientation, png_orientation
from keras_capsnet.preprocessing.pixels import opaque, upright
from keras_capsnet.utils.aliases import Tensor


def decode_image(content: Tensor, depth: Depth) -> Tensor:
    """Return a PNG, JPEG, BMP or GIF file as upright, opaque uint8 pixels, grey or RGB."""
    size = tf.strings.length(content)
    content = checked(content, size > 0, "The image file is empty.")
    too_long = f"The image file is too large. The limit is {MAX_FILE_BYTES:,} bytes. It has"
    content = checked(content, size <= MAX_FILE_BYTES, too_long, size)

    decoders: dict[bytes, Callable[[ImageFile], Tensor]] = {
        b"\x89PNG": lambda file: _png(file, depth),
        b"\xff\xd8\xff": _jpeg,
        b"BM": decode_bmp,
        b"GIF8": decode_gif,
    }
    matches = [tf.strings.substr(content, 0, len(magic)) == magic for magic in decoders]
    unknown = "The file is not a PNG, JPEG, BMP or GIF image."
    index = checked(tf.argmax(matches, output_type=tf.int32), tf.reduce_any(matches), unknown)
    branches = [lambda decode=decode: decode(ImageFile(content)) for decode in decoders.values()]
    pixels = tf.ensure_shape(tf.switch_case(index, branches), (None, None, None))
    return tf.cond(tf.shape(pixels)[2] % 2 == 0, lambda: opaque(pixels), lambda: pixels)


def _png(file: ImageFile, depth: Depth) -> Tensor:
    file = file.require(file.part(12, 4) == b"IHDR")
    file = file.require_size(file.number(16, 4, "big"), file.number(20, 4, "big"))
    is_deep = file.number(24) == 16
    pixels = tf.cond(is_deep, lambda: _deep_png(file, depth), lambda: _shallow_png(file))
    return upright(pixels, png_orientation(file.content))


def _shallow_png(file: ImageFile) -> Tensor:
    # A grey or RGB file may name one transparent colour. Only four channels bring that out.
    has_colour_key = tf.size(tf.strings.split(file.content, "tRNS", maxsplit=1)) > 1
    return tf.cond(
        has_colour_key,
        lambda: tf.io.decode_png(file.content, channels=4),
        lambda: tf.io.decode_png(file.content),
    )


def _deep_png(file: ImageFile, depth: Depth) -> Tensor:
    pixels = tf.cast(tf.io.decode_png(file.content, dtype=tf.uint16), tf.int32)
    count = tf.where(tf.shape(pixels)[2] < 3, 1, 3)
    colours = pixels[..., :count]
    alpha = tf.cast(pixels[..., count:] // 256, tf.uint8)
    least, most = depth.peaks
    peak = tf.reduce_max(colours)
    suits = (peak == 0) | ((peak >= least) & (peak <= most))
    message = (
        f"The 16-bit file does not suit the model: {depth.expectation}. Send 8-bit files, or "
        "export the model with the bit depth of these. The highest value is"
    )
    levels = tf.gather(depth.grey_levels(), checked(colours, suits, message, peak))
    return tf.concat([levels, alpha], axis=-1)


def _jpeg(file: ImageFile) -> Tensor:
    shape = tf.io.extract_jpeg_shape(file.content, tf.int64)
    file = file.require_size(shape[1], shape[0])
    # Pillow, which reads the training images, uses the same method.
    pixels = tf.io.decode_jpeg(file.content, dct_method="INTEGER_ACCURATE")
    return upright(pixels, jpeg_orientation(file.content))
