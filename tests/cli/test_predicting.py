"""One answer by every way: the command, `kc.predict`, the server, the exports and the Hub."""

import io
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import keras_capsnet as kc
from keras_capsnet.errors import UserError


def printed(cli, *arguments):
    out = cli("predict", *arguments).out
    return pd.read_csv(io.StringIO(out), dtype={"label": str}, keep_default_na=False)


def test_python_returns_what_the_command_prints(cli, trained):
    folder = trained.data / "四"
    expected = printed(cli, trained.run, folder, "--all-scores")
    for run in (trained.run, str(trained.run), kc.open_run(trained.run)):
        found = kc.predict(run, folder, all_scores=True)
        assert found.to_numpy().tolist() == expected.to_numpy().tolist()
    assert found["score"].dtype == float and set(found["label"]) == {"四"}


def test_an_array_is_prepared_as_its_files_are(trained, tmp_path):
    files = sorted((trained.data / "四").glob("0[0-2].png"))
    large = [Image.open(file).resize((50, 50)).convert("RGB") for file in files]
    for file, image in zip(files, large, strict=True):
        image.save(tmp_path / file.name)
    model = kc.open_run(trained.run).model
    expected = kc.predict(model, tmp_path)["score"]
    for x in (np.array(large), np.array(large) / 255):
        np.testing.assert_allclose(kc.predict(model, x)["score"], expected, atol=1e-3)
    dark = np.array(large) // 128
    alone, beside = (kc.predict(model, x)["score"][0] for x in (dark, [dark[0], large[0]]))
    assert alone == beside
    for shape in ((28, 28, 1), (40, 40, 3), (64, 64)):
        with pytest.raises(UserError, match="first axis of samples"):
            kc.predict(model, np.zeros(shape))
    assert kc.predict(model, tmp_path.glob("*.png"), bit_depth=12).shape == (3, 3)


@pytest.mark.parametrize(
    "name", ["model.onnx", pytest.param("model.tflite", marks=pytest.mark.long)]
)
def test_an_export_is_evaluated_and_predicts_by_its_own_contract(cli, trained, tmp_path, name):
    pytest.importorskip("onnxruntime" if name.endswith("onnx") else "ai_edge_litert")
    run = shutil.copytree(trained.run, tmp_path / "run")
    cli("export", run, "--to", run / name)
    found = cli("evaluate", run / name, "--json").json()
    assert found["confusion_matrix"] == kc.open_run(run).metrics["test"]["confusion_matrix"]
    alone = shutil.move(run / name, tmp_path)
    ours, theirs = (printed(cli, each, trained.data, "--all-scores") for each in (run, alone))
    np.testing.assert_allclose(theirs.filter(like="score"), ours.filter(like="score"), atol=1e-3)
    assert "Give --dataset" in cli("evaluate", alone, status=2).err
    assert "only evaluate and predict" in cli("report", alone, status=2).err
    cli("export", "compact:mnist", "--to", run / name)
    assert "not an export of its run's model" in cli("evaluate", run / name, status=2).err
    (tmp_path / name).write_bytes(b"cut short")
    assert "damaged" in cli("predict", alone, trained.data, status=2).err


@pytest.mark.long
def test_int8_has_whole_numbers_alone_and_keeps_its_accuracy(cli, tmp_path):
    interpreter = pytest.importorskip("ai_edge_litert.interpreter")

    file = tmp_path / "digits.tflite"
    cli("export", "compact:mnist", "--to", file, "--int8")
    tensors = interpreter.Interpreter(str(file)).get_tensor_details()
    assert {np.dtype(each["dtype"]).kind for each in tensors} == {"i"}
    exact, rounded = (
        cli("evaluate", each, "--dataset", "mnist-sample", "--json").json()["accuracy"]
        for each in ("compact:mnist", file)
    )
    assert rounded >= exact - 0.003


def test_the_card_has_the_figures_and_no_path_and_an_edited_one_stays(trained, tmp_path):
    run = kc.open_run(shutil.copytree(trained.run, tmp_path / "run"))
    card = run.card_file.read_text("utf-8")
    (result,) = pytest.importorskip("yaml").safe_load(card.split("---\n")[1])["model-index"][0][
        "results"
    ]
    assert {"type": "accuracy", "value": run.metrics["test_accuracy"]} in result["metrics"]
    assert "| shape | (28, 28, 1) |" in card and str(trained.data.parent) not in card

    run.card_file.write_text(f"Mine.\n{card}", "utf-8")
    kc.train(out=run.path, resume=True, epochs=7)
    assert run.card_file.read_text("utf-8") == f"Mine.\n{card}"


@pytest.fixture
def hub(trained, tmp_path, monkeypatch):
    """A copy of a run, in the Hub's own cache. Nothing is fetched."""
    constants = pytest.importorskip("huggingface_hub.constants")

    repository = tmp_path / "hub" / "models--ada--digits"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text("a" * 40)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", tmp_path / "assets")
    return shutil.copytree(trained.run, repository / "snapshots" / ("a" * 40))


def test_a_run_on_the_hub_works_as_its_folder_does_and_runs_no_code(cli, trained, hub, tmp_path):
    (hub / "net.py").write_text("raise SystemExit('The run has run its code.')")
    config = hub / "config.json"
    config.write_text(config.read_text().replace('"model": ""', f'"model": "{hub}/net.py:build"'))
    name = "hf://ada/digits"
    assert printed(cli, name, trained.data).equals(printed(cli, trained.run, trained.data))
    run = kc.open_run(name)
    assert cli("evaluate", name, "--json").json() == run.metrics["test"]
    assert run.name == "digits" and run.saved_model is None and not (run.path / "net.py").exists()
    assert "Cannot download hf://ada/other" in cli("evaluate", "hf://ada/other", status=2).err


@pytest.mark.long
def test_a_run_on_the_hub_is_a_start_whose_samples_are_not_tested(trained, hub, tmp_path):
    flags = {"init_from": "hf://ada/digits", "epochs": 1, "no_report": True, "split_seed": 1}
    run = kc.train(trained.data, out=tmp_path / "next", **flags)
    assert run.metrics["test"]["overlap_with_training"] == "none"
    first, second = (pd.read_csv(x / "samples.csv") for x in (trained.run, run.path))
    assert not any((first["split"] == "train") & (second["split"] == "test"))
