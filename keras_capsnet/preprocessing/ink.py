"""From a photo of writing to an image like MNIST's: white on black, fitted and centred."""

import tensorflow as tf

from keras_capsnet.utils.aliases import Shape, Tensor

# The photo is brought to this longer side. A stroke is then narrower than the window.
_SIDE, _WINDOW = 384, 97

# Shares of the strongest ink: the paper's grain is below the first, and white above the second.
_GRAIN, _FULL = 0.3, 0.75

# Writing darkens its paper by at least this share. With less, the page is blank.
_FAINTEST = 0.05


def lifted_ink(pixels: Tensor, side: int, size: Shape) -> Tensor:
    """Return the ink in a square of `side`, with its centre of mass in the middle of `size`."""
    photo = tf.image.resize(pixels, _fitting(pixels, _SIDE), antialias=True)
    grey = tf.reduce_mean(photo, axis=-1, keepdims=True)
    ink = _cropped(_without_specks(_ink(grey)))
    ink = tf.image.resize(ink, _fitting(ink, side), antialias=True)
    ink = tf.minimum(tf.math.divide_no_nan(ink, _FULL * tf.reduce_max(ink)), 1)  # A thin pen too.

    def offset(axis: int) -> Tensor:
        mass = tf.reduce_sum(ink, axis=(1 - axis, 2))
        places = tf.range(tf.size(mass), dtype="float32")
        middle = tf.math.divide_no_nan(tf.reduce_sum(mass * places), tf.reduce_sum(mass))
        wanted = tf.cast(tf.round(size[axis] / 2 - middle), "int32")
        return tf.clip_by_value(wanted, 0, size[axis] - tf.size(mass))

    return 255 * tf.image.pad_to_bounding_box(ink, offset(0), offset(1), *size)


def _fitting(image: Tensor, side: int) -> Tensor:
    """Return the size that has the image's proportions, and `side` for its longer side."""
    size = tf.cast(tf.shape(image)[:2], "float32")
    return tf.maximum(tf.cast(tf.round(size * side / tf.reduce_max(size)), "int32"), 1)


def _ink(grey: Tensor) -> Tensor:
    """Return the strokes from 0 to 1, whatever the light, and whether they are dark or bright."""
    grey = tf.where(_is_bright_on_dark(grey), 255 - grey, grey)
    # Closing removes what is narrower than the window, and keeps shadows and the table's edge.
    padded = tf.pad(grey, [(_WINDOW - 1,) * 2, (_WINDOW - 1,) * 2, (0, 0)])
    brightest = _pooled(tf.nn.max_pool2d, padded, _WINDOW, "VALID")
    paper = -_pooled(tf.nn.max_pool2d, -brightest, _WINDOW, "VALID")
    ink = _pooled(tf.nn.avg_pool2d, (paper - grey) / (paper + 16), 2, "SAME")
    ink = ink - tf.reduce_mean(ink)  # The brightest grain is above the paper's mean.
    strongest = tf.reduce_max(ink)
    ink = tf.clip_by_value((ink / strongest - _GRAIN) / (_FULL - _GRAIN), 0, 1)
    return tf.where(strongest > _FAINTEST, ink, 0)


def _is_bright_on_dark(grey: Tensor) -> Tensor:
    """Go by the ground if most of it is clearly black or white, and else by the strokes."""
    is_black = tf.reduce_mean(tf.cast(grey < 48, "float32")) > 0.5
    is_white = tf.reduce_mean(tf.cast(grey > 160, "float32")) > 0.5
    detail = grey - _pooled(tf.nn.avg_pool2d, grey, _WINDOW // 2, "SAME")
    # Strokes are rare, so they skew the detail to their own side.
    return (is_black & (tf.reduce_max(grey) > 160)) | (~is_white & (tf.reduce_sum(detail**3) > 0))


def _pooled(pool: Tensor, image: Tensor, window: int, padding: str) -> Tensor:
    return pool(pool(image[None], (window, 1), 1, padding), (1, window), 1, padding)[0]


def _without_specks(ink: Tensor) -> Tensor:
    """Clear what lies far from the bulk of the ink."""

    def place_of(share: float, axis: int) -> Tensor:
        mass = tf.cumsum(tf.reduce_sum(ink, axis=(1 - axis, 2)))
        return tf.reduce_sum(tf.cast(mass < share * mass[-1], "int32"))

    spreads = [place_of(0.85, axis) - place_of(0.15, axis) for axis in (0, 1)]
    reach = 1 + 3 * tf.maximum(*spreads) // 2
    rows, columns = (abs(tf.range(tf.shape(ink)[a]) - place_of(0.5, a)) <= reach for a in (0, 1))
    return tf.where(rows[:, None, None] & columns[None, :, None], ink, 0)


def _cropped(ink: Tensor) -> Tensor:
    def span(axis: int) -> slice:
        has_ink = tf.cast(tf.reduce_max(ink, axis=(1 - axis, 2)) > 0, "int32")
        before = tf.argmax(has_ink, output_type="int32")
        after = tf.argmax(has_ink[::-1], output_type="int32")
        return slice(before, tf.size(has_ink) - after)

    return ink[span(0), span(1)]
