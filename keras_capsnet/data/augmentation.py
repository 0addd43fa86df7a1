"""Augmentation, in `keras.ops`. The caller draws the random numbers, so a run can be replayed."""

from keras import ops

from keras_capsnet.aliases import Tensor


def shift(images: Tensor, offsets: Tensor) -> Tensor:
    """Move each image down and right by its pair of whole-pixel `offsets`, and pad with zeros."""
    _, height, width, channels = images.shape
    rows = ops.arange(height, dtype="int32")[None, :, None] - offsets[:, 0, None, None]
    columns = ops.arange(width, dtype="int32")[None, None, :] - offsets[:, 1, None, None]
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    sample = ops.arange(ops.shape(images)[0], dtype="int32")[:, None, None]
    index = ops.where(inside, (sample * height + rows) * width + columns, 0)
    moved = ops.take(ops.reshape(images, (-1, channels)), index, axis=0)
    return moved * ops.cast(inside[..., None], images.dtype)


def warp(images: Tensor, matrices: Tensor) -> Tensor:
    """Resample each image about its centre, and pad with zeros.

    A pixel at (column, row) from the centre is read from its 2×2 matrix times that place.
    """
    _, height, width, _ = images.shape
    centre = ops.convert_to_tensor([(width - 1) / 2, (height - 1) / 2], matrices.dtype)
    offsets = centre - ops.sum(matrices * centre, axis=-1)
    rows = ops.concatenate([matrices, offsets[..., None]], axis=-1)
    transforms = ops.pad(ops.reshape(rows, (-1, 6)), ((0, 0), (0, 2)))  # No perspective.
    return ops.image.affine_transform(images, transforms, data_format="channels_last")


def flip(images: Tensor, chosen: Tensor) -> Tensor:
    """Mirror the `chosen` images from left to right."""
    return ops.where(chosen[:, None, None, None], ops.flip(images, axis=2), images)
