"""Runs on texts and on DNA, through each command."""

import csv
import io
import json
import re

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from stand_ins import runs_without_saved_model

import keras_capsnet as kc
from keras_capsnet.errors import UserError

RNG = np.random.default_rng(0)
WORDS = [f"word{i}" for i in range(30)]
CUES = {"good": "Splendid", "bad": "<b>"}
NEW = ["word1 word2 splendid word3", "word4 <b> UNSEEN 新 word5"]


def sentences(count):
    labels = np.resize(list(CUES), count)
    texts = [" ".join(RNG.permutation([*RNG.choice(WORDS, 6), CUES[x]])) for x in labels]
    return pd.DataFrame({"review": texts, "label": labels})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("text")
    sentences(200).to_csv(root / "reviews.csv", index=False)
    flags = {"conv_filters": 8, "epochs": 1, "epoch_steps": 100, "learning_rate": 0.02}
    return kc.train(root / "reviews.csv", out=root / "run", **flags)


def rows_of(output):
    return list(csv.DictReader(io.StringIO(output.out)))


def test_it_learns_and_its_page_keeps_text_as_text(run):
    assert run.metrics["test_accuracy"] == run.metrics["test"]["mcc"] == 1
    page = run.report_file.read_text("utf-8")
    assert ">Splendid</span>" in page and ">&lt;</span>" in page and "<b>" not in page


def test_predict_and_the_saved_model_agree_on_raw_strings(cli, run, tmp_path):
    (tmp_path / "new.txt").write_text("\n\n".join(NEW), "utf-8")
    pd.DataFrame({"id": [7, 8], "review": NEW}).to_csv(tmp_path / "new.csv", index=False)
    pd.DataFrame({"review": NEW}).to_csv(tmp_path / "lone.csv", index=False)
    signatures = tf.saved_model.load(str(run.saved_models / "1")).signatures
    served = signatures["serving_default"](text=tf.constant(NEW))
    assert served["label"].numpy().tolist() == [b"good", b"bad"]
    for name in ("new.txt", "new.csv", "lone.csv"):
        rows = rows_of(cli("predict", run.path, tmp_path / name))
        scores = [float(row["score"]) for row in rows]
        np.testing.assert_allclose(scores, np.max(served["scores"], axis=1), atol=1e-4)


def test_explain_marks_the_cue(cli, run, tmp_path):
    (tmp_path / "new.txt").write_text(NEW[0])
    (row,) = rows_of(cli("explain", run.path, tmp_path / "new.txt", "--to", tmp_path / "maps"))
    assert '1.00">splendid</span>' in next((tmp_path / "maps").glob("*.html")).read_text("utf-8")
    assert row["label"] == "good"


def test_evaluate_leaves_out_what_was_trained_on(cli, run, tmp_path):
    assert cli("evaluate", run.path, "--json").json() == run.metrics["test"]
    old = pd.read_csv(run.recipe.data.dataset)[:50]
    pd.concat([old.assign(review=old.review.str.upper()), sentences(20)], ignore_index=True).to_csv(
        tmp_path / "t.csv"
    )
    found = cli("evaluate", run.path, "--dataset", tmp_path / "t.csv", "--json").json()
    assert found["accuracy"] == 1 and 20 <= found["samples"] < 45
    assert found["left_out"] == {"trained_on": 70 - found["samples"]}


def test_a_text_that_is_cut_or_foreign_is_named(cli, run, tmp_path):
    (tmp_path / "new.txt").write_text(f"{'word1 ' * 99}\nganz andere Wörter", "utf-8")
    messages = cli("predict", run.path, tmp_path / "new.txt").err
    assert re.search(r"only the first .*new.txt:1\.\n.*knows few .*new.txt:2", messages)


def test_python_takes_strings(run):
    assert kc.predict(run, NEW)["label"].tolist() == ["good", "bad"]
    with pytest.raises(UserError, match="No such file"):
        kc.predict(run, ["mistyped.txt"])


def test_the_page_shows_the_mistakes(cli, run, tmp_path):
    sentences(20).assign(label="good").to_csv(tmp_path / "t.csv", index=False)
    cli("report", run.path, "--dataset", tmp_path / "t.csv", "--to", tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text("utf-8").count('data-kind="good → bad"') == 10


def test_what_suits_only_images_is_refused(run, tmp_path):
    with pytest.raises(UserError, match="A text does not take `flip`"):
        kc.train(run.recipe.data.dataset, out=tmp_path, flip=True)


@pytest.mark.long
def test_other_formats_take_the_token_numbers(run, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")

    (tmp_path / "new.txt").write_text("\n".join(NEW), "utf-8")
    x = kc.load_images(run.model, tmp_path / "new.txt")
    session = onnxruntime.InferenceSession(kc.export_onnx(run.model, tmp_path / "m.onnx"))
    np.testing.assert_allclose(session.run(None, {"images": x})[0], run.model(x), atol=1e-4)
    assert kc.export_litert(run.model, tmp_path / "m.tflite").exists()


@pytest.mark.long
def test_dna_has_folds_resumes_and_is_compared(cli, tmp_path):
    (data := tmp_path / "data").mkdir()
    for name, motif in (("tata", "TATAATGC"), ("other", "")):
        parts = (
            ["".join(RNG.choice(list("CG"), RNG.integers(10, 30))) for _ in "ab"] for _ in range(40)
        )
        (data / f"{name}.fa").write_text("".join(f">x\n{motif.join(x)}\n" for x in parts))
    flags = {"conv_filters": 8, "epochs": 1, "epoch_steps": 40}
    run = kc.train(data, out=tmp_path / "run", folds=2, **flags)
    assert run.metrics["test"]["mcc"] > 0.9 and run.report_file.exists()
    assert kc.train(out=run.path, resume=True, epochs=2, no_report=True).metrics["epochs"] == 2
    rows = rows_of(cli("predict", run.path, data / "tata.fa"))
    assert [row["label"] for row in rows] == ["tata"] * 40
    with runs_without_saved_model():
        found = kc.compare(data, out=tmp_path / "compared", seeds=1, **flags)
    assert [each["name"] for each in found["models"]] == ["capsules", "plain-cnn", "one-iteration"]


@pytest.mark.slow
@pytest.mark.exports
def test_a_pretrained_encoder_gets_its_own_tokens_in_training_and_in_a_server(cli, tmp_path):
    keras_hub = pytest.importorskip("keras_hub", reason='needs pip install ".[hub]"')
    source = "hf://sentence-transformers/all-MiniLM-L6-v2"
    sentences(60).to_csv(tmp_path / "t.csv", index=False)
    flags = {"fine_tune": True, "fine_tune_epochs": 1, "epochs": 1, "epoch_steps": 3}
    run = kc.train(tmp_path / "t.csv", out=tmp_path / "run", backbone=source, **flags)

    texts = ["Unaffable, isn't it?", "3.14 新しい"]
    (tmp_path / "new.txt").write_text("\n".join(texts), "utf-8")
    x = kc.load_images(run.model, tmp_path / "new.txt")
    theirs = keras_hub.tokenizers.Tokenizer.from_preset(source)(texts)
    assert [np.trim_zeros(row)[1:-1].tolist() for row in x] == [list(map(int, t)) for t in theirs]
    serve = tf.saved_model.load(str(run.saved_models / "1")).signatures["serving_default"]
    np.testing.assert_allclose(serve(text=tf.constant(texts))["scores"], run.model(x), atol=1e-4)
    assert json.loads(run.config_file.read_text("utf-8"))["settings"]["preset"] == "encoder"
