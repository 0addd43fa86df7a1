"""`CapsNet` under `compile`, `fit`, `evaluate` and `predict`."""

from unittest import mock

import keras
import numpy as np
import pytest
import reference
import tensorflow as tf
import tiny
from reference import relative_error

import keras_capsnet as kc


class Batches(keras.utils.PyDataset):
    def __init__(self, x, y):
        super().__init__()
        self.x, self.y = x, y

    def __len__(self):
        return len(self.x) // 4

    def __getitem__(self, index):
        return self.x[4 * index : 4 * index + 4], self.y[4 * index : 4 * index + 4]


SOURCES = {
    "arrays": lambda x, y: {"x": x, "y": y, "batch_size": 4},
    "generator": lambda x, y: {"x": (Batches(x, y)[n] for n in range(len(x) // 4))},
    "tf.data": lambda x, y: {"x": tf.data.Dataset.from_tensor_slices((x, y)).batch(4)},
    "PyDataset": lambda x, y: {"x": Batches(x, y)},
}


def eager_model(optimizer="sgd", **overrides):
    """Return a compiled model with fixed weights. Running eagerly saves the time of tracing."""
    model = tiny.model(**overrides)
    tiny.randomize(model)
    model.compile(optimizer, run_eagerly=True)
    return model


@pytest.mark.long
def test_no_batch_size_in_the_model():
    x, y = tiny.data(103)
    model = tiny.model()
    model.compile()
    logs = model.fit(x, y, batch_size=32, validation_data=(x[:1], y[:1]), verbose=0).history
    names = {"loss", "margin_loss", "reconstruction_loss", "accuracy"}
    assert set(logs) == names | {f"val_{name}" for name in names}
    assert model.optimizer.iterations == 4
    scores = model.predict(x, verbose=0)
    assert scores.shape == (103, 3)
    assert relative_error(model.predict(x[-1:], verbose=0), scores[-1:]) < 1e-5

    logs = model.evaluate(x, y, return_dict=True, verbose=0)
    margin, reconstruction = reference.losses(model.get_weights(), x, tiny.one_hot(y), 2)
    assert logs["margin_loss"] == pytest.approx(margin.mean(), rel=1e-4)
    assert logs["reconstruction_loss"] == pytest.approx(reconstruction.mean(), rel=1e-4)
    assert logs["accuracy"] == pytest.approx(np.mean(scores.argmax(axis=1) == y))


@pytest.mark.filterwarnings("ignore:Your input ran out of data")
@pytest.mark.parametrize("source", ["generator", "tf.data", "PyDataset"])
def test_every_source_trains_alike(source):
    x, y = tiny.data(8)
    expected, model = eager_model(), eager_model()
    expected.fit(**SOURCES["arrays"](x, tiny.one_hot(y)), shuffle=False, verbose=0)
    model.fit(**SOURCES[source](x, y), shuffle=False, verbose=0)
    assert model.optimizer.iterations == 2
    for actual, weight in zip(model.get_weights(), expected.get_weights(), strict=True):
        assert relative_error(actual, weight) < 1e-5


@pytest.mark.parametrize("kind", ["class_weight", "sample_weight"])
def test_weights_apply_to_both_losses(kind):
    x, y = tiny.data(6)
    weights = np.array([0.0, 1.0, 5.0])
    model = eager_model()
    losses = reference.losses(model.get_weights(), x, tiny.one_hot(y), 2)
    option = {kind: dict(enumerate(weights)) if kind == "class_weight" else weights[y]}
    logs = model.fit(x, y, **option, verbose=0).history
    actual = logs["margin_loss"] + logs["reconstruction_loss"]
    np.testing.assert_allclose(actual, np.mean(losses * weights[y], axis=1), rtol=1e-4)


@pytest.mark.parametrize("eager", [False, True])
def test_one_forward_pass_a_step_and_no_decoder_in_predict(eager):
    x, y = tiny.data(8)
    model = tiny.model()
    model.compile(run_eagerly=eager)
    runs = tf.Variable([0, 0])

    def counted(layer, increment):
        def call(*args, **kwargs):
            runs.assign_add(increment)
            return type(layer).call(layer, *args, **kwargs)

        return mock.patch.object(layer, "call", call)

    with counted(model.get_layer("conv1"), [1, 0]), counted(model.decoder.layers[0], [0, 1]):
        model.fit(x, y, batch_size=4, verbose=0)
        assert runs.numpy().tolist() == [2, 2]
        model.predict(x, batch_size=4, verbose=0)
        assert runs.numpy().tolist() == [4, 2]


def test_the_decoder_sees_the_true_class_only():
    x, _ = tiny.data(4)
    model = eager_model()
    wrong = (tiny.array(model(x)).argmax(axis=1) + 1) % 3
    with mock.patch.object(model.decoder, "call", wraps=model.decoder.call) as call:
        model.train_on_batch(x, wrong)
    seen = tiny.array(call.call_args.args[0]).reshape(4, 3, 4)
    np.testing.assert_array_equal(seen.any(axis=-1), tiny.one_hot(wrong))


def test_the_loss_of_an_earlier_output():
    x, y = tiny.data(8)
    model = eager_model()
    expected = model.compute_loss(x[:4], y[:4], model(x[:4]))
    earlier, _ = model(x[:4]), model(x[4:])
    assert float(model.compute_loss(x[:4], y[:4], earlier)) == pytest.approx(float(expected))


def test_compile_defaults_to_the_authors_schedule():
    model = tiny.model()
    model.compile()
    assert isinstance(model.optimizer, keras.optimizers.Adam)
    model.optimizer.iterations.assign(3000)
    assert float(model.optimizer.learning_rate) == pytest.approx(0.001 * 0.96**1.5)


def test_compile_defaults_can_be_overridden():
    x, y = tiny.data(6)
    model = tiny.model(reconstruction_weight=0.01)
    weights = tiny.randomize(model)
    model.compile("rmsprop", "mse", metrics=["mae"], run_eagerly=True)
    logs = model.evaluate(x, tiny.one_hot(y), return_dict=True, verbose=0)
    assert type(model.optimizer) is keras.optimizers.RMSprop
    assert set(logs) == {"loss", "margin_loss", "reconstruction_loss", "mae"}
    squared = np.mean((tiny.array(model(x)) - tiny.one_hot(y)) ** 2)
    reconstruction = 20 * reference.losses(weights, x, tiny.one_hot(y), 2)[1].mean()
    assert logs["loss"] == pytest.approx(squared + reconstruction, rel=1e-4)


def test_compile_takes_keras_positional_arguments():
    x, y = tiny.data(6)
    model = tiny.model(decoder=False)
    model.compile("adam", kc.margin_loss, 2.0, ["accuracy"], run_eagerly=True)
    expected = 2 * np.mean(kc.margin_loss(y, model(x)))
    assert model.test_on_batch(x, y, return_dict=True)["loss"] == pytest.approx(expected)


def test_penalties_count_in_the_total_only():
    class Penalty(keras.layers.Layer):
        def call(self, x):
            self.add_loss(keras.ops.full((2,), 1.5))
            return x

    x, y = tiny.data(6)
    model = eager_model(backbone=Penalty(), decoder=False)
    logs = model.evaluate(x, y, return_dict=True, verbose=0)
    margin = np.mean(kc.margin_loss(y, model(x)))
    assert (logs["margin_loss"], logs["loss"]) == pytest.approx((margin, margin + 3), rel=1e-5)


def test_value_range_only_changes_the_units():
    x, y = tiny.data(4)
    pixels = np.round(255 * x).astype("uint8")
    unit, eight_bit = eager_model(), eager_model(value_range=(0, 255))
    signed = eager_model(value_range=(-1, 1))
    expected = unit.test_on_batch(pixels / 255, y)
    np.testing.assert_allclose(eight_bit.test_on_batch(pixels, y), expected, rtol=1e-4)
    np.testing.assert_allclose(signed.test_on_batch(pixels / 127.5 - 1, y), expected, rtol=1e-4)
    assert (
        relative_error(eight_bit.reconstruct(pixels), 255 * unit.reconstruct(pixels / 255)) < 1e-4
    )


@pytest.mark.filterwarnings("ignore:`shuffle=True` was passed")
@pytest.mark.parametrize("source", SOURCES)
def test_bad_pixels_and_labels_name_the_remedy(source):
    x, y = tiny.data(8)
    model = eager_model()
    error = tf.errors.InvalidArgumentError if source == "tf.data" else ValueError
    for method in (model.fit, model.evaluate):
        with pytest.raises(error, match="divide 8-bit pixels by 255"):
            method(**SOURCES[source](255 * x, y), verbose=0)
        for labels in (y + 1, y - 1, y / 2):
            with pytest.raises(error, match="class numbers from 0 to 2"):
                method(**SOURCES[source](x, labels), verbose=0)


@pytest.mark.parametrize("source", SOURCES)
def test_images_of_another_size_are_refused_before_any_step(source):
    x, y = tiny.data(8)
    with pytest.raises(ValueError, match="takes inputs of shape"):
        eager_model().evaluate(**SOURCES[source](x[:, 1:], y), verbose=0)


def test_every_entry_checks_its_input():
    x, y = tiny.data(4)
    model = eager_model()
    for call in (
        *(model.predict, model.predict_on_batch, model.encode, model.couplings, model.reconstruct),
        lambda bad: model.train_on_batch(bad, y),
        lambda bad: model.test_on_batch(bad, y),
        lambda bad: model.fit(x, y, validation_data=(bad, y)),
        lambda bad: model.predict({"images": tf.constant(bad)}),
    ):
        for bad in (255 * x, x - 1, x * np.nan):
            with pytest.raises(ValueError, match=r"value_range=\(0, 1\)"):
                call(bad)
    with pytest.raises(ValueError, match="not numbers"):
        model.fit(x, np.array(list("abca")))
    with pytest.raises(ValueError, match="need labels"):
        model.fit(x, verbose=0)


def test_smoothed_labels_and_images_without_a_channel_axis_are_accepted():
    x, y = tiny.data(4)
    model, smooth = eager_model(), 0.9 * tiny.one_hot(y) + 0.1 / 3
    assert model.test_on_batch(x[..., 0], smooth) == model.test_on_batch(x, smooth)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16", "float64"])
@pytest.mark.long
def test_other_precisions_train(policy):
    x, y = tiny.data(4)
    keras.config.set_dtype_policy(policy)
    try:
        model = tiny.model()
    finally:
        keras.config.set_dtype_policy("float32")
    weights = tiny.randomize(model)
    model.compile()
    losses = model.fit(x, y, epochs=8, verbose=0).history["loss"]
    expected = sum(reference.losses(weights, x, tiny.one_hot(y), 2)).mean()
    assert losses[0] == pytest.approx(expected, rel=0.03)
    assert losses[-1] < losses[0]
    assert model.get_layer("class_capsules").dtype_policy.name == policy
    scaled = isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer)
    assert scaled == (policy == "mixed_float16")
    assert model(x).dtype == model.reconstruct(x).dtype == model.variable_dtype


def test_the_classic_graph_from_bare_layers():
    images, labels = keras.Input(tiny.SHAPE), keras.Input((3,))
    features = keras.layers.Conv2D(4, 3, activation="relu")(images)
    v = kc.CapsuleLayer(3, 4)(kc.PrimaryCap(2, 2, 3)(features))
    decoded = kc.Mask()([v, labels])
    for width, activation in ((16, "relu"), (32, "relu"), (100, "sigmoid")):
        decoded = keras.layers.Dense(width, activation)(decoded)
    classic = keras.Model(
        [images, labels], [kc.Length()(v), keras.layers.Reshape(tiny.SHAPE)(decoded)]
    )
    classic.compile("sgd", [kc.margin_loss, "mse"], loss_weights=[1, 0.0005 * 100])
    tiny.randomize(classic)

    x, y = tiny.data(4)
    model = eager_model()
    loss = classic.train_on_batch([x, tiny.one_hot(y)], [tiny.one_hot(y), x], return_dict=True)
    assert loss["loss"] == pytest.approx(model.train_on_batch(x, y)[0], rel=1e-5)
    for actual, expected in zip(model.get_weights(), classic.get_weights(), strict=True):
        assert relative_error(actual, expected) < 1e-5


def test_callbacks_know_that_accuracy_should_rise():
    model, stopping = tiny.model(), keras.callbacks.EarlyStopping("val_accuracy")
    model.compile()
    model.fit(*tiny.data(), validation_split=0.5, callbacks=[stopping], verbose=0)
    assert stopping.monitor_op(1, 0)


@pytest.mark.parametrize("form", ["arrays", "dataset", "generator"])
def test_class_weight_weighs_every_label_of_a_sample(form):
    x, y = tiny.data(4)[0], np.float32([[1, 0, 1], [0, 0, 1], [1, 1, 0], [0, 0, 0]])
    model = tiny.model(multi_label=True, decoder=False)
    model.compile(keras.optimizers.SGD(0.0), run_eagerly=True)
    expected = np.mean(tiny.array(kc.margin_loss(y, model(x))) * [5, 9, 2, 1])
    data = {
        "arrays": (x, y),
        "dataset": (tf.data.Dataset.from_tensors((x, y)),),
        "generator": ((b for b in [(x, y)]),),
    }[form]
    history = model.fit(*data, class_weight={1: 3, 2: 9}, shuffle=False, verbose=0).history
    assert history["loss"][0] == pytest.approx(expected, rel=1e-5)
