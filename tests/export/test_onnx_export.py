"""The ONNX file, as ONNX Runtime runs it."""

import json
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from serving_samples import BACKBONES, tiny_model

import keras_capsnet as kc
from keras_capsnet.errors import UserError

onnxruntime = pytest.importorskip("onnxruntime")


def scores(path, images):
    return onnxruntime.InferenceSession(path).run(["scores"], {"images": images})[0]


@pytest.mark.slow
def test_the_papers_network_is_small_and_runs_at_any_batch_size(tmp_path, digits):
    names = [f"数字\n{n}" for n in range(10)]
    model = kc.CapsNet((28, 28, 1), 10, class_names=names, algorithm="fast")
    path = kc.export_onnx(model, tmp_path / "digits.onnx")
    assert path.stat().st_size < 29_000_000
    expected = model.predict(digits[2][:128], 128, verbose=0)
    for count in (1, 7, 128):
        np.testing.assert_allclose(scores(path, digits[2][:count]), expected[:count], rtol=1e-3)
    stored = onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map
    assert json.loads(stored["class_names"]) == names
    assert json.loads(stored["value_range"]) == [0, 1]


@pytest.mark.parametrize("kind", BACKBONES)
def test_backbones_convert(tmp_path, rng, kind):
    shape, backbone = BACKBONES[kind]
    model, inputs = tiny_model(shape, backbone=backbone()), rng.random((5, *shape), "float32")
    path = kc.export_onnx(model, tmp_path / "model.onnx")
    np.testing.assert_allclose(scores(path, inputs), model(inputs), atol=1e-5)


def test_ops_that_onnx_lacks_are_named(tmp_path):
    with pytest.raises(UserError, match="no op .* Lgamma"):
        kc.export_onnx(tiny_model(backbone=keras.layers.Lambda(tf.math.lgamma)), tmp_path / "m")
    assert not list(tmp_path.iterdir())


def test_a_missing_library_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    with pytest.raises(UserError, match="onnx extra"):
        kc.export_onnx(tiny_model(), tmp_path / "model.onnx")
