"""The metrics of a test, and their intervals."""

import numpy as np
import pytest
import tiny
from scipy import stats
from sklearn import metrics
from sklearn.metrics import f1_score, jaccard_score

from keras_capsnet import report
from keras_capsnet.data.samples import Samples
from keras_capsnet.trainer.evaluation.scoring import model_metrics
from keras_capsnet.trainer.metrics.classification import calibration_error
from keras_capsnet.trainer.metrics.intervals import accuracy_interval, mean_interval
from keras_capsnet.trainer.metrics.segmentation import overlaps, pixel_counts, pixel_metrics


def test_the_calibration_error_by_hand():
    probabilities = np.array([[0.9, 0.1], [0.9, 0.1], [0.3, 0.7], [0.3, 0.7]])
    assert calibration_error(probabilities, np.array([0, 1, 1, 1])) == pytest.approx(0.35)


@pytest.mark.parametrize(("classes", "multi_label"), [(2, False), (7, False), (4, True)])
def test_the_metrics_are_those_of_scikit_learn(classes, multi_label, rng):
    labels = (
        np.uint8(rng.random((200, classes)) < 0.3)
        if multi_label
        else rng.integers(classes, size=200)
    )
    truth = labels if multi_label else np.eye(classes)[labels]
    scores = np.float32(0.7 * rng.random((200, classes)) + 0.3 * truth).round(2)
    scores += 1e-4 * np.arange(1, classes + 1, dtype="float32")  # Ties within a class only.
    model = tiny.model(num_classes=classes, multi_label=multi_label, decoder=False)
    found = model_metrics(model, scores, Samples(None, labels))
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
    found = model_metrics(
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
def test_duplicates_do_not_narrow_the_interval(right):
    is_right = np.arange(20) < right
    low, high = accuracy_interval(is_right, np.arange(20))
    copied = accuracy_interval(is_right.repeat(5), np.arange(20).repeat(5))
    assert copied[0] <= low and high <= copied[1] and copied == pytest.approx([low, high], abs=0.03)


def test_dice_and_iou_are_those_of_scikit_learn(rng):
    """Class 2 is only answered, 3 only true, and 4 neither."""
    truths, answers = rng.choice([-1, 0, 1, 3], (4, 50)), rng.choice([0, 1, 2], (4, 50))
    truths[0], answers[0] = 0, 0
    counts = np.array([pixel_counts(*pair, 5) for pair in zip(truths, answers, strict=True)])
    options = {"labels": range(5), "average": None}
    pairs = [(t[t >= 0], a[t >= 0]) for t, a in zip(truths, answers, strict=True)]
    dice = np.array([f1_score(*pair, **options, zero_division=np.nan) for pair in pairs])
    iou = np.array([jaccard_score(*pair, **options, zero_division=0) for pair in pairs])
    np.testing.assert_allclose(overlaps(counts)["dice"], dice)
    np.testing.assert_allclose(overlaps(counts)["iou"], np.where(np.isnan(dice), np.nan, iou))
    figures = pixel_metrics(counts, list("abcde"), np.arange(len(counts)))
    assert figures["dice"] == pytest.approx(np.nanmean(dice[:, 1:4], axis=0).mean())
    unlabelled_zero = pixel_metrics(counts, list("12345"), np.arange(len(counts)))
    assert unlabelled_zero["dice"] == pytest.approx(np.nanmean(dice[:, :4], axis=0).mean())
    assert figures["classes"][4]["dice"] is None


def test_the_interval_of_a_mean_counts_groups_once(rng):
    values = 1.0 * (np.arange(40) < 30)
    half = 0.5 + 1 / 40  # Of values that are 0 or 1, it is Jeffreys's.
    expected = pytest.approx(stats.beta(30 + half, 10 + half).interval(0.95), abs=0.005)
    assert mean_interval(values[:, None], np.arange(40)) == expected
    assert mean_interval(values.repeat(5)[:, None], np.arange(200) // 5) == expected
    assert mean_interval(values[:, None], np.zeros(40)) is None
