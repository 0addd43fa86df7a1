"""What follows the steps of a run: its progress, its checkpoints, and the user's own callbacks."""

import logging
import math
import statistics
import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from keras_capsnet.trainer.data.batches import Batches
from keras_capsnet.trainer.runs.checkpoints import Progress
from keras_capsnet.trainer.runs.folder import Run
from keras_capsnet.utils.progress import progress_bar

log = logging.getLogger(__name__)

# What our models log, in the order of a history. A user's own metrics follow.
_OURS = ("loss", "margin_loss", "reconstruction_loss", "accuracy", "object_accuracy", "dice")

_SHOWN = (
    *("loss", "margin_loss", "reconstruction_error", "accuracy", "dice", "mae"),
    *("val_accuracy", "val_dice", "val_f1", "val_mae"),
)


class ProgressTracker(keras.callbacks.Callback):
    """Counts each step into `progress`, so that an epoch's metrics survive a stop in its middle."""

    def __init__(self, progress: Progress, batches: Batches, epochs: int, replicas: int) -> None:
        super().__init__()
        self.progress, self.batches, self.epochs = progress, batches, epochs
        self._is_shared = replicas > 1
        self._clock = time.monotonic()
        self._step_seconds: deque[float] = deque(maxlen=1000)

    def on_train_begin(self, logs: Any = None) -> None:
        progress = self.progress
        self._earlier = (self._samples_seen(), dict(progress.totals))
        title = f"Epoch {len(progress.history) + 1}/{self.epochs}"
        self._bar = progress_bar(title, self.batches.steps, "step", progress.step_in_epoch)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._is_shared:
            logs = self.model.get_metrics_result()  # `logs` counts unequal replicas alike.
        if not math.isfinite(logs["loss"]):
            self._bar.close()
            raise FloatingPointError(f"the loss is {logs['loss']}")
        progress = self.progress
        taken = min(self.model.steps_per_execution, self.batches.steps - progress.step_in_epoch)
        progress.step += taken
        progress.step_in_epoch += taken
        before, totals = self._earlier
        samples = self._samples_seen() - before
        for name, value in as_numbers(logs).items():
            if name != "f1":  # It is no mean over samples, and would not add up across a stop.
                progress.totals[name] = totals.get(name, 0) + value * samples
        seconds = self._count_time()
        if batch >= self.model.steps_per_execution:  # An epoch's first call warms up.
            self._step_seconds.append(seconds / taken)
        self._bar.set_postfix_str(_describe(self._with_errors(self._means())), refresh=False)
        self._bar.update(taken)

    def on_train_end(self, logs: Any = None) -> None:
        self._bar.close()
        if self._step_seconds:
            self.progress.step_ms = round(1000 * statistics.median(self._step_seconds), 2)

    def close_epoch(self, validation: Mapping[str, float]) -> dict[str, float]:
        """Add a row to the history, and return it."""
        progress = self.progress
        self._count_time()
        epoch = len(progress.history) + 1
        rate = float(self.model.optimizer.learning_rate)
        values = self._with_errors({**self._means(), **validation}) | {"learning_rate": rate}
        progress.history.append({"epoch": epoch, **values, "seconds": round(progress.seconds, 1)})
        # All rows, because the first may be from a release that did not log the error.
        progress.history = [self._with_errors(row) for row in progress.history]
        progress.step_in_epoch = 0
        progress.totals = {}
        log.info(f"Epoch {epoch}/{self.epochs}, {progress.seconds:.0f} s: {_describe(values)}")
        return values

    def _count_time(self) -> float:
        then, self._clock = self._clock, time.monotonic()
        self.progress.seconds += self._clock - then
        return self._clock - then

    def _samples_seen(self) -> int:
        return min(self.progress.step_in_epoch * self.batches.batch_size, self.batches.length)

    def _means(self) -> dict[str, float]:
        return {name: total / self._samples_seen() for name, total in self.progress.totals.items()}

    def _with_errors(self, values: Mapping[str, float]) -> dict[str, float]:
        """Add the reconstruction losses without their weight, so that runs can be compared."""
        weight = getattr(self.model, "reconstruction_weight", 0)
        losses = [name for name in values if weight and name.endswith("reconstruction_loss")]
        return {**values, **{n.replace("_loss", "_error"): values[n] / weight for n in losses}}


def as_numbers(logs: Mapping[str, Any]) -> dict[str, float]:
    """Return what Keras logs, with the mean of any metric that has a value for each class."""
    return {name: float(np.mean(logs[name])) for name in (*_OURS, *logs) if name in logs}


def _describe(values: Mapping[str, float]) -> str:
    shown = [name for name in _SHOWN if name in values]
    if "margin_loss" in shown:  # Its parts say more than their sum.
        shown.remove("loss")
    return ", ".join(f"{name} {values[name]:.4f}" for name in shown)


class Checkpointing(keras.callbacks.Callback):
    """Saves into `run` every so many `minutes`, and when asked. Only the chief has a `run`."""

    def __init__(self, run: Run | None, progress: Progress, minutes: float) -> None:
        super().__init__()
        self.run, self.progress, self.minutes = run, progress, minutes
        #: The weights of the best epoch so far, if the run keeps that one.
        self.best: list[np.ndarray] = []
        self._saved_at = time.monotonic()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if time.monotonic() - self._saved_at >= 60 * self.minutes:
            self.save()

    def save(self) -> None:
        if self.run:
            self.run.checkpoints.save(self.model, self.progress, self.best)
            if self.progress.history:
                self.run.write_history(self.progress.history)
        self._saved_at = time.monotonic()


class UserCallbacks(keras.callbacks.Callback):
    """Shows the user's `callbacks` one training of many epochs, though each has its own `fit`."""

    def __init__(
        self, callbacks: Sequence[Any], model: keras.Model, progress: Progress, **params: int
    ) -> None:
        super().__init__()
        self.list = keras.callbacks.CallbackList(list(callbacks), model=model, **params)
        self.progress = progress
        #: Whether one of them has asked to stop. The epoch is finished first.
        self.want_to_stop = model.stop_training = False
        for hook in ("begin", "end", "batch_begin", "batch_end"):
            setattr(self, f"on_test_{hook}", getattr(self.list, f"on_test_{hook}"))

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self.list.on_train_batch_begin(self.progress.step_in_epoch)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.list.on_train_batch_end(self.progress.step_in_epoch - 1, logs)
        self.want_to_stop |= self.model.stop_training

    def close_epoch(self) -> None:
        logs = dict(self.progress.history[-1])
        epoch = int(logs.pop("epoch"))  # `ModelCheckpoint` fails if the logs have that name.
        self.list.on_epoch_end(epoch - 1, logs)
        self.want_to_stop |= self.list.model.stop_training
