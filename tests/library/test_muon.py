"""`ConvMuon` against float64 NumPy, and against Keras's Adam."""

import keras
import numpy as np
import pytest

import keras_capsnet as kc
from keras_capsnet.optimizers import ConvMuon


def descend(optimizer, start, gradients, name="kernel"):
    weight = keras.Variable(start, dtype="float32", name=name)
    for gradient in gradients:
        optimizer.apply([keras.ops.convert_to_tensor(gradient, "float32")], [weight])
    return weight.numpy()


@pytest.mark.parametrize("shape", [(3, 3, 4, 5), (1, 1, 2, 7), (3, 3, 4, 1), (1, 1, 1, 1)])
def test_filters_follow_the_equations(rng, shape):
    start, gradients = rng.normal(size=shape), rng.normal(size=(6, *shape))
    expected, momentum = start, 0
    for gradient in gradients:
        momentum = 0.9 * momentum + gradient
        ahead = (gradient + 0.9 * momentum).reshape(-1, shape[-1])
        left, values, right = np.linalg.svd(ahead / np.linalg.norm(ahead), full_matrices=False)
        for _ in range(5):
            values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
        assert np.all((values > 0.68) & (values < 1.21))
        step = 0.2 * np.sqrt(max(ahead.shape)) * (left * values) @ right
        expected = expected * (1 - 0.1 * 0.3) - 0.1 * step.reshape(shape)
    found = descend(ConvMuon(0.1, weight_decay=0.3), start, gradients)
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(("name", "decay"), [("kernel", 0.3), ("bias", None), ("gamma", None)])
def test_other_weights_take_the_steps_of_adam(rng, name, decay):
    start, gradients = rng.normal(size=(4, 3)), rng.normal(size=(6, 4, 3))
    found = descend(ConvMuon(0.1, weight_decay=0.3), start, gradients, name)
    expected = descend(keras.optimizers.Adam(0.1, weight_decay=decay), start, gradients)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_filters_without_a_gradient_stay_as_they_are():
    start = np.ones((2, 2, 2, 2))
    np.testing.assert_array_equal(descend(ConvMuon(0.1), start, [0 * start]), start)


def test_capsules_and_routers_are_left_to_adam_even_after_loading(rng, tmp_path):
    model = kc.CapsNet.from_preset("deep", input_shape=(8, 8, 1), conv_filters=1, router="self")
    model.compile(kc.preset_optimizer("deep", model, steps=5))
    model.optimizer.build(model.trainable_variables)
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")

    # Whatever the gradient's size, Adam's first step is its sign times the rate.
    weights = [each for each in model.trainable_variables if len(each.shape) == 4]
    for each in weights:
        each.assign(np.zeros(each.shape))
    model.optimizer.apply([rng.uniform(1, 9, w.shape).astype("float32") for w in weights], weights)
    by_adam = [w.name for w in weights if np.ptp(w.numpy()) < 1e-6]
    assert len(weights) == 10
    assert by_adam == ["kernel", "r"]
