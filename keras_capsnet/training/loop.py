"""The epochs of a run, with checkpoints on the way."""

import logging
import math
import signal
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

import keras
import tensorflow as tf

from keras_capsnet.data.feed import Feed, balancing_weights
from keras_capsnet.data.samples import Readable
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.progress import progress_bar
from keras_capsnet.training.checkpoints import Progress
from keras_capsnet.training.cluster import Cluster
from keras_capsnet.training.run_folder import RunFolder
from keras_capsnet.training.settings import Settings

log = logging.getLogger(__name__)

# The logged values that are means over samples, and so add up across an interruption.
_MEANS = ("loss", "margin_loss", "reconstruction_loss", "accuracy", "object_accuracy")


class Stopped(KeyboardInterrupt):
    """A signal asked the program to end."""

    def __init__(self, number: int) -> None:
        self.number = number


@contextmanager
def stopping_on_sigterm() -> Iterator[None]:
    """Inside the block, SIGTERM interrupts as Ctrl-C does."""

    def stop(number: int, frame: Any) -> NoReturn:
        raise Stopped(number)

    previous = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def feed_for(model: Classifier, samples: Readable, settings: Settings) -> Feed:
    """Return the batches of `samples` that suit the model and the settings."""
    assert settings.batch_size
    size = model.input_shape[1:3]
    return Feed(samples, settings.batch_size, model.value_range, size, settings.epoch_steps)


class Loop(keras.callbacks.Callback):
    """Calls `fit` for one epoch at a time, so that any epoch can start in its middle."""

    def __init__(
        self,
        model: Classifier,
        splits: Mapping[str, Readable],
        settings: Settings,
        run: RunFolder,
        cluster: Cluster,
        progress: Progress,
    ) -> None:
        super().__init__()
        assert settings.epochs
        self.set_model(model)
        self.settings, self.run, self.cluster, self.progress = settings, run, cluster, progress
        self.epochs = settings.epochs
        self.feeds = {name: feed_for(model, x, settings) for name, x in splits.items()}
        self.weights = None
        if settings.class_weights:
            self.weights = balancing_weights(splits["train"].labels, model.num_classes)
        self._received = self._stop_signal = 0
        self._clock = self._saved_at = time.monotonic()

    def train(self) -> None:
        """Train to the last epoch. A signal ends it after the current step, with a checkpoint."""
        with self._signals_deferred():
            while len(self.progress.history) < self.epochs and not self._is_good_enough():
                self._fit_epoch()
                validation = self._validate()
                if not self._stop_signal:
                    self._close_epoch(validation)
                self._save()
                if self._agree_to_stop():
                    raise Stopped(self._stop_signal)

    def _is_good_enough(self) -> bool:
        history, wanted = self.progress.history, self.settings.stop_at
        return bool(wanted and history and history[-1]["val_accuracy"] >= wanted)

    def _fit_epoch(self) -> None:
        feed, settings = self.feeds["train"], self.settings
        epoch, first = len(self.progress.history), self.progress.step_in_epoch
        if first == feed.steps:
            return
        # A scene has moved its digits already.
        shift = 0 if settings.recipe.scene else settings.shift or 0
        flip, warp = bool(settings.flip), settings.warp or 0.0
        data = feed.epoch((settings.seed, epoch), first, shift, flip, self.weights, warp)
        self._earlier = (self._samples_seen(), dict(self.progress.totals))
        with progress_bar(
            f"Epoch {epoch + 1}/{self.epochs}", feed.steps, "step", first
        ) as self._bar:
            self.model.fit(data, shuffle=False, verbose=0, callbacks=[self])

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self.cluster.strategy.num_replicas_in_sync > 1:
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
        self._bar.set_postfix_str(_describe(self._means()), refresh=False)
        self._bar.update()
        self.model.stop_training = self._agree_to_stop()
        if time.monotonic() - self._saved_at >= 60 * self.settings.checkpoint_minutes:
            self._save()

    def _validate(self) -> dict[str, float]:
        if self._stop_signal or "validation" not in self.feeds:
            return {}
        data = self.feeds["validation"].in_order()
        logs = self.model.evaluate(data, verbose=0, callbacks=[self], return_dict=True)
        return {f"val_{name}": logs[name] for name in (*_MEANS, "f1") if name in logs}

    def on_test_batch_end(self, batch: int, logs: Any = None) -> None:
        self.model.stop_evaluating = self._agree_to_stop()

    def _close_epoch(self, validation: Mapping[str, float]) -> None:
        progress = self.progress
        epoch = len(progress.history) + 1
        values = {**self._means(), **validation}
        values["learning_rate"] = float(self.model.optimizer.learning_rate)
        self._count_time()
        progress.history.append({"epoch": epoch, **values, "seconds": round(progress.seconds, 1)})
        progress.step_in_epoch, progress.totals = 0, {}
        log.info(f"Epoch {epoch}/{self.epochs}, {progress.seconds:.0f} s: {_describe(values)}")
        if self.settings.tensorboard and self.cluster.is_chief:
            writer = tf.summary.create_file_writer(str(self.run.path / "tensorboard"))
            with writer.as_default(progress.step):
                for name, value in values.items():
                    tf.summary.scalar(name, value)
            writer.close()

    def _save(self) -> None:
        self._count_time()
        if self.cluster.is_chief:
            self.run.checkpoints.save(self.model, self.progress)
            if self.progress.history:
                self.run.write_history(self.progress.history)
        self._saved_at = time.monotonic()

    def _count_time(self) -> None:
        then, self._clock = self._clock, time.monotonic()
        self.progress.seconds += self._clock - then

    def _samples_seen(self) -> int:
        feed = self.feeds["train"]
        return min(self.progress.step_in_epoch * feed.batch_size, feed.length)

    def _means(self) -> dict[str, float]:
        return {name: total / self._samples_seen() for name, total in self.progress.totals.items()}

    def _agree_to_stop(self) -> bool:
        """All workers must stop after the same step, whichever of them got the signal."""
        self._stop_signal = max(self.cluster.gather(self._received))
        return bool(self._stop_signal)

    @contextmanager
    def _signals_deferred(self) -> Iterator[None]:
        def receive(number: int, frame: Any) -> None:
            self._received = number

        handlers = {n: signal.signal(n, receive) for n in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)


def _describe(values: Mapping[str, float]) -> str:
    shown = ("margin_loss", "reconstruction_loss", "accuracy", "val_accuracy", "val_f1")
    return ", ".join(f"{name} {values[name]:.4f}" for name in shown if name in values)
