"""What goes wrong around a run, and the one message that each case must get."""

import csv
import io
import os
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import keras
import numpy as np
import psutil
import pytest
import tensorflow as tf
from PIL import Image, ImageFile
from run_files import last_step, rewind

import keras_capsnet as kc


@pytest.fixture
def base_with_dropout(tmp_path):
    inner = keras.Sequential([keras.layers.Conv2D(2, 3, 2), keras.layers.Dropout(0.5)])
    backbone = keras.Sequential([inner, keras.layers.GaussianNoise(0.1)])
    model = kc.CapsNet((8, 8, 1), 2, 1, backbone=backbone, primary_types=1, decoder=False)
    model.save(tmp_path / "base.keras")
    return tmp_path / "base.keras"


@pytest.mark.long
def test_random_layers_in_a_backbone_resume_exactly(base_with_dropout, small_digits, tmp_path):
    flags = {"init_from": base_with_dropout, "epochs": 2, "validation_split": 0, "no_report": True}
    run = kc.train(small_digits, out=tmp_path / "run", **flags)
    unbroken = run.model.get_weights()
    for lost in (1, 2):  # In the middle; at 0.
        rewind(run.path, lost)
        np.testing.assert_equal(kc.train(out=run.path, resume=True).model.get_weights(), unbroken)


@pytest.mark.parametrize(
    "flags",
    [
        ["--batch-size", 100_000, "--epoch-steps", 1],
        ["--image-size", 1024, "--preset", "compact", "--batch-size", 8, "--classes", 0, 1],
    ],
)
def test_a_run_that_cannot_fit_is_refused(cli, small_digits, tmp_path, monkeypatch, flags):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=400_000_000))
    monkeypatch.setattr(psutil, "swap_memory", lambda: SimpleNamespace(total=100_000_000))
    result = cli("train", "--dataset", small_digits, "--out", tmp_path / "run", *flags, status=2)
    assert "Out of memory" in result.err and "--batch-size or --image-size" in result.err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("error", [MemoryError(), tf.errors.ResourceExhaustedError(None, None, "")])
def test_running_out_of_memory_later_names_the_remedy(
    cli, tiny, small_digits, tmp_path, monkeypatch, error
):
    monkeypatch.setattr(keras.Model, "fit", mock.Mock(side_effect=error))
    flags = [*tiny, "--preset", "mnist", "--dataset", small_digits, "--out", tmp_path]
    assert "Out of memory. Lower --batch-size" in cli("train", *flags, status=2).err


def test_an_image_too_large_for_the_memory_gives_a_reason(cli, trained, monkeypatch):
    monkeypatch.setattr(ImageFile.ImageFile, "load", mock.Mock(side_effect=MemoryError))
    result = cli("predict", trained.run, trained.data / "=zero/00.png", status=2)
    assert "00.png: out of memory. Scale it down" in result.err


@pytest.mark.slow
def test_a_closed_pipe_stops_as_sigterm_does(tiny, small_digits, tmp_path):
    flags = [*tiny, "--dataset", small_digits, "--out", tmp_path, "--epochs", "99"]
    command = [sys.executable, "-m", "keras_capsnet_launcher", "train", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        next(line for line in process.stdout if line.startswith(b"Device"))
        process.stdout.close()
        assert process.wait(300) == 128 + signal.SIGTERM
    assert 0 < last_step(tmp_path) < 99


def test_training_images_among_other_data_are_left_out(cli, trained, tmp_path):
    run, copy = (shutil.copytree(f, tmp_path / f.name) for f in (trained.run, trained.data))
    Image.new("L", (28, 28), 99).save(copy / "=zero/new.png")
    found = cli("evaluate", run, "--dataset", copy, "--json").json()
    assert (found["samples"], found["left_out"]) == (121 - 87, {"trained_on": 87})

    np.save(run / "trained_on.npy", np.array([{}]))
    assert "trained_on.npy is missing or" in cli("evaluate", run, "--dataset", copy, status=2).err


@pytest.mark.skipif(os.name == "nt", reason="needs any byte in a name")
def test_odd_names_are_quoted_or_refused(cli, trained, tmp_path):
    odd = shutil.copy(trained.data / "=zero/00.png", tmp_path / "a\rb.png")
    rows = list(csv.reader(io.StringIO(cli("predict", trained.run, odd).out, newline="")))
    assert [row[0] for row in rows] == ["file", str(odd)]
    latin = tmp_path / os.fsdecode(b"caf\xe9")
    assert "not UTF-8" in cli("export", trained.run, "--to", latin, status=2).err
    assert "not UTF-8" in cli("train", "--out", latin, status=2).err
    assert not latin.exists()


def test_the_fast_algorithm_is_refused_for_a_variable_length(cli, tmp_path):
    model = kc.CapsNet((None, 2), 2, share_weights=True, decoder=False, conv_filters=2)
    model.save(tmp_path / "m.keras")
    result = cli("export", tmp_path / "m.keras", "--to", tmp_path, "--algorithm", "fast", status=2)
    assert "inputs of one size" in result.err


def test_metrics_grow_with_the_samples_and_not_with_the_square_of_the_classes(tmp_path, rng):
    """Each signal has a peak at the step of its class, but in the test 7 has it where 3 does."""
    classes = 260

    def peak_finder(shape, _):
        scores = keras.layers.Dense(classes, kernel_initializer="identity")
        return keras.Sequential([keras.Input(shape), keras.layers.Flatten(), scores])

    def signals(peaks):
        return np.eye(classes)[peaks] + rng.normal(0, 0.01, (len(peaks), classes))

    once = np.arange(classes)
    thrice = np.tile(once, 3)
    data = (signals(thrice), thrice), (signals(np.where(once == 7, 3, once)), once)
    flags = {"epochs": 1, "epoch_steps": 1, "validation_split": 0, "no_report": True}
    run = kc.train(data, out=tmp_path, model=peak_finder, kind="signal", **flags)
    assert (tmp_path / "metrics.json").stat().st_size < 500 * classes
    cells = run.metrics["test"]["confusion_cells"]
    assert len(cells) == classes and cells[6:8] == [[6, 6, 1], [7, 3, 1]]


def test_the_version(cli, capfd):
    with pytest.raises(SystemExit, match="0"):
        cli("--version")
    assert capfd.readouterr().out == f"keras-capsnet {kc.__version__}\n"
