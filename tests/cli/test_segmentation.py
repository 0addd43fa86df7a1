"""Whole runs on masks."""

import keras
import nibabel
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from PIL import Image
from sklearn.metrics import f1_score

import keras_capsnet as kc

SMALL = {"conv_filters": 8, "primary_types": 1, "epochs": 2, "epoch_steps": 60, "batch_size": 4}
COLOURS = np.array([[0, 0, 0], [0, 0, 200], [250, 10, 0]], "uint8")


def case(rng, size):
    """A grey box and a bright one, in noise."""
    mask = np.zeros(size, "uint8")
    for label in (1, 2):
        mask[tuple(slice(at, at + 6) for at in rng.integers(np.array(size) - 6))] = label
    return (mask * 90 + rng.integers(60, size=size)).astype("uint8"), mask


@pytest.fixture
def images(tmp_path, rng):
    for number in range(12):
        x, mask = case(rng, rng.integers(18, 26, 2))
        for folder, values in (("images", x), ("masks", COLOURS[mask])):
            (tmp_path / "data" / folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(values).save(tmp_path / "data" / folder / f"{number}.png")
    return tmp_path / "data"


def exported_classes(cli, run, x, folder):
    for name in ("m.onnx", "m.tflite"):
        cli("export", run.path, "--to", folder / name)
    served = tf.saved_model.load(run.path / "saved_model/1").signatures["serving_default"]
    return [
        served(tf.constant(x))["class_id"].numpy()[0],
        onnxruntime.InferenceSession(folder / "m.onnx").run(["class_id"], {"images": x})[0][0],
        Interpreter(str(folder / "m.tflite")).get_signature_runner()(images=x)["class_id"][0],
    ]


@pytest.mark.exports
@pytest.mark.long
def test_images_from_the_files_to_the_exports(images, cli, tmp_path, rng):
    run = kc.train(images, out=tmp_path / "run", learning_rate=0.03, **SMALL)
    test = run.metrics["test"]
    assert test["dice"] > 0.8
    assert cli("evaluate", run.path, "--json").json()["dice"] == test["dice"]
    assert run.report_file.read_text().count("truth, answer and errors") == 3

    x, mask = case(rng, (37, 51))
    Image.fromarray(x).save(tmp_path / "new.bmp")
    assert "Give a folder" in cli("predict", run.path, tmp_path / "new.bmp", status=2).err
    cli("predict", run.path, tmp_path / "new.bmp", "--to", tmp_path / "found")
    found = np.asarray(Image.open(tmp_path / "found" / "new.png"))
    assert (found == COLOURS[mask]).all(axis=-1).mean() > 0.97
    for classes in exported_classes(cli, run, x[None, ..., None] / np.float32(255), tmp_path):
        np.testing.assert_array_equal(COLOURS[classes], found)
    again = cli("predict", run.path, images / "images", "--to", images / "masks", status=2)
    assert "lies among the data" in again.err
    again = cli("predict", run.path, tmp_path / "new.bmp", "--to", tmp_path / "found", status=2)
    assert "would be overwritten" in again.err


@pytest.mark.exports
@pytest.mark.long
def test_a_predicted_volume_has_its_inputs_geometry(cli, tmp_path, rng):
    for number in range(8):
        x, mask = case(rng, rng.integers(14, 18, 3))
        for folder, values in (("imagesTr", x * 10.0**number), ("labelsTr", mask)):
            (tmp_path / "data" / folder).mkdir(parents=True, exist_ok=True)
            nibabel.save(
                nibabel.Nifti1Image(values, np.eye(4)), tmp_path / "data" / folder / f"{number}.nii"
            )
    run = kc.train(tmp_path / "data", out=tmp_path / "run", learning_rate=0.03, **SMALL)

    x, mask = case(rng, (15, 19, 17))
    affine = np.array([[0, 0, -1, 5], [1, 0, 0, 6], [0, -1, 0, 7], [0, 0, 0, 1]])
    nibabel.save(image := nibabel.Nifti1Image(x, affine), tmp_path / "new.nii.gz")
    cli("predict", run.path, tmp_path / "new.nii.gz", "--to", tmp_path / "found")
    found = nibabel.load(tmp_path / "found" / "new.nii.gz")
    np.testing.assert_array_equal(found.affine, affine)
    assert f1_score(mask.ravel(), np.ravel(found.dataobj), average="macro") > 0.7
    upright = nibabel.as_closest_canonical(image).get_fdata(dtype="float32")[None, ..., None]
    for classes in exported_classes(cli, run, upright, tmp_path):
        assert (classes == nibabel.as_closest_canonical(found).get_fdata()).mean() > 0.999


class Crash(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        if epoch:
            raise ZeroDivisionError


@pytest.mark.long
def test_a_baseline_resumes_exactly(images, tmp_path):
    flags = {**SMALL, "epoch_steps": 3, "baseline": True, "no_report": True, "keep_best": True}
    whole = kc.train(images, out=tmp_path / "whole", **flags)
    with pytest.raises(ZeroDivisionError):
        kc.train(images, out=tmp_path / "run", callbacks=[Crash()], **flags)
    run = kc.train(out=tmp_path / "run", resume=True)
    np.testing.assert_equal(run.model.get_weights(), whole.model.get_weights())


def by_pixel(shape, classes):
    return keras.Sequential(
        [keras.Input(shape), keras.layers.Dense(8, "tanh"), keras.layers.Dense(classes)]
    )


def test_folds_of_a_model_of_ones_own(images, cli, tmp_path):
    flags = {
        "epochs": 1,
        "epoch_steps": 150,
        "batch_size": 4,
        "learning_rate": 0.2,
        "warp": 0,
        "contrast": 0,
    }
    run = kc.train(images, out=tmp_path / "run", model=by_pixel, folds=2, **flags)
    test, folds = run.metrics["test"], run.metrics["folds"]
    assert test["samples"] == 12 and test["dice"] > 0.95
    assert run.metrics["fold_mean"] == pytest.approx(np.mean([fold["dice"] for fold in folds]))
    assert f"Test Dice: {test['dice']:.4f}" in cli("evaluate", run.path).out
    assert "The worst" in run.report_file.read_text()
