"""Places in an image: where a kernel sits, the pixels under it, and where the ink is."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from keras import ops

from keras_capsnet.ops.device import on_tensorflow
from keras_capsnet.utils.aliases import Shape, Tensor

# More pixels than this take too long to trace one by one.
_MAX_UNSTACKED = 512


@dataclass(frozen=True)
class Axis:
    """One spatial axis of a convolution, with Keras's rules for padding."""

    size: int
    taps: int
    stride: int
    padding: str

    @property
    def outputs(self) -> int:
        """The number of kernel positions."""
        reach = self.size if self.padding == "same" else self.size - self.taps + 1
        return (reach + self.stride - 1) // self.stride

    @property
    def before(self) -> int:
        """The number of zeros in front of the first pixel."""
        return max((self.outputs - 1) * self.stride + self.taps - self.size, 0) // 2

    def windows(self, span: int, step: int, count: int) -> np.ndarray:
        """Return the pixel indices of `count` windows, as (count, span). Padding is off range."""
        return step * np.arange(count)[:, None] + np.arange(span) - self.before


def pixel_numbers(rows: np.ndarray, columns: np.ndarray, size: Shape) -> np.ndarray:
    """Number the pixels at `rows` and `columns`, which broadcast. A place off the image is −1."""
    height, width = size[:2]
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return np.where(inside, rows * width + columns, -1)


def gather_groups(x: Tensor, numbers: Sequence[np.ndarray]) -> list[Tensor]:
    """Return the pixels of x, which is (H, W, ...), as (pixels, n) for each of `pixel_numbers`.

    A place off the image gives zeros.
    """
    off_image = x.shape[0] * x.shape[1]
    groups = [np.where(each < 0, off_image, each).ravel() for each in numbers]
    index = np.concatenate(groups)
    pixels = ops.reshape(x, (off_image, -1))

    is_short = len(index) <= off_image <= _MAX_UNSTACKED
    if is_short and on_tensorflow() and len(set(index.tolist()) - {off_image}) == len(index):
        each = ops.unstack(pixels)  # A reordering: one copy each way, where a gather takes three.
        return [ops.stack([each[i] for i in group]) for group in groups]
    if off_image in index:
        pixels = ops.pad(pixels, ((0, 1), (0, 0)))
    taken = ops.take(pixels, index.astype("int32"), axis=0)
    ends = np.cumsum([len(group) for group in groups])[:-1].tolist()
    return list(ops.split(taken, ends)) if ends else [taken]


def moved_onto(centred: Tensor, images: Tensor) -> Tensor:
    """Move each `centred` image, by whole pixels, to the centre of mass of one of `images`.

    Both are (B, H, W, C) and bright on black. What leaves the frame is lost.
    """

    def mover(other_axis: int) -> Tensor:
        ink = ops.sum(images, axis=(other_axis, 3)) + 1e-6
        places = np.arange(ink.shape[1], dtype="float32")
        centre = ops.sum(ink * places, axis=1) / ops.sum(ink, axis=1)
        offset = ops.reshape(ops.round(centre - len(places) // 2), (-1, 1, 1))
        return ops.cast(ops.equal(offset, places[:, None] - places), centred.dtype)

    rows_moved = ops.einsum("biy,byxc->bixc", mover(2), centred)
    return ops.einsum("bjx,bixc->bijc", mover(1), rows_moved)
