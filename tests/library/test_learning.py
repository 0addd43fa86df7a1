"""Networks learn from their default initial weights. `benchmarks/learning.py` measures how well."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn.datasets import load_sample_images

import keras_capsnet as kc

SMALL = {
    "conv_filters": 16,
    "conv_kernel_size": 3,
    "primary_types": 8,
    "primary_dim": 2,
    "primary_kernel_size": 3,
}


@pytest.fixture(scope="module")
def small_digits(digits):
    """The training digits at 7×7 pixels."""
    return digits[0].reshape(-1, 7, 4, 7, 4, 1).mean(axis=(2, 4)), digits[1]


def pairs(small_digits, numbers, rng):
    x, y = small_digits
    tens, units = (
        x[[rng.choice(np.flatnonzero(y == digit)) for digit in place]]
        for place in divmod(numbers, 10)
    )
    return np.concatenate([tens, units], axis=2)


def held_out_logs(model, x, y, epochs):
    """Train on four fifths of the samples, and return the logs of the rest."""
    held_out, train = np.split(np.random.default_rng(0).permutation(len(x)), [len(x) // 5])
    model.compile()
    model.fit(x[train], y[train], epochs=epochs, verbose=0)
    model.reset_metrics()
    return model.compute_metrics(None, y[held_out], model(x[held_out]))


def test_multi_hot_labels(small_digits, rng):
    numbers = 10 * rng.integers(4, size=2000) + rng.integers(4, size=2000)
    present = np.maximum(np.eye(4)[numbers // 10], np.eye(4)[numbers % 10])
    model = kc.CapsNet((7, 14, 1), 4, multi_label=True, decoder=False, **SMALL)
    logs = held_out_logs(model, pairs(small_digits, numbers, rng), present, epochs=5)
    assert logs["accuracy"] > 0.5
    assert logs["f1"] > 0.8


@pytest.mark.parametrize("classes", [2, 26, pytest.param(100, marks=pytest.mark.slow)])
def test_any_number_of_classes(classes, small_digits, rng):
    numbers = np.arange(min(400 * classes, 3000)) % classes
    model = kc.CapsNet((7, 14, 1), classes, decoder=False, **SMALL)
    logs = held_out_logs(model, pairs(small_digits, numbers, rng), numbers, epochs=5)
    assert logs["accuracy"] > {2: 0.9, 26: 0.3, 100: 0.05}[classes]


def test_three_layers_start_at_a_useful_scale(digits):
    x, y = digits[0][::500], digits[1][::500]
    model = kc.CapsNet((28, 28, 1), 10, hidden_capsules=[(32, 8), (16, 8)], decoder=False)
    with tf.GradientTape() as tape:
        capsules = model.get_layer("conv1")(x)
        for layer in model.layers[2:-1]:
            capsules = layer(capsules)
            assert 0.01 < np.linalg.norm(capsules, axis=-1).mean() < 0.9, layer.name
        loss = kc.MarginLoss()(y, kc.Length()(capsules))
    for gradient in tape.gradient(loss, model.trainable_weights):
        assert 1e-3 < np.linalg.norm(gradient) < 1e3


@pytest.mark.slow
def test_three_layers_learn(small_digits):
    model = kc.CapsNet((7, 7, 1), 10, hidden_capsules=[(16, 4), (12, 4)], decoder=False, **SMALL)
    assert held_out_logs(model, *small_digits, epochs=4)["accuracy"] > 0.6


@pytest.mark.slow
def test_no_seed_stays_at_chance_on_colour_photos(rng):
    """Crops of two photos: from their left halves to train, and from their right halves to test."""
    photos = [image[::4, ::4] / np.float32(255) for image in load_sample_images().images]
    y = np.arange(80) % 2
    corners = rng.integers((80, 52), size=(80, 2)) + np.outer(np.arange(80) >= 48, (0, 80))
    x = np.stack([photos[n][r : r + 27, c : c + 27] for n, (r, c) in zip(y, corners, strict=True)])
    settings = {"input_shape": (27, 27, 3), "num_classes": 2, "decoder": False, "conv_filters": 64}
    model = kc.CapsNet(**settings)
    model.compile()
    model.optimizer.build(model.trainable_variables)
    unused = [variable.numpy() for variable in model.optimizer.variables]
    for seed in range(5):  # One model serves them all, because tracing takes most of the time.
        keras.utils.set_random_seed(seed)
        model.set_weights(kc.CapsNet(**settings).get_weights())
        model.optimizer.set_weights(unused)
        model.fit(x[:48], y[:48], batch_size=8, epochs=5, verbose=0)
        assert model.evaluate(x[48:], y[48:], verbose=0, return_dict=True)["accuracy"] > 0.7, seed


@pytest.mark.parametrize(
    ("size", "classes", "rate"), [(28, 10, 1e-3), (28, 26, 1e-3), (28, 2, 2e-4), (40, 10, 2.5e-4)]
)
@pytest.mark.usefixtures("zero_weights")
def test_the_rate_falls_with_the_values_routed_to_a_class(size, classes, rate):
    model = kc.CapsNet((size, size, 1), classes, conv_filters=1, decoder=False)
    model.compile()
    assert float(model.optimizer.learning_rate) == pytest.approx(rate)


def test_shared_weights_do_not_start_saturated(digits):
    model = kc.CapsNet((28, 28, 1), 10, share_weights=True, decoder=False)
    assert 1e-3 < np.mean(model(digits[0][:4])) < 0.3


@pytest.mark.parametrize("share_weights", [False, True])
@pytest.mark.long
def test_signals_learn(share_weights, rng):
    cycles = rng.integers(3, size=600)
    phase = np.linspace(0, 2 * np.pi, 186) * (8 + 8 * cycles[:, None]) + 7 * rng.random((600, 1))
    x = (np.sin(phase) + 0.3 * rng.normal(size=phase.shape))[..., None].astype("float32")
    model = kc.CapsNet(
        (186, 1),
        3,
        value_range=None,
        conv_filters=8,
        primary_types=2,
        primary_dim=4,
        share_weights=share_weights,
    )
    assert held_out_logs(model, x, cycles, epochs=6)["accuracy"] > 0.9
    assert keras.ops.min(model.reconstruct(x[:4])) < 0
