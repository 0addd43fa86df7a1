"""What other machines change: XLA around the whole step, AVX2, and the messages."""

import os
import subprocess
import sys

import keras
import numpy as np
import pytest
import reference
import tensorflow as tf
import tiny

import keras_capsnet as kc
from keras_capsnet import _compat
from keras_capsnet.layers.feature_conv import FeatureConv, FeatureConv3D
from keras_capsnet.ops import device
from keras_capsnet.trainer.training import cluster

SMALL = {"input_shape": tiny.SHAPE, "num_classes": 3, "conv_filters": 4, "primary_types": 2}
MODELS = {
    "paper": lambda: tiny.model(decoder_widths=[8], hidden_capsules=[(4, 4)], routings=2),
    "compact": lambda: kc.CapsNet.from_preset("compact", routings=2, **SMALL),
    "affine": lambda: kc.CapsNet.from_preset("affine", routings=2, **SMALL),
    "sequence": lambda: tiny.model((12, 2), decoder=False, leaky=True, routings=2),
    "two objects": lambda: tiny.model(objects=2, decoder_widths=[8], routings=2),
    "baseline": lambda: kc.Baseline("compact", tiny.SHAPE, 3),
}


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.slow
def test_fit_under_xla_matches_the_plain_one(kind, monkeypatch):
    results = []
    for on_gpu in (False, True):
        keras.utils.set_random_seed(0)
        model = MODELS[kind]()
        x, y = tiny.data(8, model.input_shape[1:])
        labels = 1 - tiny.one_hot(y) if model.objects == 2 else y
        model.compile(jit_compile=on_gpu)
        assert model.jit_compile is on_gpu
        gpus = [tf.config.PhysicalDevice("/physical_device:GPU:0", "GPU")]
        with monkeypatch.context() as patch:
            patch.setattr(tf.config, "get_visible_devices", lambda *_, g=gpus * on_gpu: g)
            results.append(model.fit(x, labels, 4, 2, verbose=0, shuffle=False).history["loss"])
    assert results[0][1] < results[0][0]
    np.testing.assert_allclose(*results, rtol=2e-3)


@pytest.mark.parametrize("is_on", [False, True])
def test_onednn_is_advised_once_if_it_is_off(is_on, monkeypatch, caplog):
    monkeypatch.setattr(_compat, "has_onednn", lambda: is_on)
    monkeypatch.setattr(device.platform, "machine", lambda: "x86_64")
    device.advise_on_onednn.cache_clear()
    layer, u = kc.CapsuleLayer(2, 2), np.ones((1, 3, 2), "float32")
    layer(u)
    assert not caplog.text
    layer(u, training=True)
    layer(u, training=True)
    assert caplog.text.count("TF_ENABLE_ONEDNN_OPTS=1") == (not is_on)


def test_a_run_names_its_device_and_an_unused_gpu(monkeypatch):
    one = cluster.Cluster(1)
    assert one.describe() == "Device: CPU."
    monkeypatch.setattr(cluster.shutil, "which", lambda name: name)
    assert one.describe() == "Device: CPU."  # The tests hide the GPUs on purpose.
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert "gpu extra" in one.describe()
    one.replicas = 2
    assert "cuts the CPU into 2" in one.describe()
    one.replicas = 1
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: ["a", "b"])
    monkeypatch.setattr(
        tf.config.experimental, "get_device_details", lambda _: {"device_name": "T4"}
    )
    assert one.describe() == "Device: 1 of 2 GPU(s), T4. `devices=2` would use all of them."


@pytest.mark.parametrize("batch", [0, 1])
@pytest.mark.parametrize("axes", [2, 3])
@pytest.mark.parametrize("is_known", [True, False])
def test_a_short_batch_survives_the_graph_optimiser(batch, axes, is_known, rng):
    layer = {2: FeatureConv, 3: FeatureConv3D}[axes](4, 3)
    x = rng.random((2, *[5] * axes, 1), "float32")
    spec = tf.TensorSpec((batch if is_known else None, *x.shape[1:]))
    expected, inner = layer(x)[:batch], tf.function(lambda x: layer(x), [spec])
    np.testing.assert_allclose(tf.function(lambda x: inner(x))(x[:batch]), expected, atol=1e-6)


@pytest.mark.parametrize(("taps", "stride"), [(3, 1), (3, 2), (4, 2), ((1, 2, 3), (2, 1, 3))])
def test_a_volume_is_padded_as_keras_pads_it(taps, stride, rng):
    x, layer = (
        rng.normal(size=(2, 5, 6, 7, 2)).astype("float32"),
        FeatureConv3D(3, taps, stride, "same"),
    )
    layer.build(x.shape)
    expected = reference.convolve(x, layer.kernel, stride, "same")
    any_size = tf.function(lambda x: layer(x), [tf.TensorSpec((None, None, None, None, 2))])
    assert max(reference.relative_error(y, expected) for y in (layer(x), any_size(x))) < 1e-5


@pytest.mark.long
def test_no_convolution_gets_a_reference_kernel_with_avx2():
    program = """
import numpy as np, tensorflow as tf, keras_capsnet as kc
from keras_capsnet.ops.device import has_fast_bfloat16
assert not has_fast_bfloat16()
model = kc.CapsNet.from_preset("volume", routings=1)
model.compile()
model.train_on_batch(np.ones((2, 32, 32, 32, 1), "float32"), np.arange(2))
for sizes, taps in [((40,), 14), ((40,), 31), ((20, 20), 15), ((2, 2), 3), ((2, 2, 2), 15)]:
    layer = kc.PrimaryCap(8, 2, taps, 1, padding="same", algorithm="direct")
    with tf.GradientTape() as tape:
        capsules = layer(tf.ones((2, *sizes, 16)))
    tape.gradient(capsules, layer.trainable_weights)
"""
    limits = {"TF_ENABLE_ONEDNN_OPTS": "1", "ONEDNN_MAX_CPU_ISA": "AVX2", "ONEDNN_VERBOSE": "1"}
    log = subprocess.check_output(
        [sys.executable, "-c", program], env=os.environ | limits, text=True
    )
    kernels = [line for line in log.splitlines() if ",exec,cpu,convolution," in line]
    if "AVX2" not in log:
        pytest.skip("This processor has no AVX2.")
    assert kernels and not [line for line in kernels if ",ref" in line]
