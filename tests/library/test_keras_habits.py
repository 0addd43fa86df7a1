"""`CapsNet` under the things that people do with any Keras model."""

import inspect
import re
import warnings

import keras
import numpy as np
import pytest
import sklearn.metrics
import tensorflow as tf
import tiny

import keras_capsnet as kc
from keras_capsnet import _compat
from keras_capsnet.layers.feature_conv import FeatureConv, FeatureConv1D


def small_baseline():
    sizes = {"input_shape": tiny.SHAPE, "num_classes": 3, "conv_filters": 2, "primary_types": 2}
    return kc.Baseline(kc.CapsNet.from_preset("compact", decoder=False, **sizes))


def reloaded(model, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras")


@pytest.mark.parametrize(
    ("build", "nearest"),
    [
        (lambda: tiny.model(routing=1), "routings"),
        (lambda: kc.CapsNet.from_preset("photos", classes=5), "num_classes"),
        (lambda: tiny.model().with_new_classes(2, class_name=["a", "b"]), "class_names"),
        (lambda: kc.Baseline("compact", value_ranges=None), "value_range"),
        (lambda: kc.train(epoch=1), "epochs"),
        (lambda: kc.load_dataset("mnist-sample", imagesize=8), "image_size"),
    ],
)
def test_a_misspelt_argument_gets_the_nearest_name(build, nearest):
    with pytest.raises(TypeError, match=f"Did you mean '{nearest}'"):
        build()


@pytest.mark.parametrize("method", ["fit", "evaluate", "predict", "compile", "summary"])
def test_help_shows_real_signatures(method):
    ours, stock = (inspect.signature(getattr(c, method)) for c in (kc.CapsNet, keras.Model))
    assert list(ours.parameters) == list(stock.parameters)


def test_capsnet_names_and_documents_every_argument():
    named = set(inspect.signature(kc.CapsNet.__init__).parameters) - {"self"}
    stored = set(tiny.model().get_config()) - {"name", "contract", "format_version", "frozen"}
    assert named == {*stored, "kwargs"}
    assert [name for name in named if not re.search(rf"\b{name}[:,]", kc.CapsNet.__doc__)] == []


@pytest.mark.parametrize("compiled", [False, True])
def test_clones_and_models_of_its_layers_work(compiled, tmp_path):
    model, (x, y) = tiny.model(), tiny.data()
    if compiled:
        model.compile(run_eagerly=True)
    with pytest.warns(UserWarning, match="has no decoder"):
        clone = keras.models.clone_model(model)
    clone.set_weights(model.get_weights()[: len(clone.weights)])
    rebuilt = reloaded(keras.Model(model.input, model.output), tmp_path)
    for other in (clone, rebuilt):
        np.testing.assert_allclose(other(x), model(x), rtol=1e-5)
    if compiled:
        assert np.isfinite(clone.train_on_batch(x, y)).all()


@pytest.mark.parametrize("mode", ["int8", "float8"])
@pytest.mark.parametrize("build", [tiny.model, small_baseline])
def test_a_quantized_model_survives_saving(build, mode, tmp_path):
    model, (x, _) = build(), tiny.data()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Keras lists the layers that it cannot quantize.
        model.quantize(mode)
    loaded = reloaded(model, tmp_path)
    assert mode in [layer.quantization_mode for layer in _compat.all_layers(loaded)]
    by_name = [
        [{w.name: w.numpy() for w in layer.weights} for layer in _compat.leaves(each)]
        for each in (loaded, model)
    ]
    np.testing.assert_equal(*by_name)
    np.testing.assert_array_equal(loaded(x), model(x))


def test_training_inside_another_model_warns_that_reconstruction_is_off(recwarn):
    x, y = tiny.data()

    def nested(inner):
        outer = keras.Sequential([keras.layers.RandomTranslation(0.1, 0.1), inner])
        outer.compile("sgd", kc.MarginLoss(), run_eagerly=True)
        return outer

    nested(tiny.model(decoder=False)).train_on_batch(x, y)
    nested(tiny.model()).test_on_batch(x, y)
    tiny.model()(x, training=True)
    assert not [w for w in recwarn if "reconstruction" in str(w.message)]
    with pytest.warns(UserWarning, match="reconstruction is off"):
        nested(tiny.model()).train_on_batch(x, y)


def test_an_outer_model_logs_no_loss_of_ours():
    outer = keras.Sequential([keras.layers.TimeDistributed(tiny.model(decoder=False))])
    outer.compile("sgd", "mse", run_eagerly=True)
    logs = outer.train_on_batch(tiny.data()[0][None, :2], np.zeros((1, 2, 3)), return_dict=True)
    assert list(logs) == ["loss"]


@pytest.mark.parametrize("dtype", ["float32", "mixed_float16"])
def test_a_callback_that_sets_the_rate_fails_before_the_first_step_or_works(dtype):
    model, (x, y) = tiny.model(dtype=dtype), tiny.data()
    plateau = keras.callbacks.ReduceLROnPlateau("loss", 0.5, patience=0, min_delta=9.0)
    model.compile()
    with pytest.raises(ValueError, match="ReduceLROnPlateau.*plain learning rate"):
        model.fit(x, y, callbacks=[plateau])
    assert model.optimizer.iterations == 0
    model.compile(keras.optimizers.Adam(0.001), run_eagerly=True)
    model.fit(x, y, epochs=2, callbacks=[plateau], verbose=0)
    assert float(model.optimizer.learning_rate) == pytest.approx(0.0005)


def test_stock_metrics_take_integer_labels(tmp_path):
    model, (x, y) = tiny.model(decoder=False), tiny.data(30)
    tiny.randomize(model)
    metrics = [
        keras.metrics.F1Score("macro", name="f1"),
        keras.metrics.AUC(num_thresholds=20_000, multi_label=True, name="auc"),
        keras.metrics.Recall(top_k=1, class_id=1, name="recall"),
        keras.metrics.SparseTopKCategoricalAccuracy(1, name="sparse"),
        "accuracy",
    ]
    model.compile(metrics=metrics, weighted_metrics=[keras.metrics.Precision(top_k=1, name="p")])
    logs = reloaded(model, tmp_path).evaluate(x, y, return_dict=True, verbose=0)
    scores = tiny.array(model(x))
    answers = scores.argmax(axis=1)
    expected = {
        "f1": sklearn.metrics.f1_score(y, answers, average="macro"),
        "auc": sklearn.metrics.roc_auc_score(tiny.one_hot(y), scores),
        "recall": np.mean(answers[y == 1] == 1),
        **dict.fromkeys(("sparse", "accuracy", "p"), np.mean(answers == y)),
    }
    assert {name: logs[name] for name in expected} == pytest.approx(expected, abs=3e-3)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
@pytest.mark.parametrize("form", ["bare", "sequential", "nested", "with input"])
def test_token_ids_stay_exact_in_mixed_precision(policy, form, tmp_path):
    embedding = keras.layers.Embedding(4100, 4, dtype=policy)
    layers = [embedding, keras.layers.Dense(4, dtype=policy)]
    backbone = {
        "bare": lambda: embedding,
        "sequential": lambda: keras.Sequential(layers),
        "nested": lambda: keras.Sequential([keras.Sequential(layers)]),
        "with input": lambda: keras.Sequential([keras.Input((4,), dtype="int32"), *layers]),
    }
    keras.config.set_dtype_policy(policy)
    try:
        model = tiny.model((4,), backbone=backbone[form](), decoder=False, value_range=None)
    finally:
        keras.config.set_dtype_policy("float32")
    tiny.randomize(model)
    ids = np.arange(4096, 4099)[:, None].repeat(4, axis=1)
    for each in (model, reloaded(model, tmp_path)):
        assert len(np.unique(tiny.array(each(ids)), axis=0)) == 3


@pytest.mark.parametrize("as_dataset", [False, True])
def test_scaled_pixels_in_a_model_of_raw_ones_are_refused(as_dataset):
    model, (x, y) = tiny.model(value_range=(0, 255), decoder=False), tiny.data()
    model.compile(run_eagerly=True)

    def evaluate(x):
        data = [tf.data.Dataset.from_tensors((x, y))] if as_dataset else [x, y]
        model.evaluate(*data, verbose=0)

    evaluate(255 * x)
    evaluate(0 * x)
    with pytest.raises(
        (ValueError, tf.errors.InvalidArgumentError), match="No input value is over"
    ):
        evaluate(x)


@pytest.mark.parametrize("as_dataset", [False, True])
def test_overshoot_and_real_targets_get_their_own_advice(as_dataset):
    model, (x, y) = tiny.model(decoder=False), tiny.data()
    model.compile(run_eagerly=True)
    for data, advice in [((1.26 * x - 0.11, y), "clip the input"), ((x, y + 0.5), "kc.Regressor")]:
        with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=advice) as caught:
            model.evaluate(
                *([tf.data.Dataset.from_tensors(data)] if as_dataset else data), verbose=0
            )
        assert "255" not in str(caught.value).split(advice)[1][:80]


@pytest.mark.parametrize("dtype", ["mixed_float16", "float64"])
def test_new_classes_in_another_dtype_change_the_whole_model(dtype):
    model = kc.CapsNet.from_preset("compact", input_shape=(8, 8, 1), conv_filters=2)
    new = model.with_new_classes(3, dtype=dtype)
    layers = [x for x in _compat.all_layers(new) if not isinstance(x, keras.layers.InputLayer)]
    layers = [
        x for x in layers if not isinstance(x, keras.Model | kc.routers.Router)
    ]  # Those stay wide.
    assert {layer.dtype_policy.name for layer in layers} == {dtype}
    np.testing.assert_allclose(new.get_weights()[0], model.get_weights()[0])


def test_the_rows_of_the_summary_add_up():
    model, lines = tiny.model(), []
    model.summary(print_fn=lambda text, **_: lines.append(text))
    rows = re.findall(r"([\d,]+) [│|]\n", "\n".join(lines))
    assert "decoder" in "".join(lines)
    assert sum(int(row.replace(",", "")) for row in rows) == model.count_params()
    assert model.layers.count(model.decoder) == 1


@pytest.mark.parametrize("name", ["mnist", "cifar10", "smallnorb", "photos"])
def test_a_number_for_a_shape_is_explained(name):
    with pytest.raises(ValueError, match=r"\(height, width, channels\)"):
        kc.CapsNet.from_preset(name, input_shape=32)


@pytest.mark.parametrize(
    "options", [{"dilation_rate": 2}, {"use_bias": False}, {"groups": 2}, {"padding": "causal"}]
)
def test_feature_convolutions_take_the_options_of_stock_ones(options, rng):
    pairs = [(FeatureConv1D, keras.layers.Conv1D, (2, 9, 4))]
    if "padding" not in options:
        pairs.append((FeatureConv, keras.layers.Conv2D, (2, 9, 8, 4)))
    for ours, stock, shape in pairs:
        x, layers = rng.random(shape, "float32"), [c(4, 3, **options) for c in (ours, stock)]
        for layer in layers:
            layer.build(shape)
            tiny.randomize(layer)
        np.testing.assert_allclose(layers[0](x), layers[1](x), atol=1e-5)


def test_a_baseline_has_the_same_limit_and_counts_exactly():
    with pytest.raises(ValueError, match=r"2,10\d,\d{3},\d{3} parameters.*max_parameters"):
        kc.Baseline("mnist", (224, 224, 3))
    with pytest.raises(ValueError, match="have 35,445,522 parameters"):
        kc.Baseline("mnist", max_parameters=1)


def test_repeated_direct_calls_take_a_graph_and_still_follow_every_change(rng):
    model = kc.CapsNet((20, 20, 1), 3, conv_filters=4, primary_types=2, decoder=False)
    x = rng.random((1, 20, 20, 1), "float32")

    def assert_as_its_layers():
        expected = kc.Length()(model.encoder()(x))
        for _ in range(5):
            np.testing.assert_allclose(model(x), expected, atol=1e-6)

    assert_as_its_layers()
    assert model.predict_function is not None
    model.set_weights([3 * weight for weight in model.get_weights()])
    assert_as_its_layers()
    model.class_capsules.routings = 1
    assert_as_its_layers()
    with tf.GradientTape() as tape:
        scores = model(x)
    assert tape.gradient(scores, model.trainable_weights)[0] is not None
