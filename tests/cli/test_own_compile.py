"""What a user's function gives to `compile` is used, or refused."""

import shutil

import keras
import numpy as np
import pytest
from keras import layers, ops
from run_files import is_empty, rewind

import keras_capsnet as kc
from keras_capsnet.errors import UserError

pytestmark = pytest.mark.usefixtures("eagerly")

X = np.random.default_rng(0).random((30, 8, 8, 1), "float32")
DATA = (X, np.arange(30) % 3)
QUICK = {"epochs": 1, "shift": 0, "no_report": True}


@keras.saving.register_keras_serializable(package="tests")
def mean_output(y_true, y_pred):
    return ops.mean(y_pred, axis=-1)


@keras.saving.register_keras_serializable(package="tests")
class Forgetful(keras.losses.Loss):
    def __init__(self, scale=1.0, **kwargs):
        super().__init__(**kwargs)
        self.scale = scale

    def call(self, y_true, y_pred):
        return self.scale * mean_output(y_true, y_pred)


def unregistered(y_true, y_pred):
    return mean_output(y_true, y_pred)


def compiling(*arguments, activation=None, **keywords):
    def build(shape, classes):
        head = layers.Dense(classes, activation, kernel_initializer="zeros")
        model = keras.Sequential([keras.Input(shape), layers.Flatten(), head])
        model.compile(*arguments, **keywords)
        return model

    return build


def capsules(shape, classes):
    parts = [keras.Input(shape), kc.PrimaryCap(4, 1, 7, 7), kc.CapsuleLayer(classes, 4)]
    return kc.CapsuleModel(keras.Sequential(parts))


def test_the_loss_optimizer_and_metrics_are_used_in_folds_and_after_resuming(tmp_path):
    """Each step of this loss on logits lowers each bias by a third of the rate."""
    build = compiling(keras.optimizers.SGD(0.3), mean_output, metrics=["accuracy", mean_output])
    flags = {**QUICK, "epochs": 2, "folds": 2, "no_report": False}
    run = kc.train(DATA, model=build, out=tmp_path / "run", **flags)
    np.testing.assert_allclose(run.model.get_weights()[1], -0.2, rtol=1e-5)
    for each in (run, run.fold(1), run.fold(2)):
        assert each.history["loss"][1] < 0 and each.history["learning_rate"] == pytest.approx(
            [0.3] * 2
        )
        assert each.history["mean_output"] == pytest.approx(each.history["loss"])
    assert "val_mean_output" in run.history
    page = " ".join(run.report_file.read_text("utf-8").split())
    assert "mean_output. The optimizer was SGD" in page and "rate was 0.3." in page

    stopped = shutil.copytree(run.path, tmp_path / "stopped")
    rewind(stopped)
    resumed = kc.train(DATA, out=stopped, resume=True, no_report=True)
    np.testing.assert_equal(resumed.model.get_weights(), run.model.get_weights())


@pytest.mark.parametrize(
    ("loss", "activation"),
    [
        (keras.losses.SparseCategoricalCrossentropy(from_logits=True), None),
        ("categorical_crossentropy", "softmax"),
    ],
)
def test_a_run_takes_the_steps_that_fit_takes(tmp_path, loss, activation):
    flags = {**QUICK, "epochs": 2, "validation_split": 0}
    build = compiling("sgd", loss, activation=activation)
    run = kc.train((DATA, (1 - X, DATA[1])), model=build, out=tmp_path, **flags)
    model = build((8, 8, 1), 3)
    y = np.eye(3)[DATA[1]] if activation else DATA[1]
    history = model.fit(np.rint(X * 255) / 255, y, epochs=2, verbose=0).history
    assert run.history["loss"] == pytest.approx(history["loss"])
    np.testing.assert_allclose(run.model.get_weights()[0], model.get_weights()[0], atol=1e-7)


def test_what_compile_chose_by_itself_follows_the_flags(begin):
    def build(*shapes):
        model = capsules(*shapes)
        model.compile(loss=kc.MarginLoss(m_plus=0.7))
        return model

    begun = begin(DATA, model=build, learning_rate=0.05)
    assert begun.model.loss.m_plus == 0.7 and begun.recipe.schedule.learning_rate == 0.05
    assert not hasattr(begin(DATA, model=build, baseline=True).model.loss, "m_plus")


def with_own_step(shape, classes):
    model = compiling()(shape, classes)
    model.compute_loss = unregistered
    return model


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"model": compiling("sgd", unregistered)}, "Register your own"),
        ({"model": compiling("sgd", Forgetful(2))}, "changes when it is stored"),
        ({"model": compiling("sgd"), "learning_rate": 0.1}, "own optimizer: drop `learning_rate`"),
        ({"model": compiling(keras.optimizers.SGD(use_ema=True))}, "use_ema"),
        ({"model": with_own_step}, "own `compute_loss`"),
        ({"test_pairs": 2}, "Only the presets for pairs"),
        ({"baseline": True, "routings": 2}, "no routing"),
        ({"label_column": "kind"}, "no files or tables"),
        ({"dataset": (DATA, (1 - X, DATA[1])), "test_split": 0.3}, "its own test split"),
    ],
)
def test_what_a_run_would_not_use_is_refused(tmp_path, flags, message):
    with pytest.raises(UserError, match=message):
        kc.train(**{"dataset": DATA, **flags}, out=tmp_path)
    assert is_empty(tmp_path)


def test_callbacks_see_the_validation_and_may_save(tmp_path):
    seen = []

    class Watcher(keras.callbacks.Callback):
        def on_test_end(self, logs):
            seen.append(logs["loss"])

    build = compiling(keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.1, 9)))
    callbacks = [Watcher(), keras.callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras")]
    run = kc.train(DATA, model=build, callbacks=callbacks, out=tmp_path / "run", **QUICK)
    assert run.recipe.schedule.learning_rate == 0.1 and (tmp_path / "1.keras").exists()
    assert seen == pytest.approx(run.history["val_loss"])


@pytest.mark.parametrize("build", [capsules, compiling()])
def test_an_own_model_learns_from_pairs(small_digits, tmp_path, build):
    flags = {"epochs": 1, "epoch_steps": 1, "no_report": True}
    run = kc.train(small_digits, model=build, preset="multimnist", out=tmp_path, **flags)
    assert run.model.objects == 2 and run.model.input_shape[1:] == (36, 36, 1)
    assert "object_accuracy" in run.metrics["test"]
