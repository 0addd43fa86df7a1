"""Runs of format 3 open, give their results again and resume, whatever their data's layout."""

import json

import numpy as np
import old_runs
import pytest

import keras_capsnet as kc
from keras_capsnet.trainer.cli.main import main

pytestmark = pytest.mark.usefixtures("exports_on_request")


@pytest.fixture(params=old_runs.RUNS)
def run(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return kc.open_run(old_runs.unpack(request.param))


def assert_holds(found, stored):
    """Newer results may have more entries, and another processor rounds otherwise.

    Intervals are made anew, since those of format 3 were too narrow for a few groups.
    """
    if isinstance(stored, dict):
        for key, value in stored.items():
            if key.endswith("_interval") and value:
                low, high = found[key]
                assert low <= found[key.removesuffix("_interval")] <= high
            else:
                assert_holds(found[key], value)
    elif isinstance(stored, list):
        for pair in zip(found, stored, strict=True):
            assert_holds(*pair)
    else:
        assert found == (pytest.approx(stored, abs=2e-3) if isinstance(stored, float) else stored)


def evaluated(run, capsys):
    capsys.readouterr()
    assert main(["evaluate", str(run.path), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_it_opens_and_gives_its_stored_results(run, capsys):
    stored = run.metrics["test"]
    assert run.model.class_names == [each["name"] for each in stored["classes"]]
    assert len(run.history["loss"]) == run.recipe.schedule.epochs == 2
    assert_holds(evaluated(run, capsys), stored)


@pytest.mark.long
def test_without_its_last_checkpoint_it_trains_to_the_same_weights(run):
    weights, losses, results = run.model.get_weights(), run.history["loss"], run.metrics["test"]
    max((run.path / "checkpoints").glob("*.npz")).unlink()
    (run.path / "metrics.json").unlink()
    (run.path / "model.keras").unlink()
    resumed = kc.train(out=run.path, resume=True)
    assert resumed.history["loss"] == pytest.approx(losses, rel=2e-3)
    for found, stored in zip(resumed.model.get_weights(), weights, strict=True):
        np.testing.assert_allclose(found, stored, rtol=2e-3, atol=3e-4)
    for fact in ("samples", "groups", "left_out"):
        assert resumed.metrics["test"][fact] == results[fact]


@pytest.mark.long
def test_it_trains_on_and_is_tested_on_the_same_samples(run, capsys):
    before, losses = run.metrics, run.history["loss"]
    resumed = kc.train(out=run.path, resume=True, epochs=3)
    assert resumed.history["loss"][:-1] == losses
    assert resumed.metrics["steps"] == before["steps"] + 3
    for fact in ("samples", "groups", "left_out"):
        assert resumed.metrics["test"][fact] == before["test"][fact]
    assert_holds(evaluated(resumed, capsys), resumed.metrics["test"])


def test_a_new_run_reads_the_columns_of_the_old_model_that_it_starts_from(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old = old_runs.unpack("windows")
    for number in range(8):
        folder = tmp_path / "new" / "ab"[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        values = np.random.default_rng(number).normal(size=100)
        (folder / f"{number}.csv").write_text("x,gain\n" + "".join(f"{x},2\n" for x in values))
    new = kc.train("new", init_from=old, window=20, out="tuned", **old_runs.STEPS)
    assert new.model.contract.channel_names == ("x", "gain")
