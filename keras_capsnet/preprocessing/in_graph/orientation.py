"""Reading a file's EXIF orientation inside the graph. A damaged block counts as none."""

from collections.abc import Callable

import tensorflow as tf

from keras_capsnet.preprocessing.pixels import ORIENTATION
from keras_capsnet.utils.aliases import Tensor

# A PNG of the largest size has about 12,000 chunks.
_MOST_PARTS = 20_000

_JPEG_EXIF, _JPEG_PIXELS = b"Exif\0\0", 0xDA

# The largest block that a JPEG can hold. The orientation is near its start.
_LARGEST_BLOCK = 2**16


def jpeg_orientation(content: Tensor) -> Tensor:
    """Return the orientation in the first EXIF segment before a JPEG's pixels."""

    def is_exif(at: Tensor) -> Tensor:
        return (_number(content, at + 1, 1) == 0xE1) & (_part(content, at + 4, 6) == _JPEG_EXIF)

    def after(at: Tensor) -> Tensor:
        is_fill = _number(content, at + 1, 1) == 0xFF
        return at + tf.where(is_fill, tf.ones_like(at), 2 + _number(content, at + 2, 2))

    def stops(at: Tensor) -> Tensor:
        return is_exif(at) | (_number(content, at + 1, 1) == _JPEG_PIXELS)

    at = _walk(content, 2, after, stops)
    return _in_block(tf.where(is_exif(at), _part(content, at + 10, _LARGEST_BLOCK), ""))


def png_orientation(content: Tensor) -> Tensor:
    """Return the orientation in a PNG's eXIf chunk."""

    def is_exif(at: Tensor) -> Tensor:
        return _part(content, at + 4, 4) == b"eXIf"

    def after(at: Tensor) -> Tensor:
        return at + 12 + _number(content, at, 4)

    has_none = tf.size(tf.strings.split(content, "eXIf", maxsplit=1)) < 2
    at = _walk(content, 8, after, lambda at: has_none | is_exif(at))
    return _in_block(tf.where(is_exif(at), _part(content, at + 8, _LARGEST_BLOCK), ""))


def _walk(
    content: Tensor,
    start: int,
    after: Callable[[Tensor], Tensor],
    stops: Callable[[Tensor], Tensor],
) -> Tensor:
    """Step from one part of a file to the next, and return the place at which that stops."""
    end = tf.cast(tf.strings.length(content), tf.int64)
    (at,) = tf.while_loop(
        lambda at: (at < end) & ~stops(at),
        lambda at: [tf.ensure_shape(after(at), ())],
        [tf.constant(start, tf.int64)],
        maximum_iterations=_MOST_PARTS,
    )
    return at


def _in_block(block: Tensor) -> Tensor:
    """Look the tag up in the first directory of a TIFF structure, whose entries have 12 bytes."""
    block = tf.cond(
        _part(block, 0, 6) == _JPEG_EXIF, lambda: _part(block, 6, _LARGEST_BLOCK), lambda: block
    )
    values = tf.cast(tf.io.decode_raw(block + " ", tf.uint8), tf.int64)
    is_little = _part(block, 0, 2) == b"II"

    def numbers(places: Tensor, length: int) -> Tensor:
        offsets = places[..., None] + tf.range(length, dtype=tf.int64)
        digits = tf.gather(values, tf.minimum(offsets, tf.size(values, tf.int64) - 1))
        weights = tf.constant([256**place for place in range(length)], tf.int64)
        return tf.reduce_sum(digits * tf.where(is_little, weights, weights[::-1]), -1)

    directory = numbers(tf.constant(4, tf.int64), 4)
    entries = directory + 2 + 12 * tf.range(numbers(directory, 2))
    is_long = numbers(entries + 2, 2) == 4  # The standard asks for a short number.
    found = tf.where(is_long, numbers(entries + 8, 4), numbers(entries + 8, 2))
    found = tf.where((numbers(entries, 2) == ORIENTATION) & (found <= 8), found, 0)
    return tf.cast(tf.maximum(tf.reduce_max(found), 1), tf.int32)


def _part(content: Tensor, start: Tensor, length: int) -> Tensor:
    """Return up to `length` bytes. Past the end there are none."""
    start = tf.minimum(tf.cast(start, tf.int64), tf.cast(tf.strings.length(content), tf.int64))
    return tf.strings.substr(content, start, tf.constant(length, tf.int64))


def _number(content: Tensor, start: Tensor, length: int) -> Tensor:
    """Return a big-endian number, as if zeros followed the file."""
    digits = tf.io.decode_raw(_part(content, start, length) + "\0" * length, tf.uint8)[:length]
    return tf.reduce_sum(tf.cast(digits, tf.int64) * [256**place for place in range(length)][::-1])
