"""A `CapsuleModel` of any encoder and decoder."""

import keras
import numpy as np
import pytest
import tiny
from keras import layers

import keras_capsnet as kc


def encoder():
    return keras.Sequential(
        [keras.Input(tiny.SHAPE), kc.PrimaryCap(2, 2, 3), kc.CapsuleLayer(3, 4)]
    )


def decoder():
    return keras.Sequential([layers.Dense(100, "sigmoid"), layers.Reshape(tiny.SHAPE)])


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.inner = encoder()

    def call(self, x):
        return self.inner(x)


def loss_by_hand(capsules, decoder, x, y):
    lengths, present = np.linalg.norm(capsules, axis=-1), tiny.one_hot(y)
    margin = present * np.maximum(0.9 - lengths, 0) ** 2
    margin += 0.5 * (1 - present) * np.maximum(lengths - 0.1, 0) ** 2
    decoded = tiny.array(decoder((capsules * present[..., None]).reshape(len(x), -1)))
    return np.mean(margin.sum(axis=1) + 0.1 * np.square(decoded - x).sum(axis=(1, 2, 3)))


@pytest.mark.parametrize("make", [encoder, Subclassed])
def test_the_loss_is_the_margin_and_the_reconstruction(make):
    (x, y), parts = tiny.data(), (make(), decoder())
    capsules = tiny.array(parts[0](x))
    model = kc.CapsuleModel(*parts, reconstruction_weight=0.1)
    model.compile(run_eagerly=True)
    found = model.evaluate(x, y, return_dict=True, verbose=0)["loss"]
    assert found == pytest.approx(loss_by_hand(capsules, parts[1], x, y), rel=1e-5)
    assert model.count_params() == sum(part.count_params() for part in parts)


def test_augmentation_acts_in_training_and_is_what_the_decoder_reconstructs():
    (x, y), parts = tiny.data(), (encoder(), decoder())
    model = kc.CapsuleModel(*parts, augmentation=layers.Rescaling(-1, 1), reconstruction_weight=0.1)
    model.compile(keras.optimizers.SGD(0.0))
    trained = model.fit(x, y, verbose=0).history["loss"][0]
    tested = model.evaluate(x, y, return_dict=True, verbose=0)["loss"]
    for found, seen in ((trained, 1 - x), (tested, x)):
        expected = loss_by_hand(tiny.array(parts[0](seen)), parts[1], seen, y)
        assert found == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("make", [lambda **parts: kc.CapsuleModel(encoder(), **parts), tiny.model])
def test_every_part_trains_and_is_saved(make, tmp_path):
    (x, y), own = tiny.data(30), decoder()
    model = make(decoder=own, augmentation=layers.RandomFlip(), class_names=list("abc"))
    assert model.decoder is own
    before = model.get_weights()
    model.compile(run_eagerly=True)
    model.train_on_batch(x, y)
    assert all((old != new).any() for old, new in zip(before, model.get_weights(), strict=True))
    model.calibrate(x, y)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for method in ("reconstruct", "couplings", "probabilities"):
        np.testing.assert_array_equal(getattr(loaded, method)(x), getattr(model, method)(x))
    assert isinstance(loaded.augmentation, layers.RandomFlip) and loaded.class_names == list("abc")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: kc.CapsuleModel(kc.CapsuleLayer(3, 4)), "must be a Keras model"),
        (lambda: kc.CapsuleModel(keras.Sequential([layers.Dense(3)])), "keras.Input"),
        (lambda: kc.CapsuleModel(tiny.model()), r"return \(batch, classes, dim\)"),
        (lambda: kc.CapsuleModel(encoder(), layers.Dense(100)), r"returns \(100,\)"),
        (lambda: kc.CapsuleModel(encoder(), True), "`decoder` must be a Keras layer"),
        (lambda: kc.CapsuleModel(encoder(), augmentation=layers.RandomCrop(4, 4)), "input's shape"),
        (lambda: tiny.model(decoder="mine"), "True, False or a Keras layer"),
    ],
)
def test_mistakes_are_explained(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_couplings_follow_a_mask_that_is_passed_by_hand():
    tokens = keras.Input((4,), dtype="int32")
    u = layers.Embedding(9, 4)(tokens)
    v = kc.CapsuleLayer(3, 4)(u, mask=keras.ops.not_equal(tokens, 0))
    model = kc.CapsuleModel(keras.Model(tokens, v), value_range=None)
    found = model.couplings(np.array([[1, 2, 0, 0]])).sum(axis=-1)
    np.testing.assert_allclose(found, [[1, 1, 0, 0]], atol=1e-6)


def test_the_decoder_is_in_training_mode_only_in_training():
    norm, (x, y) = layers.BatchNormalization(), tiny.data()
    model = kc.CapsuleModel(encoder(), keras.Sequential([norm, decoder()]))
    model.compile(run_eagerly=True)
    model.evaluate(x, y, verbose=0)
    model.reconstruct(x)
    assert not np.any(norm.moving_mean)
    model.train_on_batch(x, y)
    assert np.any(norm.moving_mean)


def test_the_learning_rate_suits_capsules_inside_another_model():
    inner = keras.Sequential([keras.Input((4608, 8)), kc.CapsuleLayer(2, 2)])
    model = kc.CapsuleModel(keras.Sequential([keras.Input((4608, 8)), inner]))
    model.compile()
    assert float(model.optimizer.learning_rate) == pytest.approx(0.001 / 20)
