"""Training on JAX with the data on the accelerator.

A GPU takes a step sooner than Python can hand it the next batch. So this runs a compiled model's
own `train_step`, with its loss and its optimizer, in a loop that stays on the device.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import keras
import numpy as np

from keras_capsnet.preprocessing.image_augmentation import shift
from keras_capsnet.utils.aliases import Tensor
from keras_capsnet.utils.atomic import replacing

BATCH = 128


def shifted(x: Tensor, y: Tensor, key: Tensor) -> tuple[Tensor, Tensor]:
    """The paper's augmentation: whole-pixel shifts of up to 2."""
    return shift(x, jax.random.randint(key, (len(x), 2), -2, 3)), y


class DeviceLoop:
    """Trains `model` on uint8 `images`, which are shuffled anew for each pass.

    `prepare` makes the model's batch from pixels of 0 to 1, labels and a random key.
    """

    def __init__(
        self,
        model: keras.Model,
        images: np.ndarray,
        labels: np.ndarray,
        seed: int,
        prepare: Callable[[Tensor, Tensor, Tensor], Any] = shifted,
    ) -> None:
        self._model, self._prepare = model, prepare
        self._data = jax.device_put((images, labels.astype("int32")))
        self._batches = _batches(len(images), BATCH, seed)
        self._key = jax.random.key(seed)

        sample = prepare(images[:BATCH] / np.float32(255), labels[:BATCH], self._key)
        model._symbolic_build(data_batch=sample)  # The optimizer's and the metrics' variables.
        self._variables = (
            model.trainable_variables,
            model.non_trainable_variables,
            model.optimizer.variables,
            model.metrics_variables,
        )

    def train(self, steps: int) -> dict[str, float]:
        """Take `steps` steps, and return their metrics. Each new value of `steps` compiles."""
        self._model.reset_metrics()
        state = jax.tree.map(lambda variable: variable.value, self._variables)
        state, logs = self._scan(state, self._data, *self.draw(steps))
        jax.tree.map(lambda variable, value: variable.assign(value), self._variables, state)
        return {name: float(np.asarray(values)[-1]) for name, values in logs.items()}

    def draw(self, steps: int) -> tuple[np.ndarray, Tensor]:
        """Return the next steps' rows and random keys. A resumed run draws, and drops, its past."""
        self._key, key = jax.random.split(self._key)
        return np.stack(list(itertools.islice(self._batches, steps))), jax.random.split(key, steps)

    def save(self, path: Path) -> None:
        """Write the weights and the optimizer's state."""
        with replacing(path) as draft:
            np.savez(draft, *(variable.numpy() for variable in jax.tree.leaves(self._variables)))

    def load(self, path: Path) -> None:
        with np.load(path) as stored:
            for variable, name in zip(jax.tree.leaves(self._variables), stored.files, strict=True):
                variable.assign(stored[name])

    @partial(jax.jit, static_argnums=0)
    def _scan(self, state: Any, data: Any, rows: Tensor, keys: Tensor) -> Any:
        images, labels = data

        def step(state: Any, draw: tuple[Tensor, Tensor]) -> Any:
            batch, key = draw
            logs, state = self._model.train_step(
                state, self._prepare(images[batch] / 255, labels[batch], key)
            )
            return state, logs

        return jax.lax.scan(step, state, (rows, keys))


def _batches(samples: int, batch_size: int, seed: int) -> Iterator[np.ndarray]:
    """Yield the rows of full batches for ever. A batch may span two passes."""
    rng, rows = np.random.default_rng(seed), np.empty(0, "int32")
    while True:
        while len(rows) < batch_size:
            rows = np.concatenate([rows, rng.permutation(samples).astype("int32")])
        batch, rows = rows[:batch_size], rows[batch_size:]
        yield batch
