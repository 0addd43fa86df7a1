"""Calibration, and the flag for unfamiliar inputs."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tiny
from scipy import special

from keras_capsnet.models.calibration import Calibration


@pytest.mark.parametrize("multi_label", [False, True])
def test_known_probabilities_are_recovered(multi_label, rng):
    scores = rng.random((8000, 4))
    if multi_label:
        exact = special.expit(8 * scores - 5)
        truth = rng.random(scores.shape) < exact
    else:
        exact = special.softmax(8 * scores, axis=1)
        truth = rng.multinomial(1, exact)
    calibration = Calibration.fit(scores, np.zeros(8000), 1.0 * truth, multi_label)
    assert np.abs(tiny.array(calibration.probabilities(scores)) - exact).mean() < 0.01


@pytest.mark.parametrize("with_errors", [False, True])
def test_a_twentieth_of_familiar_inputs_is_flagged(with_errors, rng):
    scores, errors = rng.random((2, 6000, 3)), with_errors * rng.random((2, 6000), "float32")
    calibration = Calibration.fit(scores[0], errors[0], np.eye(3)[scores[0].argmax(1)], False)
    assert np.mean(calibration.unfamiliar(scores[1], errors[1])) == pytest.approx(0.05, abs=0.012)
    assert np.all(calibration.unfamiliar(0.1 * scores[1], errors[1]))
    assert np.all(calibration.unfamiliar(scores[1], errors[1] + 1))


def test_a_calibration_is_saved_keeps_the_answers_and_ends_with_training(tmp_path, caplog):
    model, (x, y) = tiny.model(decoder_widths=[4]), tiny.data(40)
    tiny.randomize(model)
    with pytest.raises(ValueError, match="calibrate"):
        model.probabilities(x)
    model.calibrate(tf.data.Dataset.from_tensor_slices((x, y)).shuffle(40).batch(20))
    from_batches = model.probabilities(x)
    model.calibrate(x, tiny.one_hot(y))
    assert "only 40 samples" in caplog.text
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    found = loaded.probabilities(x)
    np.testing.assert_allclose(found, from_batches, atol=1e-3)
    np.testing.assert_allclose(found.sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_array_equal(found.argmax(axis=1), tiny.array(model(x)).argmax(axis=1))
    assert loaded.unfamiliar(x).dtype == bool and loaded.unfamiliar(x).sum() <= 2
    assert loaded.unfamiliar(0 * x).all()
    assert model.with_new_classes(2).calibration is None
    model.compile(run_eagerly=True)
    model.train_on_batch(x, y)
    assert model.calibration is None


def test_other_weights_drop_the_calibration(tmp_path):
    model, (x, y) = tiny.model(decoder=False), tiny.data(30)
    tiny.model(decoder=False).save_weights(other := tmp_path / "other.weights.h5")
    kernel = model.class_capsules.kernel
    for change in (lambda: model.load_weights(other), lambda: kernel.assign(kernel * 1.001)):
        model.calibrate(x, y)
        assert "calibration" in model.get_config()
        change()
        assert model.calibration is None and "calibration" not in model.get_config()
