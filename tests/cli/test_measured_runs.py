"""Whole runs on signals, bands and volumes."""

import csv
import io
import shutil

import keras
import nibabel
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
import tifffile
from ai_edge_litert.interpreter import Interpreter
from run_files import rewind

import keras_capsnet as kc

SMALL = {"conv_filters": 8, "primary_types": 2, "epochs": 2, "epoch_steps": 20, "batch_size": 16}


def wave(rng, label, steps):
    """Two channels on very different scales. The class is the frequency."""
    angles = np.arange(steps) * (0.2 + 0.7 * label) + rng.uniform(0, 6)
    noisy = np.sin([angles, angles + 1]).T + rng.normal(0, 0.1, (steps, 2))
    return (noisy * [1e-3, 400] + [0, 5000]).astype("float32")


def write_signal(path, rng, label):
    np.savetxt(path.with_suffix(".csv"), x := wave(rng, label, rng.integers(30, 48)), delimiter=",")
    return x


def write_bands(path, rng, label):
    x = rng.integers(20_000, 20_050, (8, 8, 6)).astype("uint16")
    x[..., 4] += 60 * label  # Under one step of 8 bits.
    tifffile.imwrite(path.with_suffix(".tif"), x, photometric="minisblack", planarconfig="contig")
    return x.astype("float32")


def write_volume(path, rng, label):
    x = rng.normal(0, 100, rng.integers(10, 14, 3)).astype("float32")
    x[3:8, 3:8, 3:8] += 900 * label
    x *= 10.0 ** rng.integers(4)  # As in MRI, the scale means nothing.
    nibabel.save(nibabel.Nifti1Image(x, np.eye(4)), path.with_suffix(".nii.gz"))
    return x[..., None]


def class_folders(folder, write, rng):
    for number in range(40):
        (folder / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        write(folder / "ab"[number % 2] / str(number), rng, number % 2)
    return folder


def predicted(cli, run, path):
    rows = list(csv.DictReader(io.StringIO(cli("predict", run.path, path, "--all-scores").out)))
    return rows, np.array([[float(row["score_a"]), float(row["score_b"])] for row in rows])


@pytest.mark.exports
@pytest.mark.parametrize(
    ("preset", "write"),
    [
        ("signal", write_signal),
        pytest.param("bands", write_bands, marks=pytest.mark.long),
        pytest.param("volume", write_volume, marks=pytest.mark.long),
    ],
)
def test_a_file_and_its_values_get_the_same_scores_everywhere(preset, write, cli, tmp_path, rng):
    run = kc.train(class_folders(tmp_path / "data", write, rng), out=tmp_path / "run", **SMALL)
    assert (run.recipe.model.preset, run.metrics["test_accuracy"]) == (preset, 1)
    assert cli("evaluate", run.path, "--json").json()["accuracy"] == 1
    noun = "image" if preset == "bands" else preset
    assert f"8 test {noun}s right" in run.report_file.read_text()

    (new := tmp_path / "new").mkdir()
    values = write(new / "one", rng, 1)[None]
    rows, scores = predicted(cli, run, new)
    assert [row["label"] for row in rows] == ["b"]
    for name in ("m.onnx", "m.tflite"):
        cli("export", run.path, "--to", tmp_path / name)
    served = tf.saved_model.load(run.path / "saved_model/1").signatures["serving_default"]
    for found in (
        served(tf.constant(values))["scores"],
        onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"images": values})[0],
        Interpreter(str(tmp_path / "m.tflite")).get_signature_runner()(images=values)["scores"],
        run.model.predict(kc.load_images(run.model, list(new.iterdir())), verbose=0),
    ):
        np.testing.assert_allclose(found, scores, atol=1e-3)


@pytest.fixture
def recordings(tmp_path, rng):
    for label, name in enumerate("ab"):
        (tmp_path / "data" / name).mkdir(parents=True)
        np.save(tmp_path / "data" / name / "only.npy", wave(rng, label, 2000))
    return tmp_path / "data"


def test_a_run_on_windows_resumes_exactly_and_predicts_each_window(recordings, cli, tmp_path, rng):
    flags = {**SMALL, "window": 32, "hop": 16, "no_report": True}
    whole = kc.train(recordings, out=tmp_path / "whole", **flags)
    rewind(shutil.copytree(whole.path, tmp_path / "run"))
    run = kc.train(out=tmp_path / "run", resume=True)
    for pair in zip(run.model.get_weights(), whole.model.get_weights(), strict=True):
        np.testing.assert_array_equal(*pair)

    (tmp_path / "new" / "b").mkdir(parents=True)
    np.save(path := tmp_path / "new" / "b" / "only.npy", wave(rng, 1, 70))
    rows, _ = predicted(cli, run, path)
    assert [(r["file"], r["label"]) for r in rows] == [
        (f"{path}[{n}:{n + 32}]", "b") for n in (0, 16, 32)
    ]
    found = cli("evaluate", run.path, "--dataset", tmp_path / "new", "--json").json()
    assert (found["samples"], found["accuracy"]) == (3, 1)
    np.save(path, wave(rng, 1, 20))
    assert "smaller than the model's window" in cli("predict", run.path, path, status=2).err


def small_capsules(shape, classes):
    layers = [keras.layers.Conv1D(8, 5, activation="relu"), kc.PrimaryCap(4, 2, 5, strides=2)]
    return kc.CapsuleModel(
        keras.Sequential([keras.Input(shape), *layers, kc.CapsuleLayer(classes, 4)])
    )


@pytest.mark.parametrize(
    "flags",
    [
        {"model": small_capsules},
        pytest.param({"baseline": True, "folds": 2}, marks=pytest.mark.long),
        pytest.param({"reconstruction_weight": 0.001}, marks=pytest.mark.long),
    ],
)
def test_the_scale_is_learned_from_the_training_split_alone(flags, tmp_path, rng):
    y = np.arange(40) % 2
    x = np.stack([wave(rng, label, 32) for label in y])
    data = (x, y) if "folds" in flags else ((x[:30], y[:30]), (x[30:] + [1e-4, 40], y[30:]))
    run = kc.train(data, out=tmp_path / "run", epochs=2, epoch_steps=30, **flags)
    trained, scale = x if "folds" in flags else x[:30], run.model.channel_scale
    np.testing.assert_allclose(scale.centre.numpy(), np.median(trained.mean(1), 0), 1e-4, 1e-8)
    np.testing.assert_allclose(scale.spread.numpy(), trained.std((0, 1)), rtol=0.05)
    assert run.metrics["test_accuracy"] == 1


@pytest.mark.usefixtures("eagerly")
def test_fit_adapts_the_scale_of_a_preset_once(rng):
    x, y = np.stack([wave(rng, 0, 32) for _ in range(8)]), np.arange(8) % 2
    model = kc.CapsNet.from_preset("signal", input_shape=(32, 2), conv_filters=4, decoder=True)
    model.compile()
    model.fit(x, y, verbose=0)
    model.fit(x * 2, y, verbose=0)
    assert abs(model.channel_scale.centre.numpy()[1] - 5000) < 100
    assert abs(model.reconstruct(x)[..., 1].mean() - 5000) < 400


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--preset", "compact"], "needs --preset signal"),
        (["--hop", "4"], "no effect without --window"),
        (["--window", "5000"], "no recording has over 2,000 steps"),
        (["--window", "32", "--brightness", "0.1"], "drop --brightness"),
    ],
)
def test_flags_that_do_not_suit_signals_are_refused(flags, message, recordings, cli):
    assert message in cli("inspect", recordings, *flags, status=2).err
