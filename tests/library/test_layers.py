"""Behaviour of single layers, losses and metrics beyond their equations."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tiny
from reference import relative_error

import keras_capsnet as kc
from keras_capsnet.metrics import CapsuleAccuracy


@pytest.mark.parametrize("routings", [1, 3])
def test_couplings_sum_to_one_over_the_parents(routings, rng):
    u = rng.normal(size=(2, 7, 3)).astype("float32")
    _, c = kc.CapsuleLayer(5, 4, routings)(u, return_couplings=True)
    np.testing.assert_allclose(np.sum(c, axis=2), np.ones((2, 7)), rtol=1e-5)
    _, c = kc.CapsuleLayer(5, 4, routings, leaky=True)(u, return_couplings=True)
    assert np.sum(c, axis=2).max() < 1


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("size", ["zero", "tiny", "huge"])
def test_extreme_vectors_stay_finite(dtype, size):
    value = {"zero": 0.0, "tiny": 1e-7 if dtype == "float16" else 1e-30}.get(size)
    s = tf.fill((1, 2, 4), tf.constant(tf.as_dtype(dtype).max if value is None else value, dtype))
    for function in (kc.squash, kc.Length(dtype=dtype)):
        with tf.GradientTape() as tape:
            tape.watch(s)
            y = function(s)
        assert np.isfinite(np.asarray(y, "float64")).all()
        assert np.isfinite(np.asarray(tape.gradient(y, s), "float64")).all()
    expected = 0.5 if size == "huge" else 0
    np.testing.assert_allclose(np.asarray(kc.squash(s), "float64"), expected, atol=1e-3)


@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
@pytest.mark.parametrize("value", [0.0, 6e4])
@pytest.mark.parametrize("leaky", [False, True])
def test_routing_extreme_vectors_stays_finite(policy, value, leaky):
    layer, u = kc.CapsuleLayer(3, 4, leaky=leaky, dtype=policy), tf.fill((2, 50, 4), value)
    with tf.GradientTape() as tape:
        tape.watch(u)
        lengths = kc.Length()(layer(u))
    for tensor in (lengths, *tape.gradient(lengths, [u, layer.kernel])):
        assert np.isfinite(tensor).all()


@pytest.mark.parametrize(
    "apply",
    [
        kc.squash,
        lambda s: kc.squash(s, axis=1),
        lambda s: keras.layers.Lambda(kc.squash)(s),
        lambda s: keras.layers.Dense(2, kc.squash)(s),
    ],
)
def test_squash_is_saved_with_a_functional_model(apply, rng, tmp_path):
    inputs, s = keras.Input((3, 4)), rng.normal(size=(2, 3, 4)).astype("float32")
    model = keras.Model(inputs, apply(inputs))
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "model.keras")(s), model(s))


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_squash_keeps_the_dtype_of_a_symbolic_tensor(dtype):
    inputs = keras.Input((4,), dtype=dtype)
    outputs = kc.squash(inputs)
    assert outputs.dtype == dtype
    assert keras.Model(inputs, outputs)(np.ones((1, 4), dtype)).dtype == dtype


def test_mask_keeps_the_chosen_capsules():
    v = np.array([[[1, 2], [-5, 0], [3, 0]]], "float32")
    np.testing.assert_array_equal(kc.Mask()(v), [[0, 0, -5, 0, 0, 0]])
    for labels in ([2], [[2]], [2.0], [[0, 0, 1]]):
        np.testing.assert_array_equal(kc.Mask()([v, np.array(labels)]), [[0, 0, 0, 0, 3, 0]])
    np.testing.assert_array_equal(kc.Mask()([v, np.array([[1, 0, 1]])]), [[1, 2, 0, 0, 3, 0]])


def test_mask_does_not_round_class_numbers_in_half_precision():
    kept = kc.Mask(dtype="mixed_bfloat16")([np.ones((1, 300, 1), "float32"), np.array([259.0])])
    assert np.flatnonzero(np.asarray(kept, "float32")).tolist() == [259]


def test_masked_capsules_take_no_part(rng):
    u = rng.normal(size=(1, 6, 3)).astype("float32")
    layer = kc.CapsuleLayer(2, 4, share_weights=True)
    expected_v, expected_c = layer(u[:, :4], return_couplings=True)
    u[:, 4:] = np.nan
    v, c = layer(u, mask=np.arange(6)[None] < 4, return_couplings=True)
    assert relative_error(v, expected_v) < 1e-5
    assert relative_error(c, np.pad(expected_c, ((0, 0), (0, 2), (0, 0)))) < 1e-5


def test_accuracy_needs_every_label_right():
    lengths = np.array([[0.9, 0.4, 0.1], [0.9, 0.1, 0.6], [0.5, 0.5, 0.5], [0.1, 0.2, 0.3]])

    def right(labels, **options):
        rows = zip(np.array(labels), lengths, strict=True)
        return [float(CapsuleAccuracy(**options)(y[None], v[None])) for y, v in rows]

    assert right([0, 2, 0, 2]) == [1, 0, 0, 1]
    multi_hot = [[1, 1, 0], [1, 0, 1], [1, 1, 0], [0, 0, 0]]
    assert right(multi_hot)[:3] == [1, 1, 0]
    assert right(multi_hot, threshold=0.5) == [0, 1, 0, 1]


def test_margin_loss_keeps_its_settings():
    stored = keras.losses.serialize(kc.MarginLoss(0.8, 0.2, 0.25, reduction="sum"))
    loss = keras.losses.deserialize(stored)
    assert float(loss(np.array([0, 0]), np.full((2, 2), 0.6))) == pytest.approx(0.16)


def test_an_initializer_is_chosen_by_name_or_class():
    for initializer in ("ones", keras.initializers.Ones, keras.initializers.Ones()):
        layer = kc.CapsuleLayer(2, 2, kernel_initializer=initializer)
        layer.build((None, 3, 2))
        assert (tiny.array(layer.kernel) == 1).all()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: kc.CapsuleLayer(0, 4), "num_capsule=0"),
        (lambda: kc.CapsuleLayer(2, 4.0), "dim_capsule=4.0"),
        (lambda: kc.CapsuleLayer(2, 4, routings=True), "routings=True"),
        (lambda: kc.CapsuleLayer(2, 4)(keras.Input((5,))), "output of PrimaryCap"),
        (lambda: kc.CapsuleLayer(2, 4)(keras.Input((None, 3))), "share_weights=True"),
        (lambda: kc.PrimaryCap(padding="full"), "padding='full'"),
        (lambda: kc.PrimaryCap(algorithm="fft"), "algorithm='fft'"),
        (lambda: kc.PrimaryCap(strides=(1, 0)), "strides=0"),
        (lambda: kc.PrimaryCap(kernel_size=(3, 3))(keras.Input((20, 3))), "1 spatial"),
        (lambda: kc.PrimaryCap()(keras.Input((20,))), "height, width, channels"),
        (lambda: kc.PrimaryCap()(keras.Input((8, 20, 3))), "does not fit"),
        (lambda: kc.PrimaryCap()(keras.Input((8, None, 3))), "does not fit"),
        (lambda: kc.PrimaryCap(algorithm="fast")(keras.Input((None, 3))), "known size"),
        (lambda: kc.Mask()(keras.Input((6,))), "batch, capsules, dimension"),
        (lambda: kc.Mask()(np.ones((2, 6))), "batch, capsules, dimension"),
        (lambda: kc.MarginLoss(m_plus=0.1, m_minus=0.9), "m_minus <= m_plus"),
        (lambda: kc.margin_loss(np.ones((2, 4)), np.ones((2, 3))), r"\(batch, 3\)"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
