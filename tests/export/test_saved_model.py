"""Exports, as TensorFlow's session loader runs them."""

import gc
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from serving_samples import bad_files, file_of, tiny_model
from session_loader import Loader, RequestError, meta_graph
from tensorflow.core.framework.tensor_pb2 import TensorProto

import keras_capsnet as kc
from keras_capsnet.errors import UserError
from keras_capsnet.export.warmup import prediction_log_class

NAMES = ["zéro", "one", "two", "three", "four", "five", "six", "seven", "eight", "九"]


@pytest.fixture(scope="module")
def loader():
    # On these settings the stock convolution hangs on one image in the paper's network.
    with Loader(TF_ENABLE_ONEDNN_OPTS="1", ONEDNN_MAX_CPU_ISA="AVX2") as loader:
        yield loader


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    keras.utils.set_random_seed(0)
    model = kc.CapsNet((28, 28, 1), 10, class_names=NAMES)
    model.compile()
    model.optimizer.build(model.trainable_variables)
    return model, kc.export_saved_model(model, tmp_path_factory.mktemp("paper"))


@pytest.fixture(scope="module")
def predicted(paper, digits):
    """128 digits, and the scores that `predict` gives them."""
    images = digits[2][::7][:128]
    return images, paper[0].predict(images, verbose=0)


@pytest.fixture(scope="module")
def colour(tmp_path_factory):
    """A model that was trained, saved and loaded, with a backbone that acts apart in training."""
    keras.utils.set_random_seed(0)
    folder = tmp_path_factory.mktemp("colour")
    layers = keras.layers.Conv2D(4, 3), keras.layers.BatchNormalization(), keras.layers.Dropout(0.5)
    backbone = keras.Sequential(layers)
    model = tiny_model((10, 14, 3), backbone=backbone, value_range=(-1, 1), decoder=True)
    model.compile(run_eagerly=True)
    model.train_on_batch(np.ones((3, 10, 14, 3), "float32"), np.arange(3))
    model.save(folder / "model.keras")
    return model, kc.export_saved_model(keras.saving.load_model(folder / "model.keras"), folder)


def warmup_records(version):
    path = version / "assets.extra" / "tf_serving_warmup_requests"
    return list(tf.data.TFRecordDataset(str(path)).as_numpy_iterator())


def replay_warmup(loader, version):
    """Run every warm-up request, and return the signatures that they name."""
    names = []
    for record in warmup_records(version):
        request = prediction_log_class().FromString(record).predict_log.request
        names.append(request.model_spec.signature_name)
        (entry,) = request.inputs
        assert list(meta_graph(version).signature_def[names[-1]].inputs) == [entry.key]
        batch = tf.make_ndarray(TensorProto.FromString(entry.value))
        outputs = loader.run(version, names[-1], list(batch) if batch.dtype == object else batch)
        assert {len(output) for output in outputs.values()} == {1}
    return set(names)


def test_the_loader_cannot_import_the_package(loader):
    with pytest.raises(ImportError):
        loader.call(__import__, "keras_capsnet")


@pytest.mark.parametrize("count", [1, 7, 71, 128])
def test_arrays_and_png_files_score_as_in_predict(loader, paper, predicted, count):
    version = paper[1]
    images, expected = (each[:count] for each in predicted)
    files = [file_of(np.round(255 * image).astype("uint8")) for image in images]
    for signature, batch in (("serving_default", images), ("encoded", files)):
        served = loader.run(version, signature, batch)
        assert served.keys() == {"scores", "class_id", "label"}
        np.testing.assert_allclose(served["scores"], expected, rtol=1e-3)
        np.testing.assert_array_equal(served["class_id"], expected.argmax(axis=1))
        assert list(served["label"]) == [NAMES[n] for n in expected.argmax(axis=1)]


@pytest.mark.long
def test_no_batch_size_hangs_with_onednn_on_or_off(loader, paper, digits):
    model, version = paper
    images = digits[2][:33]
    expected = model.predict(images, verbose=0)
    with Loader(TF_ENABLE_ONEDNN_OPTS="0") as without_onednn:
        for each in (loader, without_onednn):
            for count in (1, 2, 3, 8, 16, 33):
                scores = each.run(version, "serving_default", images[:count])["scores"]
                np.testing.assert_allclose(scores, expected[:count], rtol=1e-3)


def test_an_empty_batch_gets_an_empty_answer(loader, paper):
    assert loader.run(paper[1], "encoded", [])["scores"].shape == (0, 10)


def test_each_weight_is_stored_once_and_nothing_else(paper):
    model, version = paper
    stored = tf.train.list_variables(str(version / "variables" / "variables"))
    shapes = [tuple(shape) for name, shape in stored if "VARIABLE" in name and shape != [0]]
    assert sorted(shapes) == sorted(tuple(w.shape) for layer in model.layers for w in layer.weights)
    size = sum(path.stat().st_size for path in version.rglob("*"))
    assert size < 4 * model.count_params() + 2_000_000


def test_the_graph_holds_plain_ops(paper):
    graph = meta_graph(paper[1]).graph_def
    nodes = [*graph.node, *(node for f in graph.library.function for node in f.node_def)]
    assert not [node.op for node in nodes if "Xla" in node.op or "PyFunc" in node.op]
    for item in (*nodes, *graph.library.function):
        assert not item.attr["_XlaMustCompile"].b


def test_requests_use_precomputed_weights(paper, predicted):
    loaded = tf.saved_model.load(str(paper[1]))
    serve = loaded.signatures["serving_default"]
    images, expected = (tf.constant(each[:32]) for each in predicted)
    np.testing.assert_allclose(serve(images=images)["scores"], expected, rtol=1e-3)
    large = [w for w in loaded.weights if w.shape.rank == 4 and w.shape[1] * w.shape[2] > 100]
    assert {tuple(weight.shape) for weight in large} == {(9, 9, 256, 256), (10, 1152, 16, 8)}
    for weight in large:
        weight.assign(tf.zeros_like(weight))
    np.testing.assert_allclose(serve(images=images)["scores"], expected, rtol=1e-3)


def test_signatures_keep_their_own_precomputed_weights(tmp_path, rng):
    model, images = tiny_model((12, 2)), rng.random((2, 12, 2), "float32")
    loaded, expected = [], []
    for _ in range(2):
        model.set_weights([2 * weight for weight in model.get_weights()])
        version = kc.export_saved_model(model, tmp_path)
        loaded.append(tf.saved_model.load(str(version)).signatures["serving_default"])
        expected.append(model(images))
    gc.collect()
    for serve, scores in zip(loaded, expected, strict=True):
        np.testing.assert_allclose(serve(images=images)["scores"], scores, rtol=1e-3)


def test_the_warmup_requests_replay(loader, paper):
    assert replay_warmup(loader, paper[1]) == {"serving_default", "encoded", "explain"}


def test_tf_servings_own_classes_read_the_warmup_requests(paper):
    messages = pytest.importorskip("tensorflow_serving.apis.prediction_log_pb2")
    logs = map(messages.PredictionLog.FromString, warmup_records(paper[1]))
    found = {
        log.predict_log.request.model_spec.signature_name: (key, tf.make_ndarray(value).shape)
        for log in logs
        for key, value in log.predict_log.request.inputs.items()
    }
    images = ("images", (1, 28, 28, 1))
    assert found == {"serving_default": images, "explain": images, "encoded": ("image_bytes", (1,))}


def test_explain_gives_capsules_and_reconstructions_in_the_value_range(loader, colour, rng):
    model, version = colour
    images = rng.uniform(-1, 1, (3, 10, 14, 3)).astype("float32")
    served = loader.run(version, "explain", images)
    np.testing.assert_allclose(served["capsules"], model.encode(images), atol=1e-5)
    np.testing.assert_allclose(served["reconstruction"], model.reconstruct(images), atol=1e-5)


def test_files_of_mixed_sizes_and_kinds_are_prepared_as_in_training(loader, colour, rng, tmp_path):
    model, version = colour
    shapes = {"PNG": (90, 31, 4), "BMP": (5, 7, 3), "GIF": (40, 40, 1)}
    images = [rng.integers(0, 256, shape, "uint8") for shape in shapes.values()]
    files = list(map(file_of, images, shapes))
    for name, content in zip(shapes, files, strict=True):
        (tmp_path / name).write_bytes(content)
    images = kc.load_images(model, [tmp_path / name for name in shapes])
    served = loader.run(version, "encoded", files)
    np.testing.assert_allclose(served["scores"], model(images), rtol=1e-3)
    assert list(served["label"]) == [str(n) for n in served["class_id"]]


@pytest.mark.parametrize("signature", ["serving_default", "explain"])
@pytest.mark.parametrize("value", [255, -2, np.nan])
def test_pixels_out_of_range_are_refused(loader, colour, signature, value):
    images = np.zeros((2, 10, 14, 3), "float32")
    images[1, 2, 3, 0] = value
    with pytest.raises(RequestError, match="must hold numbers from -1 to 1"):
        loader.run(colour[1], signature, images)


def test_an_array_of_the_wrong_shape_is_refused(loader, paper):
    with pytest.raises(RequestError, match="expected shape"):
        loader.run(paper[1], "serving_default", np.zeros((2, 14, 56, 1), "float32"))


@pytest.mark.skipif(sys.platform != "linux", reason="reads the memory in use from /proc")
def test_bad_requests_among_threads_fail_alone_and_leak_nothing(loader, colour):
    version = colour[1]
    good = [file_of(Image.new("RGB", (200, 200), name)) for name in ("red", "navy", "white")]
    cases = [([f], loader.run(version, "encoded", [f])["class_id"].tolist()) for f in good]
    cases = 6 * cases + [([good[0], content], words) for content, words in bad_files().values()]
    batches, expected = zip(*(cases * 20), strict=True)
    memory = []
    for _ in range(3):
        answers, resident = loader.run_in_threads(version, "encoded", batches, 8)
        memory.append(resident)
        for answer, wanted in zip(answers, expected, strict=True):
            assert wanted in answer if isinstance(wanted, str) else answer == wanted
    assert memory[-1] - memory[0] < 20_000_000


def test_a_multi_label_model_names_every_class_present(loader, tmp_path, rng):
    model = tiny_model((12, 2), class_names=["a", "b", "c"], multi_label=True, use_bias=True)
    model.get_layer("class_capsules").bias.assign([[9] * 4, [0] * 4, [-9] * 4])
    signals = rng.random((2, 12, 2), "float32")
    served = loader.run(kc.export_saved_model(model, tmp_path), "serving_default", signals)
    np.testing.assert_array_equal(served["present"], model(signals) > 0.5)
    assert served["labels"].tolist() == [["a", "", "c"]] * 2


OPEN = {"share_weights": True}
WITHOUT_FILES = {
    "signal": ((40, 2), lambda: tiny_model((40, 2), algorithm="fast")),
    "any length": ((99, 2), lambda: tiny_model((None, 2), conv_kernel_size=70, **OPEN)),
    "any size": ((9, 20, 3), lambda: tiny_model((None, None, 3), **OPEN)),
    "float16": ((12, 12, 2), lambda: tiny_model((12, 12, 2), dtype="mixed_float16")),
    "bfloat16": ((12, 12, 2), lambda: tiny_model((12, 12, 2), dtype="mixed_bfloat16")),
    "float64": ((12, 12, 2), lambda: tiny_model((12, 12, 2), dtype="float64")),
}


@pytest.mark.parametrize("kind", WITHOUT_FILES)
def test_models_that_take_no_image_files_serve_arrays(loader, tmp_path, rng, kind):
    shape, build = WITHOUT_FILES[kind]
    model, inputs = build(), rng.random((3, *shape), "float32")
    version = kc.export_saved_model(model, tmp_path)
    assert replay_warmup(loader, version) == {"serving_default", "explain"}
    scores = loader.run(version, "serving_default", inputs)["scores"]
    explained = loader.run(version, "explain", inputs)
    assert explained.keys() == {"capsules"}
    assert scores.dtype == explained["capsules"].dtype == np.float32
    np.testing.assert_allclose(scores, model(inputs), atol=1e-2 if kind == "bfloat16" else 1e-3)
    nodes = [n for f in meta_graph(version).graph_def.library.function for n in f.node_def]
    assert {tf.as_dtype(n.attr["T"].type).size for n in nodes if n.op == "Conv2D"} <= {4, 8}
    assert model.get_layer("conv1").dtype_policy == model.dtype_policy


def test_files_are_served_only_with_a_value_range(loader, tmp_path, rng):
    model, pixels = tiny_model(value_range=None), rng.integers(0, 256, (12, 12, 1), "uint8")
    assert "encoded" not in meta_graph(kc.export_saved_model(model, tmp_path)).signature_def
    version = kc.export_saved_model(model, tmp_path, value_range=(0, 255))
    served = loader.run(version, "encoded", [file_of(pixels)])
    np.testing.assert_allclose(served["scores"], model(pixels[None]), rtol=1e-3)
    assert model.value_range is None


def test_toom_cook_stays_on_the_cpu_of_any_server(paper):
    """A GPU would compute its products in TF32, which is too coarse for it."""
    functions = meta_graph(paper[1]).graph_def.library.function
    pinned = [n.op for f in functions for n in f.node_def if "CPU" in n.device and "MatMul" in n.op]
    assert len(pinned) > 4
    # The branch of a lone sample has no Toom-Cook. It is the one that goes on to route.
    branches = [f for f in functions if "cond_true" in f.signature.name]
    (lone,) = (f for f in branches if any("class_capsules" in node.name for node in f.node_def))
    branches.remove(lone)
    assert branches
    for function in branches:
        assert all("CPU" in node.device for node in function.node_def if "MatMul" in node.op)


def test_padded_tokens_are_masked_and_infinite_ones_refused(loader, tmp_path):
    embedding = keras.layers.Embedding(9, 4, mask_zero=True)
    model = tiny_model((None,), backbone=embedding, value_range=None, **OPEN)
    version = kc.export_saved_model(model, tmp_path)
    tokens = np.array([[3, 1, 4, 1, 5, 0, 0, 0]], "float32")
    scores = loader.run(version, "serving_default", tokens)["scores"]
    np.testing.assert_allclose(scores, model(tokens[:, :5]), rtol=1e-3)
    with pytest.raises(RequestError, match="NaN or infinite"):
        loader.run(version, "serving_default", tokens + np.inf)


def test_a_machine_with_a_gpu_exports_the_graph_for_cpus(tmp_path, monkeypatch):
    def convolutions(version):
        functions = meta_graph(version).graph_def.library.function
        return [node for function in functions for node in function.node_def if node.op == "Conv2D"]

    model = tiny_model((16, 16, 2), conv_filters=128, primary_types=64, primary_kernel_size=7)
    gpu = tf.config.PhysicalDevice("/physical_device:GPU:0", "GPU")
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda *_: [gpu])
    assert not convolutions(kc.export_saved_model(model, tmp_path))


def test_a_diverged_model_is_refused(tmp_path):
    model = tiny_model()
    model.weights[0].assign(model.weights[0] * np.nan)
    with pytest.raises(UserError, match="NaN"):
        kc.export_saved_model(model, tmp_path / "models")
    assert not list(tmp_path.iterdir())
