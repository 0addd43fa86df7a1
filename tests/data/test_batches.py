import numpy as np
import pytest
from scipy import ndimage

from keras_capsnet.data.samples import Samples
from keras_capsnet.models.contract import InputContract
from keras_capsnet.preprocessing import image_augmentation as augmentation
from keras_capsnet.trainer.data.batches import Batches, balancing_weights


def numbered(labels):
    return np.arange(len(labels), dtype="uint8")[:, None, None, None] * np.ones((4, 4, 1), "uint8")


def test_shift_against_padding_and_cropping(rng):
    images = rng.random((25, 5, 7, 3), "float32")
    offsets = np.array([(y, x) for y in range(-2, 3) for x in range(-2, 3)], "int32")
    padded = np.pad(images, ((0, 0), (2, 2), (2, 2), (0, 0)))
    expected = [p[2 - y : 7 - y, 2 - x : 9 - x] for p, (y, x) in zip(padded, offsets, strict=True)]
    np.testing.assert_array_equal(augmentation.shift(images, offsets), expected)


def test_warp_against_scipy(rng):
    images = rng.random((6, 5, 8, 1), "float32")
    matrices = np.float32(np.eye(2) + rng.uniform(-0.4, 0.4, (6, 2, 2)))
    centre = np.array([2, 3.5])
    expected = [
        ndimage.affine_transform(image, m, centre - m @ centre, order=1, mode="grid-constant")
        for image, m in zip(images[..., 0], matrices[:, ::-1, ::-1], strict=True)  # Rows first.
    ]
    np.testing.assert_allclose(augmentation.warp(images, matrices)[..., 0], expected, atol=1e-5)


@pytest.mark.parametrize("axes", [(1, 2), (2, 1)])
def test_a_warp_keeps_the_ends_of_a_long_picture_in_it(axes, data_settings):
    lines = np.zeros((100, 8, 64, 1), "uint8")
    lines[:, 3:5] = 255
    batches = Batches(
        Samples(lines.transpose(0, *axes, 3), np.zeros(100, int)),
        100,
        InputContract((None, None, 1)),
    )
    ((warped, _),) = batches.epoch(data_settings(warp=0.15), 0).as_numpy_iterator()
    reached = warped.any(axis=(0, axes[1], 3))
    assert reached[2:6].all()
    assert not reached[[0, -1]].any()


def test_a_warped_epoch_can_start_anywhere(rng, data_settings):
    batches = Batches(
        Samples(rng.integers(256, size=(6, 4, 4, 1), dtype="uint8"), np.arange(6)),
        2,
        InputContract((4, 4, 1)),
    )

    def epoch(first_step, warp):
        return np.concatenate(
            [x for x, _ in batches.epoch(data_settings(warp=warp), 0, first_step)]
        )

    np.testing.assert_array_equal(epoch(1, 0.2), epoch(0, 0.2)[2:])
    assert (epoch(0, 0.2) != epoch(0, 0)).any(axis=(1, 2, 3)).all()


def test_flip(rng):
    images = rng.random((2, 3, 4, 1), "float32")
    flipped = augmentation.flip(images, np.array([True, False]))
    np.testing.assert_array_equal(flipped, [images[0, :, ::-1], images[1]])


def test_an_epoch_shows_each_sample_once_and_can_start_anywhere(data_settings):
    labels = np.arange(23)
    batches = Batches(
        Samples(numbered(labels), labels), 5, InputContract((None, None, 1), (0, 255))
    )

    def epoch(number, first_step=0):
        found = batches.epoch(data_settings(shift=1), number, first_step).as_numpy_iterator()
        return [np.concatenate(column) for column in zip(*found, strict=True)]

    x, y = epoch(0)
    assert sorted(y) == list(labels)
    np.testing.assert_allclose(x[:, 1, 1, 0], y, atol=1e-4)
    assert (x[y > 0] == 0).any()
    np.testing.assert_array_equal(epoch(0, first_step=3)[0], x[15:])
    assert epoch(1)[1].tolist() != y.tolist()


def test_no_epoch_ends_by_waiting_for_the_autotuner(data_settings):
    labels = np.arange(4)
    batches = Batches(Samples(numbered(labels), labels), 2, InputContract((None, None, 1)))
    assert batches.epoch(data_settings(), 0).options().autotune.enabled is False
    assert batches.in_order().options().autotune.enabled is False


def test_class_weights_balance_the_classes_and_follow_their_samples(data_settings):
    labels = np.array([0, 0, 0, 1])
    np.testing.assert_allclose(balancing_weights(labels), [2 / 3, 2 / 3, 2 / 3, 2], rtol=1e-6)
    batches = Batches(Samples(numbered(labels), labels), 4, InputContract((None, None, 1)))
    ((_, y, weights),) = batches.epoch(data_settings(class_weights=True), 0)
    np.testing.assert_allclose(weights, np.where(y, 2, 2 / 3), rtol=1e-6)
