"""Batches for `fit`, `evaluate` and `predict`, through tf.data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from keras_capsnet.aliases import Tensor
from keras_capsnet.data import augmentation
from keras_capsnet.data.preparing import Samples
from keras_capsnet.data.source import class_counts


def in_range(pixels: Tensor, value_range: tuple[float, float] | None) -> Tensor:
    """Map pixels from 0 to 255 onto a model's `value_range`."""
    low, high = value_range or (0, 1)
    return tf.cast(pixels, "float32") / 255 * (high - low) + low


def balancing_weights(labels: np.ndarray, classes: int) -> np.ndarray:
    """Return sample weights with a mean of 1 under which every class counts the same."""
    rarity = 1 / np.maximum(class_counts(labels, classes), 1)
    if labels.ndim == 1:
        weights = rarity[labels]
    else:
        present = labels.sum(axis=1)
        without = 1 / max((present == 0).sum(), 1)
        weights = np.where(present, labels @ rarity / np.maximum(present, 1), without)
    return (weights / weights.mean()).astype("float32")


@dataclass(frozen=True)
class Feed:
    """Cuts samples into batches. Only a batch's pictures are read at a time."""

    samples: Samples
    batch_size: int
    value_range: tuple[float, float] | None

    @property
    def steps(self) -> int:
        """The number of batches, of which the last may be short."""
        return -(-len(self.samples) // self.batch_size)

    def in_order(self) -> Any:
        """Return the samples as they are."""
        return self._batches({"row": np.arange(len(self.samples))}, lambda x, _: x)

    def epoch(
        self,
        seed: tuple[int, ...],
        first_step: int = 0,
        shift: int = 0,
        flip: bool = False,
        weights: np.ndarray | None = None,
    ) -> Any:
        """Return one shuffled and augmented pass, from `first_step` on. `seed` decides it all."""
        rng, count = np.random.default_rng(seed), len(self.samples)
        draws = {
            "row": rng.permutation(count),
            "offsets": rng.integers(-shift, shift + 1, (count, 2), "int32"),
            "flipped": (rng.random(count) < 0.5) & flip,
        }
        if weights is not None:
            draws["weight"] = weights[draws["row"]]

        def augment(x: Tensor, draw: dict[str, Tensor]) -> Tensor:
            return augmentation.shift(augmentation.flip(x, draw["flipped"]), draw["offsets"])

        start = first_step * self.batch_size
        return self._batches({name: values[start:] for name, values in draws.items()}, augment)

    def _batches(self, draws: dict[str, np.ndarray], augment: Callable[..., Tensor]) -> Any:
        pictures, labels = self.samples.pictures, self.samples.labels

        def read(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return pictures[rows], labels[rows].astype("float32" if labels.ndim == 2 else "int32")

        def batch(draw: dict[str, Tensor]) -> tuple[Tensor, ...]:
            types = (tf.uint8, tf.float32 if labels.ndim == 2 else tf.int32)
            x, y = tf.numpy_function(read, [draw["row"]], types, stateful=False)
            x.set_shape((None, *pictures.shape[1:]))
            y.set_shape((None, *labels.shape[1:]))
            x = in_range(augment(tf.cast(x, "float32"), draw), self.value_range)
            return (x, y, draw["weight"]) if "weight" in draw else (x, y)

        # Under several workers, each takes its own slice of every batch.
        options = tf.data.Options()
        options.experimental_distribute.auto_shard_policy = (
            tf.data.experimental.AutoShardPolicy.DATA
        )
        batches = tf.data.Dataset.from_tensor_slices(draws).batch(self.batch_size)
        return batches.map(batch).prefetch(2).with_options(options)
