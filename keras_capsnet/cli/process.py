"""Settings for the whole process, which a command may make and a library may not."""

import ctypes
import logging
import os
import platform
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def tune_for_speed() -> None:
    """Turn oneDNN on, and keep freed memory for the next step. Call it before TensorFlow loads."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if platform.machine().lower() in ("x86_64", "amd64"):
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if platform.libc_ver()[0] == "glibc":
        # By default every large tensor is mapped afresh, and each of its pages faults.
        mallopt = ctypes.CDLL(None).mallopt
        for option, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 2**31 - 1), (_M_ARENA_MAX, 1)):
            mallopt(option, value)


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
