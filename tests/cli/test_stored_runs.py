"""Run folders of every released format still open. They were trained on `small_digits`."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_capsnet as kc
from keras_capsnet.errors import UserError
from keras_capsnet.recipe import PRESETS
from keras_capsnet.trainer.runs.folder import Run
from keras_capsnet.version import RUN_FORMAT

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(params=range(1, RUN_FORMAT + 1))
def stored(request, small_digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(small_digits, "digits.npz")
    return Run(shutil.copytree(FIXTURES / f"run_format_{request.param}", tmp_path / "run"))


def test_model_and_checkpoint_give_the_stored_results(cli, stored):
    assert cli("evaluate", stored.path, "--json").json().items() >= stored.metrics["test"].items()
    weights = stored.model.get_weights()
    stored.model_file.unlink()
    for saved, restored in zip(weights, Run(stored.path).model.get_weights(), strict=True):
        np.testing.assert_array_equal(saved, restored)


def test_training_continues(cli, stored):
    before, history = stored.metrics, (stored.path / "history.csv").read_text()
    result = cli("train", "--out", stored.path, "--resume", "--epochs", before["epochs"] + 1)
    assert f"Resuming from step {before['steps']}" in result.err
    assert (stored.path / "history.csv").read_text().startswith(history)
    assert stored.checkpoints.latest().optimizer[0] == stored.metrics["steps"]


def test_other_arrays_do_not_resume_it(stored):
    x = np.random.default_rng(0).integers(256, size=(40, 28, 28), dtype="uint8")
    y, before = np.arange(40) % stored.model.num_classes, stored.config_file.read_bytes()
    with pytest.raises(UserError, match="does not hold the samples"):
        kc.train((x, y), out=stored.path, resume=True, epochs=stored.metrics["epochs"] + 1)
    assert stored.config_file.read_bytes() == before


def test_a_run_from_before_muon_keeps_adam():
    recipe = Run(FIXTURES / "run_format_1_compact").recipe
    assert (PRESETS["compact"].schedule.optimizer, recipe.schedule.optimizer) == ("muon", "adam")


def test_a_checkpoint_past_the_finished_model_counts(stored):
    checkpoint, model = stored.checkpoints.latest(), stored.model
    checkpoint.progress.step += 1
    model.compile()
    model.set_weights([weight + 1 for weight in checkpoint.weights])
    stored.checkpoints.save(model, checkpoint.progress)
    np.testing.assert_array_equal(
        Run(stored.path).model.get_weights()[0], checkpoint.weights[0] + 1
    )


def test_the_order_that_checkpoints_rely_on():
    """A checkpoint with a decoder is too large to keep, so this stands in for one."""
    model = kc.CapsNet((17, 17, 1), 2, conv_filters=3, primary_types=1, dtype="mixed_float16")
    model.compile()
    model.optimizer.build(model.trainable_variables)
    shapes = [(9, 9, 1, 3), (3,), (9, 9, 3, 8), (8,), (2, 1, 16, 8)]
    shapes += [(32, 512), (512,), (512, 1024), (1024,), (1024, 289), (289,)]
    assert [tuple(weight.shape) for weight in model.weights] == shapes
    assert isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer)
    scalars = ["iteration", "learning_rate", "step_counter", "dynamic_scale", "iteration"]
    variables = model.optimizer.variables
    assert [variable.name for variable in variables[:5]] == scalars
    assert [tuple(variable.shape) for variable in variables[5:]] == [
        s for s in shapes for _ in "mv"
    ]


@pytest.mark.parametrize(
    ("key", "value"), [("format_version", RUN_FORMAT + 1), ("preset", "next"), ("mixup", 0.2)]
)
def test_a_run_from_a_newer_version_is_refused(cli, stored, key, value):
    config = json.loads(stored.config_file.read_text())
    (config if key in config else config["settings"])[key] = value
    stored.config_file.write_text(json.dumps(config))
    for command in (["evaluate", stored.path], ["train", "--resume", "--out", stored.path]):
        assert "made by a newer version" in cli(*command, status=2).err


@pytest.mark.parametrize(
    "name", ["run_format_1_compact", pytest.param("run_format_2", marks=pytest.mark.slow)]
)
def test_a_run_resumes_with_its_own_schedule_after_its_preset_is_retuned(
    cli, name, small_digits, tmp_path, monkeypatch
):
    """The fixture's last epoch, trained by the release that wrote it, is the truth."""
    run = Run(shutil.copytree(FIXTURES / name, tmp_path / "run"))
    expected, rates = run.checkpoints.latest().weights, run.history["learning_rate"]
    run.checkpoints.paths()[0].unlink()
    run.metrics_file.unlink()
    retuned = {"decay": "paper", "warm_up": 0.5, "scene": "placed", "warp": 0.4}
    monkeypatch.setitem(PRESETS, "compact", PRESETS["compact"].replace(**retuned))
    cli("train", "--out", run.path, "--resume", "--dataset", small_digits)
    assert run.history["learning_rate"] == pytest.approx(rates, abs=1e-8)
    np.testing.assert_allclose(run.model.get_weights()[-1], expected[-1], atol=2e-4)


def test_a_model_from_a_newer_keras_is_explained(cli, stored):
    text = stored.config_file.read_text()
    stored.config_file.write_text(text.replace('"seed": null', '"new_option": null'))
    assert "Install the versions" in cli("train", "--out", stored.path, "--resume", status=2).err


def test_a_cnn_preset_of_an_old_run_becomes_a_baseline(tmp_path):
    config = json.loads((FIXTURES / "run_format_2" / "config.json").read_bytes())
    config["settings"]["preset"] = "compact-cnn"
    (tmp_path / "config.json").write_text(json.dumps(config))
    chosen = Run(tmp_path).recipe.model
    assert (chosen.preset, chosen.baseline, Run(tmp_path).config.keeps_start) == (
        "compact",
        True,
        False,
    )


def test_a_cnn_run_of_format_1_has_nulls_for_the_capsules(tmp_path):
    config = json.loads((FIXTURES / "run_format_1_compact" / "config.json").read_bytes())
    unused = ("routings", "reconstruction_weight", "conv_filters", "primary_types")
    config["settings"].update(dict.fromkeys(unused), preset="compact-cnn")
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert Run(tmp_path).recipe.model.baseline and Run(tmp_path).recipe.schedule.decay == "cosine"
