"""The first frame of a GIF file, in the graph.

TensorFlow's decoder unpacks every frame, however many and however large, accepts a file that is
cut short, and paints transparent pixels black. So it gets a new file of one checked frame.
"""

import tensorflow as tf

from keras_capsnet.preprocessing.assertions import checked
from keras_capsnet.preprocessing.in_graph.image_file import CORRUPT, MAX_FILE_BYTES, ImageFile
from keras_capsnet.utils.aliases import Tensor

_EXTENSION, _GRAPHIC_CONTROL, _FRAME = b"!", b"!\xf9", b","

# Twice the steps that the largest file needs if its data blocks are full.
_MAX_BLOCKS = 2 * MAX_FILE_BYTES // 255


def decode_gif(file: ImageFile) -> Tensor:
    """Return the first frame as RGB pixels, white where it is transparent."""
    global_colours = _palette_bytes(file.number(10))
    frame, transparent = _first_frame(file, 13 + global_colours)
    file = file.require(file.part(frame, 1) == _FRAME)
    file = file.require_size(file.number(frame + 5, 2), file.number(frame + 7, 2))

    local_colours = _palette_bytes(file.number(frame + 9))
    data = frame + 10 + local_colours
    end = _after_blocks(file, data + 1)
    palettes = [file.part(13, global_colours), file.part(frame + 10, local_colours)]
    palettes = [_whitened(palette, transparent) for palette in palettes]

    size = file.part(frame + 5, 4)
    screen = [b"GIF89a", size, file.part(10, 3), palettes[0]]
    image = [_FRAME, bytes(4), size, file.part(frame + 9, 1), palettes[1]]
    alone = tf.strings.join([*screen, *image, file.part(data, end - data), b";"])
    return tf.io.decode_gif(alone)[0]


def _palette_bytes(flags: Tensor) -> Tensor:
    return flags // 128 * 3 * 2 ** (flags % 8 + 1)


def _first_frame(file: ImageFile, start: Tensor) -> tuple[Tensor, Tensor]:
    """Skip the extensions. Return the offset after them, and the transparent colour or 256."""

    def step(at: Tensor, inside: Tensor, transparent: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        is_control = ~inside & (file.part(at, 2) == _GRAPHIC_CONTROL)
        names_colour = is_control & (file.number(at + 3) % 2 == 1)
        transparent = tf.where(names_colour, file.number(at + 6), transparent)
        length = tf.where(inside, file.number(at), 1)
        return at + 1 + length, length > 0, transparent

    frame, _, transparent = tf.while_loop(
        lambda at, inside, _: inside | (file.part(at, 1) == _EXTENSION),
        step,
        (start, False, tf.constant(256, tf.int64)),
        maximum_iterations=_MAX_BLOCKS // 16,
    )
    return frame, transparent


def _after_blocks(file: ImageFile, start: Tensor) -> Tensor:
    """Return the offset after a chain of blocks, each led by its length, that ends with 0."""
    values = tf.io.decode_raw(file.content, tf.uint8)
    last = tf.size(values, tf.int64) - 1

    def step(at: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        length = tf.cast(tf.gather(values, at), tf.int64)
        return at + 1 + length, length > 0

    end, unfinished = tf.while_loop(
        lambda at, unfinished: unfinished & (at <= last),
        step,
        (start, True),
        maximum_iterations=_MAX_BLOCKS,
    )
    return checked(end, ~unfinished, CORRUPT)


def _whitened(palette: Tensor, index: Tensor) -> Tensor:
    colours = tf.strings.bytes_split(palette)
    is_chosen = tf.range(tf.size(colours, tf.int64)) // 3 == index
    return tf.strings.reduce_join(tf.where(is_chosen, b"\xff", colours))
