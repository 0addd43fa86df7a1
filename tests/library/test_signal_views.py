"""What the preset `signal` sees of a signal, and how it varies one, against NumPy."""

import numpy as np
import pytest

from keras_capsnet.layers.reshaping import ShapeAndSize
from keras_capsnet.models.contract import InputContract
from keras_capsnet.preprocessing import array_augmentation, preprocessor_for
from keras_capsnet.recipe import AugmentRecipe


@pytest.fixture
def x(rng):
    return rng.normal(size=(64, 40, 2)).astype("float32")


def views(x):
    return np.split(np.asarray(ShapeAndSize()(x)), ShapeAndSize.VIEWS, axis=-1)


def padded(x):
    return np.pad(x, ((0, 0), (0, 20), (0, 0)), "edge")


def varied(x, rng, **changes):
    augment = AugmentRecipe(**{"shift": 0, **changes})
    draws = array_augmentation.draw(augment, rng, len(x), x.shape[1:])
    return np.asarray(array_augmentation.varied(augment, x, draws)), draws


@pytest.mark.parametrize("size", [1e-3, 1, 100])
def test_a_signal_of_any_size_shows_its_shape_and_its_size(size, x):
    shape = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
    x = size * (x + 3)
    expected = [
        np.arcsinh(x - x.mean(1, keepdims=True)),
        shape,
        np.diff(shape, axis=1, prepend=shape[:, :1]),
        np.arcsinh(30 * np.pad(shape[:, 4:] - shape[:, :-4], ((0, 0), (4, 0), (0, 0)))),
        np.broadcast_to(0.01 * np.log(x.std(1, keepdims=True)), x.shape),
        np.broadcast_to(0.01 * np.arcsinh(x.mean(1, keepdims=True)), x.shape),
    ]
    np.testing.assert_allclose(views(x), expected, atol=1e-3)


def test_padding_changes_no_view_and_a_flat_signal_has_no_shape(x):
    np.testing.assert_allclose(np.array(views(padded(x)))[:, :, :40], views(x), atol=1e-4)
    assert not np.any(views(np.full_like(x, 0.3))[:4])


def test_a_short_signal_is_padded_with_its_last_value(x):
    contract = InputContract((60, 2), None, kind="signal", varies=True, pads=True)
    np.testing.assert_array_equal(preprocessor_for(contract).from_request(x), padded(x))


def test_a_shift_reflects_at_the_end_of_the_signal_and_not_of_its_padding(x, rng):
    moved, draws = varied(padded(x), rng, shift=3, reflect=True)
    wide = np.pad(x, ((0, 0), (3, 3), (0, 0)), "reflect")
    starts = 3 - draws["offsets"][:, 0].astype(int)
    expected = np.array([each[n : n + 40] for each, n in zip(wide, starts, strict=True)])
    np.testing.assert_array_equal(moved, padded(expected))


def test_noise_follows_the_changes_and_spares_padding_and_untouched_samples(x, rng):
    x = padded(x * np.logspace(-3, 3, len(x), dtype="float32")[:, None, None])
    noisy, draws = varied(x, rng, noise=0.5, untouched=0.5)
    is_varied = ~draws["is_untouched"]
    assert (noisy != x).any(axis=(1, 2)).tolist() == is_varied.tolist()
    np.testing.assert_array_equal(noisy[:, 39:], x[:, 39:])
    asked = draws["noises"][:, None, None] * np.diff(x[:, :40], axis=1).std(1, keepdims=True)
    assert ((noisy - x) / asked)[is_varied, :39].std() == pytest.approx(1, abs=0.1)
