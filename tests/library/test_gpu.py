"""The choices that a GPU gets. They run on the CPU too, unless KERAS_CAPSNET_TEST_GPU is set."""

import keras
import numpy as np
import pytest
import reference
import tensorflow as tf
import tiny
from reference import relative_error

import keras_capsnet as kc
from keras_capsnet.models.execution import steps_per_call


def compiled(**options):
    keras.utils.set_random_seed(0)
    model = tiny.model(decoder=False, routings=1)
    model.compile(**options)
    return model


def test_several_steps_a_call_train_as_single_ones_do(gpu):
    x, y = tiny.data(70)
    several, single = compiled(), compiled(steps_per_execution=1)
    seen = []
    watch = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: seen.append(several.steps_per_execution)
    )
    first, second = (
        model.fit(x, y, 2, 2, 0, [watch], validation_data=(x, y), shuffle=False).history
        for model in (several, single)
    )
    assert seen == [32, 32, 1, 1] and several.optimizer.iterations.numpy() == 70
    for name in ("loss", "val_loss"):
        np.testing.assert_allclose(first[name], second[name], rtol=1e-4)
    # What follows `fit` takes just the steps that it is asked for.
    assert len(several.predict(x, 2, verbose=0, steps=3)) == 6
    assert several.evaluate(x, y, 2, 0, steps=3) == pytest.approx(
        single.evaluate(x[:6], y[:6], 2, 0), rel=1e-3
    )


def test_a_callback_predicts_and_evaluates_just_the_steps_that_it_asks_for(gpu):
    (x, y), model, found = tiny.data(40), compiled(), []

    def look(epoch, logs):
        found.extend([model.predict(x, 2, verbose=0, steps=3), model.evaluate(x, y, 2, 0, steps=3)])

    model.fit(x, y, 2, verbose=0, callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=look)])
    assert len(found[0]) == 6
    assert found[1] == pytest.approx(model.evaluate(x[:6], y[:6], 2, 0), rel=1e-3)


def test_steps_are_neither_rounded_up_nor_hidden_from_a_callback(gpu):
    model, seen = compiled(), []
    data = tf.data.Dataset.from_tensors(tiny.data(2)).repeat()
    model.fit(data, steps_per_epoch=35, shuffle=False, verbose=0)
    assert model.optimizer.iterations.numpy() == 35
    watch = keras.callbacks.LambdaCallback(on_train_batch_end=lambda n, logs: seen.append(n))
    model.fit(data, steps_per_epoch=4, shuffle=False, verbose=0, callbacks=[watch])
    assert seen == [0, 1, 2, 3] and model.optimizer.iterations.numpy() == 39


def test_what_limits_the_steps_of_a_call(gpu, tmp_path):
    model, callbacks = compiled(), keras.callbacks
    assert steps_per_call(model, [callbacks.TerminateOnNaN(), callbacks.EarlyStopping()]) == 32
    assert (
        steps_per_call(model, [callbacks.ModelCheckpoint(tmp_path / "a.keras", save_freq=50)]) == 1
    )
    assert steps_per_call(model, None, (60, 45)) == 15
    assert steps_per_call(compiled(run_eagerly=True), None) == 1
    for shape, steps in (((224, 224, 3), 3), ((None, 8), 1)):
        assert steps_per_call(keras.Sequential([keras.Input(shape), kc.Length()]), None) == steps


@pytest.mark.parametrize(("given", "stored"), [("auto", None), (4, 4)])
def test_a_file_keeps_only_a_number_that_was_given(given, stored, tmp_path):
    compiled(steps_per_execution=given).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.get_compile_config().get("steps_per_execution") == stored


@pytest.mark.parametrize("router", ["dynamic", "cosine", "self", "em"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("mixed_bfloat16", 2e-2)])
def test_windows_follow_the_equations(router, dtype, tolerance, gpu, rng):
    grid = rng.normal(0, 0.3, (2, 5, 6, 3, 4)).astype("float32")
    layer = kc.ConvCapsule(4, 5, 3, 2, "same", router=router, dtype=dtype)
    v, c = (keras.ops.cast(x, "float32") for x in layer(grid, return_couplings=True))
    expected = reference.conv_capsules(router, grid, 3, 2, "same", *layer.get_weights())
    assert relative_error(v, expected[0]) < tolerance
    assert relative_error(c, expected[1]) < 3 * tolerance
