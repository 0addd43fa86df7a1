"""Fixtures for the library's tests."""

import gc

import keras
import pytest


@pytest.fixture(autouse=True, scope="module")
def short_collections():
    """Keras collects garbage as it quantizes. This keeps that from walking all of TensorFlow."""
    gc.freeze()


@pytest.fixture
def zero_weights(monkeypatch):
    """Start from zeros, for tests of sizes alone. Sampling millions of weights takes long."""

    def zeros(self, shape, dtype=None):
        return keras.ops.zeros(shape, dtype)

    for initializer in (keras.initializers.VarianceScaling, keras.initializers.RandomNormal):
        monkeypatch.setattr(initializer, "__call__", zeros)
