import csv
import subprocess
import sys

import keras
import numpy as np
import pytest
from PIL import Image
from run_files import read_json


def test_the_run_folder(trained):
    metrics, config = (read_json(trained.run / name) for name in ("metrics.json", "config.json"))
    assert metrics["test_accuracy"] >= 0.9
    assert metrics["train_seconds"] > 0
    assert config["format_version"] == 4
    assert config["versions"]["keras"] == keras.__version__
    assert config["settings"]["image_size"] == [28, 28]
    assert config["settings"]["routings"] == 3
    with (trained.run / "history.csv").open() as file:
        rows = [{k: float(v) for k, v in row.items()} for row in csv.DictReader(file)]
    assert [row["epoch"] for row in rows] == [1, 2, 3, 4, 5, 6]
    for prefix in ("", "val_"):
        parts = rows[0][prefix + "margin_loss"] + rows[0][prefix + "reconstruction_loss"]
        assert rows[0][prefix + "loss"] == pytest.approx(parts, rel=1e-4)
        error = rows[0][prefix + "reconstruction_error"]
        assert rows[0][prefix + "reconstruction_loss"] == pytest.approx(0.0005 * error)
    assert metrics["reconstruction_error"] == pytest.approx(
        rows[-1]["val_reconstruction_error"], 0.3
    )
    model = keras.saving.load_model(trained.run / "model.keras")
    assert model.class_names == ["=zero", "one, 1", "四"]
    assert (trained.run / "saved_model/1/saved_model.pb").is_file()
    assert any((trained.run / "tensorboard").glob("events.*"))


@pytest.mark.long
def test_without_data_or_folder_it_takes_the_sample(cli, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs/mnist-sample").mkdir(parents=True)
    (tmp_path / "runs/mnist-sample/mine.txt").touch()
    result = cli("train", *tiny, "--epochs", 1, "--no-decoder", "--validation-split", 0)
    assert "of 1,000" in result.out
    assert "--dataset mnist" in result.err
    assert read_json(tmp_path / "runs/mnist-sample-2/metrics.json")["steps"] == 32
    assert "Model: digits," in result.err


def test_help_does_not_import_tensorflow():
    command = [sys.executable, "-X", "importtime", "-m", "keras_capsnet_launcher", "train", "-h"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "--dataset" in result.stdout
    assert "argparse" in imported
    assert not imported & {"tensorflow", "keras"}


def test_a_mistake_gives_one_message(tmp_path):
    flags = ["--dataset", tmp_path / "nowhere", "--out", tmp_path / "run"]
    command = [sys.executable, "-m", "keras_capsnet_launcher", "train", *flags]
    result = subprocess.run(command, capture_output=True, text=True)
    message = f"keras-capsnet: error: The data set {tmp_path / 'nowhere'} does not exist.\n"
    assert (result.returncode, result.stdout, result.stderr) == (2, "", message)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--epochs", "0"], "a whole number from 1 up"),
        (["--validation-split", "10"], "a fraction"),
        (["--learning-rate", "nan"], "above 0"),
        (["--image-size", "big"], "such as 64"),
        (["--freeze"], "--init-from"),
        (["--fine-tune"], "without --backbone"),
        (["--patience", "2", "--validation-split", "0"], "--patience needs validation"),
        (["--folds", "200"], "Lower --folds"),
        (["--folds", "2", "--test-split", "0.5"], "drop --test-split"),
        (["--backbone", "x.keras", "--preset", "compact"], "drop --preset"),
        (["--backbone", "x.keras", "--flip"], "needs --fine-tune"),
        (["--no-decoder", "--reconstruction-weight", "1"], "needs the decoder"),
        (["--classes", "1", "x"], "does not have: 'x'"),
        (["--primary-types", "100000"], "parameters"),
    ],
)
def test_wrong_flags(cli, small_digits, tmp_path, flags, message):
    result = cli("train", "--dataset", small_digits, "--out", tmp_path / "run", *flags, status=2)
    assert message in result.err
    assert not (tmp_path / "run").exists()


def test_nothing_is_overwritten(cli, trained):
    assert "--resume" in cli("train", "--out", trained.run, status=2).err
    assert "not empty" in cli("train", "--out", trained.data, "--resume", status=2).err


@pytest.mark.parametrize(
    ("side", "classes", "flags", "shape"),
    [
        (224, 2, ["--image-size", 224, "--preset", "mnist"], [224, 224, 3]),
        (48, 68, [], [48, 48, 3]),
    ],
)
@pytest.mark.long
def test_class_folders_through_arguments(cli, tiny, tmp_path, rng, side, classes, flags, shape):
    for label in range(classes):
        (tmp_path / f"data/{label}").mkdir(parents=True)
        for i in range(3):
            pixels = rng.integers(0, 256, (side, side, 3), "uint8")
            Image.fromarray(pixels).save(tmp_path / f"data/{label}/{i}.jpg")
    run = tmp_path / "run"
    cli("train", *tiny, "--dataset", tmp_path / "data", "--out", run, "--epochs", 1, *flags)
    assert read_json(run / "config.json")["model"]["input_shape"] == shape
    assert np.sum(read_json(run / "metrics.json")["test"]["confusion_matrix"]) == classes


@pytest.mark.slow
def test_fine_tuning_on_new_classes(cli, trained, write_digit_folders, tmp_path):
    data, run = write_digit_folders(tmp_path / "data", {6: "six", 7: "seven"}), tmp_path / "run"
    flags = ["--dataset", data, "--out", run, "--init-from", trained.run, "--freeze"]
    assert "drop the flag" in cli("train", *flags, "--image-size", 32, status=2).err
    cli(
        "train",
        *flags,
        "--epochs",
        4,
        "--batch-size",
        8,
        "--class-weights",
        "--learning-rate",
        0.01,
    )
    assert read_json(run / "metrics.json")["test_accuracy"] >= 0.85
    old, new = (keras.saving.load_model(path / "model.keras") for path in (trained.run, run))
    assert new.class_names == ["seven", "six"]
    for name in ("conv1", "primary_capsules"):
        np.testing.assert_array_equal(new.get_layer(name).kernel, old.get_layer(name).kernel)


@pytest.mark.long
def test_several_labels_from_a_csv(cli, tiny, tmp_path, rng):
    lines = ["file,labels"]
    (tmp_path / "images").mkdir()
    for i in range(120):
        lit = rng.random(3) < 0.5
        Image.fromarray(rng.integers(128, 256, (12, 12, 3), "uint8") * lit).save(
            tmp_path / f"images/{i}.png"
        )
        lines.append(f"images/{i}.png,{';'.join(np.array(['red', 'green', 'blue'])[lit])}")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    run, flags = tmp_path / "run", ["--epochs", 10, "--batch-size", 8, "--learning-rate", 0.01]
    cli("train", *tiny, "--dataset", tmp_path / "labels.csv", "--out", run, "--no-decoder", *flags)
    assert "false alarm" in cli("evaluate", run).out
    assert read_json(run / "metrics.json")["test_accuracy"] >= 0.9

    Image.new("RGB", (12, 12), (190, 0, 190)).save(tmp_path / "purple.png")
    rows = csv.DictReader(cli("predict", run, tmp_path / "purple.png").out.splitlines())
    assert sorted(row["label"] for row in rows) == ["blue", "red"]


@pytest.mark.parametrize(
    "precision",
    [
        pytest.param("mixed_float16", marks=pytest.mark.long),
        pytest.param("mixed_bfloat16", marks=[pytest.mark.slow, pytest.mark.exports]),
    ],
)
def test_mixed_precision_learns_and_resumes(cli, tiny, small_digits, tmp_path, precision):
    flags = ["--dataset", small_digits, "--precision", precision, "--batch-size", 33]
    cli("train", *tiny, *flags, "--out", tmp_path, "--epochs", 1)
    cli("train", "--out", tmp_path, "--resume", "--epochs", 3)
    losses = np.genfromtxt(tmp_path / "history.csv", delimiter=",", names=True)["loss"]
    assert losses[2] < losses[0]
