"""Several objects in one image, each decoded from its own capsule."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tiny

from keras_capsnet.metrics import ObjectAccuracy


@pytest.fixture
def overlaps(rng):
    parts = rng.random((6, 2, *tiny.SHAPE), "float32") / 2
    classes = np.array([rng.permutation(3)[:2] for _ in parts], "int32")
    return parts.sum(axis=1), {"classes": classes, "parts": parts}


def test_each_reconstruction_is_compared_with_its_own_part(overlaps):
    (x, y), model = overlaps, tiny.model(objects=2, reconstruction_weight=0.5)
    tiny.randomize(model)
    model.compile()
    logs = model.evaluate(x, y, batch_size=4, verbose=0, return_dict=True)

    decoded = np.stack([model.reconstruct(x, column) for column in y["classes"].T], axis=1)
    error = 0.5 * np.square(decoded.astype("float64") - y["parts"]).sum() / len(x)
    lengths, truth = model.predict(x, verbose=0), np.eye(3)[y["classes"]].sum(axis=1)
    margin = truth * (0.9 - lengths).clip(0) ** 2 + 0.5 * (1 - truth) * (lengths - 0.1).clip(0) ** 2
    found = np.take_along_axis(truth, np.argsort(-lengths)[:, :2], axis=1)
    assert logs == pytest.approx(
        {
            "reconstruction_loss": error,
            "margin_loss": margin.sum() / len(x),
            "loss": error + margin.sum() / len(x),
            "accuracy": found.all(axis=1).mean(),
            "object_accuracy": found.mean(),
        },
        rel=1e-4,
    )


def test_fit_takes_parts_and_the_model_survives_saving(overlaps, tmp_path):
    (x, y), model = overlaps, tiny.model(objects=2)
    model.compile()
    assert model.optimizer.get_config()["learning_rate"]["config"]["decay_steps"] == 20_000
    data = tf.data.Dataset.from_tensor_slices((x, y)).batch(3)
    losses = model.fit(data, epochs=5, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    model.save(tmp_path / "pairs.keras")
    loaded = keras.saving.load_model(tmp_path / "pairs.keras")
    assert loaded.evaluate(x, y, verbose=0) == pytest.approx(model.evaluate(x, y, verbose=0))
    assert tiny.array(loaded.present([[0.2, 0.1, 0.3]])).tolist() == [[True, False, True]]
    assert not loaded.with_new_classes(4).multi_label


def test_bad_parts_are_named(overlaps):
    (x, y), model = overlaps, tiny.model(objects=2)
    model.compile()
    with pytest.raises(ValueError, match="value_range"):
        model.fit(x, {**y, "parts": y["parts"] * 255})
    with pytest.raises(ValueError, match="class numbers"):
        model.fit(x, {**y, "classes": y["classes"] + 1})
    with pytest.raises(ValueError, match="objects"):
        tiny.model(objects=4)


def test_object_accuracy_gives_half_for_one_of_two_and_nothing_for_a_tie():
    truth = np.array([[1, 1, 0]] * 3, "float32")
    for lengths, expected in (([0.9, 0.2, 0.1], 1), ([0.9, 0.1, 0.2], 0.5), ([0.3] * 3, 0)):
        assert float(ObjectAccuracy()(truth, np.array([lengths] * 3, "float32"))) == expected
