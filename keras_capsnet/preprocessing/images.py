"""Grey and RGB images, which are stored at 8 bits."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from keras_capsnet.errors import UserError
from keras_capsnet.models.contract import InputContract
from keras_capsnet.preprocessing import image_augmentation
from keras_capsnet.preprocessing.depth import Block
from keras_capsnet.preprocessing.fitting import centre, fit_picture, in_range
from keras_capsnet.preprocessing.formats.images import is_image, read_picture
from keras_capsnet.preprocessing.preprocessor import Preprocessor
from keras_capsnet.recipe.parts import AugmentRecipe
from keras_capsnet.utils.aliases import Shape, Tensor


class Images(Preprocessor):
    noun, axes = "image", 2

    def is_sample(self, path: Path) -> bool:
        return is_image(path)

    def read(self, path: Path) -> Block:
        return read_picture(path, self.contract.depth)

    def fit(self, blocks: Sequence[Block]) -> list[np.ndarray]:
        if self.contract.shape[:-1] == (None, None):
            return [self._at_own_size(block.pixels) for block in blocks]
        ready = [_as_they_are(block.pixels, self.contract) for block in blocks]
        others = [block.pixels for block, x in zip(blocks, ready, strict=True) if x is None]
        resized = iter(_resized(others, self.contract) if others else ())
        return [next(resized) if x is None else x for x in ready]

    def _at_own_size(self, images: np.ndarray) -> np.ndarray:
        """A grey image stays grey, even among colour ones."""
        if (images.shape[-1], self.contract.shape[-1]) != (3, 1):
            return images
        return np.stack([Image.fromarray(each).convert("L") for each in images])[..., None]

    def draw(
        self, augment: AugmentRecipe, rng: np.random.Generator, count: int, shape: Shape
    ) -> dict[str, np.ndarray]:
        return image_augmentation.draw(augment, rng, count, shape)

    def inputs(
        self, stored: Tensor, augment: AugmentRecipe | None = None, draws: Mapping[str, Tensor] = {}
    ) -> Tensor:
        if stored.dtype != tf.uint8:  # A frozen backbone's features stand in for the images.
            return stored
        x, size = tf.cast(stored, "float32"), self.contract.shape[:2]
        if augment:
            x = image_augmentation.moved(augment, x, draws)
        x = centre(x, None if None in size else size)
        if augment:
            x = image_augmentation.retouched(augment, x, draws)
        return in_range(x, self.contract.value_range)


def _as_they_are(pixels: np.ndarray, contract: InputContract) -> np.ndarray | None:
    """Return pixels that need no resizing in the contract's channels, and `None` for others."""
    shape = contract.picture_shape
    if pixels.shape[1:] == shape and not contract.ink_side:
        return pixels
    if (*pixels.shape[1:], 3) == (*shape[:2], 1, shape[2]) and not contract.ink_side:
        return np.repeat(pixels, 3, axis=-1)
    if len(shape) != 3 or None in shape or {shape[-1], pixels.shape[-1]} - {1, 3}:
        raise UserError(f"Only grey and RGB pictures can be fitted to a model's input {shape}.")
    return None


def _resized(arrays: list[np.ndarray], contract: InputContract) -> list[np.ndarray]:
    counts = [len(each) for each in arrays]
    shapes = np.repeat([each.shape[1:] for each in arrays], counts, axis=0).astype("int64")
    values = np.concatenate(arrays, axis=None) if len(arrays) > 1 else arrays[0].ravel()
    return np.split(np.asarray(_fitting(contract)(values, shapes)), np.cumsum(counts)[:-1])


@lru_cache(16)
def _fitting(contract: InputContract) -> Any:
    """Return a function of pictures that lie end to end, and of their shapes."""

    def fit_all(values: Tensor, shapes: Tensor) -> Tensor:
        def fit(number: Tensor) -> Tensor:
            own = tf.slice(values, [starts[number]], [sizes[number]])
            return fit_picture(tf.reshape(own, shapes[number]), contract)

        with tf.device("CPU"):
            sizes = tf.reduce_prod(shapes, axis=1)
            starts = tf.cumsum(sizes, exclusive=True)
            return tf.map_fn(fit, tf.range(tf.size(sizes)), fn_output_signature=tf.uint8)

    signature = [tf.TensorSpec([None], tf.uint8), tf.TensorSpec([None, 3], tf.int64)]
    return tf.function(fit_all, signature, autograph=False)
