"""Batches for `fit`, `evaluate` and `predict`, through tf.data."""

import itertools
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import tensorflow as tf

from keras_capsnet.data.samples import Samples
from keras_capsnet.models.contract import InputContract
from keras_capsnet.models.input_checks import SUITED
from keras_capsnet.ops.device import on_cpu
from keras_capsnet.ops.labels import has_parts
from keras_capsnet.preprocessing import preprocessor_for
from keras_capsnet.preprocessing.images import in_range
from keras_capsnet.recipe import AugmentRecipe, Recipe
from keras_capsnet.trainer.data.manifest import class_counts
from keras_capsnet.utils.aliases import Tensor
from keras_capsnet.utils.cores import usable_cores

_MOST_THREADS = 8


def without_autotuning(dataset: Any) -> Any:
    """Return `dataset` with no autotuner behind its iterators.

    Freeing an iterator waits for the autotuner's thread, which can sleep through the request to
    stop. After an epoch of a few minutes, that leaves the machine idle for tens of seconds.
    """
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)


def balancing_weights(labels: np.ndarray) -> np.ndarray:
    """Return sample weights with a mean of 1 under which every class counts the same."""
    rarity = 1 / np.maximum(class_counts(labels), 1)
    if labels.ndim == 1:
        weights = rarity[labels]
    else:
        present = labels.sum(axis=1)
        without = 1 / max((present == 0).sum(), 1)
        weights = np.where(present, labels @ rarity / np.maximum(present, 1), without)
    return (weights / weights.mean()).astype("float32")


@dataclass(frozen=True)
class Batches:
    """Cuts samples into batches. Only a batch's images are read at a time."""

    samples: Samples
    batch_size: int
    #: How the model takes them. Larger images are cropped, after any shift or warp.
    contract: InputContract
    #: The batches in an epoch, if that is not one pass. The next epoch goes on from there.
    epoch_steps: int = 0
    is_for_model: bool = False
    _traced: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def for_model(
        cls, model: Any, samples: Samples, batch_size: int = 128, epoch_steps: int = 0
    ) -> "Batches":
        """Return batches in the range and of the size that a `Classifier` takes."""
        return cls(samples, batch_size, model.contract, epoch_steps, is_for_model=True)

    @property
    def length(self) -> int:
        """The number of samples in an epoch."""
        return self.epoch_steps * self.batch_size if self.epoch_steps else len(self.samples)

    @property
    def steps(self) -> int:
        """The number of batches, of which the last may be short."""
        return -(-self.length // self.batch_size)

    def in_order(self, rows: np.ndarray | None = None) -> Any:
        """Return the samples as they are, or some of them."""
        rows = np.arange(len(self.samples)) if rows is None else rows
        return self._batches({"row": rows}, None)

    def every_epoch(self, recipe: Recipe) -> Any:
        """Return a dataset that gives the next `epoch` each time it is iterated."""
        numbers = itertools.count()
        spec = self.epoch(recipe, 0).element_spec
        epochs = tf.data.Dataset.from_generator(
            lambda: iter(self.epoch(recipe, next(numbers))), output_signature=spec
        )
        return without_autotuning(epochs.apply(tf.data.experimental.assert_cardinality(self.steps)))

    def epoch(self, recipe: Recipe, epoch: int, first_step: int = 0) -> Any:
        """Return a shuffled and augmented epoch, from `first_step` on. The seed decides it all."""
        weights = balancing_weights(self.samples.labels) if recipe.schedule.class_weights else None
        # A scene has moved its digits already.
        changes = replace(recipe.augment, shift=0) if recipe.data.scene else recipe.augment
        changes = self.samples.remaining_augmentation(changes)
        count = len(self.samples)
        shape = self.samples.sample_shape
        start = epoch * self.length + first_step * self.batch_size
        end = (epoch + 1) * self.length

        draw = preprocessor_for(self.contract).draw

        def one_pass(number: int) -> dict[str, np.ndarray]:
            rng = np.random.default_rng((recipe.schedule.seed, number))
            rows = number * count + rng.permutation(count)
            draws = {"row": rows, **draw(changes, rng, count, shape)}
            if weights is not None:
                draws["weight"] = weights[draws["row"] % count]
            wanted = slice(max(start - number * count, 0), end - number * count)
            return {name: values[wanted] for name, values in draws.items()}

        passes = [one_pass(number) for number in range(start // count, -(-end // count))]
        draws = {name: np.concatenate([each[name] for each in passes]) for name in passes[0]}
        return self._batches(draws, changes)

    def _reading(self, changes: AugmentRecipe | None) -> Any:
        """Return the function from a batch's random numbers to the batch."""
        example = self.samples.read(np.arange(1))
        leaves = tf.nest.flatten(example)

        def read(rows: np.ndarray) -> list[np.ndarray]:
            return list(tf.nest.flatten(self.samples.read(rows)))

        def batch(draw: dict[str, Tensor]) -> tuple[Tensor, ...]:
            found = tf.numpy_function(read, [draw["row"]], [a.dtype for a in leaves], False)
            for tensor, leaf in zip(found, leaves, strict=True):
                tensor.set_shape((None, *leaf.shape[1:]))
            x, y = tf.nest.pack_sequence_as(example, found)
            x = preprocessor_for(self.contract).inputs(x, changes, draw)
            if has_parts(y):
                y = {**y, "parts": in_range(y["parts"], self.contract.value_range)}
            return (x, y, draw["weight"]) if "weight" in draw else (x, y)

        return tf.function(batch, autograph=False)

    def _batches(self, draws: dict[str, np.ndarray], changes: AugmentRecipe | None) -> Any:
        if changes not in self._traced:  # Tracing takes as long as a short epoch.
            self._traced[changes] = self._reading(changes)
        # Under several workers, each takes its own slice of every batch.
        options = tf.data.Options()
        options.experimental_distribute.auto_shard_policy = (
            tf.data.experimental.AutoShardPolicy.DATA
        )
        options.experimental_optimization.apply_default_optimizations = False  # None would apply.
        read = self._traced[changes]
        batches = tf.data.Dataset.from_tensor_slices(draws).batch(self.batch_size)
        # One core prepares batches faster than a CPU trains on them, but not than a GPU does.
        threads = None if on_cpu() else min(usable_cores(), _MOST_THREADS)
        batches = batches.map(read, threads)
        batches = without_autotuning(batches.prefetch(2).with_options(options))
        if self.is_for_model:
            SUITED.add(batches)
        return batches
