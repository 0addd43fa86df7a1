"""Users' own classifiers and backbones, on a server that has no XLA, GPU or Python."""

from collections import namedtuple

import keras
import numpy as np
import pytest
import tensorflow as tf
from forked import Forked
from keras import layers
from serving_samples import BACKBONES, file_of, tiny_model
from session_loader import Loader, RequestError

import keras_capsnet as kc
from keras_capsnet.errors import UserError
from keras_capsnet.export import plain_graph, signatures
from keras_capsnet.export.preparing import for_any_cpu


@pytest.fixture(scope="module")
def loader():
    # Without oneDNN, the graph optimiser fuses a convolution into an op that has no groups.
    with Loader(TF_ENABLE_ONEDNN_OPTS="0") as loader:
        yield loader


def sequential():
    capsules = [kc.PrimaryCap(4, 2, 3), kc.CapsuleLayer(3, 4, routings=2), kc.Length()]
    return keras.Sequential([keras.Input((12, 12, 1)), layers.Rescaling(1 / 255), *capsules])


def test_the_loader_has_xla_off(loader, tmp_path):
    root = tf.Module()
    doubled = tf.function(lambda images: 2 * images, jit_compile=True)
    root.f = tf.function(lambda images: {"scores": doubled(images)}, [tf.TensorSpec((None,))])
    tf.saved_model.save(root, str(tmp_path), root.f)
    with pytest.raises(RequestError, match="XLA"):
        loader.run(tmp_path, "serving_default", np.ones(2, "float32"))


@pytest.mark.parametrize("kind", BACKBONES)
def test_backbones_answer_as_in_predict(loader, tmp_path, rng, kind):
    shape, backbone = BACKBONES[kind]
    model, inputs = tiny_model(shape, backbone=backbone()), rng.random((3, *shape), "float32")
    served = loader.run(kc.export_saved_model(model, tmp_path), "serving_default", inputs)
    np.testing.assert_allclose(served["scores"], model(inputs), atol=1e-5)


def test_a_recurrent_layer_is_exported_without_cudnn(loader, tmp_path, rng, monkeypatch):
    model = tiny_model((6, 2), backbone=layers.LSTM(4, return_sequences=True))
    inputs = rng.random((2, 6, 2), "float32")
    expected = model(inputs)
    monkeypatch.setattr("tensorflow.config.list_logical_devices", lambda kind=None: ["GPU:0"])
    served = loader.run(kc.export_saved_model(model, tmp_path), "serving_default", inputs)
    np.testing.assert_allclose(served["scores"], expected, atol=1e-5)
    assert model.backbone.use_cudnn == "auto"


def test_a_sequential_takes_names_and_a_range(loader, tmp_path, rng):
    model, pixels = sequential(), rng.integers(0, 256, (12, 12, 1), "uint8")
    version = kc.export_saved_model(model, tmp_path, class_names=[*"abc"], value_range=(0, 255))
    expected = model(pixels[None].astype("float32"))
    served = loader.run(version, "encoded", [file_of(pixels)])
    np.testing.assert_allclose(served["scores"], expected, atol=1e-5)
    assert served["label"].tolist() == ["abc"[np.argmax(expected)]]
    with pytest.raises(RequestError, match="from 0 to 255"):
        loader.run(version, "serving_default", np.full((1, 12, 12, 1), -9, "float32"))


def test_a_calibrated_baseline_assesses(loader, tmp_path, rng):
    model, x = kc.Baseline("compact", (8, 8, 2), 3), rng.random((30, 8, 8, 2), "float32")
    model.calibrate(x, np.arange(30) % 3)
    served = loader.run(kc.export_saved_model(model, tmp_path), "assess", x)
    np.testing.assert_allclose(served["probabilities"], model.probabilities(x), atol=1e-4)


class Subclassed(keras.Model):
    """It has no config, and keeps a half-precision layer in a named tuple."""

    def __init__(self, dense):
        super().__init__()
        self.steps = namedtuple("Steps", "a b")(layers.Lambda(lambda x: keras.ops.sin(x)), dense)

    def call(self, x):
        return self.steps.b(self.steps.a(x))


def test_the_model_is_untouched_even_while_it_is_traced(loader, tmp_path, rng, monkeypatch):
    dense, inputs = layers.Dense(1, "sigmoid", dtype="mixed_float16"), rng.random((2, 5), "float32")
    model, trace, seen = Subclassed(dense), signatures.trace_signatures, []
    model(inputs)
    monkeypatch.setattr(
        signatures, "trace_signatures", lambda copy: seen.append(dense.compute_dtype) or trace(copy)
    )
    version = kc.export_saved_model(model, tmp_path, class_names=["cat", "dog"])
    served = loader.run(version, "serving_default", inputs)
    assert seen == ["float16"]
    in_float32 = 1 / (1 + np.exp(-np.sin(inputs) @ dense.kernel.numpy()))
    np.testing.assert_allclose(served["scores"], in_float32, atol=1e-6)
    assert served["label"].tolist() == np.where(in_float32[:, 0] > 0.5, "dog", "cat").tolist()


def test_a_deep_model_is_copied_whole():
    model = on((2,), *(layers.ReLU() for _ in range(400)))
    assert not {*map(id, for_any_cpu(model).layers)} & {*map(id, model.layers)}


def on(shape, *steps):
    return keras.Sequential([keras.Input(shape), *steps, layers.Flatten(), layers.Dense(2)])


def in_python(x):
    return tf.ensure_shape(tf.numpy_function(np.sin, [x], tf.float32), x.shape)


def two_inputs():
    inputs = [keras.Input((2,)), keras.Input((2,))]
    return keras.Model(inputs, layers.Add()(inputs))


REFUSED = {
    "PyFunc": lambda: on((2,), layers.Lambda(in_python, (2,))),
    "channels first": lambda: on((2, 5, 5), layers.Conv2D(2, 3, data_format="channels_first")),
    "Conv3D with groups": lambda: on((3, 3, 3, 4), layers.Conv3D(4, 2, groups=2)),
    "one input of numbers": two_inputs,
    "one output": lambda: keras.Sequential([keras.Input((4, 2)), layers.Dense(2)]),
    "no weights yet": lambda: keras.Sequential([layers.Dense(2)]),
    "Only a Keras model": lambda: "model.keras",
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_no_server_could_run_is_refused(tmp_path, words):
    with pytest.raises(UserError, match=words):
        kc.export_saved_model(REFUSED[words](), tmp_path / "models")
    assert not list(tmp_path.iterdir())


def test_an_export_that_scores_otherwise_is_not_published(tmp_path, monkeypatch):
    monkeypatch.setattr(plain_graph, "scores_in_session", lambda *_: np.full((2, 2), 99.0))
    with pytest.raises(UserError, match="differ from those of `predict`"):
        kc.export_saved_model(on((2,)), tmp_path / "models")
    assert not list(tmp_path.iterdir())


def export_from_a_second_device(folder):
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    with tf.device("CPU:1"):
        model = tiny_model((9, 9, 8), backbone=layers.Conv2D(16, 3, groups=8))
    kc.export_saved_model(model, folder)


@pytest.mark.long
def test_grouped_weights_on_another_device_are_exported(tmp_path):
    """A second CPU stands in for a GPU."""
    Forked(export_from_a_second_device, str(tmp_path)).finish()
    assert (tmp_path / "1/saved_model.pb").exists()
