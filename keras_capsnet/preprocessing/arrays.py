"""Signals, images of many bands, and volumes. They keep their values, in float32."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_capsnet.errors import UserError
from keras_capsnet.preprocessing import array_augmentation
from keras_capsnet.preprocessing.depth import Block
from keras_capsnet.preprocessing.fitting import as_measured
from keras_capsnet.preprocessing.formats.arrays import (
    ENDINGS,
    MAX_CHANNELS,
    channels_last,
    read_values,
)
from keras_capsnet.preprocessing.formats.images import Unreadable, has_ending
from keras_capsnet.preprocessing.preprocessor import Preprocessor
from keras_capsnet.recipe.parts import AugmentRecipe
from keras_capsnet.utils.aliases import Shape, Tensor


class Arrays(Preprocessor):
    """What the three kinds share."""

    def is_sample(self, path: Path) -> bool:
        return has_ending(path, ENDINGS[self.contract.kind])

    def read(self, path: Path) -> Block:
        values = read_values(path)
        try:
            array, _ = fill_missing(channels_last(values.array, self.contract.kind))
        except ValueError as error:
            raise Unreadable(f"{path}: {error}") from None
        channels = self.contract.shape[-1]
        if array.shape[-1] != channels:
            raise UserError(f"{path} has {array.shape[-1]} channel(s), and not {channels}.")
        return Block(array[None], values.encoding)

    def fit(self, blocks: Sequence[Block]) -> list[np.ndarray]:
        return [self._fit(block.pixels) for block in blocks]

    def _fit(self, x: np.ndarray) -> np.ndarray:
        if x.shape[1:] == self.contract.shape and not self.contract.standardizes:
            return x
        return np.asarray(as_measured(x, replace(self.contract, varies=True)), "float32")

    def draw(
        self, augment: AugmentRecipe, rng: np.random.Generator, count: int, shape: Shape
    ) -> dict[str, np.ndarray]:
        return array_augmentation.draw(augment, rng, count, shape)

    def inputs(
        self, stored: Tensor, augment: AugmentRecipe | None = None, draws: Mapping[str, Tensor] = {}
    ) -> Tensor:
        return array_augmentation.varied(augment, stored, draws) if augment else stored


class Signals(Arrays):
    noun, axes = "signal", 1


class Bands(Arrays):
    noun, axes = "image", 2


class Volumes(Arrays):
    noun, axes = "volume", 3


def fill_missing(x: np.ndarray) -> tuple[np.ndarray, int]:
    """Fill the missing values, and count them. Those that end a signal only make it shorter."""
    if x.shape[-1] > MAX_CHANNELS:
        raise ValueError(f"{x.shape[-1]:,} channels are over the limit of {MAX_CHANNELS:,}")
    if (known := np.isfinite(x)).all():
        return x, 0
    if len(empty := np.flatnonzero(~known.reshape(-1, x.shape[-1]).any(axis=0))):
        raise ValueError(f"channel {empty[0] + 1} has no values")
    if x.ndim > 2:
        means = np.mean(x, tuple(range(x.ndim - 1)), where=known)
        return np.where(known, x, means), int(np.sum(~known))
    steps = np.arange(np.flatnonzero(known.any(axis=1))[-1] + 1)
    x, known = x[steps], known[steps]
    lines = [np.interp(steps, steps[k], own[k]) for own, k in zip(x.T, known.T, strict=True)]
    return np.array(lines, "float32").T, int(np.sum(~known))
