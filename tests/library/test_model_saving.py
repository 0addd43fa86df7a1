"""Saving, loading and exporting `CapsNet`."""

import copy
from pathlib import Path

import keras
import numpy as np
import processes
import pytest
import reference
import tensorflow as tf
import tiny
from legacy_weights import write_capsnet_keras_file
from reference import relative_error

import keras_capsnet as kc

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.long
def test_a_new_process_loads_and_predicts(tmp_path):
    """The program also checks that the import leaves the environment and Keras's settings alone."""
    x, y = tiny.data()
    np.save(tmp_path / "x.npy", x)
    model = tiny.model()
    model.compile()
    model.fit(x, y, verbose=0)
    model.save(tmp_path / "model.keras")
    processes.run("load_and_predict.py", tmp_path / "x.npy", tmp_path / "model.keras")
    assert relative_error(np.load(tmp_path / "model.keras.npy"), model(x)) < 1e-5


@pytest.mark.parametrize(
    "overrides",
    [
        {"class_names": ["a", "β", "c"], "value_range": (-1, 1), "reconstruction_weight": 0.1},
        {"hidden_capsules": [(4, 2)], "use_bias": True, "leaky": True, "multi_label": True},
        {"decoder": False, "share_weights": True, "value_range": None, "padding": "same"},
        {"dtype": "mixed_float16", "decoder_widths": [5]},
        {"backbone": True},
    ],
    ids=lambda overrides: next(iter(overrides)),
)
def test_training_continues_after_loading(overrides, tmp_path):
    if "backbone" in overrides:
        stem = [keras.layers.Conv2D(2, 3, trainable=False), keras.layers.BatchNormalization()]
        overrides = {"backbone": keras.Sequential(stem)}
    x, y = tiny.data()
    y = tiny.one_hot(y)
    model = tiny.model(**overrides)
    model.get_layer("primary_capsules").trainable = False
    model.compile(run_eagerly=True)
    model.train_on_batch(x, y)
    model.couplings(x)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")

    assert type(loaded) is kc.CapsNet
    assert (loaded.class_names, loaded.value_range) == (model.class_names, model.value_range)
    assert len(loaded.trainable_weights) == len(model.trainable_weights)
    logs = [m.fit(x, y, shuffle=False, verbose=0).history for m in (model, loaded)]
    assert logs[0] == logs[1]
    np.testing.assert_equal(loaded.get_weights(), model.get_weights())


def test_weights_files_and_copies_include_the_decoder(tmp_path):
    model, other = tiny.model(), tiny.model(algorithm="fast")
    model.save_weights(tmp_path / "model.weights.h5")
    other.load_weights(tmp_path / "model.weights.h5")
    assert len(model.weights) == 11
    np.testing.assert_equal(other.get_weights(), model.get_weights())
    np.testing.assert_equal(copy.deepcopy(model).get_weights(), model.get_weights())


def test_numpy_numbers_are_valid_settings(tmp_path):
    model = tiny.model(
        np.array(tiny.SHAPE),
        np.int64(3),
        decoder=np.False_,
        use_bias=np.True_,
        max_parameters=np.int64(10**6),
        class_names=np.array(["a", "b", "c"]),
    )
    model.save(tmp_path / "model.keras")
    assert keras.saving.load_model(tmp_path / "model.keras").get_config() == model.get_config()


def test_keras_export(tmp_path):
    x, _ = tiny.data(5)
    model = tiny.model(algorithm="fast")
    expected = model(x)
    model.export(str(tmp_path / "export"), verbose=False)
    loaded = tf.saved_model.load(str(tmp_path / "export"))
    for samples in (1, 5):
        (scores,) = loaded.signatures["serving_default"](tf.constant(x[:samples])).values()
        assert relative_error(scores, expected[:samples]) < 1e-5


@pytest.mark.parametrize(("version", "bits"), [(1, None), (2, 12), (3, 12)])
def test_a_file_of_each_format_version_still_loads(version, bits):
    model = keras.saving.load_model(FIXTURES / f"format_{version}.keras")
    assert model.contract.depth.bits == bits
    with np.load(FIXTURES / "format_1.npz") as stored:
        assert relative_error(model(stored["images"]), stored["scores"]) < 1e-5
    assert model.class_names == ["a", "b", "c"]


def test_a_newer_format_is_refused():
    with pytest.raises(ValueError, match="newer keras_capsnet"):
        kc.CapsNet.from_config({**tiny.model().get_config(), "format_version": 4})


def test_weights_from_capsnet_keras_load(tmp_path):
    x, y = tiny.data(4)
    weights = tiny.randomize(tiny.model())
    write_capsnet_keras_file(tmp_path / "trained_model.h5", weights)
    model = tiny.model()
    model.load_weights(tmp_path / "trained_model.h5")
    v, _ = reference.encode(weights, x, 2)
    decoded = reference.decode(weights, v, tiny.one_hot(y)).reshape(x.shape)
    assert relative_error(model(x), reference.length(v)) < 1e-4
    assert relative_error(model.reconstruct(x, y), decoded) < 1e-4
