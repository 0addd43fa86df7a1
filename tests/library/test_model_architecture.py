"""The shapes that `CapsNet` takes, and those that it refuses."""

import re
from unittest import mock

import keras
import numpy as np
import pytest
import reference
import tiny
from reference import relative_error

import keras_capsnet as kc


def small_backbone():
    layers = [keras.layers.Conv2D(4, 3), keras.layers.BatchNormalization(), keras.layers.ReLU()]
    return keras.Sequential([keras.Input(tiny.SHAPE), *layers], name="stem")


def changed_by_a_step(model, x, y):
    """Train for one step. Return the names of the layers whose weights moved."""
    before = {layer.name: layer.get_weights() for layer in model.layers}
    model.compile(run_eagerly=True)
    assert np.isfinite(model.train_on_batch(x, y)).all()
    return {
        layer.name
        for layer in model.layers
        if not all(map(np.array_equal, before[layer.name], layer.get_weights()))
    }


ALL_LAYERS = {"conv1", "primary_capsules", "class_capsules", "decoder"}


def test_no_decoder_is_an_option():
    assert kc.CapsNet((28, 28, 1), 10, decoder=False).count_params() == 6_804_224
    x, y = tiny.data()
    model = tiny.model(decoder=False)
    assert changed_by_a_step(model, x, y) == ALL_LAYERS - {"decoder"}
    assert set(model.get_metrics_result()) == {"loss", "margin_loss", "accuracy"}
    with pytest.raises(ValueError, match="decoder=False"):
        model.reconstruct(x)


def test_couplings_are_a_method():
    c = tiny.model(hidden_capsules=[(5, 2)]).couplings(tiny.data(7)[0], batch_size=4)
    assert c.shape == (7, 5, 3)
    np.testing.assert_allclose(c.sum(axis=2), 1, rtol=1e-5)


def test_decode_reconstructs_from_the_labelled_or_the_longest_capsule(rng):
    model, capsules = tiny.model(), rng.normal(size=(2, 3, 4))
    longest = np.linalg.norm(capsules, axis=-1).argmax(axis=1)
    decoded = model.decode(capsules, None)
    assert decoded.shape == (2, *tiny.SHAPE)
    for labels in (longest, longest.tolist(), tiny.one_hot(longest)):
        np.testing.assert_array_equal(model.decode(capsules, labels), decoded)
    assert not np.allclose(model.decode(capsules, (longest + 1) % 3), decoded)
    with pytest.raises(ValueError, match=r"\(samples, 3, 4\)"):
        model.decode(capsules[0], longest)
    with pytest.raises(ValueError, match="from 0 to 2"):
        model.decode(capsules, [0, 3])


@pytest.mark.parametrize("shape", [tiny.SHAPE, (12, 2)])
def test_an_empty_batch_gives_no_scores(shape):
    assert tiny.model(shape)(np.zeros((0, *shape), "float32")).shape == (0, 3)


def test_a_signal_model_matches_the_equations():
    x, _ = tiny.data(2, (12, 2))
    model = tiny.model((12, 2))
    expected, _ = reference.encode(tiny.randomize(model), x, 2)
    assert relative_error(model(x), reference.length(expected)) < 1e-4


def test_a_small_input_is_explained():
    with pytest.raises(ValueError, match='17×17.*padding="same".*conv_kernel_size'):
        kc.CapsNet((16, 16, 1), 10)
    for shape, padding in (((17, 17, 1), "valid"), ((16, 16, 1), "same")):
        model = kc.CapsNet(shape, 10, padding=padding, conv_filters=2, primary_types=1)
        assert model(np.zeros((1, *shape))).shape == (1, 10)


@pytest.mark.parametrize(
    ("shape", "classes", "strides"), [((224, 224, 3), 5, 8), ((48, 48, 3), 68, 2)]
)
def test_colour_photos_through_arguments(shape, classes, strides):
    model = kc.CapsNet(shape, classes, conv_filters=8, conv_strides=strides, primary_types=2)
    x, y = tiny.data(2, shape, classes)
    assert model.decoder.count_params() < 10_000_000
    assert changed_by_a_step(model, x, y) == ALL_LAYERS
    assert model.reconstruct(x).shape == x.shape


def test_an_impossible_model_is_refused_before_allocation():
    with (
        mock.patch.object(keras.Layer, "add_weight", side_effect=AssertionError("allocated")),
        pytest.raises(ValueError, match=r"359,552 primary.* 9,0\d\d,.* GB.*conv_strides"),
    ):
        kc.CapsNet((227, 227, 3), 196)


@pytest.mark.parametrize(
    "overrides",
    [
        {"hidden_capsules": [(5, 3)], "use_bias": True, "padding": "same", "conv_strides": 2},
        {"input_shape": (9000, 1), "share_weights": True},
        {"input_shape": (None, None, 3), "share_weights": True, "decoder": False},
    ],
)
def test_the_size_check_counts_exactly(overrides):
    with pytest.raises(ValueError, match="parameters") as refusal:
        tiny.model(max_parameters=1, **overrides)
    stated = re.search(r"would have ([\d,]+)", str(refusal.value))[1]
    assert stated == f"{tiny.model(**overrides).count_params():,}"


@pytest.mark.parametrize("frozen", [False, True])
def test_a_backbone_trains_unless_frozen(frozen):
    backbone = small_backbone()
    backbone.trainable = not frozen
    changed = changed_by_a_step(tiny.model(backbone=backbone), *tiny.data())
    assert changed == ALL_LAYERS - {"conv1"} | (set() if frozen else {"stem"})


def test_a_backbone_may_return_a_vector():
    model = kc.CapsNet(tiny.SHAPE, 3, backbone=keras.layers.Flatten(), decoder=False)
    assert model.couplings(tiny.data(2)[0]).shape == (2, 32, 3)


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("with_backbone", [False, True])
def test_a_new_head_keeps_the_lower_layers(freeze, with_backbone):
    old = tiny.model(backbone=small_backbone() if with_backbone else None, class_names=list("abc"))
    old.layers[1].trainable = False
    weights = tiny.randomize(old) if not with_backbone else old.get_weights()
    new = old.with_new_classes(5, freeze=freeze)
    assert (new.num_classes, new.class_names) == (5, None)

    copied = {old.layers[1].name, "primary_capsules"}
    for name in copied:
        np.testing.assert_equal(
            new.get_layer(name).get_weights(), old.get_layer(name).get_weights()
        )
    changed = changed_by_a_step(new, *tiny.data(classes=5))
    assert changed == {"class_capsules", "decoder"} | (set() if freeze else copied)
    np.testing.assert_equal(old.get_weights(), weights)


def test_a_new_head_explains_overrides_that_do_not_fit():
    with pytest.raises(ValueError, match="cannot be copied.*conv_filters"):
        tiny.model().with_new_classes(5, conv_filters=8)
    with pytest.raises(ValueError, match="cannot be copied.*hidden_capsules"):
        tiny.model().with_new_classes(5, hidden_capsules=[(4, 2)])


def test_padding_does_not_change_a_sequence(rng):
    model = tiny.model(
        (None, 2), backbone=keras.layers.Masking(), share_weights=True, decoder=False
    )
    short, long = (rng.random((1, steps, 2), "float32") for steps in (8, 13))
    batch = np.concatenate([np.pad(short, ((0, 0), (0, 5), (0, 0))), long])
    expected = np.concatenate([model(short), model(long)])
    assert relative_error(model.predict(batch, verbose=0), expected) < 1e-5
    assert not model.couplings(batch)[0, 12:].any()


def test_tokens_of_varying_length_train(rng):
    embedding = keras.layers.Embedding(9, 4, mask_zero=True, name="words")
    model = tiny.model(
        (None,), backbone=embedding, share_weights=True, decoder=False, value_range=None
    )
    batches = [(rng.integers(1, 9, (3, steps)), np.arange(3)) for steps in (5, 9, 12)]
    batches[1][0][0, 4:] = 0
    model.compile()
    before = embedding.get_weights()[0]
    logs = model.fit(iter(batches), steps_per_epoch=3, shuffle=False, verbose=0).history
    assert np.isfinite(logs["loss"]).all()
    assert (embedding.get_weights()[0] != before).any(axis=1).tolist() == [False] + [True] * 8


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"input_shape": 28}, "input_shape=28"),
        ({"input_shape": (784,)}, "height, width, channels"),
        ({"input_shape": (None, 28, 28, 1), "decoder": False}, "without the batch"),
        ({"input_shape": (None, 3)}, "decoder=False"),
        ({"input_shape": (None, 3), "decoder": False}, "share_weights=True"),
        ({"num_classes": 0}, "num_classes=0"),
        ({"routings": 0}, "routings=0"),
        ({"hidden_capsules": (32, 8)}, "pairs"),
        ({"value_range": (1, 0)}, "lowest, highest"),
        ({"value_range": 255}, "lowest, highest"),
        ({"class_names": ["a"]}, "each of the 3 classes"),
        ({"reconstruction_weight": -1}, "negative"),
        ({"backbone": "resnet"}, "Keras model or layer"),
    ],
)
def test_bad_arguments_are_explained(overrides, message):
    with pytest.raises(ValueError, match=message):
        tiny.model(**overrides)
