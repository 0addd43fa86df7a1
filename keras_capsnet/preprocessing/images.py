"""Grey and RGB images, which are stored at 8 bits.

Training, `evaluate`, `predict` and the `encoded` signature all run `fit_image` and `inputs`.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from keras_capsnet.errors import UserError
from keras_capsnet.models.contract import InputContract
from keras_capsnet.preprocessing import image_augmentation
from keras_capsnet.preprocessing.colours import as_rgb, to_unit
from keras_capsnet.preprocessing.depth import Block
from keras_capsnet.preprocessing.formats.images import is_image, read_image
from keras_capsnet.preprocessing.in_graph.decoding import decode_image
from keras_capsnet.preprocessing.ink import lifted_ink
from keras_capsnet.preprocessing.preprocessor import Preprocessor
from keras_capsnet.recipe.parts import AugmentRecipe
from keras_capsnet.utils.aliases import Shape, Tensor

_LUMA = (0.299, 0.587, 0.114)

# An image is white on black already if this share of it is darker than this.
_GROUND_SHARE = 1 / 3
_DARK = 64


class Images(Preprocessor):
    noun = "image"
    unit = "pixel"
    axes = 2
    is_shown_as_is = True

    draw = staticmethod(image_augmentation.draw)

    def is_sample(self, path: Path) -> bool:
        return is_image(path)

    def read(self, path: Path) -> Block:
        return read_image(path, self.contract.depth)

    def fit(self, blocks: Sequence[Block]) -> list[np.ndarray]:
        arrays = [block.pixels for block in blocks]
        if self.contract.shape[:-1] == (None, None):
            return list(map(self._at_own_size, arrays))
        ready = list(map(self._without_resizing, arrays))
        others = [own for own, x in zip(arrays, ready, strict=True) if x is None]
        resized = iter(self._resized(others) if others else ())
        return [next(resized) if x is None else x for x in ready]

    def _at_own_size(self, images: np.ndarray) -> np.ndarray:
        """A grey image stays grey, even among colour ones."""
        if (images.shape[-1], self.contract.shape[-1]) != (3, 1):
            return images
        return np.array([Image.fromarray(each).convert("L") for each in images])[..., None]

    def _without_resizing(self, images: np.ndarray) -> np.ndarray | None:
        """Return images of the right size in the contract's channels, and `None` for others."""
        shape = self.contract.image_shape
        if images.shape[1:-1] == shape[:-1] and not self.contract.ink_side:
            if images.shape[-1] == shape[-1]:
                return images
            if (images.shape[-1], shape[-1]) == (1, 3):
                return np.repeat(images, 3, axis=-1)
        if not _is_grey_or_rgb(shape) or not _is_grey_or_rgb(images.shape[1:]):
            raise UserError(f"Only grey and RGB images can be fitted to a model's input {shape}.")
        return None

    def _resized(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        """Resize arrays of images, which may each have another size, in one call."""
        counts = list(map(len, arrays))
        shapes = np.repeat([each.shape[1:] for each in arrays], counts, axis=0).astype("int64")
        values = np.concatenate(arrays, axis=None) if len(arrays) > 1 else arrays[0].ravel()
        fitted = np.asarray(_traced_fit(self.contract)(values, shapes))
        return np.split(fitted, np.cumsum(counts)[:-1])

    def inputs(
        self, stored: Tensor, augment: AugmentRecipe | None = None, draws: Mapping[str, Tensor] = {}
    ) -> Tensor:
        if stored.dtype != tf.uint8:  # A frozen backbone's features stand in for the images.
            return stored
        x = tf.cast(stored, "float32")
        if augment:
            x = image_augmentation.moved(augment, x, draws)
        x = _centre_crop(x, *self.contract.shape[:2])
        if augment:
            x = image_augmentation.retouched(augment, x, draws)
        return in_range(x, self.contract.value_range)

    def file_decoder(self) -> Callable[[Tensor], Tensor] | None:
        is_known = _is_grey_or_rgb(self.contract.shape) and self.contract.value_range
        return self._from_files if is_known else None

    def _from_files(self, contents: Tensor) -> Tensor:
        stored = tf.map_fn(
            lambda content: fit_image(decode_image(content, self.contract.depth), self.contract),
            tf.ensure_shape(contents, (None,)),
            fn_output_signature=tf.TensorSpec(self.contract.image_shape, tf.uint8),
            parallel_iterations=1,  # A request holds one full-size image at a time.
        )
        return self.inputs(stored)

    def view(self, inputs: np.ndarray) -> np.ndarray:
        return as_rgb(to_unit(inputs, self.contract.value_range or (inputs.min(), inputs.max())))


def fit_image(pixels: Tensor, contract: InputContract) -> Tensor:
    """Return grey or RGB uint8 pixels of any size as uint8 pixels of the contract's stored size."""
    shape = contract.image_shape
    size = shape[:2]
    is_ready = tf.reduce_all(tf.shape(pixels)[:2] == size)
    if contract.ink_side:
        is_ready &= tf.reduce_mean(tf.cast(pixels < _DARK, "float32")) > _GROUND_SHARE

    def reframed() -> Tensor:
        if contract.ink_side:
            return lifted_ink(pixels, contract.ink_side, size)
        # The whole image is resized, whatever its aspect ratio.
        resized = tf.image.resize(pixels, contract.object_size or size, antialias=True)
        return tf.image.resize_with_crop_or_pad(resized, *size) if contract.object_size else resized

    fitted = tf.cond(is_ready, lambda: tf.cast(pixels, "float32"), reframed)
    fitted = tf.broadcast_to(fitted, (*size, 3))
    if shape[2] == 1:  # Counted from red, so that a grey image stays exactly as it is.
        red = fitted[..., :1]
        fitted = red + tf.reduce_sum((fitted - red) * _LUMA, axis=-1, keepdims=True)
    return tf.ensure_shape(tf.saturate_cast(tf.round(fitted), tf.uint8), shape)


def in_range(pixels: Tensor, value_range: tuple[float, float] | None) -> Tensor:
    """Map pixels from 0 to 255 onto a model's `value_range`."""
    low, high = value_range or (0, 1)
    return tf.cast(pixels, "float32") / 255 * (high - low) + low


def _is_grey_or_rgb(shape: Shape) -> bool:
    """Return whether a shape is that of an image of a known size."""
    return len(shape) == 3 and None not in shape and shape[2] in (1, 3)


def _centre_crop(images: Tensor, height: int | None, width: int | None) -> Tensor:
    if height is None or width is None:
        return images
    top = (images.shape[1] - height) // 2
    left = (images.shape[2] - width) // 2
    return images[:, top : top + height, left : left + width]


@lru_cache(16)
def _traced_fit(contract: InputContract) -> Any:
    """Return `fit_image` as a function of many images that lie end to end, and of their shapes."""

    def fit_all(values: Tensor, shapes: Tensor) -> Tensor:
        def fit(number: Tensor) -> Tensor:
            own = tf.slice(values, [starts[number]], [sizes[number]])
            return fit_image(tf.reshape(own, shapes[number]), contract)

        with tf.device("CPU"):
            sizes = tf.reduce_prod(shapes, axis=1)
            starts = tf.cumsum(sizes, exclusive=True)
            return tf.map_fn(fit, tf.range(tf.size(sizes)), fn_output_signature=tf.uint8)

    signature = [tf.TensorSpec([None], tf.uint8), tf.TensorSpec([None, 3], tf.int64)]
    return tf.function(fit_all, signature, autograph=False)
