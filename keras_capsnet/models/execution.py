"""How much Keras does in each call from Python.

A GPU finishes a small network's step sooner than Python can start the next one. And for a few
samples, starting each op from Python takes longer than computing it.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import keras

from keras_capsnet import _compat
from keras_capsnet.models import replicas
from keras_capsnet.ops import device
from keras_capsnet.schedules import callback_list

_MOST_STEPS = 32

# JAX holds a call's batches all at once. Together they get this many values for each sample.
_MOST_VALUES = 2**19

_FEW, _CALLS_TO_TRACE = 8, 4
_PLAIN = (int, float, str, FunctionType)
_BATCH_HOOKS = [
    f"on_{kind}batch_{moment}" for kind in ("", "train_", "test_") for moment in ("begin", "end")
]


def steps_per_call(model: keras.Model, callbacks: Any, periods: Sequence[int | None] = ()) -> int:
    """Return the `steps_per_execution` that suits `model` here, and changes no result.

    Keras rounds counts of steps up to whole calls, so the result divides each of `periods`.
    """
    shape = model.input_shape[1:]
    listed = callback_list(callbacks)
    is_eager = getattr(model, "run_eagerly", False)
    if not device.on_gpu_with_xla() or None in shape or replicas.is_distributed(model) or is_eager:
        return 1
    if any(map(_follows_each_step, listed)):
        return 1
    period = math.gcd(*filter(None, periods))
    most = min(max(_MOST_VALUES // math.prod(shape), 1), _MOST_STEPS)
    return max(count for count in range(1, most + 1) if period % count == 0)


def _follows_each_step(callback: keras.callbacks.Callback) -> bool:
    """Return whether `callback` counts batches, or has a hook for them that is not Keras's own."""
    if any(isinstance(getattr(callback, name, None), int) for name in ("save_freq", "update_freq")):
        return True
    modules = (getattr(getattr(callback, hook), "__module__", None) for hook in _BATCH_HOOKS)
    return not all(str(module).startswith("keras.") for module in modules)


class RepeatedCalls:
    """Notices when a model is called on a few samples again and again, so that a graph pays."""

    def __init__(self) -> None:
        self._state: Any = None
        self._count = 0

    def may_use_graph(self, model: keras.Model, x: Any) -> bool:
        """Return whether `predict_on_batch` would give just what a direct call on `x` does."""
        if not (device.is_plain_eager_call(model, x) and x.ndim > 1 and 0 < len(x) <= _FEW):
            return False
        layers = _compat.all_layers(model)
        # A user's own code must run at each call, and a setting may have been changed by hand.
        state = [(x.shape, x.dtype), *map(_settings, layers)]
        if state != self._state:
            self._state, self._count = state, 0
        self._count += 1
        if self._count == _CALLS_TO_TRACE:
            model.predict_function = None
        return self._count >= _CALLS_TO_TRACE and all(map(_is_stock, layers))


def _settings(layer: keras.Layer) -> list[Any]:
    public = (value for name, value in vars(layer).items() if not name.startswith("_"))
    return [layer.compute_dtype, *(x for x in public if isinstance(x, _PLAIN))]


def _is_stock(layer: keras.Layer) -> bool:
    package = type(layer).__module__.partition(".")[0]
    has_code = isinstance(layer, keras.layers.Lambda) or layer.activity_regularizer is not None
    return package in ("keras", "keras_capsnet") and not has_code


class AutomaticSteps:
    """Chooses `steps_per_execution` anew for each `fit`, and leaves it at 1 for all else.

    Keras builds the number into its functions, so they are kept only while it stays the same.
    """

    def __init__(self) -> None:
        self._count = 1
        self._test_function = None

    @contextmanager
    def training(self, model: keras.Model, count: int) -> Iterator[None]:
        """Have `model` train and validate `count` steps a call, inside the block."""
        if count != self._count:
            self._count = count
            self._test_function = model.train_function = None
        if count == 1:
            yield
            return
        with steps_a_call(model, count):
            model.test_function = self._test_function
            try:
                yield
            finally:
                self._test_function = model.test_function


@contextmanager
def steps_a_call(model: keras.Model, count: int) -> Iterator[None]:
    """Have `model` evaluate and predict `count` steps a call, inside the block."""
    before = model.steps_per_execution, model.test_function, model.predict_function
    model.steps_per_execution = count
    model.test_function = model.predict_function = None
    try:
        yield
    finally:
        model.steps_per_execution, model.test_function, model.predict_function = before
