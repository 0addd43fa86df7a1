"""Run folders of every released format still open. They were trained on `small_digits`."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from run_files import checkpoints, read_json, rewind

import keras_capsnet as kc
from keras_capsnet.errors import UserError
from keras_capsnet.recipe import PRESETS
from keras_capsnet.version import RUN_FORMAT

FIXTURES = Path(__file__).parents[1] / "fixtures"


def arrays_in(checkpoint):
    with np.load(checkpoint) as archive:
        return dict(archive)


def weights_in(checkpoint):
    return [array for name, array in arrays_in(checkpoint).items() if name.startswith("weights_")]


@pytest.fixture(params=range(1, RUN_FORMAT + 1))
def stored(request, small_digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(small_digits, "digits.npz")
    return kc.open_run(shutil.copytree(FIXTURES / f"run_format_{request.param}", tmp_path / "run"))


def test_model_and_checkpoint_give_the_stored_results(cli, stored):
    found, expected = cli("evaluate", stored.path, "--json").json(), stored.metrics["test"]
    if "auc" in expected:  # Releases add its terms in other orders.
        expected["auc"] = pytest.approx(expected["auc"], abs=1e-15)
    assert {name: found[name] for name in expected} == expected
    weights = stored.model.get_weights()
    (stored.path / "model.keras").unlink()
    for saved, restored in zip(weights, kc.open_run(stored.path).model.get_weights(), strict=True):
        np.testing.assert_array_equal(saved, restored)


@pytest.mark.usefixtures("eagerly")
def test_training_continues(cli, stored):
    before, history = stored.metrics, (stored.path / "history.csv").read_text()
    result = cli("train", "--out", stored.path, "--resume", "--epochs", before["epochs"] + 1)
    assert f"Resuming from step {before['steps']}" in result.err
    assert (stored.path / "history.csv").read_text().startswith(history)
    assert arrays_in(checkpoints(stored.path)[0])["optimizer_0"] == stored.metrics["steps"]


def test_other_arrays_do_not_resume_it(stored):
    x = np.random.default_rng(0).integers(256, size=(40, 28, 28), dtype="uint8")
    y, before = np.arange(40) % stored.model.num_classes, (stored.path / "config.json").read_bytes()
    with pytest.raises(UserError, match="does not hold the samples"):
        kc.train((x, y), out=stored.path, resume=True, epochs=stored.metrics["epochs"] + 1)
    assert (stored.path / "config.json").read_bytes() == before


def test_a_run_from_before_muon_keeps_adam():
    recipe = kc.open_run(FIXTURES / "run_format_1_compact").recipe
    assert (PRESETS["compact"].schedule.optimizer, recipe.schedule.optimizer) == ("muon", "adam")


def test_a_checkpoint_past_the_finished_model_counts(stored):
    arrays = arrays_in(checkpoints(stored.path)[0])
    progress = json.loads(str(arrays["progress"]))
    progress["step"] += 1
    arrays.update(progress=json.dumps(progress), weights_0=arrays["weights_0"] + 1)
    np.savez(stored.path / f"checkpoints/step-{progress['step']:09}.npz", **arrays)
    np.testing.assert_array_equal(stored.model.get_weights()[0], arrays["weights_0"])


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
    config = read_json(stored.path / "config.json")
    (config if key in config else config["settings"])[key] = value
    (stored.path / "config.json").write_text(json.dumps(config))
    for command in (["evaluate", stored.path], ["train", "--resume", "--out", stored.path]):
        assert "made by a newer version" in cli(*command, status=2).err


@pytest.mark.parametrize(
    "name", ["run_format_1_compact", pytest.param("run_format_2", marks=pytest.mark.slow)]
)
@pytest.mark.usefixtures("eagerly")
def test_a_run_resumes_with_its_own_schedule_after_its_preset_is_retuned(
    cli, name, small_digits, tmp_path, monkeypatch
):
    """The fixture's last epoch, trained by the release that wrote it, is the truth."""
    run = kc.open_run(shutil.copytree(FIXTURES / name, tmp_path / "run"))
    expected, rates = weights_in(checkpoints(run.path)[0]), run.history["learning_rate"]
    checkpoints(run.path)[0].unlink()
    (run.path / "metrics.json").unlink()
    retuned = {"decay": "paper", "warm_up": 0.5, "scene": "placed", "warp": 0.4}
    monkeypatch.setitem(PRESETS, "compact", PRESETS["compact"].replace(**retuned))
    cli("train", "--out", run.path, "--resume", "--dataset", small_digits)
    assert run.history["learning_rate"] == pytest.approx(rates, abs=1e-8)
    np.testing.assert_allclose(run.model.get_weights()[-1], expected[-1], atol=2e-4)


def test_a_model_from_a_newer_keras_is_explained(cli, stored):
    text = (stored.path / "config.json").read_text()
    (stored.path / "config.json").write_text(text.replace('"seed": null', '"new_option": null'))
    assert "Install the versions" in cli("train", "--out", stored.path, "--resume", status=2).err


def test_a_cnn_preset_of_an_old_run_becomes_a_baseline(tmp_path):
    folder = shutil.copytree(FIXTURES / "run_format_2", tmp_path / "run")
    config = read_json(folder / "config.json")
    config["settings"]["preset"] = "compact-cnn"
    (folder / "config.json").write_text(json.dumps(config))
    rewind(folder)
    run = kc.open_run(folder)
    assert (run.recipe.model.preset, run.recipe.model.baseline) == ("compact", True)
    assert run.model.num_classes == 2  # It needs no start.npz, as a baseline of today would.


def test_a_cnn_run_of_format_1_has_nulls_for_the_capsules(tmp_path):
    config = json.loads((FIXTURES / "run_format_1_compact" / "config.json").read_bytes())
    unused = ("routings", "reconstruction_weight", "conv_filters", "primary_types")
    config["settings"].update(dict.fromkeys(unused), preset="compact-cnn")
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert (
        kc.open_run(tmp_path).recipe.model.baseline
        and kc.open_run(tmp_path).recipe.schedule.decay == "cosine"
    )
