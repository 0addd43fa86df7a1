"""Augmentation, in `keras.ops`. Its random numbers are drawn first, so a run can be replayed."""

import math
from collections.abc import Mapping

import numpy as np
from keras import ops

from keras_capsnet.recipe import AugmentRecipe
from keras_capsnet.utils.aliases import Shape, Tensor


def draw(
    augment: AugmentRecipe, rng: np.random.Generator, count: int, shape: Shape
) -> dict[str, np.ndarray]:
    """Return the random numbers for `count` images of `shape`.

    Stored runs resume with the same numbers, so a new kind must be drawn last.
    """
    draws = {
        "offsets": rng.integers(-augment.shift, augment.shift + 1, (count, 2), "int32"),
        "flipped": rng.random(count) < 0.5,
    }
    if augment.warp and len(shape) == 3:
        # A shear must not tilt the ends of a long image out of it.
        limits = np.minimum([[1, shape[1] / shape[0]], [shape[0] / shape[1], 1]], 1)
        changes = rng.uniform(-augment.warp, augment.warp, (count, 2, 2)) * limits
        draws["matrix"] = (np.eye(2) + changes).astype("float32")
    if augment.contrast or augment.brightness:
        changes = rng.uniform(-1, 1, (count, 2)) * (augment.contrast, 255 * augment.brightness)
        draws["light"] = (changes + (1, 0)).astype("float32")
    if augment.cut_out:
        draws["hole"] = rng.random((count, 2), "float32")
    return draws


def moved(augment: AugmentRecipe, images: Tensor, draws: Mapping[str, Tensor]) -> Tensor:
    """Apply the changes that come before a patch is cut from the image."""
    if augment.warp:
        images = warp(images, draws["matrix"], augment.reflect)
    if augment.flip:
        images = flip(images, draws["flipped"])
    if augment.shift:
        images = shift(images, draws["offsets"], augment.reflect)
    return images


def retouched(augment: AugmentRecipe, images: Tensor, draws: Mapping[str, Tensor]) -> Tensor:
    """Apply the changes that come after that."""
    if "light" in draws:
        images = relight(images, draws["light"][:, 0], draws["light"][:, 1])
    return cut_out(images, draws["hole"], augment.cut_out) if "hole" in draws else images


def shift(images: Tensor, offsets: Tensor, reflect: bool = False) -> Tensor:
    """Move each image down and right by its pair of whole-pixel `offsets`.

    What comes in at the edges is black, or the image's mirror image.
    """

    def moved_down(x: Tensor, by: Tensor) -> Tensor:
        """Whole rows are taken, which is several times faster than single pixels."""
        _, size, *row_shape = x.shape
        rows = ops.arange(size, dtype="int32") - by[:, None]
        rows = _folded(rows, size) if reflect else rows
        first = size * ops.arange(ops.shape(x)[0], dtype="int32")[:, None]
        listed = ops.pad(ops.reshape(x, (-1, math.prod(row_shape))), ((1, 0), (0, 0)))
        taken = ops.take(listed, ops.where((rows >= 0) & (rows < size), 1 + first + rows, 0), 0)
        return ops.reshape(taken, (-1, size, *row_shape))

    turned = ops.swapaxes(moved_down(images, offsets[:, 0]), 1, 2)
    return ops.swapaxes(moved_down(turned, offsets[:, 1]), 1, 2)


def _folded(places: Tensor, size: int) -> Tensor:
    """Mirror the places beyond either end of an axis back onto it."""
    places = places % (2 * size)
    return ops.minimum(places, 2 * size - 1 - places)


def warp(images: Tensor, matrices: Tensor, reflect: bool = False) -> Tensor:
    """Resample each image about its centre. The edges are filled as by `shift`.

    A pixel at (column, row) from the centre is read from its 2×2 matrix times that place.
    """
    _, height, width, _ = images.shape
    centre = ops.convert_to_tensor([(width - 1) / 2, (height - 1) / 2], matrices.dtype)
    offsets = centre - ops.sum(matrices * centre, axis=-1)
    rows = ops.concatenate([matrices, offsets[..., None]], axis=-1)
    transforms = ops.pad(ops.reshape(rows, (-1, 6)), ((0, 0), (0, 2)))  # No perspective.
    fill = "reflect" if reflect else "constant"
    return ops.image.affine_transform(images, transforms, "bilinear", fill, 0, "channels_last")


def flip(images: Tensor, chosen: Tensor) -> Tensor:
    """Mirror the `chosen` images from left to right."""
    count = ops.shape(images)[0]  # Taking whole images is several times faster than `where`.
    rows = ops.arange(count, dtype="int32") + count * ops.cast(chosen, "int32")
    return ops.take(ops.concatenate([images, ops.flip(images, axis=2)]), rows, axis=0)


def relight(images: Tensor, contrasts: Tensor, brightnesses: Tensor) -> Tensor:
    """Scale each image about its channels' means, and add a brightness. Pixels run from 0 to 255.

    An image that leaves that range is squeezed back as a whole. Clipping would lose detail, and
    would show through a model's standardisation.
    """
    means = ops.mean(images, axis=(1, 2), keepdims=True)
    images = (images - means) * contrasts[:, None, None, None] + means
    images = images + brightnesses[:, None, None, None]
    low = ops.min(images, axis=(1, 2, 3), keepdims=True, initial=0.0)
    high = ops.max(images, axis=(1, 2, 3), keepdims=True, initial=255.0)
    return (images - low) * (255 / (high - low))


def cut_out(images: Tensor, places: Tensor, side: int) -> Tensor:
    """Cover a square of each image with the image's mean colour.

    `places` are the squares' centres, as shares of the height and the width.
    """

    def covered(axis: int) -> Tensor:
        size = images.shape[axis + 1]
        start = ops.floor(places[:, axis, None] * size) - side // 2
        into = ops.arange(size, dtype="float32") - start
        return (into >= 0) & (into < side)

    hole = covered(0)[:, :, None, None] & covered(1)[:, None, :, None]
    return ops.where(hole, ops.mean(images, axis=(1, 2), keepdims=True), images)
