"""Signals, images of many bands, and volumes. They keep their values, in float32."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image, ImageDraw

from keras_capsnet.errors import UserError
from keras_capsnet.preprocessing import array_augmentation
from keras_capsnet.preprocessing.channel_files import files_of_case
from keras_capsnet.preprocessing.colours import GLOW, as_rgb, glowing, stretched
from keras_capsnet.preprocessing.depth import Block
from keras_capsnet.preprocessing.formats.arrays import ENDINGS, MAX_CHANNELS, read_sample
from keras_capsnet.preprocessing.formats.images import IMAGE_ENDINGS, Unreadable, has_ending
from keras_capsnet.preprocessing.formats.values import Wanted
from keras_capsnet.preprocessing.preprocessor import Preprocessor
from keras_capsnet.preprocessing.resampling import resampled, size_at
from keras_capsnet.recipe.parts import AugmentRecipe
from keras_capsnet.utils.aliases import Shape, Tensor

# A signal's view has this size. It is drawn that many times larger, which smooths its lines.
_WIDTH, _HEIGHT, _OVERSAMPLING = 192, 96, 3

# A signal shows no more channels than these colours, which colour-blind readers can tell apart.
_LINE_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")


class Arrays(Preprocessor):
    """What the three kinds share."""

    draw = staticmethod(array_augmentation.draw)

    def is_sample(self, path: Path) -> bool:
        images = IMAGE_ENDINGS if self.contract.channel_names and self.axes == 2 else ()
        return has_ending(path, {*ENDINGS[self.contract.kind], *images})

    def read(self, path: Path) -> Block:
        return self._read(path)[0]

    def read_whole(self, path: Path) -> tuple[np.ndarray, Shape]:
        block, size = self._read(path)
        return self.fit([block])[0][0], size

    def _read(self, path: Path) -> tuple[Block, Shape]:
        """Return a sample in the contract's units, and its size in the file."""
        contract = self.contract
        wanted = Wanted(contract.channel_names, contract.reads_as_0_3)
        try:
            values = read_sample(files_of_case(path, contract), contract.kind, wanted)
            x, _ = fill_missing(values.array)
            size = size_at(x.shape[:-1], values, contract.grid)
        except Unreadable:
            raise
        except ValueError as error:
            raise Unreadable(f"{path}: {error}") from None
        if x.shape[-1] != contract.shape[-1]:
            raise UserError(f"{path} has {x.shape[-1]} channel(s), and not {contract.shape[-1]}.")
        return Block(resampled(x, size)[None]), x.shape[:-1]

    def fit(self, blocks: Sequence[Block]) -> list[np.ndarray]:
        return [np.asarray(self.from_request(block.pixels), "float32") for block in blocks]

    def inputs(
        self, stored: Tensor, augment: AugmentRecipe | None = None, draws: Mapping[str, Tensor] = {}
    ) -> Tensor:
        return array_augmentation.varied(augment, stored, draws) if augment else stored

    def from_request(self, request: Tensor) -> Tensor:
        x = request
        shape = self.contract.shape
        if self.contract.standardizes:
            x = x - _channel_means(x)
            x = x * tf.math.rsqrt(_channel_means(x * x) + 1e-30)
        if None in shape or tuple(x.shape[1:]) == shape:
            return x
        resize = (
            self._filtered if self.axes > 1 and not self.contract.reads_as_0_3 else self._resized
        )
        for axis in range(1, len(shape)):
            x = resize(x, axis)
        return tf.reshape(x, (-1, *shape))

    def _filtered(self, x: Tensor, axis: int) -> Tensor:
        """Interpolate one axis of a batch. In shrinking, every place counts towards a new one."""
        own_size = tf.shape(x)[axis]
        size: Any = self.contract.shape[axis - 1]
        reach = tf.maximum(tf.cast(own_size - 1, "float32") / max(size - 1, 1), 1.0)
        places = tf.cast(tf.range(own_size), "float32")
        distances = tf.abs(places[:, None] - self._positions(own_size, size))
        weights = tf.maximum(1 - distances / reach, 0.0)
        weights /= tf.reduce_sum(weights, 0)
        order = list(range(len(x.shape)))
        order[axis], order[-1] = order[-1], order[axis]
        x = tf.transpose(x, order)
        rows = tf.matmul(tf.reshape(x, (-1, own_size)), weights)
        return tf.transpose(tf.reshape(rows, [*tf.unstack(tf.shape(x))[:-1], size]), order)

    def _resized(self, x: Tensor, axis: int) -> Tensor:
        """Bring one axis of a batch to the model's size, by linear interpolation."""
        own_size = tf.shape(x)[axis]
        positions = self._positions(own_size, self.contract.shape[axis - 1])
        low = tf.minimum(tf.cast(positions, "int32"), own_size - 1)
        below = tf.gather(x, low, axis=axis)
        above = tf.gather(x, tf.minimum(low + 1, own_size - 1), axis=axis)
        later_axes = [1] * (len(self.contract.shape) - axis)
        share = tf.reshape(positions - tf.cast(low, "float32"), (-1, *later_axes))
        return below + (above - below) * share

    def _positions(self, own_size: Tensor, size: Any) -> Tensor:
        """Return where to read an axis of `own_size`, so that it gets `size`."""
        spacing = tf.cast(own_size - 1, "float32") / max(size - 1, 1)
        return tf.range(size, dtype="float32") * spacing

    def view(self, inputs: np.ndarray) -> np.ndarray:
        rank = self.axes + 1
        samples = inputs.reshape(-1, *inputs.shape[-rank:])
        views = np.stack([self._view(x) for x in samples])
        return views.reshape(*inputs.shape[:-rank], *views.shape[1:])

    @abstractmethod
    def _view(self, x: np.ndarray) -> np.ndarray:
        """Return the view of one sample."""


class Signals(Arrays):
    """Each of the first channels is shown as a line, in a lane of its own and at its own scale."""

    noun = "signal"
    unit = "step"
    axes = 1
    view_style = "wide smooth"
    is_plotted = True

    def _positions(self, own_size: Tensor, size: Any) -> Tensor:
        """A signal that is too short is padded or repeated, which keeps its frequencies."""
        steps = tf.range(size)
        repeated = steps - steps // own_size * own_size
        filled = tf.cast(
            tf.minimum(steps, own_size - 1) if self.contract.pads else repeated, "float32"
        )
        return tf.where(own_size <= size, filled, super()._positions(own_size, size))

    def _view(self, x: np.ndarray) -> np.ndarray:
        image = Image.new("RGB", (_OVERSAMPLING * _WIDTH, _OVERSAMPLING * _HEIGHT), "#f4f4f4")
        channels = x.T[: len(_LINE_COLOURS)]
        across = np.linspace(0, image.width, len(x))
        thickness = _OVERSAMPLING + 1 if len(x) < _WIDTH else _OVERSAMPLING
        for lane, values in enumerate(channels):
            down = (lane + 0.95 - 0.9 * stretched(values)) * image.height / len(channels)
            points = np.column_stack([across, down]).ravel().tolist()
            ImageDraw.Draw(image).line(points, _LINE_COLOURS[lane], thickness)
        return np.asarray(image.reduce(_OVERSAMPLING)) / 255

    def view_saliency(self, x: np.ndarray, saliency: np.ndarray) -> np.ndarray:
        columns = np.interp(np.linspace(0, len(x) - 1, _WIDTH), range(len(x)), saliency)
        tint = 0.8 * columns[:, None] ** 2
        return np.asarray(self._view(x) * (1 - tint * (1 - GLOW)))


class Bands(Arrays):
    """Three bands from across the range are shown as red, green and blue."""

    noun = "image"
    unit = "pixel"
    axes = 2

    def _view(self, x: np.ndarray) -> np.ndarray:
        bands = np.array([5, 3, 1]) * x.shape[-1] // 6
        return np.dstack([stretched(x[..., band], 2) for band in bands])


class Volumes(Arrays):
    """The first channel is shown as three slices: through the middle, or through a map's peak."""

    noun = "volume"
    unit = "voxel"
    axes = 3
    view_style = "wide"

    def _view(self, x: np.ndarray, voxel: Any = None) -> np.ndarray:
        voxel = voxel or [side // 2 for side in x.shape]
        return as_rgb(_slices(stretched(x[..., 0], 1), voxel)[..., None])

    def view_saliency(self, x: np.ndarray, saliency: np.ndarray) -> np.ndarray:
        peak = np.unravel_index(saliency.argmax(), saliency.shape)
        return glowing(self._view(x, peak), _slices(saliency, peak))


def _slices(volume: np.ndarray, voxel: Any) -> np.ndarray:
    """Return the slice through a voxel across each axis, side by side."""
    squares = []
    for axis in range(3):
        plane = np.rot90(volume.take(voxel[axis], axis))
        gaps = max(volume.shape) - np.array(plane.shape)
        squares.append(np.pad(plane, [(gap // 2, (gap + 1) // 2) for gap in gaps]))
    return np.hstack(squares)


def _channel_means(x: Tensor) -> Tensor:
    """Return the mean of each sample's channels. An axis at a time keeps the sums short."""
    for axis in range(1, len(x.shape) - 1):
        x = tf.reduce_mean(x, axis, keepdims=True)
    return x


def fill_missing(x: np.ndarray) -> tuple[np.ndarray, int]:
    """Fill the missing values, and count them. Those that end a signal only make it shorter."""
    if x.shape[-1] > MAX_CHANNELS:
        raise ValueError(f"{x.shape[-1]:,} channels are over the limit of {MAX_CHANNELS:,}")
    known = np.isfinite(x)
    if known.all():
        return x, 0
    axes = tuple(range(x.ndim - 1))
    has_values = known.any(axes)
    if not has_values.all():
        raise ValueError(f"channel {has_values.argmin() + 1} has no values")
    if x.ndim > 2:
        return np.where(known, x, np.mean(x, axes, where=known)), int(np.sum(~known))
    steps = np.arange(np.flatnonzero(known.any(axis=1))[-1] + 1)
    x, known = x[steps], known[steps]
    lines = [np.interp(steps, steps[k], own[k]) for own, k in zip(x.T, known.T, strict=True)]
    return np.array(lines, "float32").T, int(np.sum(~known))
