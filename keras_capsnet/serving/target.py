"""Tracing a model for the machine that will run it, whichever machine trained it."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import keras

from keras_capsnet.layers.primary_cap import PrimaryCap
from keras_capsnet.ops.device import assuming

# The changes are undone in reverse order, so exporters in several threads must take turns.
_tracing = threading.Lock()


@contextmanager
def for_cpu_server(model: keras.Model) -> Iterator[None]:
    """Inside the block, the model computes in float32 and picks the convolutions for a CPU."""
    with _in_float32(model), assuming(cpu=True):
        yield


@contextmanager
def for_litert(model: keras.Model) -> Iterator[None]:
    """Inside the block, the model computes in float32 with nothing but stock convolutions."""
    with _in_float32(model) as undo, assuming(cpu=False):
        for layer in model._flatten_layers():
            if isinstance(layer, PrimaryCap):
                _change(undo, layer, "algorithm", "direct")
        yield


@contextmanager
def _in_float32(model: keras.Model) -> Iterator[ExitStack]:
    """Half precision is slow on most CPUs, and on some it has no kernels at all."""
    with _tracing, ExitStack() as undo:
        for layer in model._flatten_layers():
            if layer.compute_dtype in ("float16", "bfloat16"):
                _change(undo, layer, "dtype_policy", "float32")
        yield undo


def _change(undo: ExitStack, layer: keras.Layer, name: str, value: Any) -> None:
    undo.callback(setattr, layer, name, getattr(layer, name))
    setattr(layer, name, value)
