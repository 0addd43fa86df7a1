"""Reflected edges, changes of light, and cut-outs, against NumPy."""

import numpy as np
import pytest

from keras_capsnet.data.samples import Samples
from keras_capsnet.layers.normalization import Standardize
from keras_capsnet.models.contract import InputContract
from keras_capsnet.preprocessing import image_augmentation as augmentation
from keras_capsnet.trainer.data.batches import Batches


@pytest.fixture
def images(rng):
    return rng.uniform(0, 255, (6, 5, 7, 3)).astype("float32")


def test_a_reflected_shift_mirrors_the_edges(images, rng):
    offsets = rng.integers(-8, 9, (6, 2), "int32")
    padded = np.pad(images, ((0, 0), (8, 8), (8, 8), (0, 0)), "symmetric")
    expected = [
        each[8 - y : 13 - y, 8 - x : 15 - x] for each, (y, x) in zip(padded, offsets, strict=True)
    ]
    np.testing.assert_array_equal(augmentation.shift(images, offsets, reflect=True), expected)


def test_a_reflected_warp_brings_in_no_black():
    matrices = np.array([[[1.4, 0.3], [-0.3, 1.4]]], "float32")
    warped = augmentation.warp(np.ones((1, 8, 8, 1), "float32"), matrices, reflect=True)
    np.testing.assert_allclose(warped, 1, atol=1e-5)


def test_a_standardising_model_sees_the_authors_changes_of_light(images, rng):
    images = images * np.float32([0.3, 0.6, 1])
    contrasts, lights = rng.uniform([0.2, -63], [1.8, 63], (6, 2)).astype("float32").T
    lit = images + lights[:, None, None, None].astype(float)
    means = lit.mean(axis=(1, 2), keepdims=True)
    theirs = (lit - means) * contrasts[:, None, None, None] + means
    theirs -= theirs.mean(axis=(1, 2, 3), keepdims=True)
    theirs /= theirs.std(axis=(1, 2, 3), keepdims=True)
    ours = np.asarray(augmentation.relight(images, contrasts, lights))
    assert -1e-3 < ours.min() < ours.max() < 255.001
    np.testing.assert_allclose(Standardize(255)(ours), theirs, atol=1e-4)
    assert np.abs(Standardize(255)(images) - theirs).max() > 0.1  # On colour it is not undone.


def test_a_cut_out_is_a_square_of_the_mean_colour(images):
    expected = images[:2].copy()
    expected[0, 1:4, 2:5], expected[1, :2, 5:] = images[:2].mean(axis=(1, 2))
    found = augmentation.cut_out(images[:2], np.float32([[0.5, 0.5], [0, 0.99]]), 3)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize("flags", [{"contrast": 0.5}, {"brightness": 0.2}, {"cut_out": 2}])
def test_each_changes_an_epoch_that_can_start_anywhere(flags, images, data_settings):
    batches = Batches(Samples(images.astype("uint8"), np.arange(6)), 2, InputContract((3, 5, 1)))

    def epoch(first_step, **flags):
        return np.concatenate([x for x, _ in batches.epoch(data_settings(**flags), 0, first_step)])

    whole = epoch(0, **flags)
    np.testing.assert_array_equal(epoch(1, **flags), whole[2:])
    assert (whole != epoch(0)).any(axis=(1, 2, 3)).all()
