"""Reconstructions: the trained digit model, and decoders that start dark or are centred."""

from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import keras_capsnet as kc
from keras_capsnet.data.multimnist import MultiMNIST
from keras_capsnet.data.samples import Samples
from keras_capsnet.models import pretrained
from keras_capsnet.ops.geometry import moved_onto
from keras_capsnet.report.capsules import perturbed, separation_tiles, visible_dimensions
from keras_capsnet.trainer.evaluation.scoring import reconstruction_metrics

TINY = {"conv_filters": 4, "primary_types": 2, "decoder_widths": (8,)}


@pytest.fixture(scope="module")
def model():
    return kc.CapsNet.from_preset("compact", weights="mnist")


def test_the_trained_model_reads_and_reconstructs_digits_that_it_has_not_seen(model, digits):
    x, y = digits[2:]
    assert np.mean(model.predict(x, verbose=0).argmax(axis=1) == y) >= 0.99
    error = np.square(model.reconstruct(x, y) - x).sum(axis=(1, 2, 3)).mean()
    assert error < 12
    figures = reconstruction_metrics(model, Samples(np.rint(x * 255).astype("uint8"), y))
    assert figures["reconstruction_error"] == pytest.approx(error, 1e-4)
    assert error == pytest.approx(
        pretrained.PRETRAINED["compact:mnist"].note["reconstruction_error"], 0.1
    )


def test_the_model_of_pairs_reads_and_separates_digits_that_it_has_not_seen(digits):
    model = kc.CapsNet.from_preset("overlap", weights="multimnist")
    x, y = MultiMNIST(np.rint(digits[2] * 255).astype("uint8"), digits[3], batch_size=300)[0]
    longest = np.argsort(model.predict(x, verbose=0), axis=1)[:, -2:]
    assert np.mean((np.sort(longest) == np.sort(y["classes"])).all(axis=1)) > 0.94

    decoded = model.reconstruct(x, y["classes"][:, 0])
    own, other = (np.square(decoded - y["parts"][:, i]).sum(axis=(1, 2, 3)) for i in (0, 1))
    assert own.mean() < 20
    assert np.mean(own < other) > 0.98

    # The second image is given classes other than the model's answer.
    claimed = np.eye(10, dtype=bool)[(longest[:2] + [[0], [1]]) % 10].any(axis=1)
    titles = separation_tiles(model, x[:2], claimed).columns
    assert [title.endswith("wrong") for title in titles] == [False, True]


def test_each_file_of_weights_is_under_2_mb():
    sizes = [file.stat().st_size for file in Path(pretrained.__file__).parent.glob("weights/*.npz")]
    assert len(sizes) == len(pretrained.PRETRAINED)
    assert max(sizes) < 2_000_000


def test_most_of_its_dimensions_change_a_digit(model, digits):
    for digit in digits[2][:5]:
        assert visible_dimensions(perturbed(model, digit)[1]).sum() >= 10


def test_arguments_that_leave_the_weights_alone_are_taken(model, digits):
    other = kc.CapsNet.from_preset("compact", weights="mnist", decoder=False, num_classes=10)
    np.testing.assert_array_equal(other(digits[2][:2]), model(digits[2][:2]))


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("compact", {"weights": "cifar10"}, "weights only for"),
        ("photos", {"weights": "mnist"}, "weights only for"),
        ("compact", {"weights": "mnist", "num_classes": 3}, "with_new_classes"),
        ("compact", {"weights": "mnist", "value_range": (0, 255)}, "value_range"),
    ],
)
def test_weights_that_would_be_misread_are_refused(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        kc.CapsNet.from_preset(name, **arguments)


def test_only_a_quick_decoder_starts_dark(digits):
    for quick, grey in ((False, 0.5), (True, 0.12)):
        model = kc.CapsNet((28, 28, 1), 10, quick_decoder=quick, **TINY)
        assert model.reconstruct(digits[0][:2]).mean() == pytest.approx(grey, abs=0.01)


def test_a_centred_digit_moves_back_to_its_place(digits, rng):
    centred = np.pad(digits[0][:20], ((0, 0), (6, 6), (6, 6), (0, 0)))
    offsets = rng.integers(-6, 7, (20, 2))
    placed = np.stack([np.roll(x, by, (0, 1)) for x, by in zip(centred, offsets, strict=True)])
    np.testing.assert_allclose(moved_onto(centred, placed), placed, atol=1e-6)
    assert np.isfinite(moved_onto(centred, np.zeros_like(placed))).all()


def test_a_centred_decoder_learns_and_shows_the_same_reconstruction(digits):
    model = kc.CapsNet((28, 28, 1), 10, centred_decoder=True, value_range=(0, 255), **TINY)
    x, y = 255 * np.roll(digits[0][:4], (3, -2), (1, 2)), digits[1][:4]
    middle, decoded = model.decode(model.encode(x), y), model.reconstruct(x, y)
    for i in range(4):
        offset = np.round(np.subtract(ndimage.center_of_mass(x[i]), (14, 14, 0)))
        np.testing.assert_allclose(decoded[i], ndimage.shift(middle[i], offset, order=0), atol=1e-3)
    model.compile()
    logged = model.test_on_batch(x, y, return_dict=True)["reconstruction_loss"]
    assert logged == pytest.approx(0.0005 * np.square((decoded - x) / 255).sum() / 4, 1e-4)


def test_a_high_weight_falls_as_images_grow():
    model = kc.CapsNet.from_preset("compact", input_shape=(56, 28, 1), **TINY)
    assert model.reconstruction_weight == pytest.approx(0.005)
