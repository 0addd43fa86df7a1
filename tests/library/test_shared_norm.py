"""`SharedNorm` against Keras's own batch normalisation."""

import keras
import numpy as np
import pytest

from keras_capsnet.layers.normalization import SharedNorm


def trained(norm, x, y):
    model = keras.Sequential([keras.Input(x.shape[1:]), norm, keras.layers.ReLU()])
    model.compile(keras.optimizers.SGD(0.5), "mse")
    losses = model.fit(x, y, epochs=3, shuffle=False, verbose=0).history["loss"]
    return [losses, *model.get_weights(), model.predict(x, verbose=0)]


@pytest.mark.parametrize("shape", [(5, 4, 3, 6), (1, 2, 1, 3), (1, 1, 1, 3), (5, 7, 2)])
def test_training_matches_the_stock_layer(shape):
    x, y = np.random.default_rng(0).normal(1, 2, (2, *shape)).astype("float32")
    ours = trained(SharedNorm(momentum=0.9), x, y)
    axes = tuple(range(x.ndim - 1))
    from_the_first_batch = {
        "moving_mean_initializer": lambda *_, **__: x.mean(axes),
        "moving_variance_initializer": lambda *_, **__: x.var(axes),
    }
    stock = trained(keras.layers.BatchNormalization(momentum=0.9, **from_the_first_batch), x, y)
    for found, expected in zip(ours, stock, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("shape", [(8, 4, 3, 6), (8, 7, 2)])
def test_one_step_is_enough_for_inference(shape):
    x = np.random.default_rng(0).normal(0.3, 0.05, shape).astype("float32")
    norm = SharedNorm(momentum=0.9)
    in_training = norm(x, training=True)
    np.testing.assert_allclose(norm(x), in_training, atol=1e-3)


def test_bfloat16_stays_close_to_float32():
    x, y = np.random.default_rng(0).normal(1, 2, (2, 8, 4, 3, 6)).astype("float32")
    half, full = (trained(SharedNorm(dtype=each), x, y) for each in ("mixed_bfloat16", "float32"))
    for found, expected in zip(half, full, strict=True):
        np.testing.assert_allclose(found, expected, rtol=0.03, atol=0.03)
