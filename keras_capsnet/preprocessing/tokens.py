"""Sequences of token numbers, for a model that begins with an `Embedding`. Nothing changes them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_capsnet.errors import UserError
from keras_capsnet.preprocessing.arrays import Signals
from keras_capsnet.preprocessing.depth import Block
from keras_capsnet.preprocessing.formats.arrays import ENDINGS
from keras_capsnet.preprocessing.formats.images import has_ending
from keras_capsnet.recipe.parts import AugmentRecipe
from keras_capsnet.utils.aliases import Shape, Tensor


class Tokens(Signals):
    """They are stored as signals of one channel. The model takes (samples, tokens)."""

    noun = "sequence"
    unit = "token"
    view_style = ""
    is_plotted = has_tiles = False

    def is_sample(self, path: Path) -> bool:
        return has_ending(path, ENDINGS["signal"])

    def fit(self, blocks: Sequence[Block]) -> list[np.ndarray]:
        if any((block.pixels % 1).any() or block.pixels.min() < 0 for block in blocks):
            raise UserError("The model begins with an `Embedding`, and takes whole numbers from 0.")
        return [block.pixels for block in blocks]

    def inputs(
        self, stored: Tensor, augment: AugmentRecipe | None = None, draws: Mapping[str, Tensor] = {}
    ) -> Tensor:
        return stored[..., 0]

    def model_input(self, stored: Shape) -> dict[str, Any]:
        last = len(self.contract.vocabulary) - 1
        bounds = (0, last) if last > 0 else self.contract.value_range
        return {"input_shape": stored[:1], "value_range": bounds}

    def request_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec((None, *self.contract.shape), name="images")

    def from_request(self, request: Tensor) -> Tensor:
        return request

    def view(self, inputs: np.ndarray) -> np.ndarray:
        return super().view(inputs[..., None])

    def view_saliency(self, x: np.ndarray, saliency: np.ndarray) -> np.ndarray:
        return super().view_saliency(x.reshape(-1, 1), saliency)

    def written(self, x: np.ndarray, text: str = "") -> list[str]:
        return [f"{number:.0f}" for number in np.trim_zeros(x, "b")]

    @classmethod
    def describe_shape(cls, shape: Shape) -> str:
        return f"up to {cls.describe_size(shape[:1])}"
