"""A trained model converts new files to its units, and its exports state them."""

import json
import shutil
import zipfile

import keras
import nibabel
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from run_files import rewind

import keras_capsnet as kc
from keras_capsnet.errors import UserError

PLAIN = {"warp": 0, "contrast": 0, "batch_size": 4, "no_report": True}


def by_voxel(shape, classes):
    return keras.Sequential([keras.Input(shape), keras.layers.Dense(classes)])


def write_case(folder, name, sides, rng):
    """A box of 8 mm, which is bright in t1 and dark in t1ce. Its value in the mask is 0."""
    places = np.meshgrid(
        *(np.arange(side / 2, 16, abs(side)) for side in np.abs(sides)), indexing="ij"
    )
    corner = 2 * rng.integers(1, 4, 3)
    box = np.all([(x > at) & (x < at + 8) for x, at in zip(places, corner, strict=True)], axis=0)
    noise = rng.normal(0, 0.05, box.shape)
    files = {"t1": box + noise, "t1ce": noise - box, "seg": (~box).astype("uint8")}
    (folder / name).mkdir(parents=True)
    for channel, x in files.items():
        image = nibabel.Nifti1Image(x, np.diag([*sides, 1]))
        nibabel.save(image, folder / name / f"{name}_{channel}.nii.gz")
    return image


def test_a_segmenter_takes_cases_of_any_spacing(cli, tmp_path, rng):
    for number in range(6):
        write_case(tmp_path / "data", f"c{number}", (1, 1, 1) if number else (2, 2, 2), rng)
    layout = {"pattern": "*/{case}_{channel}.nii.gz", "masks": "seg"}
    steps = {"epochs": 1, "epoch_steps": 40, "learning_rate": 0.2, **PLAIN}
    run = kc.train(tmp_path / "data", out=tmp_path / "run", model=by_voxel, **layout, **steps)
    contract = run.model.contract
    assert (contract.spacing, contract.channel_names) == ((1, 1, 1), ("t1", "t1ce"))
    assert run.metrics["test"]["background"] == "1"

    truth = write_case(tmp_path / "new", "c9", (-0.5, 1, 2), rng)
    cli("predict", run.path, tmp_path / "new", "--to", tmp_path / "found")
    (path,) = (tmp_path / "found").rglob("*.gz")
    found = nibabel.load(path)
    assert path.name == "c9.nii.gz"
    np.testing.assert_array_equal(found.affine, truth.affine)
    assert (found.get_fdata() == truth.get_fdata()).mean() > 0.98
    assert cli("evaluate", run.path, "--dataset", tmp_path / "new", "--json").json()["dice"] > 0.9
    (tmp_path / "new/c9/c9_t1.nii.gz").unlink()
    said = cli("predict", run.path, tmp_path / "new", "--to", tmp_path / "more", status=2).err
    assert "lacks the channel" in said


def write_steps(path, rate, rng):
    t = np.arange(24 * rate) / rate
    label = (t // 2 % 2).astype(int)
    x = 5 * label + np.sin(9 * t) + rng.normal(0, 0.1, len(t))
    pd.DataFrame({"x": x, "y": np.cos(7 * t), "time": t, "state": label}).to_csv(path, index=False)
    return path


def by_mean(shape, classes):
    layers = [keras.layers.GlobalAveragePooling1D(), keras.layers.Dense(classes, "softmax")]
    return keras.Sequential([keras.Input(shape), *layers])


@pytest.fixture
def run_on_steps(tmp_path, rng):
    steps = {"epochs": 2, "epoch_steps": 20, "learning_rate": 0.2, **PLAIN}
    path = write_steps(tmp_path / "steps.csv", 32, rng)
    return kc.train(path, out=tmp_path / "whole", window=16, model=by_mean, **steps)


def test_a_run_on_a_table_of_steps_resumes_and_takes_another_rate(run_on_steps, cli, tmp_path, rng):
    rewind(shutil.copytree(run_on_steps.path, tmp_path / "run"))
    run = kc.train(out=tmp_path / "run", resume=True)
    np.testing.assert_equal(run.model.get_weights(), run_on_steps.model.get_weights())

    new = write_steps(tmp_path / "new.csv", 80, rng)
    found = cli("evaluate", run.path, "--dataset", new, "--json").json()
    assert (found["samples"], found["accuracy"]) == (48, 1)
    pd.read_csv(new)[["time", "y", "x"]].to_csv(new, index=False)
    labels = [line.split(",")[1] for line in cli("predict", run.path, new).out.split()[1:]]
    assert labels == list("00001111" * 6)

    table = pd.read_csv(tmp_path / "steps.csv")
    table.assign(state=1 - table["state"]).to_csv(tmp_path / "steps.csv", index=False)
    with pytest.raises(UserError, match="Cannot resume"):
        kc.train(out=run.path, resume=True, epochs=3)


@pytest.mark.exports
@pytest.mark.long
def test_each_export_states_the_units(run_on_steps, cli, tmp_path):
    for name in ("m.onnx", "m.tflite"):
        cli("export", run_on_steps.path, "--to", tmp_path / name)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    for text in (
        (run_on_steps.path / "saved_model/1/assets.extra/input_contract.json").read_bytes(),
        session.get_modelmeta().custom_metadata_map["input_contract"],
        zipfile.Path(tmp_path / "m.tflite", "input_contract.json").read_bytes(),
    ):
        contract = json.loads(text)
        assert (contract["sampling_rate"], contract["channel_names"]) == (32, ["x", "y"])
