"""What every kind of input can do."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from keras_capsnet.models.contract import InputContract
from keras_capsnet.preprocessing.depth import Block
from keras_capsnet.recipe.parts import AugmentRecipe
from keras_capsnet.utils.aliases import Shape, Tensor


@dataclass(frozen=True)
class Preprocessor(ABC):
    """Carries out an `InputContract`.

    A sample is `read` at its own size, and then `fit` to the model's size, once. In that form it
    is stored. `inputs` makes each batch from those, and may augment it.
    """

    contract: InputContract

    #: What one sample is called.
    noun: ClassVar[str]
    #: The number of a sample's axes, without its channels.
    axes: ClassVar[int]

    @abstractmethod
    def is_sample(self, path: Path) -> bool:
        """Return whether a file is meant as an input of this kind."""

    @abstractmethod
    def read(self, path: Path) -> Block:
        """Return the one sample in a file, or raise `Unreadable`."""

    @abstractmethod
    def fit(self, blocks: Sequence[Block]) -> list[np.ndarray]:
        """Return each block in its stored form. If the contract has no size, it keeps its own."""

    @abstractmethod
    def draw(
        self, augment: AugmentRecipe, rng: np.random.Generator, count: int, shape: Shape
    ) -> dict[str, np.ndarray]:
        """Return the random numbers that augment `count` stored samples of `shape`."""

    @abstractmethod
    def inputs(
        self, stored: Tensor, augment: AugmentRecipe | None = None, draws: Mapping[str, Tensor] = {}
    ) -> Tensor:
        """Return a batch of stored samples as the model takes them."""
