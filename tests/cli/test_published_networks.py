"""Matrix capsules and DeepCaps get all that a run has."""

import keras
import numpy as np
import pytest

import keras_capsnet as kc

NETWORKS = {
    "matrix": {"preset": "matrix", "crop": 2},
    "matrix-vb": {"preset": "matrix", "router": "vb"},
    "deepcaps": {"preset": "deepcaps", "capsule_dim": 4, "router": "inverted"},
}
SMALL = {"conv_filters": 2, "primary_types": 1, "epoch_steps": 2, "batch_size": 8, "epochs": 2}


class Stop(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        if epoch:
            raise InterruptedError


@pytest.fixture(scope="module")
def data(digits):
    x, y = (array[digits[1] < 3][::20] for array in digits[:2])
    return x[:, 5:21, 6:22], y


@pytest.mark.long
@pytest.mark.parametrize("name", ["matrix", "deepcaps"])
def test_a_run_resumes_has_a_report_and_a_plain_rival(name, data, tmp_path):
    flags = NETWORKS[name] | SMALL
    whole = kc.train(data, out=tmp_path / "whole", **flags)
    assert "a part's largest coupling" in " ".join(whole.report_file.read_text("utf-8").split())
    with pytest.raises(InterruptedError):
        kc.train(data, out=tmp_path / "out/capsules", callbacks=[Stop()], no_report=True, **flags)
    resumed = kc.train(data, out=tmp_path / "out/capsules", resume=True)
    for found, expected in zip(resumed.model.weights, whole.model.weights, strict=True):
        np.testing.assert_array_equal(found, expected)
    assert resumed.model.image_shape == (16, 16, 1)
    cnn = kc.train(data, out=tmp_path / "cnn", recipe=whole.recipe, baseline=True, no_report=True)
    assert cnn.metrics["parameters"] == pytest.approx(whole.metrics["parameters"], rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_every_export_gives_the_same_scores(name, tmp_path, rng):
    import tensorflow as tf

    onnxruntime = pytest.importorskip("onnxruntime")
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    flags = {key: value for key, value in NETWORKS[name].items() if key not in ("preset", "crop")}
    sizes = {"input_shape": (14, 14, 1), "conv_filters": 2, "primary_types": 1, "num_classes": 3}
    model = kc.CapsNet.from_preset(NETWORKS[name]["preset"], **sizes, **flags)
    x = rng.random((3, 14, 14, 1), "float32")
    served = tf.saved_model.load(str(kc.export_saved_model(model, tmp_path / "served")))
    session = onnxruntime.InferenceSession(kc.export_onnx(model, tmp_path / "model.onnx"))
    runner = litert.Interpreter(str(kc.export_litert(model, tmp_path / "model.tflite")))
    for scores in (
        served.signatures["serving_default"](tf.constant(x))["scores"],
        session.run(None, {"images": x})[0],
        runner.get_signature_runner()(images=x)["scores"],
    ):
        np.testing.assert_allclose(scores, model(x), atol=1e-3)
