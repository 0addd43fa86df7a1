"""Tracing a model for the machine that will run it, whichever machine exports it."""

from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

from keras_capsnet.ops import convolution


def assume_cpu(answer: bool) -> AbstractContextManager[Any]:
    """Inside the block, choose convolutions for TensorFlow's CPU kernels, or for other ones."""
    return mock.patch.object(convolution, "on_cpu", lambda: answer)
