"""Each kind of run trains as weights.json records it. records.py says how to renew that.

The runs take a few steps in float32 and without augmentation. They also record which samples
were tested.
"""

import csv

import generated as g
import keras
import numpy as np
import pytest
from keras import layers
from records import recorded

import keras_capsnet as kc

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("exports_on_request")]

STEPS = {"epochs": 2, "epoch_steps": 3, "batch_size": 4, "learning_rate": 0.01, "no_report": True}
PLAIN = {"precision": "float32", "shift": 0, "warp": 0, "contrast": 0, "noise": 0, "flip": False}
TINY = {"conv_filters": 4, "primary_types": 2}
PAPER = {"preset": "mnist", "no_decoder": True, **TINY}


def linear(shape, classes):
    return keras.Sequential([keras.Input(shape), layers.Flatten(), layers.Dense(classes)])


def by_pixel(shape, classes):
    return keras.Sequential([keras.Input(shape), layers.Dense(classes)])


def capsules(shape, classes):
    stack = [kc.PrimaryCap(4, 2, 5, strides=3), kc.CapsuleLayer(classes, 4)]
    return kc.CapsuleModel(keras.Sequential([keras.Input(shape), *stack]))


def large_images(root):
    return g.class_folders(root, side=18)


def digit_sized(root):
    x, y = g.samples(30, 28, 28)
    return g.npz(root, x=x, y=y)


def in_memory(root):
    return g.samples(30, 12, 12)


def signal_files(root):
    return g.files(root, "{label}/sub-{subject}_run-{half}.csv", g.measurements(30, 24, 2)[0])


def volumes(root):
    return g.files(root, "{label}/{n}.nii", g.measurements(12, 9, 8, 10)[0])


def volume_masks(root):
    return g.masks(root, "imagesTr/{n}.nii", "labelsTr/{n}.nii", (8, 8, 10))


def patients_masks(root):
    return g.masks(root, "patient{group}/{half}.png", "patient{group}/{half}_mask.png")


def split_masks(root):
    return g.masks(root, "{split}/images/{n}.png", "{split}/masks/{n}.png")


def mask_arrays(root):
    x, y = g.cases(12, 16, 16)
    return g.npz(root, images=x, masks=y)


RUNS = {
    "images": (g.class_folders, TINY),
    "the paper's network": (large_images, {"preset": "mnist", **TINY}),
    "several labels": (g.several_labels, {"model": capsules, "class_weights": True}),
    "pairs": (digit_sized, {**PAPER, "preset": "multimnist"}),
    "placed digits": (digit_sized, {**PAPER, "preset": "affnist"}),
    "signals": (signal_files, TINY),
    "windows": (g.recordings, {"window": 20, "hop": 10, "model": linear}),
    "folds of windows": (g.recordings, {"window": 20, "folds": 2, "model": linear}),
    "scene": (g.scene, {"window": 3, **TINY}),
    "volumes": (volumes, TINY),
    "masks": (g.masks, {"conv_filters": 4, "primary_types": 1, "image_size": 8}),
    "masks of volumes": (volume_masks, {"conv_filters": 4, "primary_types": 1}),
    "masks in folds of patients": (patients_masks, {"model": by_pixel, "folds": 2}),
    "masks in given splits": (split_masks, {"model": by_pixel, "validation_split": 0.3}),
    "masks in arrays": (mask_arrays, {"model": by_pixel}),
    "folds": (g.class_folders, {"model": linear, "folds": 3}),
    "folds of groups": (g.grouped_folders, {"model": linear, "folds": 2}),
    "a baseline": (large_images, {**PAPER, "baseline": True}),
    "a model of one's own": (in_memory, {"model": linear, "keep_best": True}),
}


def summary(weight):
    """Return the mean, the size, and a mean that depends on the order of the values."""
    values = np.ravel(weight).astype("float64")
    wave = np.cos(np.arange(values.size))
    return [values.mean(), np.sqrt(np.mean(values**2)), np.mean(values * wave)]


def rounded(values):
    return [float(f"{value:.5g}") for value in values]


def check(name, run):
    with (run.path / "predictions.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    found = {
        "tested": [" ".join([row["file"], row["group"], row["fold"]]).strip() for row in rows],
        "losses": rounded(run.history["loss"] + run.history.get("val_loss", [])),
        "weights": [rounded(summary(weight)) for weight in run.model.get_weights()],
    }
    expected = recorded("weights.json", name, found)
    assert found["tested"] == expected["tested"]
    np.testing.assert_allclose(found["losses"], expected["losses"], rtol=2e-3)
    np.testing.assert_allclose(found["weights"], expected["weights"], rtol=2e-3, atol=3e-4)


@pytest.mark.parametrize("name", RUNS)
def test_a_new_model(name, tmp_path):
    write, flags = RUNS[name]
    run = kc.train(write(tmp_path / "data"), out=tmp_path / "run", **STEPS, **PLAIN, **flags)
    check(name, run)


def test_a_model_that_starts_from_another_run(tmp_path):
    first = kc.train(
        large_images(tmp_path / "a"), out=tmp_path / "first", **STEPS, **PLAIN, **PAPER
    )
    more = g.class_folders(tmp_path / "b", count=48, side=18)
    check("init_from", kc.train(more, out=tmp_path / "run", init_from=first.path, **STEPS, **PLAIN))


def test_a_backbone_that_is_frozen_and_then_fine_tuned(tmp_path):
    backbone = keras.Sequential([keras.Input((12, 12, 3)), layers.Conv2D(8, 5, strides=3)])
    backbone.set_weights([g.noise(*weight.shape) / 500 - 0.2 for weight in backbone.weights])
    backbone.save(tmp_path / "net.keras")
    flags = {"fine_tune": True, "fine_tune_epochs": 1, "fine_tune_rate": 0.01, **STEPS, **PLAIN}
    data = g.class_folders(tmp_path / "data")
    check(
        "backbone", kc.train(data, out=tmp_path / "run", backbone=tmp_path / "net.keras", **flags)
    )
