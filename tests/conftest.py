"""Fixtures for all tests."""

import gc
import os
from importlib.resources import files
from unittest import mock

import joblib
import numpy as np
import pytest
import threadpoolctl

# The tests run on the CPU, whatever the machine has, unless they are asked for the GPU.
if not os.environ.get("KERAS_CAPSNET_TEST_GPU"):
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Several processes share it.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

# Tracing graphs makes many small objects, and each collection walks all of TensorFlow's.
gc.set_threshold(100_000)

# Each worker keeps to its share of the cores, or its idle threads would spin on the others'.
WORKERS = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 0))
THREADS = max(joblib.cpu_count() // WORKERS, 1) if WORKERS else None


@pytest.fixture(autouse=True, scope="session")
def kept_kernels():
    """Keep TensorFlow's kernels when a seed is set. Making them again takes a fifth of a test.

    It drops them to restart its stateful random ops, and Keras draws with stateless ones.
    """
    with mock.patch("tensorflow.python.pywrap_tfe.TFE_ContextClearCaches"):
        yield


@pytest.fixture(autouse=True, scope="module")
def seeded_file():
    """A file's own fixtures must not depend on which file its worker ran before."""
    import keras

    keras.utils.set_random_seed(0)


@pytest.fixture(autouse=True)
def seeded():
    import keras

    keras.utils.set_random_seed(0)


@pytest.fixture
def gpu(monkeypatch):
    """Have the package make a GPU's choices: on the real one if asked to, and else on the CPU."""
    import tensorflow as tf

    if os.environ.get("KERAS_CAPSNET_TEST_GPU"):
        assert tf.config.get_visible_devices("GPU"), "TensorFlow sees no GPU."
        tf.config.experimental.enable_tensor_float_32_execution(False)  # For the tolerances.
        return
    card = tf.config.PhysicalDevice("/physical_device:GPU:0", "GPU")
    details = {"compute_capability": (9, 0)}
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda *_: [card])
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda _: details)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "gpu" in item.fixturenames:
            item.add_marker("gpu")


@pytest.fixture
def exports_on_request(request):
    """Give runs a SavedModel only in the tests with the mark `exports`."""
    from stand_ins import runs_without_saved_model

    if request.node.get_closest_marker("exports"):
        yield
    else:
        with runs_without_saved_model():
            yield


def pytest_sessionstart():
    if THREADS:
        import tensorflow as tf

        tf.config.threading.set_intra_op_parallelism_threads(THREADS)


def pytest_collection_finish():
    threadpoolctl.threadpool_limits(THREADS)  # By now, each library has loaded its own BLAS.
    gc.freeze()  # All that has been imported stays, so no collection needs to walk it.


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def digits():
    """Real digits from 0 to 1: x_train (4,000), y_train, x_test (1,000) and y_test."""
    with np.load(files("keras_capsnet.data") / "mnist_sample.npz") as sample:
        x_train, x_test = (sample[k][..., None] / np.float32(255) for k in ("x_train", "x_test"))
        return x_train, sample["y_train"].astype("int32"), x_test, sample["y_test"].astype("int32")


@pytest.fixture
def data_settings():
    """Make the recipe that `Batches.epoch` takes. Only the given augmentation is on."""
    from keras_capsnet.trainer.request import Request

    unused = {"preset": "mnist", "image_size": 1, "channels": 1, "batch_size": 1, "shift": 0}
    return lambda **flags: Request(**{**unused, **flags}).recipe
