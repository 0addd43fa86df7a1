"""The epochs of a run, with checkpoints on the way."""

import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NoReturn

import keras
import numpy as np
import tensorflow as tf

from keras_capsnet.data.batches import Batches
from keras_capsnet.data.samples import Samples
from keras_capsnet.errors import UserError
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.models.input_checks import require_settable_rate
from keras_capsnet.optimizers import scheduled_optimizer
from keras_capsnet.recipe.parts import Settings
from keras_capsnet.runs.checkpoints import Progress
from keras_capsnet.runs.folder import Run
from keras_capsnet.training.cluster import Cluster
from keras_capsnet.utils.progress import progress_bar

log = logging.getLogger(__name__)

# The logged values that are means over samples, and so add up across an interruption.
_MEANS = ("loss", "margin_loss", "reconstruction_loss", "accuracy", "object_accuracy")


class Stopped(KeyboardInterrupt):
    """A signal asked the program to end."""

    def __init__(self, number: int) -> None:
        self.number = number


def stopping_on_sigterm() -> AbstractContextManager[None]:
    """Return a block inside which SIGTERM interrupts as Ctrl-C does."""

    def stop(number: int, frame: Any) -> NoReturn:
        raise Stopped(number)

    return _handling([signal.SIGTERM], stop)


@contextmanager
def _handling(numbers: Sequence[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()  # No other gets signals.
    previous = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


def compile_for(model: Classifier, settings: Settings, samples: int) -> None:
    """Give `model` the optimizer of a run on that many training `samples`."""
    steps = settings.epochs * (settings.epoch_steps or math.ceil(samples / settings.batch_size))
    rate, period = settings.learning_rate, settings.decay_steps
    model.compile(scheduled_optimizer(model, settings, rate, steps, period))
    model.optimizer.build(model.trainable_variables)


class Loop(keras.callbacks.Callback):
    """Calls `fit` for one epoch at a time, so that any epoch can start in its middle.

    It calls Keras's own methods, because `Batches` need none of the checks that users' data gets.
    """

    def __init__(
        self,
        model: Classifier,
        samples: Mapping[str, Samples],
        settings: Settings,
        run: Run,
        cluster: Cluster,
        progress: Progress,
        best: list[np.ndarray],
    ) -> None:
        super().__init__()
        self.set_model(model)
        self.settings, self.run, self.cluster, self.progress = settings, run, cluster, progress
        size = (settings.batch_size, settings.epoch_steps)
        self.batches = Batches.for_model(model, samples["train"], *size)
        self.validation = None
        if "validation" in samples:
            self.validation = Batches.for_model(model, samples["validation"], *size).in_order()
        #: With `keep_best`, the weights of the best epoch so far.
        self.best = best
        self.last_epoch = progress.frozen_epochs + settings.epochs
        self._received = self._stop_signal = 0
        self._is_called_off = self.model.stop_training = False
        self._clock = self._saved_at = time.monotonic()

    def train(self, callbacks: Sequence[Any] = ()) -> list[np.ndarray]:
        """Train to the end, and return the weights to keep.

        A signal ends it after the current step, with a checkpoint. The user's `callbacks` see one
        training of many epochs, and may stop it at the end of one.
        """
        require_settable_rate(self.model.optimizer, list(callbacks))
        lengths = {"epochs": self.last_epoch, "steps": self.batches.steps}
        self.callbacks = keras.callbacks.CallbackList(list(callbacks), model=self.model, **lengths)
        self.callbacks.on_train_begin()
        try:
            with _handling((signal.SIGINT, signal.SIGTERM), self._receive):
                while not self._is_done():
                    self._train_epoch()
        except FloatingPointError as error:
            raise UserError(
                f"Training diverged at step {self.progress.step + 1:,}: {error}. Any checkpoints "
                f"in {self.run.path} are from before that. Start a new run with a lower "
                "`learning_rate`."
            ) from None
        self.callbacks.on_train_end(dict(self.progress.history[-1]))
        return self.best or list(self.model.get_weights())

    def _train_epoch(self) -> None:
        self.callbacks.on_epoch_begin(epoch := len(self.progress.history))
        self._fit()
        validation = self._validate()
        if not self._stop_signal:
            self._close_epoch(validation)
            self.callbacks.on_epoch_end(epoch, dict(self.progress.history[-1]))
            self._is_called_off |= self.model.stop_training
        self._save()
        if self._agree_to_stop():
            raise Stopped(self._stop_signal)

    def _is_done(self) -> bool:
        """Return whether the epochs or the patience are used up, or the accuracy is reached."""
        progress, settings, epoch = self.progress, self.settings, len(self.progress.history)
        if epoch >= self.last_epoch or self._is_called_off:
            return True
        if progress.step_in_epoch or epoch == progress.frozen_epochs:
            return False  # An epoch is half done, or this stage has not finished one yet.
        if settings.stop_at and progress.history[-1]["val_accuracy"] >= settings.stop_at:
            return True
        if not settings.patience:
            return False
        return epoch - max(progress.best_epoch(), progress.frozen_epochs) >= settings.patience

    def _fit(self) -> None:
        batches, epoch = self.batches, len(self.progress.history)
        if (first := self.progress.step_in_epoch) == batches.steps:
            return
        data = batches.epoch(self.settings, epoch, first)
        self._earlier = (self._samples_seen(), dict(self.progress.totals))
        title = f"Epoch {epoch + 1}/{self.last_epoch}"
        with progress_bar(title, batches.steps, "step", first) as self._bar:
            keras.Model.fit(self.model, data, shuffle=False, verbose=0, callbacks=[self])

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self.callbacks.on_train_batch_begin(self.progress.step_in_epoch)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self.cluster.replicas > 1:
            logs = self.model.get_metrics_result()  # `logs` counts unequal replicas alike.
        if not math.isfinite(logs["loss"]):
            raise FloatingPointError(f"the loss is {logs['loss']}")
        progress = self.progress
        progress.step += 1
        progress.step_in_epoch += 1
        before, totals = self._earlier
        samples = self._samples_seen() - before
        for name in filter(logs.__contains__, _MEANS):
            progress.totals[name] = totals.get(name, 0) + float(logs[name]) * samples
        self._bar.set_postfix_str(_describe(self._with_errors(self._means())), refresh=False)
        self._bar.update()
        self.callbacks.on_train_batch_end(progress.step_in_epoch - 1, logs)
        self._is_called_off |= self.model.stop_training
        self.model.stop_training = self._agree_to_stop()
        if time.monotonic() - self._saved_at >= 60 * self.settings.checkpoint_minutes:
            self._save()

    def _validate(self) -> dict[str, float]:
        if self._stop_signal or self.validation is None:
            return {}
        options = {"verbose": 0, "callbacks": [self], "return_dict": True}
        logs = keras.Model.evaluate(self.model, self.validation, **options)
        return {f"val_{name}": logs[name] for name in (*_MEANS, "f1") if name in logs}

    def on_test_batch_end(self, batch: int, logs: Any = None) -> None:
        self.model.stop_evaluating = self._agree_to_stop()

    def _close_epoch(self, validation: Mapping[str, float]) -> None:
        progress = self.progress
        epoch = len(progress.history) + 1
        values = self._with_errors({**self._means(), **validation})
        values["learning_rate"] = float(self.model.optimizer.learning_rate)
        self._count_time()
        progress.history.append({"epoch": epoch, **values, "seconds": round(progress.seconds, 1)})
        # All rows, because the first may be from a release that did not log the error.
        progress.history = [self._with_errors(row) for row in progress.history]
        progress.step_in_epoch, progress.totals = 0, {}
        if self.settings.keep_best and progress.best_epoch() == epoch:
            self.best = self.model.get_weights()
        log.info(f"Epoch {epoch}/{self.last_epoch}, {progress.seconds:.0f} s: {_describe(values)}")
        if self.settings.tensorboard and self.cluster.is_chief:
            writer = tf.summary.create_file_writer(str(self.run.path / "tensorboard"))
            with writer.as_default(progress.step):
                for name, value in values.items():
                    tf.summary.scalar(name, value)
            writer.close()

    def _save(self) -> None:
        self._count_time()
        if self.cluster.is_chief:
            self.run.checkpoints.save(self.model, self.progress, self.best)
            if self.progress.history:
                self.run.write_history(self.progress.history)
        self._saved_at = time.monotonic()

    def _count_time(self) -> None:
        then, self._clock = self._clock, time.monotonic()
        self.progress.seconds += self._clock - then

    def _samples_seen(self) -> int:
        batches = self.batches
        return min(self.progress.step_in_epoch * batches.batch_size, batches.length)

    def _means(self) -> dict[str, float]:
        return {name: total / self._samples_seen() for name, total in self.progress.totals.items()}

    def _with_errors(self, values: Mapping[str, float]) -> dict[str, float]:
        """Add the reconstruction losses without their weight, so that runs can be compared."""
        weight = self.settings.reconstruction_weight
        losses = [name for name in values if weight and name.endswith("reconstruction_loss")]
        return {**values, **{n.replace("_loss", "_error"): values[n] / weight for n in losses}}

    def _agree_to_stop(self) -> bool:
        """All workers must stop after the same step, whichever of them got the signal."""
        self._stop_signal = max(self.cluster.gather(self._received))
        return bool(self._stop_signal)

    def _receive(self, number: int, frame: Any) -> None:
        self._received = number


def _describe(values: Mapping[str, float]) -> str:
    shown = ("margin_loss", "reconstruction_error", "accuracy", "val_accuracy", "val_f1")
    return ", ".join(f"{name} {values[name]:.4f}" for name in shown if name in values)
