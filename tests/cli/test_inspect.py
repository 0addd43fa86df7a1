"""`inspect`, and the warnings that `train` and `predict` share with it."""

import numpy as np
import pytest
from PIL import Image

import keras_capsnet as kc


@pytest.mark.usefixtures("eagerly")
def test_inspect_shows_what_train_then_reads(cli, tiny, write_digit_folders, tmp_path):
    data = write_digit_folders(tmp_path / "data", {0: "a", 1: "b"})
    Image.new("L", (28, 28)).save(data / "a/black.png")
    rows = [f"{p.relative_to(data)},{p.parent.name},{p.stem}" for p in data.glob("*/*")]
    (data / "t.csv").write_text("\n".join(["scan,kind,age", *rows]))
    assert "--label-column" in cli("inspect", data / "t.csv", status=2).err

    flags = (data / "t.csv", "--label-column", "kind")
    found = cli("inspect", *flags, "--json", "--sheet", tmp_path / "sheet.png").json()
    assert found["classes"] == ["a", "b"]
    assert found["splits"] == {"train": 59, "validation": 6, "test": 16}
    assert np.ptp(Image.open(tmp_path / "sheet.png")) == 255
    (warning,) = found["warnings"]
    assert "1 of 81 images" in warning and "a/black.png" in warning
    assert "Ignored: t.csv" in cli("inspect", data).out

    run = tmp_path / "run"
    quick = [*tiny, "--preset", "mnist", "--no-decoder", "--epochs", 1]
    result = cli("train", "--dataset", *flags, *quick, "--out", run)
    assert warning in result.err
    assert "59 train, 6 validation, 16 test" in result.err
    assert (
        cli("evaluate", run, "--json").json()["accuracy"]
        == kc.open_run(run).metrics["test_accuracy"]
    )
    assert "nearly black or white: " in cli("predict", run, data / "a").err
