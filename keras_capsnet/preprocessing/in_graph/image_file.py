"""Reading an image file's header inside the graph, and the limits on what it may announce."""

from dataclasses import dataclass
from typing import Literal

import tensorflow as tf

from keras_capsnet.preprocessing.assertions import checked
from keras_capsnet.utils.aliases import Tensor

#: Full-frame cameras make up to 61 million pixels, and medium-format ones 102 million.
MAX_PIXELS = 120_000_000

#: The most that JPEG and GIF allow. Resizing needs memory in proportion to the longer side.
MAX_SIDE = 65_535

MAX_FILE_BYTES = 100_000_000

CORRUPT = "The image file is corrupt or cut short."


@dataclass(frozen=True)
class ImageFile:
    """A scalar string tensor. Offsets are Python integers or int64 tensors."""

    content: Tensor

    def require(self, condition: Tensor, message: str = CORRUPT) -> "ImageFile":
        """Return the file, to be read only if `condition` holds."""
        return ImageFile(checked(self.content, condition, message))

    def require_size(self, width: Tensor, height: Tensor) -> "ImageFile":
        """Return the file, to be read only if its size is within the limits."""
        content = self.require(tf.minimum(width, height) > 0).content
        fits = (tf.maximum(width, height) <= MAX_SIDE) & (width * height <= MAX_PIXELS)
        message = (
            f"The image is too large. The limit is {MAX_PIXELS:,} pixels, and {MAX_SIDE:,} a side. "
            "Its width and height are"
        )
        return ImageFile(checked(content, fits, message, width, height))

    def part(self, start: Tensor, length: Tensor) -> Tensor:
        """Return `length` bytes as a string. The request fails if the file ends before them."""
        start = tf.cast(start, tf.int64)
        length = tf.cast(length, tf.int64)
        inside = start + length <= tf.cast(tf.strings.length(self.content), tf.int64)
        return tf.strings.substr(self.content, checked(start, inside, CORRUPT), length)

    def array(self, start: Tensor, length: Tensor) -> Tensor:
        """Return `length` bytes as uint8."""
        return tf.io.decode_raw(self.part(start, length), tf.uint8)

    def number(
        self, start: Tensor, length: int = 1, order: Literal["little", "big"] = "little"
    ) -> Tensor:
        """Return an unsigned integer of `length` bytes, as int64."""
        weights = [256**place for place in range(length)]
        digits = tf.cast(self.array(start, length), tf.int64)
        return tf.reduce_sum(digits * (weights if order == "little" else weights[::-1]))
