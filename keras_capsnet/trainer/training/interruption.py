"""Ending a run in good order on Ctrl-C or SIGTERM."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NoReturn

import keras

from keras_capsnet.trainer.training.cluster import Cluster


class Stopped(KeyboardInterrupt):
    """A signal asked the program to end."""

    def __init__(self, number: int) -> None:
        self.number = number


@contextmanager
def stopping_on_sigterm() -> Iterator[None]:
    """Return a block inside which SIGTERM interrupts as Ctrl-C does."""

    def stop(number: int, frame: Any) -> NoReturn:
        raise Stopped(number)

    def signal_again(unraisable: Any) -> None:
        """An exception cannot leave a finalizer or a weak reference's callback."""
        if isinstance(unraisable.exc_value, KeyboardInterrupt):
            number = getattr(unraisable.exc_value, "number", signal.SIGINT)
            threading.Timer(0.05, signal.raise_signal, [number]).start()
        else:
            usual_hook(unraisable)

    usual_hook = sys.unraisablehook
    sys.unraisablehook = signal_again
    try:
        with _handling([signal.SIGTERM], stop):
            yield
    finally:
        sys.unraisablehook = usual_hook


@contextmanager
def _handling(numbers: Sequence[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()  # No other gets signals.
    previous = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


class Interruption(keras.callbacks.Callback):
    """Lets a signal end `fit` or `evaluate` after a step: the same step on all workers."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__()
        self._cluster, self._received = cluster, 0
        #: The signal that the workers have agreed to stop for, or 0.
        self.number = 0

    def listening(self) -> AbstractContextManager[None]:
        """Return a block inside which signals are noted, and do not interrupt."""

        def note(number: int, frame: Any) -> None:
            self._received = number

        return _handling((signal.SIGINT, signal.SIGTERM), note)

    def agree(self) -> bool:
        """Return whether any worker has got a signal."""
        self.number = max(self._cluster.gather(self._received))
        return bool(self.number)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.model.stop_training = self.agree()

    def on_test_batch_end(self, batch: int, logs: Any = None) -> None:
        self.model.stop_evaluating = self.agree()
