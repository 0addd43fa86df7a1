"""The layer that keeps untrained tokens away from an embedding."""

from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_capsnet.utils.aliases import Shape, Tensor


@keras.saving.register_keras_serializable(package="keras_capsnet")
class KnownTokens(keras.layers.Layer):
    """Hides each token that training has less than twice, by giving it the number `tokens`.

    So the model of a fold knows no word of its test. In training, it also hides a `rate` of all
    tokens, which teaches the model what to do without one. Padding is 0, and stays.
    """

    def __init__(self, tokens: int, rate: float, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.tokens, self.rate = tokens, rate
        self.seeds = keras.random.SeedGenerator()
        options = {"initializer": "zeros", "trainable": False, "autocast": False}
        self.counts = self.add_weight(shape=(tokens,), name="counts", **options)

    @property
    def is_adapted(self) -> bool:
        return bool(ops.any(self.counts > 0))

    def adapt(self, batches: Iterable[np.ndarray]) -> None:
        """Count the tokens in batches of training samples."""
        counts = (np.bincount(np.ravel(x).astype(int), minlength=self.tokens) for x in batches)
        self.counts.assign(sum(counts))

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        numbers = ops.cast(inputs, "int32")
        # Until it has counted, it takes all tokens as known.
        fewest = ops.minimum(2.0, ops.max(self.counts))
        is_known = ops.take(self.counts, numbers) >= fewest
        if training:
            is_known &= keras.random.uniform(ops.shape(inputs), seed=self.seeds) >= self.rate
        return ops.where(is_known, numbers, self.tokens * ops.minimum(numbers, 1))

    def compute_output_spec(self, inputs: Tensor, training: bool = False) -> Tensor:
        return keras.KerasTensor(inputs.shape, "int32")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        own = {"tokens": self.tokens, "rate": self.rate}
        return {"name": self.name, "trainable": self.trainable, **own}
