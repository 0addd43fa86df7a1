"""Networks learn from their default initial weights. `benchmarks/learning.py` measures how well."""

import keras
import numpy as np
import pytest
import tensorflow as tf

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


def test_row_10_multi_hot_labels(small_digits, rng):
    numbers = 10 * rng.integers(4, size=2000) + rng.integers(4, size=2000)
    present = np.maximum(np.eye(4)[numbers // 10], np.eye(4)[numbers % 10])
    model = kc.CapsNet((7, 14, 1), 4, multi_label=True, decoder=False, **SMALL)
    logs = held_out_logs(model, pairs(small_digits, numbers, rng), present, epochs=5)
    assert logs["accuracy"] > 0.5
    assert logs["f1"] > 0.8


@pytest.mark.parametrize("classes", [2, 26, 100])
def test_row_12_any_number_of_classes(classes, small_digits, rng):
    numbers = np.arange(min(400 * classes, 3000)) % classes
    model = kc.CapsNet((7, 14, 1), classes, decoder=False, **SMALL)
    logs = held_out_logs(model, pairs(small_digits, numbers, rng), numbers, epochs=5)
    assert logs["accuracy"] > {2: 0.9, 26: 0.3, 100: 0.05}[classes]


def test_row_13_three_layers_start_at_a_useful_scale(digits):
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


def test_row_13_three_layers_learn(small_digits):
    model = kc.CapsNet((7, 7, 1), 10, hidden_capsules=[(16, 4), (12, 4)], decoder=False, **SMALL)
    assert held_out_logs(model, *small_digits, epochs=4)["accuracy"] > 0.6


@pytest.mark.parametrize("share_weights", [False, True])
def test_row_18_signals_learn(share_weights, rng):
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
