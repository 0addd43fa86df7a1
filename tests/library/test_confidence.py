"""Calibration, the flag for unfamiliar inputs, and the figures of a test."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tiny
from scipy import special
from sklearn import metrics

from keras_capsnet import report
from keras_capsnet.data.samples import Samples
from keras_capsnet.intervals import accuracy_interval
from keras_capsnet.models.calibration import Calibration
from keras_capsnet.trainer.evaluation.figures import calibration_error, model_figures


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


def test_the_calibration_error_by_hand():
    probabilities = np.array([[0.9, 0.1], [0.9, 0.1], [0.3, 0.7], [0.3, 0.7]])
    assert calibration_error(probabilities, np.array([0, 1, 1, 1])) == pytest.approx(0.35)


@pytest.mark.parametrize(("classes", "multi_label"), [(2, False), (7, False), (4, True)])
def test_the_figures_are_those_of_scikit_learn(classes, multi_label, rng):
    labels = (
        np.uint8(rng.random((200, classes)) < 0.3)
        if multi_label
        else rng.integers(classes, size=200)
    )
    truth = labels if multi_label else np.eye(classes)[labels]
    scores = np.float32(0.7 * rng.random((200, classes)) + 0.3 * truth).round(2)
    scores += 1e-4 * np.arange(1, classes + 1, dtype="float32")  # Ties within a class only.
    model = tiny.model(num_classes=classes, multi_label=multi_label, decoder=False)
    found = model_figures(model, scores, Samples(None, labels))
    answers = scores > 0.5 if multi_label else scores.argmax(axis=1)
    tasks = zip(labels.T, answers.T, strict=True) if multi_label else [(labels, answers)]
    expected = {
        "accuracy": metrics.accuracy_score(labels, answers),
        "macro_f1": metrics.f1_score(labels, answers, average="macro"),
        "balanced_accuracy": np.mean([metrics.balanced_accuracy_score(*task) for task in tasks]),
        "auc": metrics.roc_auc_score(truth, scores),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-12)
    p, z2 = expected["accuracy"], 1.959964**2 / 200  # Wilson's interval.
    reach = np.sqrt(z2 * p * (1 - p) + z2**2 / 4)
    assert found["accuracy_interval"] == pytest.approx(
        (p + z2 / 2 + np.array([-reach, reach])) / (1 + z2)
    )

    for figure, area in [
        (report.roc_curves(scores, labels), metrics.roc_auc_score),
        (report.precision_recall_curves(scores, labels), metrics.average_precision_score),
    ]:
        assert figure.legends[0].texts[1].get_text() == f"1: {area(truth[:, 1], scores[:, 1]):.3f}"


def test_a_test_set_of_one_class_has_no_auc(rng):
    found = model_figures(
        tiny.model(decoder=False), rng.random((5, 3)), Samples(None, np.zeros(5, int))
    )
    assert found["auc"] is None and found["balanced_accuracy"] == found["accuracy"]


def test_the_interval_of_grouped_samples_covers_the_truth(rng):
    """Sixteen objects in 41 views each, as in a test split of ETH-80."""
    groups, covered = np.repeat(np.arange(16), 41), []
    for _ in range(300):
        is_right = rng.random(len(groups)) < rng.beta(1.4, 0.6, 16)[groups]
        intervals = (accuracy_interval(is_right, each) for each in (groups, np.arange(len(groups))))
        covered.append([low < 0.7 < high for low, high in intervals])
    with_groups, without = np.mean(covered, axis=0)
    assert 0.92 < with_groups < 0.995 and without < 0.5


@pytest.mark.parametrize("right", [0, 7, 20])
def test_copies_do_not_narrow_the_interval(right):
    is_right = np.arange(20) < right
    low, high = accuracy_interval(is_right, np.arange(20))
    copied = accuracy_interval(is_right.repeat(5), np.arange(20).repeat(5))
    assert copied[0] <= low and high <= copied[1] and copied == pytest.approx([low, high], abs=0.03)


def test_other_weights_drop_the_calibration(tmp_path):
    model, (x, y) = tiny.model(decoder=False), tiny.data(30)
    tiny.model(decoder=False).save_weights(other := tmp_path / "other.weights.h5")
    kernel = model.class_capsules.kernel
    for change in (lambda: model.load_weights(other), lambda: kernel.assign(kernel * 1.001)):
        model.calibrate(x, y)
        assert "calibration" in model.get_config()
        change()
        assert model.calibration is None and "calibration" not in model.get_config()
