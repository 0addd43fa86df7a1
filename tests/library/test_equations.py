"""Layers, losses and the whole model against the paper's equations in float64."""

import itertools

import keras
import numpy as np
import pytest
import reference
import tensorflow as tf
import tiny
from reference import finite_differences, relative_error

import keras_capsnet as kc
from keras_capsnet.metrics import CapsuleAccuracy
from keras_capsnet.ops.routing import predictions

TOLERANCE = 1e-4
FLAGS = list(itertools.product([False, True], repeat=3))


def assert_gradients_match(layer, x, function):
    """Compare with finite differences of `function(x, *weights)`, in every input and weight."""
    arrays = [x, *layer.get_weights()]
    upstream = np.random.default_rng(3).normal(size=function(*arrays).shape)
    x = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        total = tf.reduce_sum(layer(x) * upstream)
    for n, gradient in enumerate(tape.gradient(total, [x, *layer.weights])):
        expected = finite_differences(lambda a: (function(*a) * upstream).sum(), arrays, n)
        assert relative_error(np.ravel(tf.convert_to_tensor(gradient)), expected) < TOLERANCE


@pytest.mark.parametrize("scale", [1e-6, 1e-2, 1, 1e2, 1e15])
def test_squash_and_length(scale, rng):
    s = (scale * rng.normal(size=(3, 5, 4))).astype("float32")
    assert relative_error(kc.squash(s), reference.squash(s)) < 1e-6
    assert relative_error(kc.Length()(s), reference.length(s)) < 1e-6
    across = reference.squash(s.swapaxes(1, 2)).swapaxes(1, 2)
    assert relative_error(kc.squash(s, axis=1), across) < 1e-6


@pytest.mark.parametrize("scale", [0.1, 10])
def test_squash_and_length_gradients(scale, rng):
    s = (scale * rng.normal(size=(2, 3, 4))).astype("float32")
    assert_gradients_match(keras.layers.Activation(kc.squash), s, reference.squash)
    assert_gradients_match(kc.Length(), s, reference.length)


@pytest.mark.parametrize("algorithm", ["auto", "direct", "fast"])
@pytest.mark.parametrize(
    ("shape", "kernel_size", "strides", "padding"),
    [
        ((2, 7, 6, 2), 3, 2, "valid"),
        ((1, 5, 14, 1), (2, 4), (3, 1), "same"),
        ((2, 23, 2), 5, 2, "valid"),
        ((1, 12, 2), 4, 3, "same"),
    ],
)
def test_primary_capsules(shape, kernel_size, strides, padding, algorithm, rng):
    x = rng.normal(size=shape).astype("float32")
    layer = kc.PrimaryCap(3, 2, kernel_size, strides, padding, algorithm)
    layer.build(shape)
    weights = tiny.randomize(layer)

    def expected(x, kernel, bias):
        return reference.primary_capsules(x, kernel, bias, 3, strides, padding)

    assert relative_error(layer(x), expected(x, *weights)) < TOLERANCE
    assert_gradients_match(layer, x, expected)


@pytest.mark.parametrize("routings", [1, 2, 3, 5])
@pytest.mark.parametrize(("share_weights", "use_bias", "leaky"), FLAGS)
def test_routing(routings, share_weights, use_bias, leaky, rng):
    u = rng.normal(size=(2, 7, 3)).astype("float32")
    layer = kc.CapsuleLayer(5, 4, routings, share_weights, use_bias, leaky)
    layer.build(u.shape)
    weights = tiny.randomize(layer)
    assert weights[0].shape == (5, 1 if share_weights else 7, 4, 3)

    v, c = layer(u, return_couplings=True)
    expected_v, expected_c = reference.route(u, *weights, routings=routings, leaky=leaky)
    assert relative_error(v, expected_v) < TOLERANCE
    assert relative_error(c, expected_c) < TOLERANCE

    printed = kc.dynamic_routing(predictions(u, weights[0]), routings, *weights[1:], leaky=leaky)
    for found, exact, fast in zip(printed, (expected_v, expected_c), (v, c), strict=True):
        assert max(relative_error(found, exact), relative_error(fast, found)) < TOLERANCE


@pytest.mark.parametrize(("share_weights", "use_bias", "leaky"), FLAGS)
def test_gradients_through_routing(share_weights, use_bias, leaky, rng):
    u = rng.normal(size=(2, 5, 2)).astype("float32")
    layer = kc.CapsuleLayer(3, 4, 3, share_weights, use_bias, leaky)
    layer.build(u.shape)
    tiny.randomize(layer)
    assert_gradients_match(layer, u, lambda *arrays: reference.route(*arrays, leaky=leaky)[0])


def test_procedure_1_as_a_router_trains_as_the_fast_form_does():
    class Plain(keras.layers.Layer):
        def call(self, predictions, presence):
            return kc.dynamic_routing(predictions)

    trained = []
    for router in ("dynamic", Plain()):
        model = tiny.model(router=router, decoder=False)
        tiny.randomize(model)
        model.compile(keras.optimizers.SGD(1.0), run_eagerly=True)
        model.train_on_batch(*tiny.data())
        trained.append(model.get_weights())
    assert max(map(relative_error, *trained)) < TOLERANCE


def test_procedure_1_explains_its_arguments():
    with pytest.raises(ValueError, match="iterations=0"):
        kc.dynamic_routing(np.ones((1, 2, 3, 4), "float32"), 0)
    with pytest.raises(ValueError, match=r"\(batch, inputs, parents, D\)"):
        kc.dynamic_routing(np.ones((1, 2, 4), "float32"))


@pytest.mark.parametrize("margins", [(0.9, 0.1, 0.5), (0.7, 0.3, 2.0)])
def test_margin_loss(margins, rng):
    lengths = rng.random((6, 4), "float32")
    ids = rng.integers(4, size=6)
    one_hot, multi_hot = np.eye(4)[ids], rng.random((6, 4)) < 0.5
    forms = [(ids, one_hot), (ids[:, None], one_hot), (one_hot, one_hot), (multi_hot, multi_hot)]
    for labels, present in forms:
        expected = reference.margin_loss(present, lengths.astype(float), *margins)
        assert relative_error(kc.margin_loss(labels, lengths, *margins), expected) < 1e-6
        assert relative_error(kc.MarginLoss(*margins)(labels, lengths), expected.mean()) < 1e-6


@pytest.mark.parametrize("algorithm", ["direct", "fast"])
def test_the_whole_model(algorithm):
    x, y = tiny.data(4)
    present = tiny.one_hot(y)
    model = tiny.model(algorithm=algorithm)
    weights = tiny.randomize(model)
    v, c = reference.encode(weights, x, 2)
    decoded = reference.decode(weights, v, present).reshape(x.shape)
    assert relative_error(model(x), reference.length(v)) < TOLERANCE
    assert relative_error(model.encode(x), v) < TOLERANCE
    assert relative_error(model.couplings(x), c) < TOLERANCE
    assert relative_error(model.reconstruct(x, y), decoded) < TOLERANCE

    # One step of plain gradient descent, at a rate that lifts small gradients above rounding.
    model.compile(keras.optimizers.SGD(1024.0))
    logs = model.fit(x, y, verbose=0).history
    margin, reconstruction = np.mean(reference.losses(weights, x, present, 2), axis=1)
    assert logs["margin_loss"] == pytest.approx([margin], rel=TOLERANCE)
    assert logs["reconstruction_loss"] == pytest.approx([reconstruction], rel=TOLERANCE)
    assert logs["loss"] == pytest.approx([margin + reconstruction], rel=TOLERANCE)

    def loss(weights):
        return sum(reference.losses(weights, x, present, 2)).mean()

    for n, (before, after) in enumerate(zip(weights, model.get_weights(), strict=True)):
        gradient = np.ravel(before - after) / 1024
        entries = [np.abs(gradient).argmax(), *np.linspace(0, gradient.size - 1, 5, dtype=int)]
        expected = finite_differences(loss, weights, n, entries)
        assert relative_error(gradient[entries], expected) < TOLERANCE


def test_the_papers_network(digits):
    model = kc.CapsNet((28, 28, 1), 10, algorithm="fast")
    assert model.count_params() == 8_215_568
    x = digits[0][:2]
    expected = reference.length(reference.encode(model.get_weights(), x, 8)[0])
    assert relative_error(model(x), expected) < TOLERANCE


@pytest.mark.parametrize("shape", [(6,), (6, 1), (2, 3, 5), (2, 3, 5, 1)])
def test_for_a_lone_capsule_one_means_present(shape, rng):
    masks = rng.integers(2, size=shape)
    present = masks if shape[-1] == 1 else masks[..., None]
    for lengths, loss, accuracy in (
        (present, 0, 1),
        (1 - present, 0.405 + 0.405 * present.mean(), 0),
    ):
        assert float(kc.MarginLoss()(masks, np.float32(lengths))) == pytest.approx(loss, abs=1e-6)
        assert float(CapsuleAccuracy()(masks, np.float32(lengths))) == accuracy
