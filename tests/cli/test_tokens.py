"""Whole numbers reach a model that begins with an `Embedding` untouched."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import keras_capsnet as kc
from keras_capsnet.errors import UserError

RNG = np.random.default_rng(0)
Y = np.arange(120) % 2
X = RNG.integers(3, 50, (120, 16))
X[np.arange(120), RNG.integers(16, size=120)] = 1 + Y


def plain(shape, classes, words=50):
    pooled = [layers.Embedding(words, 8), layers.GlobalMaxPooling1D(), layers.Dense(classes)]
    return keras.Sequential([keras.Input(shape, dtype="int32"), *pooled])


def capsules(shape, classes):
    words = layers.Embedding(50, 8, mask_zero=True)
    return kc.CapsNet(shape, classes, backbone=words, primary_types=2, decoder=False)


@pytest.mark.exports
def test_training_predict_evaluate_and_the_export_take_the_same_numbers(cli, tmp_path):
    np.savez(tmp_path / "tokens.npz", x=X, y=Y)
    flags = {"epochs": 1, "epoch_steps": 80, "learning_rate": 0.05}
    run = kc.train(tmp_path / "tokens.npz", model=plain, out=tmp_path / "run", **flags)
    assert run.metrics["test_accuracy"] == 1 and run.model.input_shape == (None, 16)
    table, kernel, bias = run.model.get_weights()
    expected = keras.ops.softmax(table[X[:5]].max(axis=1) @ kernel + bias)

    np.save(tmp_path / "new.npy", X[:5])
    rows = cli("predict", run.path, tmp_path / "new.npy").out.splitlines()[1:]
    scores = [float(row.split(",")[2]) for row in rows]
    np.testing.assert_allclose(scores, np.max(expected, 1), atol=1e-4)
    serve = tf.saved_model.load(str(run.saved_models / "1")).signatures["serving_default"]
    np.testing.assert_allclose(serve(tf.constant(X[:5], "float32"))["scores"], expected, atol=1e-5)

    assert cli("evaluate", run.path, "--json").json() == run.metrics["test"]
    np.savez(tmp_path / "other.npz", x=X[:, ::-1], y=Y)
    assert "100.00%" in cli("evaluate", run.path, "--dataset", tmp_path / "other.npz").out
    np.save(tmp_path / "new.npy", X[:5] + 10)
    assert "no token" in cli("predict", run.path, tmp_path / "new.npy", status=2).err


@pytest.mark.long
def test_the_preset_for_text_takes_token_numbers(tmp_path):
    run = kc.train((X, Y), preset="text", conv_filters=8, out=tmp_path, learning_rate=0.01)
    assert run.metrics["test_accuracy"] == 1 and run.model.value_range == (0, 49)


@pytest.mark.long
def test_capsules_on_a_table_of_tokens_have_a_report_and_resume(tmp_path):
    header = ",".join([*(f"w{i}" for i in range(16)), "label"])
    np.savetxt(tmp_path / "t.csv", np.c_[X, Y], "%d", ",", header=header, comments="")
    run = kc.train(tmp_path / "t.csv", model=capsules, out=tmp_path / "run", epochs=1)
    assert run.report_file.exists() and run.model.channel_scale is None
    assert kc.train(out=run.path, resume=True, epochs=2, no_report=True).metrics["epochs"] == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"shift": 2}, "untouched: drop `shift`"),
        ({"model": lambda *shapes: plain(*shapes, words=20)}, "over 49"),
    ],
)
def test_what_would_change_tokens_is_refused(tmp_path, flags, message):
    with pytest.raises(UserError, match=message):
        kc.train((X, Y), out=tmp_path, **{"model": plain, **flags})
