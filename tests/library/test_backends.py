"""JAX and PyTorch agree with TensorFlow, and do not need it."""

from importlib.util import find_spec

import keras
import numpy as np
import processes
import pytest
import tiny
from programs import backend_fit
from reference import relative_error


@pytest.fixture(scope="module")
def on_tensorflow(tmp_path_factory):
    return backend_fit.results(tmp_path_factory.mktemp("tensorflow"))


@pytest.mark.parametrize("backend", ["jax", "torch"])
@pytest.mark.long
def test_layers_and_fit_agree_with_tensorflow(backend, request, tmp_path):
    if find_spec(backend) is None:
        pytest.skip(f"{backend} is not installed")
    jax_settings = {"JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    output = processes.run("backend_fit.py", tmp_path, KERAS_BACKEND=backend, **jax_settings)
    assert output.split()[-2:] == [backend, "None"]
    assert "UserError Exporting needs the TensorFlow back end" in output

    expected = request.getfixturevalue("on_tensorflow")
    with np.load(tmp_path / "results.npz") as actual:
        assert set(actual) == set(expected)
        for name in expected:
            assert relative_error(actual[name], expected[name]) < (
                1e-2 if name == "probabilities" else 1e-4
            ), name
    moved = keras.saving.load_model(tmp_path / "model.keras")
    assert relative_error(moved(tiny.data(8)[0]), expected["scores"]) < 1e-4
