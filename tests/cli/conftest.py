"""Ways to run the command line, and small data for it."""

import json
import warnings
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf
from forked import Forked, run_command
from PIL import Image

import keras_capsnet as kc
from keras_capsnet.trainer.cli.main import main

TINY = ["--conv-filters", "8", "--primary-types", "2", "--no-report"]


@pytest.fixture(scope="session")
def tiny():
    """Flags for a model that trains in moments."""
    return TINY


@pytest.fixture
def cli(capfd, monkeypatch):
    """Run a command in this process, and check its exit status."""
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)

    def run(*arguments, status=0):
        capfd.readouterr()
        found = main([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        assert found == status, err
        return SimpleNamespace(out=out, err=err, json=lambda: json.loads(out))

    return run


@pytest.fixture(autouse=True)
def _exports_on_request(exports_on_request):
    """It holds for all tests here."""


@pytest.fixture
def eagerly():
    """Trace no steps. For a handful of them, tracing takes far longer than computing."""
    tf.config.run_functions_eagerly(True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Even though the `tf.config.experimental_run_functions")
        yield
    tf.config.run_functions_eagerly(False)


class _Begun(Exception):
    pass


class _StopAtOnce(keras.callbacks.Callback):
    def on_train_begin(self, logs=None):
        raise _Begun


@pytest.fixture
def begin(tmp_path_factory):
    """Call `kc.train` as far as its first step. Return its path, recipe and compiled model."""

    def run(dataset=None, out=None, **flags):
        out, stop = out or tmp_path_factory.mktemp("begun"), _StopAtOnce()
        with pytest.raises(_Begun):
            kc.train(dataset, out=out, callbacks=[stop], **flags)
        return SimpleNamespace(path=out, recipe=kc.open_run(out).recipe, model=stop.model)

    return run


@pytest.fixture
def launch():
    """Start a command as its own process. It has as many threads as this, and so the same bits."""
    processes = []
    threads = tf.config.threading.get_intra_op_parallelism_threads()

    def start(*arguments, **environment):
        processes.append(Forked(run_command, list(map(str, arguments)), threads, **environment))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()


@pytest.fixture(scope="session")
def small_digits(digits, tmp_path_factory):
    """An .npz of 110 training and 50 test digits."""
    x_train, y_train, x_test, y_test = digits
    path = tmp_path_factory.mktemp("data") / "digits.npz"
    np.savez(
        path, x_train=x_train[:110], y_train=y_train[:110], x_test=x_test[:50], y_test=y_test[:50]
    )
    return path


@pytest.fixture(scope="session")
def write_digit_folders(digits):
    """Write 40 PNGs a class, given a folder name for each wanted digit.

    The package's models have not been trained on those that are `unseen`.
    """

    def write(root, names, unseen=False):
        x, y = digits[2:] if unseen else digits[:2]
        for digit, name in names.items():
            (root / name).mkdir(parents=True)
            for i, image in enumerate(x[y == digit][:40]):
                pixels = np.rint(image[..., 0] * 255).astype("uint8")
                Image.fromarray(pixels).save(root / name / f"{i:02}.png")
        return root

    return write


@pytest.fixture(scope="session")
def trained(write_digit_folders, tmp_path_factory):
    """A finished run on a folder of three digits, whose names are awkward."""
    root = tmp_path_factory.mktemp("trained")
    data = write_digit_folders(root / "data", {0: "=zero", 1: "one, 1", 4: "四"})
    flags = ["--dataset", data, "--out", root / "run", "--epochs", 6, "--batch-size", 8]
    flags += ["--preset", "mnist", "--learning-rate", 0.003, "--tensorboard"]
    flags += ["--epoch-steps", 11]  # A short last batch would be traced by itself.
    assert main(["train", *TINY, *map(str, flags)]) == 0
    return SimpleNamespace(data=data, run=root / "run")
