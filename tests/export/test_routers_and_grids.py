"""Other routers, `ConvCapsule` and volumes, in each export."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import ops
from serving_samples import tiny_model

import keras_capsnet as kc


class Even(keras.layers.Layer):
    """A user's router, which is not registered."""

    def call(self, predictions, presence):
        c = ops.softmax(ops.zeros_like(predictions[..., 0]))
        return kc.squash(ops.sum(c[..., None] * predictions, axis=1)), c


def every_router():
    return keras.Sequential(
        [
            keras.Input((7, 7, 1)),
            keras.layers.Conv2D(6, 1),
            kc.DepthwiseCap(3, 2, 3, 1, flatten=False, activation=kc.exponential_squash),
            kc.ConvCapsule(2, 3, 1, router="attention"),
            kc.ConvCapsule(2, 3, 2, 2, "same", 2, "cosine"),
            kc.ConvCapsule(2, 3, 2, router="self"),
            kc.ConvCapsule(2, 3, 1, router=Even()),
            kc.ConvCapsule(2, 3, 1, routings=2, router="vb"),
            kc.ConvCapsule(2, 3, 1, routings=2, router="inverted"),
            kc.CapsuleLayer(3, 4, 2, router="em"),
            kc.Length(),
        ]
    )


def test_a_stack_of_every_router_as_a_saved_model(tmp_path, rng):
    model, x = every_router(), rng.random((3, 7, 7, 1), "float32")
    served = tf.saved_model.load(str(kc.export_saved_model(model, tmp_path)))
    scores = served.signatures["serving_default"](tf.constant(x))["scores"]
    np.testing.assert_allclose(scores, model(x), atol=1e-5)


def test_volumes_as_a_saved_model(tmp_path, rng):
    x = rng.random((3, 12, 12, 12, 1), "float32")
    model = tiny_model(x.shape[1:], router=Even(), decoder=True, decoder_widths=[4])
    served = tf.saved_model.load(str(kc.export_saved_model(model, tmp_path))).signatures
    assert set(served) == {"serving_default", "explain"}
    drawn = served["explain"](tf.constant(x))["reconstruction"]
    np.testing.assert_allclose(drawn, model.reconstruct(x), atol=1e-5)


@pytest.mark.slow
def test_a_stack_of_every_router_in_onnx_and_litert(tmp_path, rng):
    onnxruntime = pytest.importorskip("onnxruntime")
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    model, x = every_router(), rng.random((3, 7, 7, 1), "float32")
    session = onnxruntime.InferenceSession(kc.export_onnx(model, tmp_path / "model.onnx"))
    np.testing.assert_allclose(session.run(None, {"images": x})[0], model(x), atol=1e-4)
    path = kc.export_litert(model, tmp_path / "model.tflite")
    runner = litert.Interpreter(str(path)).get_signature_runner()
    np.testing.assert_allclose(runner(images=x)["scores"], model(x), atol=1e-4)
