"""Capsules on grids: `ConvCapsule`, a label for each pixel, and volumes."""

import keras
import numpy as np
import pytest
import reference
import tensorflow as tf
import tiny
from reference import relative_error
from scipy import ndimage
from test_equations import TOLERANCE, assert_gradients_match

import keras_capsnet as kc
from keras_capsnet.metrics import CapsuleAccuracy
from keras_capsnet.utils.arguments import ROUTERS


@pytest.mark.parametrize(
    ("router", "sizes", "taps", "strides", "padding"),
    [
        ("dynamic", (6,), 3, 2, "same"),
        ("dynamic", (3, 4), (2, 3), 1, "valid"),
        ("dynamic", (2, 3, 2), (2, 2, 1), (1, 2, 2), "same"),
        ("cosine", (3, 3), 2, 2, "same"),
        ("self", (3, 3), 2, (1, 2), "same"),
        ("em", (3, 3), 2, 2, "same"),
    ],
)
def test_values_and_gradients(router, sizes, taps, strides, padding, rng):
    grid = rng.normal(size=(2, *sizes, 2, 2)).astype("float32")
    layer = kc.ConvCapsule(2, 3, taps, strides, padding, router=router)
    layer.build(grid.shape)
    weights = tiny.randomize(layer)

    def expected(grid, *weights):
        return reference.conv_capsules(router, grid, taps, strides, padding, *weights)

    found = layer(grid, return_couplings=True)
    for each, exact in zip(found, expected(grid, *weights), strict=True):
        assert relative_error(each, exact) < TOLERANCE
    symbolic = layer(keras.Input(grid.shape[1:]), return_couplings=True)
    assert [each.shape[1:] for each in symbolic] == [each.shape[1:] for each in found]
    assert_gradients_match(layer, grid, lambda *arrays: expected(*arrays)[0])


@pytest.mark.parametrize("seed", range(8))
def test_random_windows_on_sizes_that_the_graph_does_not_know(seed):
    rng = np.random.default_rng(seed)
    rank, padding = seed % 3 + 1, ("valid", "same")[seed % 2]
    taps, strides = rng.integers(1, 4, (2, rank)).tolist()
    grid = rng.normal(size=(2, *(taps + rng.integers(3, size=rank)), 2, 3)).astype("float32")
    layer = kc.ConvCapsule(2, 2, taps, strides, padding)
    spec = tf.TensorSpec((None, *[None] * rank, 2, 3))
    layer.build(tuple(spec.shape))
    found = tf.function(lambda x: layer(x), [spec], autograph=False)(grid)
    expected, _ = reference.conv_capsules(
        "dynamic", grid, taps, strides, padding, *layer.get_weights()
    )
    assert relative_error(found, expected) < TOLERANCE


def test_a_window_as_large_as_the_grid_is_a_capsule_layer(rng):
    grid = rng.normal(size=(2, 3, 2, 2, 4)).astype("float32")
    sliding, plain = kc.ConvCapsule(3, 5, (3, 2)), kc.CapsuleLayer(3, 5)
    found, _ = sliding(grid), plain(grid)
    plain.set_weights(sliding.get_weights())
    assert relative_error(found[:, 0, 0], plain(grid)) < 1e-6


@pytest.mark.parametrize("shape", [(2, 7, 2), (2, 5, 6, 2), (2, 4, 5, 3, 2)])
@pytest.mark.parametrize("padding", ["valid", "same"])
def test_primary_capsules_keep_their_grid(shape, padding, rng):
    x = rng.normal(size=shape).astype("float32")
    layer = kc.PrimaryCap(3, 2, 2, 2, padding, flatten=False)
    layer.build(shape)
    weights = tiny.randomize(layer)

    def expected(x, kernel, bias):
        s = reference.convolve(x, kernel, 2, padding) + bias
        return reference.squash(s.reshape(*s.shape[:-1], 2, 3))

    assert relative_error(layer(x), expected(x, *weights)) < TOLERANCE
    if len(shape) == 5 and padding == "valid":
        assert_gradients_match(layer, x, expected)


@pytest.mark.parametrize("router", ROUTERS)
def test_padding_a_sequence_changes_nothing(router, rng):
    model = keras.Sequential(
        [
            keras.layers.Masking(),
            kc.PrimaryCap(3, 2, 2, 1, flatten=False),
            kc.ConvCapsule(2, 3, 2, 2, router=router),
            kc.CapsuleLayer(2, 3, share_weights=True, router=router),
        ]
    )
    model.build((None, None, 2))
    x = rng.normal(size=(1, 7, 2)).astype("float32")
    assert relative_error(model(np.pad(x, ((0, 0), (0, 5), (0, 0)))), model(x)) < 1e-5


@pytest.mark.parametrize("router", ROUTERS)
@pytest.mark.parametrize(("types", "dim"), [(4, 8), (8, 4)])
def test_a_deep_stack_starts_neither_dead_nor_saturated(router, types, dim, rng):
    x = kc.squash(rng.normal(size=(2, 13, types, dim)).astype("float32"))
    for _ in range(4):
        x = kc.ConvCapsule(types, dim, 4, router=router)(x)
    assert 0.001 < reference.length(x).mean() < 0.97


def test_each_pixel_has_a_label(rng):
    lengths, ids = rng.random((2, 3, 4, 4), "float32"), rng.integers(4, size=(2, 3, 4))
    one_hot, multi_hot = np.eye(4)[ids], rng.random(lengths.shape) < 0.5
    for labels, present in [(ids, one_hot), (ids[..., None], one_hot), (multi_hot, multi_hot)]:
        expected = reference.margin_loss(present, lengths.astype(float))
        assert relative_error(kc.margin_loss(labels, lengths), expected) < 1e-6
    weights = rng.random(ids.shape)
    found = kc.MarginLoss()(multi_hot, lengths, weights)
    assert relative_error(found, (expected * weights).mean()) < 1e-6
    with pytest.raises(ValueError, match=r"\(batch, size, size, 4\)"):
        kc.margin_loss(ids[:, 0, 0], lengths)
    with pytest.raises(ValueError, match=r"positions \(3, 4\) needs one label"):
        kc.margin_loss(ids[:, :2], lengths)
    assert float(CapsuleAccuracy()(ids, lengths)) == pytest.approx(
        np.mean(lengths.argmax(-1) == ids)
    )


def test_a_capsnet_of_volumes(tmp_path):
    shape = (6, 7, 8, 1)
    (x, y), model = tiny.data(4, shape), tiny.model(shape, conv_kernel_size=(2, 3, 3))
    weights = tiny.randomize(model)
    model.compile()
    logs = model.test_on_batch(x, y, return_dict=True)
    margin, reconstruction = np.mean(reference.losses(weights, x, tiny.one_hot(y), 2), axis=1)
    assert logs["margin_loss"] == pytest.approx(margin, rel=TOLERANCE)
    assert logs["reconstruction_loss"] == pytest.approx(reconstruction, rel=TOLERANCE)
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(
        keras.saving.load_model(tmp_path / "model.keras", compile=False)(x), model(x)
    )


def test_a_large_volume_is_reconstructed_small_and_interpolated(rng):
    dense, *layers = tiny.model((24, 20, 18, 2), conv_strides=4, decoder_widths=[]).decoder.layers
    assert dense.units == 12 * 10 * 9 * 2
    small = rng.random((1, 12, 10, 9, 2), "float32")
    expected = ndimage.zoom(small, (1, 2, 2, 2, 1), order=1, mode="nearest", grid_mode=True)
    assert relative_error(keras.Sequential(layers)(small.reshape(1, -1)), expected) < 1e-5


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: kc.ConvCapsule(2, 2, 3)(keras.Input((9, 4))), r"flatten=False"),
        (lambda: kc.ConvCapsule(2, 2, 3)(keras.Input((2, 9, 2, 4))), "does not fit"),
        (lambda: kc.ConvCapsule(2, 2, (3, 3))(keras.Input((9, 2, 4))), "1 spatial"),
        (lambda: kc.CapsNet((None, 28, 28, 1), 10), "without the batch"),
        (lambda: kc.CapsNet((60000, 28, 28, 1), 10), "without the batch"),
        (lambda: kc.CapsNet((9, 28, 28, 1), 10, conv_kernel_size=(3, 9, 9)), "is 11×17×17"),
        (lambda: kc.ConvCapsule(2, 2, 0), "kernel_size=0"),
        (lambda: kc.PrimaryCap(2, 2, 1, 1, "same", "fast")(keras.Input((2, 2, 2, 1))), "an image"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


def test_one_volume_gets_the_scores_that_it_gets_among_others(rng):
    """oneDNN took the padding of a lone volume's batch for that of its sides."""
    model = kc.CapsNet.from_preset("volume", input_shape=(12, 12, 11, 1), conv_filters=8)
    x = rng.normal(size=(2, 12, 12, 11, 1))
    alone, both = model.predict(x[:1], verbose=0), model.predict(x, verbose=0)
    np.testing.assert_allclose(alone, both[:1], rtol=1e-3)
