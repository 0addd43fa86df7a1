"""Runs on a pretrained backbone. All but one test use a tiny untrained one."""

import csv
import json
import shutil
import sys
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from run_files import checkpoints, read_csv, read_json, rewind

import keras_capsnet as kc
from keras_capsnet.errors import UserError
from keras_capsnet.models import backbones, head
from keras_capsnet.trainer.cli.main import main

COLOURS = {"blue": (40, 40, 200), "green": (40, 200, 40), "red": (200, 40, 40)}
SMALL = ["--routings", 1, "--epochs", 3, "--batch-size", 16, "--no-report"]


def save(path, *layers, shape=(None, None, 3)):
    keras.Sequential([keras.Input(shape), *layers]).save(path)
    return path


def features_of(run):
    return max((run.path / "features").iterdir(), key=lambda path: path.stat().st_size)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Thirty noisy JPEG photos of each colour, a backbone, and the flags to train on them."""
    root, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for name, colour in COLOURS.items():
        (root / "data" / name).mkdir(parents=True)
        for i in range(30):
            pixels = np.clip(rng.normal(colour, 30) + rng.normal(0, 20, (20, 24, 3)), 0, 255)
            Image.fromarray(pixels.astype("uint8")).save(root / "data" / name / f"{i}.jpg")
    keras.utils.set_random_seed(0)
    layers = keras.layers.Conv2D(8, 3), keras.layers.BatchNormalization(), keras.layers.Dropout(0.2)
    backbone = save(root / "net.keras", *layers, shape=(8, 8, 3))
    flags = ["train", "--dataset", root / "data", "--backbone", backbone, *SMALL]
    return SimpleNamespace(root=root, data=root / "data", backbone=backbone, flags=flags)


@pytest.fixture(scope="module")
def folded(photos):
    """A cross-validated run, whose backbone's file is gone."""
    backbone = shutil.copy(photos.backbone, photos.root / "gone.keras")
    flags = [*photos.flags[:-1], "--backbone", backbone, "--folds", 3, "--validation-split", 0.3]
    assert main([*map(str, flags), "--out", str(photos.root / "run")]) == 0
    backbone.unlink()
    return kc.open_run(photos.root / "run")


@pytest.mark.long
def test_folds_test_every_sample_once_and_keep_the_backbone_frozen(folded, photos, cli):
    metrics, samples = folded.metrics, read_csv(folded.path / "samples.csv")
    accuracies = [fold["test_accuracy"] for fold in metrics["folds"]]
    tested = read_csv(folded.path / "predictions.csv")
    assert len({row["file"] for row in tested}) == len(tested) == len(samples) == 90
    assert [row["fold"] for row in tested] == [row["fold"] for row in samples]
    assert {row["fold"] for row in samples} == {"1", "2", "3"}
    assert {row["split"] for row in samples} == {"train", "validation"}  # Of the model to keep.
    assert [each["support"] for each in metrics["test"]["classes"]] == [30, 30, 30]
    assert metrics["test_accuracy"] == pytest.approx(np.mean(accuracies))
    assert metrics["fold_std"] == pytest.approx(np.std(accuracies, ddof=1))
    assert metrics["test_accuracy"] > 0.9
    assert cli("evaluate", folded.path, "--json").json() == metrics["test"]
    assert 'id="roc"' in folded.report_file.read_text("utf-8")
    original = keras.saving.load_model(photos.backbone).get_weights()
    np.testing.assert_equal(folded.model.get_weights()[: len(original)], original)


@pytest.mark.long
def test_the_export_gives_files_the_labels_and_the_confidence_of_predict(folded, photos, cli):
    rows = list(
        csv.DictReader(cli("predict", folded.path, photos.data, "--all-scores").out.split())
    )
    assert list(rows[0])[3:] == [
        *(f"score_{c}" for c in COLOURS),
        "probability",
        *(f"probability_{c}" for c in COLOURS),
        "unfamiliar",
    ]
    assert np.mean([row["label"] in row["file"].split("/")[-2] for row in rows]) > 0.9
    served = tf.saved_model.load(str(folded.path / "saved_model/1")).signatures
    answer = served["encoded"](tf.stack([tf.io.read_file(row["file"]) for row in rows]))
    assert [label.decode() for label in answer["label"].numpy()] == [row["label"] for row in rows]
    scores = [[float(row[f"score_{name}"]) for name in COLOURS] for row in rows]
    np.testing.assert_allclose(answer["scores"], scores, atol=2e-3)

    x = np.random.default_rng(0).random((5, 8, 8, 3), "float32")
    assessed = served["assess"](tf.constant(x))
    np.testing.assert_allclose(assessed["probabilities"], folded.model.probabilities(x), atol=1e-4)
    np.testing.assert_array_equal(assessed["unfamiliar"], folded.model.unfamiliar(x))


@pytest.mark.long
def test_folds_resume_exactly_without_the_backbones_source(
    folded, photos, cli, tmp_path, monkeypatch
):
    run = kc.open_run(shutil.copytree(folded.path, tmp_path / "run"))
    stale = {**run.metrics, "folds": [], "test_accuracy": 0}  # As if they had gone on.
    (run.path / "metrics.json").write_text(json.dumps(stale))
    checkpoints(run.path / "fold-2")[0].unlink()
    shutil.rmtree(run.path / "fold-3")
    with features_of(run).open("r+b") as file:
        file.truncate(2000)  # In the middle of the 63rd image.
    computed, real = [], keras.Model.predict_on_batch

    def predict_on_batch(self, x):
        computed.extend(np.asarray(x))
        return real(self, x)

    monkeypatch.setattr(keras.Model, "predict_on_batch", predict_on_batch)
    result = cli("train", "--out", run.path, "--resume")
    assert "Mean and standard deviation of 3 folds" in result.out
    files = [photos.data / row["file"] for row in read_csv(run.path / "predictions.csv")]
    np.testing.assert_allclose(computed[:42], kc.load_images(run.model, files[48:]), atol=1e-6)
    assert run.metrics["folds"] == folded.metrics["folds"]
    np.testing.assert_allclose(
        run.model.get_weights()[-1], folded.model.get_weights()[-1], atol=1e-5
    )


@pytest.mark.long
def test_a_run_that_lost_its_backbone_is_not_resumed(folded, cli, tmp_path):
    run = shutil.copytree(folded.path, tmp_path / "run")
    (run / "start.npz").unlink()
    assert "start.npz is missing" in cli("train", "--out", run, "--resume", status=2).err
    assert (run / "model.keras").read_bytes() == (folded.path / "model.keras").read_bytes()


@pytest.mark.long
def test_starting_from_such_a_run_leaves_its_backbone_frozen(folded, photos, begin):
    assert len(begin(photos.data, init_from=folded.path).model.trainable_weights) == 3


@pytest.mark.long
def test_fine_tuning_follows_at_a_lower_rate_and_resumes_exactly(photos, cli, tmp_path):
    result = cli(*photos.flags, "--out", tmp_path, "--validation-split", 0)
    assert "too few for probabilities" in result.err
    cli("train", "--out", tmp_path, "--resume", "--fine-tune", "--fine-tune-epochs", 2)
    run, original = kc.open_run(tmp_path), keras.saving.load_model(photos.backbone).get_weights()
    weights, rates = run.model.get_weights(), run.history["learning_rate"]
    assert len(rates) == 5 and 0 < rates[3] <= 2e-5 < rates[0]
    assert 0 < np.abs(weights[0] - original[0]).max() < 1e-3
    np.testing.assert_equal(weights[2:6], original[2:])  # Batch normalisation stays frozen.
    assert run.metrics["test_accuracy"] > 0.7

    rewind(run.path, keep_model=True)
    assert (
        "--fine-tune-epochs"
        in cli("train", "--out", tmp_path, "--resume", "--epochs", 9, status=2).err
    )
    cli("train", "--out", tmp_path, "--resume")
    np.testing.assert_equal(kc.open_run(tmp_path).model.get_weights(), weights)


def test_the_best_epoch_is_kept_and_patience_survives_a_resume(photos, cli, tmp_path, monkeypatch):
    script, seen = [(0.5, 1), (0.7, 2), (0.7, 1), (0.7, 3), (0.6, 0), (0.9, 0)], {}

    def evaluate(model, *_, **__):
        epoch = len(seen)
        seen[epoch + 1] = model.get_weights()
        return dict(zip(("accuracy", "loss"), script[epoch], strict=True))

    monkeypatch.setattr(keras.Model, "evaluate", evaluate)
    cli(*photos.flags, "--out", tmp_path, "--patience", 2, "--epochs", 4)
    assert "Kept epoch 3 of 5" in cli("train", "--out", tmp_path, "--resume", "--epochs", 6).out
    assert read_json(tmp_path / "metrics.json")["validation_accuracy"] == 0.7
    np.testing.assert_equal(kc.open_run(tmp_path).model.get_weights()[-1], seen[3][-1])


@pytest.mark.usefixtures("eagerly")
def test_fine_tuning_that_does_worse_is_not_kept(photos, cli, tmp_path, monkeypatch):
    accuracies = iter([1.0, 0.5])

    def evaluate(*_, **__):
        return {"accuracy": next(accuracies), "loss": 0}

    monkeypatch.setattr(keras.Model, "evaluate", evaluate)
    flags = ["--out", tmp_path, "--epochs", 1, "--fine-tune", "--patience", 1]
    assert "Kept epoch 1 of 2" in cli(*photos.flags, *flags).out
    original = keras.saving.load_model(photos.backbone).get_weights()
    np.testing.assert_equal(kc.open_run(tmp_path).model.get_weights()[0], original[0])


def test_a_wrong_backbone_gets_one_message_before_any_work(photos, cli, tmp_path, monkeypatch):
    def offline(**_):
        raise Exception("URL fetch failure")

    monkeypatch.setitem(sys.modules, "keras_hub", None)
    monkeypatch.setattr(keras.applications, "VGG16", offline)
    (tmp_path / "cut.keras").write_bytes(b"PK")
    for source, more, remedy in [
        ("hf://facebook/dinov2-small", [], 'pip install ".[hub]"'),
        ("MobilNetV2", [], "Did you mean MobileNetV2?"),
        ("vgg16", [], "Check the network"),
        ("absent.keras", [], "does not exist"),
        (tmp_path / "cut.keras", [], "damaged"),
        (save(tmp_path / "flat.keras", keras.layers.Dense(2), shape=(5,)), [], "one image"),
        (photos.backbone, ["--image-size", 16], "8×8 only: drop --image-size"),
        (photos.backbone, ["--channels", 1], "drop --channels"),
    ]:
        flags = ["--dataset", photos.data, "--backbone", source, "--out", tmp_path / "run", *more]
        assert remedy in cli("train", *flags, status=2).err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("family", ["vgg16", "mobilenet_v2", "densenet", "efficientnet"])
def test_an_applications_own_normalisation_is_inside_the_model(family, monkeypatch, rng, tmp_path):
    def identity(input_shape, **_):
        return keras.Sequential([keras.Input(input_shape), keras.layers.Identity()], name="vgg16")

    identity.__module__ = getattr(keras.applications, family).preprocess_input.__module__
    monkeypatch.setattr(keras.applications, "VGG16", identity)
    x = rng.random((2, 4, 4, 3), "float32")
    expected = getattr(keras.applications, family).preprocess_input(255 * x).mean(axis=(1, 2))
    identity((4, 4, 3)).save(tmp_path / "saved.keras")
    for source in ("VGG16", tmp_path / "saved.keras"):
        found = kc.CapsNet.from_backbone(source, 2, image_size=4).backbone(x)
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("class_token", [False, True])
def test_a_transformer_gives_its_class_token_or_else_its_mean(class_token, tmp_path, rng):
    layers = [keras.layers.Conv2D(3, 4, 4), keras.layers.Reshape((-1, 3))]
    layers += [keras.layers.ZeroPadding1D((1, 0)), keras.layers.Dense(3, bias_initializer="ones")]
    path = save(tmp_path / "vit.keras", *layers[: 4 if class_token else 2], shape=(12, 8, 3))
    x = rng.random((2, 12, 8, 3), "float32")
    tokens = keras.saving.load_model(path)(x).numpy()
    expected = tokens[:, 0] if class_token else tokens.mean(axis=1)
    np.testing.assert_allclose(kc.CapsNet.from_backbone(path, 2).backbone(x), expected, atol=1e-5)


@pytest.mark.usefixtures("eagerly")
def test_a_run_on_photos_suggests_a_backbone(photos, cli, tiny, tmp_path):
    flags = ["--preset", "photos", "--image-size", 8, "--epochs", 1, "--validation-split", 0]
    result = cli("train", *tiny, "--dataset", photos.data, "--out", tmp_path, *flags)
    assert "--backbone 'hf://" in result.err.splitlines()[-1]


@pytest.mark.slow
@pytest.mark.exports
def test_a_real_backbone_from_the_hub(photos, cli, tmp_path):
    pytest.importorskip("keras_hub", reason='needs pip install ".[hub]"')
    flags = ["--dataset", photos.data, "--out", tmp_path, "--image-size", 32, *SMALL]
    assert "Check its name" in cli("train", *flags, "--backbone", "hf://a/b/c", status=2).err
    cli("train", *flags, "--backbone", "hf://timm/resnet18.a1_in1k", "--epochs", 20)
    run, file = kc.open_run(tmp_path), photos.data / "red/0.jpg"
    assert run.metrics["test_accuracy"] > 0.75  # Of 18 noisy images, where chance is a third.
    assert len(run.model.trainable_weights) == 3
    white = run.model.backbone.layers[1](np.ones((1, 1, 1, 3), "float32"))
    np.testing.assert_allclose(np.ravel(white), [2.249, 2.429, 2.64], atol=1e-3)
    served = tf.saved_model.load(str(run.path / "saved_model/1")).signatures["encoded"]
    score = float(cli("predict", tmp_path, file).out.split(",")[-1])
    assert np.max(served(tf.io.read_file(str(file))[None])["scores"]) == pytest.approx(
        score, abs=1e-3
    )


@pytest.mark.parametrize("apart", [False, True])
def test_a_classifiers_head_is_cut_off(tmp_path, apart):
    layers = [keras.layers.Flatten(), keras.layers.Dense(7)]
    head = (
        [keras.layers.Dense(3), keras.layers.Softmax()]
        if apart
        else [keras.layers.Dense(3, "softmax")]
    )
    path = save(tmp_path / "net.keras", *layers, *head, shape=(4, 4, 3))
    assert kc.CapsNet.from_backbone(path, 2).backbone.output_shape == (None, 7)


@pytest.mark.parametrize("damage", ["zeroed", "another network", "other images"])
def test_stored_features_are_used_only_if_they_are_right(photos, begin, tmp_path, rng, damage):
    x, y = rng.integers(256, size=(20, 8, 8, 3), dtype="uint8"), np.arange(20) % 2
    network = keras.saving.load_model(photos.backbone)
    stored = features_of(begin((x, y), backbone=photos.backbone))
    if damage == "zeroed":
        stored.write_bytes(bytes(stored.stat().st_size))
    elif damage == "another network":
        network.weights[0].assign(2 * network.weights[0])
    else:
        x[17] //= 2
    network.save(tmp_path / "net.keras")
    run = begin((x, y), backbone=tmp_path / "net.keras")
    shutil.copytree(stored.parent, run.path / "features", dirs_exist_ok=True)
    begin((x, y), out=run.path, resume=True)
    found = np.fromfile(features_of(run), "<f4").reshape(20, -1)
    np.testing.assert_allclose(found, np.mean(network(x / 255), axis=(1, 2)), atol=1e-5)


def test_a_network_that_cannot_be_reopened_is_refused_at_once():
    class Forgetful(keras.Model):
        def __init__(self, width=2):
            super().__init__(x := keras.Input((4, 4, 3)), keras.layers.Conv2D(width, 1)(x))

        def get_config(self):
            return {}

    backbones._require_storable("kept", Forgetful())
    with pytest.raises(UserError, match="cannot save lost"):
        backbones._require_storable("lost", Forgetful(5))


@pytest.mark.long
def test_an_application_gets_the_size_that_it_was_trained_on(monkeypatch):
    def untrained(xception=keras.applications.Xception, **options):
        return xception(**{**options, "weights": None})

    untrained.__module__ = keras.applications.Xception.__module__
    monkeypatch.setattr(keras.applications, "Xception", untrained)
    assert kc.CapsNet.from_backbone("Xception", 2).input_shape == (None, 299, 299, 3)


@pytest.mark.slow
def test_a_fine_tuned_dinov2_is_saved_whole(tmp_path, rng):
    pytest.importorskip("keras_hub", reason='needs pip install ".[hub]"')
    model = kc.CapsNet.from_backbone("hf://facebook/dinov2-small", 2, image_size=28)
    head.unfreeze(model)
    model.compile(keras.optimizers.SGD(0.1), run_eagerly=True)
    x = rng.random((2, 28, 28, 3), "float32")
    model.train_on_batch(x, np.arange(2))
    expected = model.backbone(x)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras", compile=False)
    np.testing.assert_allclose(loaded.backbone(x), expected, atol=1e-5)


@pytest.mark.long
def test_a_backbone_has_a_baseline_of_its_size(photos, cli, tmp_path):
    at = photos.flags.index("--routings")  # A plain CNN refuses it.
    flags = [*photos.flags[:at], *photos.flags[at + 2 :], "--baseline", "--fine-tune"]
    flags += ["--fine-tune-epochs", 1]
    cli(*flags, "--folds", 2, "--out", tmp_path)
    run, capsules = kc.open_run(tmp_path), kc.CapsNet.from_backbone(photos.backbone, 3)
    assert isinstance(run.model, kc.Baseline) and run.metrics["test_accuracy"] > 0.9
    assert run.model.count_params() == pytest.approx(capsules.count_params(), rel=0.01)
    weights = run.model.get_weights()
    rewind(run.path, keep_model=True)
    cli("train", "--out", tmp_path, "--resume")
    np.testing.assert_equal(kc.open_run(tmp_path).model.get_weights(), weights)
