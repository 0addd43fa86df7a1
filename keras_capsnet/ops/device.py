"""What the back end computes on."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import keras

_assumed: ContextVar[bool | None] = ContextVar("assumed", default=None)


def on_tensorflow() -> bool:
    """Return whether Keras runs on TensorFlow."""
    return bool(keras.backend.backend() == "tensorflow")


def on_cpu() -> bool:
    """Return whether the back end has nothing but CPUs to compute on."""
    if (assumed := _assumed.get()) is not None:
        return assumed
    if on_tensorflow():
        import tensorflow as tf

        return all(device.device_type == "CPU" for device in tf.config.get_visible_devices())
    if keras.backend.backend() == "torch":
        return bool(keras.ops.zeros(()).device.type in ("cpu", "meta"))
    return all(name.startswith("cpu") for name in keras.distribution.list_devices())


@contextmanager
def assuming(*, cpu: bool) -> Iterator[None]:
    """Fix the answer of `on_cpu` inside the block, to trace a graph for another machine."""
    token = _assumed.set(cpu)
    try:
        yield
    finally:
        _assumed.reset(token)
