"""What every kind of input can do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from keras_capsnet.models.contract import InputContract
from keras_capsnet.models.input_checks import SLACK
from keras_capsnet.preprocessing.assertions import checked
from keras_capsnet.preprocessing.colours import glowing
from keras_capsnet.preprocessing.depth import Block
from keras_capsnet.recipe.parts import AugmentRecipe
from keras_capsnet.utils.aliases import Shape, Tensor


@dataclass(frozen=True)
class Preprocessor(ABC):
    """Carries out an `InputContract`: in training, in an export, and in a plot.

    A sample is `read` at its own size, and then `fit` to the model's size, once. In that form it
    is stored. `inputs` makes each batch from those, and may augment it.
    """

    contract: InputContract

    #: What one sample is called, and one position in it.
    noun: ClassVar[str]
    unit: ClassVar[str]
    #: The number of a sample's axes, without its channels.
    axes: ClassVar[int]

    # Reading and training.

    @abstractmethod
    def is_sample(self, path: Path) -> bool:
        """Return whether a file is meant as an input of this kind."""

    @abstractmethod
    def read(self, path: Path) -> Block:
        """Return the one sample in a file, or raise `Unreadable`."""

    def read_whole(self, path: Path) -> tuple[np.ndarray, Shape]:
        """Return a file's sample in its stored form, and the size that it has in the file."""
        (x,) = self.fit([self.read(path)])
        return x[0], x.shape[1:-1]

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

    def model_input(self, stored: Shape) -> dict[str, Any]:
        """Return the arguments of a model for stored samples of that shape."""
        return {"input_shape": stored}

    # Exports. A *request* is the batch that a client sends.

    def served(self) -> "Preprocessor":
        """Return what takes the requests of a SavedModel, which has more ops than other formats."""
        return self

    def request_spec(self) -> tf.TensorSpec:
        """Return the shape, the type and the name of a request."""
        *size, channels = self.contract.shape
        if self.contract.varies:
            size = [None] * len(size)
        return tf.TensorSpec((None, *size, channels), name="images")

    def random_request(self, count: int, open_size: int) -> np.ndarray:
        """Return `count` samples to try an export on. An axis of any size gets `open_size`."""
        low, high = self.contract.value_range or (0, 2)  # As tokens, these are 0 and 1.
        shape = [size or open_size for size in self.contract.shape]
        return np.random.default_rng(0).uniform(low, high, (count, *shape)).astype("float32")

    def validated(self, request: Tensor) -> Tensor:
        """Return a request, which fails in a server unless its shape and its values suit."""
        request = tf.ensure_shape(request, self.request_spec().shape)
        if self.contract.value_range is None:
            is_finite = tf.reduce_all(tf.math.is_finite(request))
            return checked(request, is_finite, "`images` holds NaN or infinite values.")
        low, high = self.contract.value_range
        slack = SLACK * (high - low)
        is_within = tf.reduce_all((request >= low - slack) & (request <= high + slack))
        text = f"`images` must hold numbers from {low:g} to {high:g}. Rescale them. They run from"
        found = (tf.reduce_min(request), "to", tf.reduce_max(request))
        return checked(request, is_within, text, *found)

    def from_request(self, request: Tensor) -> Tensor:
        """Return a request as the model takes it, by ops that every format has."""
        return request

    def file_decoder(self) -> Callable[[Tensor], Tensor] | None:
        """Return the graph from a batch of files' bytes to the model's inputs, if there is one."""
        return None

    # Showing. A *view* is RGB from 0 to 1, as (height, width, 3).

    #: Whether a view is the input itself, so that maps and errors of its pixels can be read.
    is_shown_as_is: ClassVar[bool] = False
    #: The classes in the report's style sheet that suit the views.
    view_style: ClassVar[str] = ""
    #: Whether a sample needs a plot with axes, since its view tells too little.
    is_plotted: ClassVar[bool] = False

    @property
    def has_tiles(self) -> bool:
        """Whether a page shows samples by their views."""
        return not self.is_plotted

    def written(self, x: np.ndarray, text: str = "") -> list[str]:
        """Return the tokens of an input that is shown in writing, as its own `text` has them."""
        return []

    @abstractmethod
    def view(self, inputs: np.ndarray) -> np.ndarray:
        """Return the view of each of the model's inputs. They may have any axes before them."""

    def view_saliency(self, x: np.ndarray, saliency: np.ndarray) -> np.ndarray:
        """Return the view of one input under its saliency map, which runs from 0 to 1."""
        return glowing(self.view(x), saliency)

    @classmethod
    def describe_size(cls, size: Sequence[int | None]) -> str:
        """Return a size in words, such as "28×28 pixels"."""
        sides = "×".join(f"{side:,}" if side else "any" for side in size)
        return f"{sides} {cls.unit}s"

    @classmethod
    def describe_shape(cls, shape: Shape) -> str:
        """Return a size with its channels, such as "500 steps of 1 channel"."""
        *size, channels = shape
        return f"{cls.describe_size(size)} of {channels} channel{'' if channels == 1 else 's'}"
