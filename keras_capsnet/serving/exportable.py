"""What every export does with a model: check it, and trace it for the machine that will run it."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import keras
import numpy as np

from keras_capsnet import _compat
from keras_capsnet.errors import UserError
from keras_capsnet.layers.primary_cap import PrimaryCap
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.ops.device import assuming, on_tensorflow

# The sizes tried, in turn, for an axis whose size the model leaves open.
_OPEN_SIZES = (64, 256, 1024, 4096, 16384)

# The changes are undone in reverse order, so exporters in several threads must take turns.
_tracing = threading.Lock()


def require_exportable(model: CapsNet) -> None:
    """Raise a `UserError` unless `model` is a sound `CapsNet` on the TensorFlow back end."""
    if not isinstance(model, CapsNet):
        raise UserError(
            "Only a CapsNet can be exported this way. For other Keras models, use "
            f"`model.export`. Received: {type(model).__name__}"
        )
    if not on_tensorflow():
        raise UserError(
            f"Exporting needs the TensorFlow back end, not {keras.backend.backend()}. Save the "
            "model as a .keras file, and load and export it with KERAS_BACKEND=tensorflow."
        )
    for weight in model.weights:
        if not np.isfinite(weight.numpy()).all():
            raise UserError(f"The weight {weight.path} holds NaN or infinite values.")


def sample_inputs(model: CapsNet, count: int) -> np.ndarray:
    """Return `count` random inputs that the model accepts."""
    low, high = model.value_range or (0, 2)  # As tokens, these are 0 and 1.
    shape = model.input_shape[1:]
    if None in shape:
        shape = _accepted_shape(model, low)
    return np.random.default_rng(0).uniform(low, high, (count, *shape)).astype("float32")


def _accepted_shape(model: CapsNet, value: float) -> tuple[int, ...]:
    import tensorflow as tf

    for open_size in _OPEN_SIZES:
        shape = tuple(size or open_size for size in model.input_shape[1:])
        try:
            model(np.full((1, *shape), value, "float32"), training=False)
        except (ValueError, tf.errors.InvalidArgumentError) as error:
            refusal = error
        else:
            return shape
    raise UserError(
        f"The model runs on none of the input sizes {_OPEN_SIZES}. Build it with a fixed "
        "`input_shape` to export it."
    ) from refusal


@contextmanager
def for_cpu_server(model: keras.Model) -> Iterator[None]:
    """Inside the block, the model computes in float32 and picks the convolutions for a CPU."""
    with _in_float32(model), assuming(cpu=True):
        yield


@contextmanager
def for_litert(model: keras.Model) -> Iterator[None]:
    """Inside the block, the model computes in float32 with nothing but stock convolutions."""
    with _in_float32(model) as undo, assuming(cpu=False):
        for layer in _compat.all_layers(model):
            if isinstance(layer, PrimaryCap):
                _change(undo, layer, "algorithm", "direct")
        yield


@contextmanager
def _in_float32(model: keras.Model) -> Iterator[ExitStack]:
    """Half precision is slow on most CPUs, and on some it has no kernels at all."""
    with _tracing, ExitStack() as undo:
        for layer in _compat.all_layers(model):
            if layer.compute_dtype in ("float16", "bfloat16"):
                _change(undo, layer, "dtype_policy", "float32")
        yield undo


def _change(undo: ExitStack, layer: keras.Layer, name: str, value: Any) -> None:
    undo.callback(setattr, layer, name, getattr(layer, name))
    setattr(layer, name, value)
