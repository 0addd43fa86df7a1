"""The small presets from the command line."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from stand_ins import replaced

import keras_capsnet as kc
from keras_capsnet.data.affine import affnist_like
from keras_capsnet.ops.device import has_fast_bfloat16


@pytest.mark.exports
@pytest.mark.slow
def test_compact_learns_exports_and_reports(cli, small_digits, tmp_path, digits):
    flags = ("--preset", "compact", "--conv-filters", 4, "--epochs", 1, "--epoch-steps", 80)
    result = cli("train", "--dataset", small_digits, "--out", tmp_path, *flags)
    assert "Augmentation: --shift 2 --warp 0.15\n" in result.err
    assert "reconstruction weight is 0.01. The paper's is 0.0005." in result.err
    run, x = kc.open_run(tmp_path), digits[2][:4]
    schedule, warp = run.recipe.schedule, run.recipe.augment.warp
    assert (schedule.learning_rate, schedule.weight_decay, warp) == (0.01, 0.05, 0.15)
    assert run.metrics["test_accuracy"] > 0.4
    assert 'type="range"' in run.report_file.read_text(encoding="utf-8")
    served = tf.saved_model.load(str(tmp_path / "saved_model/1")).signatures["serving_default"]
    np.testing.assert_allclose(served(tf.constant(x))["scores"], run.model(x), atol=1e-4)


@pytest.mark.parametrize("kind", ["--no-baseline", "--baseline"])
def test_affine_never_trains_on_distortions(cli, small_digits, tmp_path, kind):
    flags = (
        "--dataset",
        small_digits,
        "--out",
        tmp_path,
        "--preset",
        "affine",
        kind,
        "--warp",
        0.1,
    )
    assert "does not take --warp" in cli("train", *flags, status=2).err


@pytest.mark.slow
def test_every_command_shows_affine_its_digits_on_a_canvas(cli, small_digits, tmp_path, digits):
    flags = ("--preset", "affine", "--conv-filters", 8, "--epochs", 1, "--epoch-steps", 80)
    cli("train", "--dataset", small_digits, "--out", tmp_path, "--no-report", *flags)
    pixels, y = np.rint(digits[2][:50] * 255).astype("uint8"), digits[3][:50]
    x = affnist_like(pixels) / np.float32(255)
    expected = np.zeros((10, 10), int)
    np.add.at(expected, (y, np.argmax(kc.open_run(tmp_path).model(x), axis=1)), 1)
    found = cli("evaluate", tmp_path, "--distort", "--json").json()["confusion_matrix"]
    assert found == expected.tolist()
    assert found != kc.open_run(tmp_path).metrics["test"]["confusion_matrix"]

    with_itself = cli("evaluate", tmp_path, tmp_path / "model.keras", "--json").json()
    assert with_itself["classes"] == kc.open_run(tmp_path).metrics["test"]["classes"]

    canvas = np.pad(pixels[0, ..., 0], 6)
    Image.fromarray(pixels[0, ..., 0]).save(tmp_path / "bare.png")
    Image.fromarray(canvas).save(tmp_path / "canvas.png")
    longest = np.max(kc.open_run(tmp_path).model(canvas[None, ..., None] / np.float32(255)))
    rows = cli("predict", tmp_path, tmp_path / "bare.png", tmp_path / "canvas.png").out.splitlines()
    scores = [float(row.split(",")[-1]) for row in rows[1:]]
    assert scores == pytest.approx([longest] * 2, abs=1e-4)


@pytest.mark.long
def test_the_trained_model_is_known_by_name(cli, write_digit_folders, tmp_path):
    data = write_digit_folders(tmp_path / "data", {3: "three", 8: "eight"}, unseen=True)
    rows = cli("predict", "compact:mnist", data / "eight").out.splitlines()[1:]
    assert {row.split(",")[1] for row in rows} == {"8"}
    flags = ("--init-from", "compact:mnist", "--epochs", 4, "--batch-size", 8, "--no-report")
    cli("train", "--dataset", data, "--out", tmp_path / "run", *flags)
    assert kc.open_run(tmp_path / "run").metrics["test_accuracy"] >= 0.9


def test_the_trained_model_of_pairs_makes_pairs_of_lone_digits(cli):
    found = cli("evaluate", "overlap:multimnist", "--dataset", "mnist-sample", "--json").json()
    assert found["object_accuracy"] > found["accuracy"] > 0.948


def test_models_of_pairs_and_of_lone_digits_make_no_ensemble(cli, small_digits):
    both = ("overlap:multimnist", "compact:mnist", "--dataset", small_digits)
    assert "the same number of objects" in cli("evaluate", *both, status=2).err


def test_distort_needs_a_run_that_placed_its_digits(cli, trained):
    assert "--preset affine" in cli("evaluate", trained.run, "--distort", status=2).err


@pytest.mark.usefixtures("eagerly")
def test_a_run_keeps_its_router(cli, small_digits, tmp_path):
    flags = ("--dataset", small_digits, "--out", tmp_path, "--no-report", "--router", "self")
    assert "drop --routings" in cli("train", *flags, "--routings", 2, status=2).err
    cli(
        "train",
        *flags,
        "--preset",
        "overlap",
        "--conv-filters",
        2,
        "--epochs",
        1,
        "--epoch-steps",
        1,
    )
    run = kc.open_run(tmp_path)
    assert run.recipe.model.router == run.model.class_capsules.router == "self"
    assert run.model.objects == 2


def test_bfloat16_is_for_training_only_and_outlasts_a_resume(cli, begin, small_digits, tmp_path):
    flags = ["--dataset", small_digits, "--conv-filters", 2, "--primary-types", 1, "--no-report"]
    flags += ["--optimizer", "adam", "--no-decoder", "--validation-split", 0]
    flags += ["--image-size", 8, "--epoch-steps", 1, "--out", tmp_path, "--resume", "--epochs"]
    for epochs, is_fast in ((1, True), (2, False)):
        with replaced(has_fast_bfloat16, lambda answer=is_fast: answer):
            assert "in mixed_bfloat16" in cli("train", *flags, epochs).err
    run = kc.open_run(tmp_path)
    assert {layer.compute_dtype for layer in run.model._flatten_layers()} == {"float32"}
    assert "bfloat16" not in str(run.model.get_config())
    assert cli("evaluate", tmp_path, "--json").json() == run.metrics["test"]
    with replaced(has_fast_bfloat16, lambda: False):
        assert begin(small_digits, conv_filters=2).model.compute_dtype == "float32"
