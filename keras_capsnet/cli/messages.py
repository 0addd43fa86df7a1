"""What reaches standard error."""

import logging
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quiet_start() -> Iterator[None]:
    """Hold back the notices that TensorFlow prints as it loads, unless loading fails."""
    with tempfile.TemporaryFile() as held:
        original = os.dup(2)
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception:
            held.seek(0)
            os.write(original, held.read())
            raise
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)


def configure_libraries() -> None:
    """Send our messages to standard error, and keep the libraries' chatter from it."""
    from PIL import Image

    Image.MAX_IMAGE_PIXELS = None  # `read_picture` has a limit of its own, above Pillow's.
    warnings.filterwarnings("ignore", module="PIL")
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)
    log = logging.getLogger("keras_capsnet")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
