"""`evaluate`, `predict` and `export`."""

import csv
import json
import shutil
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from stand_ins import replaced

import keras_capsnet as kc
from keras_capsnet.errors import NotExportable
from keras_capsnet.tasks import OneLabel, SeveralLabels
from keras_capsnet.trainer.cli.tables import describe
from keras_capsnet.trainer.metrics.classification import label_metrics
from keras_capsnet.utils.text import as_text


def predictions(result):
    return list(csv.DictReader(result.out.splitlines()))


def write_new_fours(digits, folder):
    folder.mkdir(parents=True)
    for number, image in enumerate(digits[2][digits[3] == 4][:40, ..., 0]):
        Image.fromarray(np.uint8(np.rint(255 * image))).save(folder / f"{number}.png")
    return folder


def test_assess_by_hand():
    scores = np.eye(3)[[0, 0, 1, 1, 0]]
    report = label_metrics(
        OneLabel(), scores, np.array([0, 0, 0, 1, 2]), ["a", "b", "c"], np.arange(5)
    )
    assert report["accuracy"] == 3 / 5
    assert report["confusion_matrix"] == [[2, 1, 0], [0, 1, 0], [1, 0, 0]]
    assert [c["precision"] for c in report["classes"]] == [2 / 3, 1 / 2, None]
    assert [c["recall"] for c in report["classes"]] == [2 / 3, 1, 0]
    assert "b          0.500   1.000  0.667        1" in describe(report)


def test_assess_several_labels_by_hand():
    scores, labels = (
        np.array([[0.9, 0.6], [0.2, 0.7], [0.1, 0.1]]),
        np.array([[1, 0], [1, 1], [0, 0]]),
    )
    report = label_metrics(SeveralLabels(), scores, labels, ["a", "b"], np.arange(3))
    assert report["accuracy"] == 1 / 3
    assert report["confusion_matrix"] == [[[1, 0], [1, 1]], [[1, 1], [0, 1]]]


def test_many_classes_show_the_commonest_mistakes():
    names = list(map(str, range(40)))
    report = label_metrics(OneLabel(), np.eye(40)[[7, 7]], np.array([3, 3]), names, np.arange(2))
    assert describe(report).splitlines()[-1].split() == ["3", "7", "2"]


def test_evaluate_keeps_to_the_held_out_samples(cli, trained, tmp_path):
    stored = json.loads((trained.run / "metrics.json").read_text())["test"]
    assert stored["samples"] == 24
    assert cli("evaluate", trained.run, "--json").json() == stored
    for data in (trained.data, shutil.copytree(trained.data, tmp_path / "moved")):
        assert cli("evaluate", trained.run, "--dataset", data, "--json").json() == stored


def test_evaluate_matches_other_data_by_class_name(cli, trained, digits, tmp_path):
    write_new_fours(digits, tmp_path / "四")
    report = cli("evaluate", trained.run / "model.keras", "--dataset", tmp_path, "--json").json()
    assert [c["support"] for c in report["classes"]] == [0, 0, 40]
    assert report["accuracy"] >= 0.9
    (tmp_path / "四").rename(tmp_path / "five")
    assert "not know: 'five'" in cli("evaluate", trained.run, "--dataset", tmp_path, status=2).err


def test_an_ensemble_adds_lengths(cli, trained, digits, tmp_path):
    first = keras.saving.load_model(trained.run / "model.keras")
    second = keras.saving.load_model(trained.run / "model.keras")
    kernel = second.get_layer("class_capsules").kernel
    kernel.assign(np.roll(kernel.numpy(), 1, axis=0))
    second.save(tmp_path / "second.keras")
    data = write_new_fours(digits, tmp_path / "data/四")
    x = np.stack([np.asarray(Image.open(path)) for path in data.iterdir()])[..., None] / 255
    votes = (first.predict(x, verbose=0) + second.predict(x, verbose=0)).argmax(axis=1)
    result = cli(
        "evaluate", trained.run, tmp_path / "second.keras", "--dataset", data.parent, "--json"
    )
    assert result.json()["confusion_matrix"][2] == np.bincount(votes, minlength=3).tolist()


def test_predict_agrees_with_the_model_and_the_export(cli, trained, tmp_path):
    clean = trained.data / "one, 1" / "00.png"
    Image.open(clean).resize((90, 70)).convert("RGBA").save(tmp_path / "large.PNG")
    rows = predictions(cli("predict", trained.run, clean, tmp_path))
    assert [(row["file"], row["label"]) for row in rows] == [
        (str(clean), "one, 1"),
        (str(tmp_path / "large.PNG"), "one, 1"),
    ]
    model = keras.saving.load_model(trained.run / "model.keras")
    lengths = model.predict(np.asarray(Image.open(clean))[None, ..., None] / 255, verbose=0)
    assert float(rows[0]["score"]) == pytest.approx(lengths.max(), abs=1e-4)

    served = tf.saved_model.load(str(trained.run / "saved_model/1"))
    answer = served.signatures["encoded"](tf.constant([(tmp_path / "large.PNG").read_bytes()]))
    assert float(rows[1]["score"]) == pytest.approx(np.max(answer["scores"]), abs=1e-4)


def test_predict_answers_for_good_files_and_names_bad_ones(cli, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(trained.data / "=zero/00.png", "=1+1.png")
    (tmp_path / "bad.jpg").write_text("no picture")
    result = cli("predict", trained.run, ".", status=2)
    assert [(r["file"], r["label"]) for r in predictions(result)] == [("'=1+1.png", "'=zero")]
    assert "bad.jpg: damaged" in result.err


def test_formulas_become_text():
    risky = ["=A1", "+1", "-1+1", "@SUM(A1)", "\t=1", " =1"]
    assert [as_text(cell) for cell in risky] == ["'" + cell for cell in risky]
    assert [as_text(cell) for cell in ("-1", "a=b")] == ["-1", "a=b"]


def test_export(cli, trained, tmp_path):
    for version, algorithm in (("1", "direct"), ("2", "fast")):
        result = cli("export", trained.run, "--to", tmp_path, "--algorithm", algorithm)
        assert result.out == f"{tmp_path / version}\n"
    direct, fast = ((tmp_path / version / "saved_model.pb").read_bytes() for version in "12")
    assert direct.count(b"Conv2D") > fast.count(b"Conv2D")


def test_export_for_litert(cli, trained, tmp_path):
    pytest.importorskip("ai_edge_litert")
    result = cli("export", trained.run, "--to", tmp_path, "--format", "litert")
    assert result.out == f"{tmp_path / 'model.tflite'}\n"
    assert (tmp_path / "model.tflite").read_bytes()[4:8] == b"TFL3"


def test_export_for_onnx_and_quantized(cli, trained, tmp_path):
    pytest.importorskip("tf2onnx")
    result = cli("export", trained.run, "--to", tmp_path / "digits.onnx")
    assert (result.out, result.err) == (f"{tmp_path / 'digits.onnx'}\n", "")
    cli("export", trained.run, "--to", tmp_path, "--quantize")
    sizes = [(tmp_path / name).stat().st_size for name in ("model.tflite", "digits.onnx")]
    assert sizes[0] < sizes[1] / 1.5
    refused = cli("export", trained.run, "--to", tmp_path, "--format=onnx", "--quantize", status=2)
    assert "litert" in refused.err


def test_export_of_a_users_own_model(cli, tmp_path):
    keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)]).save(own := tmp_path / "own.keras")
    assert cli("export", own, "--to", tmp_path).out == f"{tmp_path / '1'}\n"
    mixed = cli("export", own, "--to", tmp_path / "m.tflite", "--format", "onnx", status=2)
    assert "names a file for litert" in mixed.err


@pytest.mark.parametrize("error", [NotExportable, RuntimeError])
@pytest.mark.usefixtures("eagerly")
def test_a_run_that_cannot_be_exported_keeps_its_figures(cli, tiny, small_digits, tmp_path, error):
    refusal = mock.Mock(side_effect=error("It uses PyFunc."))
    flags = ["--dataset", small_digits, "--out", tmp_path / "run", "--epochs", 1, "--routings", 1]
    with replaced(kc.export_saved_model, refusal):
        result = cli(
            "train", *tiny, "--preset", "mnist", "--epoch-steps", 1, "--no-decoder", *flags
        )
    assert "no SavedModel. It uses PyFunc." in result.err
    assert "Test accuracy" in result.out


def test_what_is_no_run(cli, trained, tmp_path):
    assert "no config.json" in cli("evaluate", tmp_path, status=2).err
    (tmp_path / "cut.keras").write_bytes((trained.run / "model.keras").read_bytes()[:1000])
    assert "damaged" in cli("export", tmp_path / "cut.keras", "--to", tmp_path, status=2).err
    (tmp_path / "config.json").write_text('{"format_version": 99}')
    assert "Upgrade" in cli("evaluate", tmp_path, status=2).err


def test_a_model_that_was_saved_as_a_folder(cli, trained, tmp_path):
    keras.saving.load_model(trained.run / "model.keras").save(tmp_path / "model", zipped=False)
    file = trained.data / "四/00.png"
    assert cli("predict", tmp_path / "model", file).out == cli("predict", trained.run, file).out
