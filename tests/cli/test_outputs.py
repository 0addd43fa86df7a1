"""No command replaces a file that it did not write, or writes into a data set."""

import shutil
import signal
import time
import weakref

import keras
import numpy as np
import pytest
from PIL import Image
from run_files import read_csv

import keras_capsnet as kc
from keras_capsnet.errors import UserError
from keras_capsnet.trainer.training.interruption import stopping_on_sigterm


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    "command",
    [
        "inspect {data} --sheet {data}/sheet.png",
        "train --dataset {data} --out {data}/run",
        "compare --dataset {data} --out {data}/四/runs",
        "compare {run} {run} --out {data}/compared",
        "report {run} --to {data}/page.html",
        "export {run} --to {data}",
        "export {run} --to {data}/四/model.onnx",
        "export compact:mnist --to {data}",
        "explain {run} {data}/四/00.png --to {data}/maps",
        "explain compact:mnist {data} --to {data}/maps",
        "explain compact:mnist {data}/四/00.png --to {data}/四",
    ],
)
def test_nothing_is_written_into_the_data(cli, trained, command):
    before = contents(trained.data)
    assert "Choose a" in cli(*command.format(**vars(trained)).split(), status=2).err
    assert contents(trained.data) == before


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("inspect {data} --sheet {file}", "mask.png"),
        ("report {run} --to {file}", "thesis.html"),
        ("demo --to {file}", "thesis.html"),
        ("export {run} --to {file}", "other.onnx"),
        ("export {run} --to {file}", "other.tflite"),
        ("compare {run} {run} --out {file.parent}", "comparison.csv"),
        ("compare {run} {run} --out {file.parent}", "comparison.json"),
    ],
)
def test_a_file_of_the_users_stays(cli, trained, tmp_path, command, name):
    file = tmp_path / name
    file.write_text("mine")
    cli(*command.format(**vars(trained), file=file).split(), status=2)
    assert contents(tmp_path) == {file: b"mine"}


def test_an_earlier_sheet_is_replaced_and_a_manifest_may_lie_in_the_data(trained, tmp_path):
    data = shutil.copytree(trained.data, tmp_path / "data")
    kc.inspect_dataset(data, sheet=tmp_path / "sheet.png", manifest=data / "m.csv")
    first = (tmp_path / "sheet.png").read_bytes()
    kc.inspect_dataset(data, sheet=tmp_path / "sheet.png", image_size=12)
    assert (tmp_path / "sheet.png").read_bytes() != first


@pytest.mark.usefixtures("eagerly")
def test_runs_and_maps_never_become_samples(cli, trained, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(trained.data, tmp_path / "data"))
    before = kc.inspect_dataset(".")
    cli("train", "--dataset", ".", "--epochs", 1, "--epoch-steps", 1, *tiny)
    cli("explain", "runs/data", "四/00.png", "--to", "runs/maps")
    cli("explain", "compact:mnist", "四/00.png", "--to", "maps")
    assert kc.inspect_dataset(".") == before


def test_a_class_called_runs_gets_no_run(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(trained.data, tmp_path / "data"))
    (tmp_path / "data" / "四").rename("runs")
    with pytest.raises(UserError, match="lies among the data"):
        kc.train(".")


def test_predict_names_unfamiliar_inputs(cli, trained, tmp_path, rng):
    Image.fromarray(rng.integers(256, size=(28, 28), dtype="uint8")).save(tmp_path / "noise.png")
    found = cli("predict", "compact:mnist", tmp_path / "noise.png", trained.data / "四/00.png")
    assert "unfamiliar" in found.err and "noise.png" in found.err and "00.png" not in found.err


def test_sigterm_in_a_weak_references_callback_still_stops(capfd):
    with pytest.raises(KeyboardInterrupt), stopping_on_sigterm():
        array = np.zeros(1)
        _reference = weakref.ref(array, lambda _: signal.raise_signal(signal.SIGTERM))
        del array
        for _ in range(500):
            time.sleep(0.01)
    assert not capfd.readouterr().err


@pytest.mark.usefixtures("eagerly")
def test_a_class_with_a_semicolon_stays_one_in_the_predictions(tmp_path, rng):
    def build(shape, classes):
        layers = [keras.Input(shape), keras.layers.Flatten(), keras.layers.Dense(classes)]
        return keras.Sequential(layers)

    data = (rng.random((20, 4, 4)), np.array(["a;b", "c"] * 10))
    run = kc.train(data, model=build, out=tmp_path, epochs=1, no_report=True)
    assert {row["truth"] for row in read_csv(run.predictions_file)} == {"a;b", "c"}
