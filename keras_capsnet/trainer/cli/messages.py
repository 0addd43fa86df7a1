"""What reaches standard error."""

import logging
import os
import signal
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any, TextIO

from keras_capsnet.trainer.cli.parser import in_flags


@contextmanager
def quiet_start() -> Iterator[None]:
    """Hold back the notices that TensorFlow prints as it loads, unless loading fails."""
    with tempfile.TemporaryFile() as held:
        original = os.dup(2)
        os.dup2(held.fileno(), 2)
        # On a Windows console, `sys.stderr` cannot write to a file. This stream can write to
        # both, and stays open because the libraries' log handlers keep it.
        stream = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
        try:
            with redirect_stderr(stream):
                yield
        except Exception:
            stream.flush()
            held.seek(0)
            os.write(original, held.read())
            raise
        finally:
            stream.flush()
            os.dup2(original, 2)
            os.close(original)


@contextmanager
def on_standard_error() -> Iterator[None]:
    """Send our messages to standard error, and keep the libraries' chatter from it."""
    from PIL import Image

    Image.MAX_IMAGE_PIXELS = None  # We have a limit of our own, above Pillow's.
    warnings.filterwarnings("ignore", module="PIL")
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with redirect_stderr(_StoppingWhenClosed(sys.stderr)):
        log = logging.getLogger("keras_capsnet")
        handler = logging.StreamHandler()
        handler.setFormatter(_InFlags())
        log.handlers = [handler]
        log.propagate = False
        log.setLevel(logging.INFO)
        try:
            yield
        finally:
            log.handlers = []
            log.propagate = True


class _InFlags(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return in_flags(record.getMessage())


class _StoppingWhenClosed:
    """A stream that raises SIGTERM once nobody reads it, as in `train 2>&1 | head`."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
            signal.raise_signal(signal.SIGTERM)
        return len(text)
