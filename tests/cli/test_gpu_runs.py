"""Runs with a GPU's choices. They run on the CPU too, unless KERAS_CAPSNET_TEST_GPU is set."""

import json
import signal

import keras
import numpy as np
import pytest

import keras_capsnet as kc


class Follower(keras.callbacks.Callback):
    """A run that has it takes one step a call."""

    steps = 0

    def on_train_batch_end(self, batch, logs=None):
        self.steps += 1


def test_a_run_of_several_steps_a_call_stops_and_resumes(
    gpu, cli, tiny, small_digits, tmp_path, monkeypatch
):
    """99 samples in batches of 1 are three whole calls, and a short one."""
    flags = ["train", *tiny, "--preset", "mnist", "--dataset", small_digits, "--image-size", 18]
    flags += ["--batch-size", 1, "--epochs", 2, "--checkpoint-minutes", 0, "--no-decoder"]
    flags += ["--routings", 1, "--precision", "float32", "--resume", "--out"]
    saved, savez = [], np.savez

    def interrupting(file, *unnamed, **arrays):
        savez(file, *unnamed, **arrays)
        if "progress" not in arrays:  # It is no checkpoint.
            return
        saved.append(json.loads(arrays["progress"])["step"])
        if len(saved) == 1:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", interrupting)
        cli(*flags, tmp_path / "several", status=128 + signal.SIGINT)
        assert "Resuming from step 64" in cli(*flags, tmp_path / "several").err
    assert sorted(set(saved)) == [32, 64, 96, 99, 131, 163, 195, 198]

    several, follower = kc.open_run(tmp_path / "several"), Follower()
    single = kc.train(
        recipe=several.recipe, out=tmp_path / "single", checkpoint_minutes=9, callbacks=[follower]
    )
    assert follower.steps == 198
    for found, expected in zip(several.model.weights, single.model.weights, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)
    for column in ("loss", "accuracy", "val_loss"):
        np.testing.assert_allclose(several.history[column], single.history[column], rtol=1e-3)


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
def test_images_train_in_bfloat16(flags, precision, gpu, begin, small_digits, rng, tmp_path):
    if flags.get("preset") == "signal":
        small_digits = tmp_path / "signals.npz"
        np.savez(small_digits, x=rng.normal(size=(40, 64, 1)), y=np.arange(40) % 2)
    run = begin(small_digits, **{"preset": "mnist", "conv_filters": 2} | flags)
    assert run.recipe.model.precision == precision
