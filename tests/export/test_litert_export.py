"""The LiteRT file, as LiteRT's interpreter runs it."""

import json
import sys
import zipfile
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from serving_samples import BACKBONES, tiny_model

import keras_capsnet as kc
from keras_capsnet.errors import UserError


@pytest.fixture
def interpreter():
    module = pytest.importorskip("ai_edge_litert.interpreter")
    return lambda path: module.Interpreter(str(path))


def test_the_papers_network_runs_at_any_batch_size(interpreter, tmp_path, digits):
    model = kc.CapsNet((28, 28, 1), 10)
    path = kc.export_litert(model, tmp_path / "phone" / "digits.tflite")
    assert list(tmp_path.glob("*/*")) == [path]
    loaded = interpreter(path)
    ops = [op["op_name"] for op in loaded._get_ops_details()]
    assert not [op for op in ops if op.startswith("Flex")]
    assert ops.count("CONV_2D") == 2
    assert "CONCATENATION" not in ops  # A lone image is not sent twice.
    assert path.stat().st_size < 29_000_000  # No transformed kernel, which takes 95 MB.
    for count in (1, 7):
        scores = loaded.get_signature_runner()(images=digits[2][:count])["scores"]
        np.testing.assert_allclose(scores, model(digits[2][:count]), rtol=1e-3)


def test_a_quantized_model_is_small_as_accurate_and_named(interpreter, tmp_path, digits):
    names = [f"数字\n{n}" for n in range(10)]
    model = kc.CapsNet.from_preset("compact", weights="mnist", class_names=names)
    path = kc.export_litert(model, tmp_path / "digits.tflite", quantize=True)
    assert path.stat().st_size < 700_000
    found = interpreter(path).get_signature_runner()(images=digits[2])["scores"].argmax(axis=1)
    assert np.mean(found == model.predict(digits[2], verbose=0).argmax(axis=1)) >= 0.998
    assert json.loads(zipfile.ZipFile(path).read("class_names.json")) == names


def backbone():
    return keras.Sequential([keras.layers.Conv2D(4, 3), keras.layers.BatchNormalization()])


def settings(model):
    return [(layer.compute_dtype, getattr(layer, "algorithm", None)) for layer in model.layers]


MODELS = {
    "backbone": ((12, 12, 1), lambda: tiny_model(backbone=backbone(), value_range=(0, 255))),
    "fast float16": ((12, 12, 1), lambda: tiny_model(dtype="mixed_float16", algorithm="fast")),
    "grouped": ((9, 9, 8), lambda: tiny_model((9, 9, 8), backbone=BACKBONES["grouped"][1]())),
    "any length": ((31, 2), lambda: tiny_model((None, 2), share_weights=True)),
}


@pytest.mark.parametrize("kind", MODELS)
def test_other_models_convert_and_are_left_unchanged(interpreter, tmp_path, rng, kind):
    shape, build = MODELS[kind]
    model, inputs = build(), rng.random((2, *shape), "float32")
    before = settings(model)
    run = interpreter(kc.export_litert(model, tmp_path / "model.tflite")).get_signature_runner()
    np.testing.assert_allclose(run(images=inputs)["scores"], model(inputs), atol=1e-3)
    assert settings(model) == before


def test_ops_that_litert_lacks_are_named(interpreter, tmp_path):
    model = tiny_model(backbone=keras.layers.Lambda(keras.ops.arctanh))
    with pytest.raises(UserError, match="no built-in ops .* Atanh"):
        kc.export_litert(model, tmp_path / "model.tflite")
    assert not list(tmp_path.iterdir())


def test_a_conversion_that_disagrees_with_predict_is_not_written(
    interpreter, tmp_path, monkeypatch
):
    another_model = kc.export_litert(tiny_model(), tmp_path / "another.tflite")
    with zipfile.ZipFile(another_model) as metadata:
        content = another_model.read_bytes()[: metadata.infolist()[0].header_offset]
    another_model.unlink()
    converter = mock.Mock(convert=lambda: content)
    monkeypatch.setattr(tf.lite.TFLiteConverter, "from_saved_model", lambda _: converter)
    with pytest.raises(UserError, match="differ from those of `predict`"):
        kc.export_litert(tiny_model(), tmp_path / "model.tflite")
    assert not list(tmp_path.iterdir())


def test_a_missing_interpreter_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    with pytest.raises(UserError, match="litert extra"):
        kc.export_litert(tiny_model(), tmp_path / "model.tflite")


def test_a_folder_is_not_taken_for_the_file(tmp_path):
    with pytest.raises(UserError, match="is a folder"):
        kc.export_litert(tiny_model(), tmp_path)
