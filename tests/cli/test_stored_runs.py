"""Run folders of every released format still open. They were trained on `small_digits`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from keras_capsnet.training.run_folder import FORMAT_VERSION, RunFolder

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request, small_digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(small_digits, "digits.npz")
    return RunFolder(shutil.copytree(FIXTURES / f"run_format_{request.param}", tmp_path / "run"))


def test_model_and_checkpoint_give_the_stored_results(cli, stored):
    assert cli("evaluate", stored.path, "--json").json() == stored.read_metrics()["test"]
    weights = stored.read_model().get_weights()
    stored.model_file.unlink()
    for saved, restored in zip(weights, stored.read_model().get_weights(), strict=True):
        np.testing.assert_array_equal(saved, restored)


def test_training_continues(cli, stored):
    before, history = stored.read_metrics(), (stored.path / "history.csv").read_text()
    result = cli("train", "--out", stored.path, "--resume", "--epochs", before["epochs"] + 1)
    assert f"Resuming from step {before['steps']}" in result.err
    assert (stored.path / "history.csv").read_text().startswith(history)
    assert stored.checkpoints.latest().optimizer[0] == stored.read_metrics()["steps"]


def test_a_newer_format_is_refused(cli, stored):
    config = json.loads(stored.config_file.read_text())
    stored.config_file.write_text(json.dumps({**config, "format_version": FORMAT_VERSION + 1}))
    assert "newer keras_capsnet" in cli("evaluate", stored.path, status=2).err


def test_a_model_from_a_newer_keras_is_explained(cli, stored):
    text = stored.config_file.read_text()
    stored.config_file.write_text(text.replace('"seed": null', '"new_option": null'))
    assert "Install the versions" in cli("train", "--out", stored.path, "--resume", status=2).err
