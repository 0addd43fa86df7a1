"""Runs with a GPU's choices. They run on the CPU too, unless KERAS_CAPSNET_TEST_GPU is set."""

import signal

import numpy as np
import pytest

import keras_capsnet as kc
from keras_capsnet.trainer.request import Request
from keras_capsnet.trainer.runs.checkpoints import Checkpoints
from keras_capsnet.trainer.runs.folder import Run
from keras_capsnet.trainer.training import core
from keras_capsnet.trainer.training.resolve import resolve


def test_a_run_of_several_steps_a_call_stops_and_resumes(
    gpu, cli, tiny, small_digits, tmp_path, monkeypatch
):
    """99 samples in batches of 1 are three whole calls, and a short one."""
    flags = ["train", *tiny, "--preset", "mnist", "--dataset", small_digits, "--image-size", 18]
    flags += ["--batch-size", 1, "--epochs", 2, "--checkpoint-minutes", 0, "--no-decoder"]
    flags += ["--precision", "float32", "--resume", "--out"]
    saved, save = [], Checkpoints.save

    def interrupting(self, model, progress, best):
        save(self, model, progress, best)
        saved.append(progress.step)
        if len(saved) == 1:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "save", interrupting)
        cli(*flags, tmp_path / "several", status=128 + signal.SIGINT)
        assert "Resuming from step 64" in cli(*flags, tmp_path / "several").err
    assert sorted(set(saved)) == [32, 64, 96, 99, 131, 163, 195, 198]

    monkeypatch.setattr(core, "steps_per_call", lambda *_: 1)
    cli(*flags, tmp_path / "single")
    several, single = (Run(tmp_path / name) for name in ("several", "single"))
    for found, expected in zip(several.model.weights, single.model.weights, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)
    rows = [
        np.genfromtxt(x.path / "history.csv", delimiter=",", names=True) for x in (several, single)
    ]
    for column in ("loss", "accuracy", "val_loss"):
        np.testing.assert_allclose(rows[0][column], rows[1][column], rtol=1e-3)


def test_threads_prepare_the_same_batches_in_the_same_order(request, small_digits):
    def epoch():
        data = kc.load_dataset(small_digits, preset="compact", batch_size=4)
        return np.concatenate([x for x, _ in data.train])

    expected = epoch()
    request.getfixturevalue("gpu")
    np.testing.assert_array_equal(epoch(), expected)


@pytest.mark.parametrize(
    ("flags", "precision"),
    [
        ({}, "mixed_bfloat16"),
        ({"precision": "float32"}, "float32"),
        ({"preset": "signal"}, "float32"),
    ],
)
def test_images_train_in_bfloat16(flags, precision, gpu, small_digits, rng, tmp_path):
    if flags.get("preset") == "signal":
        small_digits = tmp_path / "signals.npz"
        np.savez(small_digits, x=rng.normal(size=(40, 64, 1)), y=np.arange(40) % 2)
    job = resolve(
        Request(**{"dataset": small_digits, "preset": "mnist", "conv_filters": 2} | flags)
    )
    assert job.recipe.model.precision == precision
