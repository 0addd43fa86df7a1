"""Efficient-CapsNet against its equations, in float64."""

import doctest

import keras
import numpy as np
import pytest
import reference
import tiny
from numpy.lib.stride_tricks import sliding_window_view
from reference import relative_error
from test_equations import TOLERANCE, assert_gradients_match

import keras_capsnet as kc
from keras_capsnet.models import efficient_capsnet


def exact_capsules(x, weights):
    weights = (np.asarray(each, "float64") for each in weights)
    for stride in (1, 1, 1, 2):
        kernel, bias, gamma, beta, mean, variance = (next(weights) for _ in range(6))
        windows = sliding_window_view(x, kernel.shape[:2], (1, 2))[:, ::stride, ::stride]
        x = np.maximum(np.einsum("bhwcyx,yxcf->bhwf", windows, kernel) + bias, 0)
        x = gamma * (x - mean) / np.sqrt(variance + 1e-3) + beta
    depthwise, bias, w, prior = weights
    u = ((x * depthwise[:, :, 0]).sum(axis=(1, 2)) + bias).reshape(len(x), -1, 8)
    u_hat = np.einsum("jiDd,bid->bijD", w, reference.exponential_squash(u))
    rules = (0, 1, False, prior, reference.exponential_squash)
    return np.array([reference.attention_routing(None, each, *rules)[0] for each in u_hat])


@pytest.mark.usefixtures("zero_weights")
def test_it_has_the_published_size():
    model = kc.CapsNet.from_preset("efficient")
    assert sum(np.prod(each.shape) for each in model.encoder().trainable_weights) == 161_824
    assert model.primary_capsules.output.shape == (None, 16, 8)
    assert model.decoder.count_params() == 1_411_344  # The paper's.


@pytest.mark.parametrize("shape", [(28, 28, 1), (11, 15, 3)])
def test_the_whole_network_follows_the_equations_and_reloads(shape, rng, tmp_path):
    sizes = {"conv_filters": 3, "primary_types": 4, "decoder": False}
    model = kc.CapsNet.from_preset("efficient", input_shape=shape, **sizes)
    model.set_weights([each + rng.normal(0, 0.05, each.shape) for each in model.get_weights()])
    x = rng.random((3, *shape), "float32")
    assert relative_error(model.encode(x), exact_capsules(x, model.get_weights())) < TOLERANCE
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "model.keras")(x), model(x))


def test_the_network_at_the_top_of_its_file_is_the_presets(rng):
    names = {"kc": kc, "np": np, "keras": keras}
    exec(doctest.script_from_examples(efficient_capsnet.__doc__), names)
    model = kc.CapsNet.from_preset("efficient", decoder=False)
    names["encoder"].set_weights(model.get_weights())
    x = rng.random((2, 28, 28, 1), "float32")
    assert relative_error(names["encoder"](x), model.encoder()(x)) < TOLERANCE


def test_the_gradients_of_its_routing(rng):
    u = rng.normal(size=(2, 5, 3)).astype("float32")
    layer = kc.CapsuleLayer(3, 4, router="attention", activation=kc.exponential_squash)
    layer.build(u.shape)
    tiny.randomize(layer)

    def expected(u, w, prior):
        rules = (0, 1, False, prior, reference.exponential_squash)
        u_hat = np.einsum("jiDd,bid->bijD", w, u)
        return np.array([reference.attention_routing(None, each, *rules)[0] for each in u_hat])

    assert_gradients_match(layer, u, expected)


@pytest.mark.parametrize("scale", [1e-8, 1e-3, 1, 30, 1e30])
def test_its_squash_at_any_length(scale, rng):
    s = (scale * rng.normal(size=(20, 8))).astype("float32")
    exact = reference.exponential_squash(s.astype("float64"))
    np.testing.assert_allclose(kc.exponential_squash(s), exact, rtol=1e-5)
    assert not np.any(kc.exponential_squash(0 * s))


def test_what_does_not_fit_is_named():
    with pytest.raises(ValueError, match="11×11 pixels or more"):
        kc.CapsNet.from_preset("efficient", input_shape=(10, 28, 1))
    with pytest.raises(ValueError, match="of 2 × 4 channels"):
        kc.DepthwiseCap(4, 2, 3)(np.ones((1, 5, 5, 6)))
