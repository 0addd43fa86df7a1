"""Runs of a model that the user builds."""

import json
import shutil
import socket
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers
from run_files import is_empty, rewind

import keras_capsnet as kc
from keras_capsnet.errors import UserError

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_network.py"


def linear(input_shape, num_classes, activation=None):
    head = layers.Dense(num_classes, activation)
    return keras.Sequential([keras.Input(input_shape), layers.Flatten(), head])


@pytest.fixture
def arrays(digits):
    return digits[0][:300], digits[1][:300]


@pytest.mark.slow
@pytest.mark.exports
def test_the_example_has_a_whole_run_and_needs_its_file_only_once(cli, small_digits, tmp_path):
    file = shutil.copy(EXAMPLE, tmp_path)
    flags = ["--dataset", small_digits, "--folds", 2, "--epochs", 2, "--out", tmp_path / "run"]
    assert "SavedModel" in cli("train", "--model", f"{file}:build", *flags).out
    Path(file).unlink()
    run = kc.open_run(tmp_path / "run")
    assert 'id="routing"' in run.report_file.read_text("utf-8")
    assert cli("evaluate", run.path, "--json").json() == run.metrics["test"]
    for name in ("m.onnx", "m.tflite"):
        cli("export", run.path, "--to", tmp_path / name)

    stopped = kc.open_run(shutil.copytree(run.path, tmp_path / "stopped"))
    rewind(stopped.path)
    cli("train", "--out", stopped.path, "--resume", "--no-report")
    np.testing.assert_equal(stopped.model.get_weights(), run.model.get_weights())


@pytest.mark.slow
def test_the_example_of_a_router_trains_and_resumes(cli, launch, small_digits, tmp_path):
    flags = [
        "--model",
        f"{EXAMPLE.with_name('own_router.py')}:build",
        "--out",
        tmp_path,
        "--no-report",
    ]
    cli("train", "--dataset", small_digits, "--epochs", 1, *flags)
    cli("train", "--resume", "--epochs", 2, *flags)
    assert float(kc.open_run(tmp_path).model.class_capsules.router.sharpness.numpy()) != 10
    assert "Sharpened" in launch("evaluate", tmp_path).finish(2)[1]  # A run imports nothing.
    assert "Accuracy" in launch("evaluate", tmp_path, *flags[:2]).finish()[0]


@pytest.mark.parametrize("activation", [None, "softmax"])
def test_a_plain_classifier_learns_from_arrays(arrays, tmp_path, activation):
    def build(*shapes):
        return linear(*shapes, activation)

    run = kc.train(
        arrays,
        model=build,
        out=tmp_path,
        epochs=1,
        epoch_steps=70,
        shift=0,
        learning_rate=0.02,
        no_report=activation is None,
    )
    assert run.metrics["test_accuracy"] > 0.7
    kernel, bias = kc.open_run(tmp_path).model.get_weights()
    expected = keras.ops.softmax(arrays[0][:5].reshape(5, -1) @ kernel + bias)
    np.testing.assert_allclose(run.model(arrays[0][:5]), expected, atol=1e-5)


@pytest.mark.usefixtures("eagerly")
def test_callbacks_see_one_training_and_may_stop_it(arrays, tmp_path, cli):
    seen = []

    class Watcher(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs):
            seen.append((epoch, logs["val_accuracy"]))
            self.model.stop_training = epoch == 1

    flags = {"model": linear, "out": tmp_path, "epochs": 4, "no_report": True}
    run = kc.train(arrays, callbacks=[Watcher()], **flags)
    assert seen == list(enumerate(run.history["val_accuracy"])) and len(seen) == 2

    assert "arrays in memory" in cli("evaluate", tmp_path, status=2).err
    with pytest.raises(UserError, match="does not hold the samples"):
        kc.train((arrays[0][::-1], arrays[1]), resume=True, **flags)
    kc.train(arrays, callbacks=[Watcher()], resume=True, **flags)
    assert [epoch for epoch, _ in seen] == [0, 1, 2, 3]
    assert kc.open_run(tmp_path / "finished-step-14").metrics["epochs"] == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"model": lambda shape, classes: None}, "must build a CapsuleModel or a Keras classifier"),
        ({"model": lambda shape, classes: linear(shape, 3)}, "10 classes, but built"),
        (
            {
                "model": lambda *given: keras.Sequential(
                    [keras.Input(given[0]), layers.Lambda(lambda x: x), linear(*given)]
                )
            },
            "could not open this model again",
        ),
        ({"model": linear, "routings": 1}, "drop `routings`"),
        ({"model": linear, "preset": "cifar10"}, "whole images"),
        ({"model": "nowhere.py:build"}, "does not exist"),
        ({"model": f"{EXAMPLE}:make"}, "no function or class 'make'"),
        ({"model": "build"}, "FILE.py:FUNCTION"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(arrays, tmp_path, flags, message):
    with pytest.raises(UserError, match=message):
        kc.train(arrays, out=tmp_path, **flags)
    assert is_empty(tmp_path)


@pytest.mark.usefixtures("eagerly")
def test_only_a_model_with_capsules_has_a_baseline(arrays, tmp_path, cli, small_digits):
    with pytest.raises(UserError, match="builds none"):
        kc.train(arrays, out=tmp_path, model=linear, baseline=True)
    flags = ["--dataset", small_digits, "--epochs", 1, "--no-report", "--out", tmp_path]
    assert "plain CNN" in cli("train", "--model", f"{EXAMPLE}:build", "--baseline", *flags).err
    assert isinstance(kc.open_run(tmp_path).model, kc.Baseline)


@pytest.mark.slow
def test_two_workers_train_an_own_model_as_one_does(cli, launch, small_digits, tmp_path):
    flags = ["train", "--model", f"{EXAMPLE}:build", "--dataset", small_digits, "--no-report"]
    flags += ["--epochs", 1, "--batch-size", 33]
    cli(*flags, "--out", tmp_path / "one")
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (a, b)]}
    configs = [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in (0, 1)]
    for worker in [
        launch(*flags, "--out", tmp_path / "two", TF_CONFIG=json.dumps(c)) for c in configs
    ]:
        worker.finish()
    one, two = (kc.open_run(tmp_path / name).history["loss"] for name in ("one", "two"))
    assert two == pytest.approx(one, rel=1e-3)


@pytest.mark.usefixtures("eagerly")
def test_a_keras_model_of_lengths_is_a_capsule_network(small_digits, tmp_path):
    (tmp_path / "sizes_beside.py").write_text("DIM = 4")
    (tmp_path / "net.py").write_text(
        "import keras, keras_capsnet as kc, sizes_beside\n"
        "def build(shape, classes):\n"
        "    capsules = [kc.PrimaryCap(4, 1, 9, 9), kc.CapsuleLayer(classes, sizes_beside.DIM)]\n"
        "    return keras.Sequential([keras.Input(shape), *capsules, kc.Length()])\n"
    )
    flags = {"out": tmp_path / "run", "epochs": 1, "no_report": True}
    run = kc.train(small_digits, model=f"{tmp_path / 'net.py'}:build", **flags)
    assert isinstance(run.model, kc.CapsuleModel) and "margin_loss" in run.history
    with pytest.raises(UserError, match="Cannot resume with other settings: `model`"):
        kc.train(model=f"{tmp_path / 'net.py'}:other", resume=True, **flags)
    with pytest.raises(UserError, match="a function that builds a model"):
        kc.train(small_digits, model=run.model, **flags)
