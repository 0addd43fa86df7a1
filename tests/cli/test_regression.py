"""Predicting numbers, in a run and in `fit`."""

import io

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn import metrics

import keras_capsnet as kc

RNG = np.random.default_rng(0)
SHARES = RNG.uniform(0.2, 1, (200, 2))
X = np.sin(np.arange(32))[:, None] * SHARES[:, None, :] + RNG.normal(0, 0.01, (200, 32, 2))
# A year and a concentration, whose units are a billion times apart.
Y = SHARES * [30, 1e-6] + [1990, 0]
QUICK = {"conv_filters": 8, "epochs": 1, "epoch_steps": 150}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("numbers")
    np.savez(root / "data.npz", x=X, y=Y)
    return kc.train(root / "data.npz", out=root / "run", **QUICK)


def test_the_metrics_are_scikit_learns_in_the_users_units(cli, run):
    table = pd.read_csv(run.predictions_file)
    samples = pd.read_csv(run.path / "samples.csv")
    means = Y[samples["row"][samples["split"] == "train"]].mean(axis=0)
    for each, mean in zip(run.metrics["test"]["numbers"], means, strict=True):
        truth, values = (table[f"{x}_{each['name']}"] for x in ("truth", "value"))
        assert each["mae"] == pytest.approx(metrics.mean_absolute_error(truth, values), 1e-3)
        assert each["rmse"] == pytest.approx(metrics.root_mean_squared_error(truth, values), 1e-3)
        assert each["r2"] == pytest.approx(metrics.r2_score(truth, values), 1e-3)
        assert each["baseline_mae"] == pytest.approx(np.abs(truth - mean).mean(), 1e-3)
        assert each["mae_interval"][0] < each["mae"] < each["baseline_mae"] / 3
    assert cli("evaluate", run.path, "--json").json() == run.metrics["test"]
    assert "guessing the mean" in cli("evaluate", run.path).out
    assert "Answers against the truth" in run.report_file.read_text("utf-8")


def test_predict_the_export_and_explain(cli, run, tmp_path):
    np.save(tmp_path / "new.npy", X[:3])
    table = pd.read_csv(io.StringIO(cli("predict", run.path, tmp_path / "new.npy").out))
    assert list(table) == ["file", "value_0", "value_1"]
    serve = tf.saved_model.load(str(run.saved_models / "1")).signatures["serving_default"]
    served = serve(tf.constant(X[:3], "float32"))["scores"]
    np.testing.assert_allclose(table.iloc[:, 1:], served, rtol=1e-4)
    cli("explain", run.path, tmp_path / "new.npy", "--to", tmp_path / "maps")
    assert len(list((tmp_path / "maps").glob("*.png"))) == 6


def test_other_data_is_read_as_numbers_however_few(cli, run, tmp_path):
    np.savez(tmp_path / "few.npz", x=X[:5] * 1.01, y=Y[:5])
    assert cli("evaluate", run.path, "--dataset", tmp_path / "few.npz", "--json").json()["r2"] > 0.5


def test_nothing_changes_the_samples_unless_asked(run):
    assert not any(vars(run.recipe.augment).values())


def test_fit_scales_the_targets_and_the_file_keeps_that(tmp_path):
    model = kc.Regressor(keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)]))
    model.compile(keras.optimizers.Adam(0.2))
    batches = tf.data.Dataset.from_tensor_slices((SHARES, Y)).batch(50)
    history = model.fit(batches.repeat(50), verbose=0, shuffle=False).history
    assert sorted(history) == ["loss", "mae", "r2"]
    model.save(tmp_path / "m.keras")
    found = keras.saving.load_model(tmp_path / "m.keras").predict(SHARES, verbose=0)
    assert metrics.r2_score(Y, found) > 0.99
    with pytest.raises(ValueError, match="2 finite number"):
        model.fit(SHARES, Y[:, 0])


@pytest.mark.long
def test_folds_resuming_and_a_comparison(tmp_path):
    flags = {**QUICK, "epoch_steps": 60, "keep_best": True}
    run = kc.train((X, Y[:, 0]), out=tmp_path / "run", folds=2, **flags)
    assert run.metrics["test"]["samples"] == 200 and run.metrics["fold_mean"] > 0.5
    assert kc.train((X, Y[:, 0]), out=run.path, resume=True, epochs=2).metrics["epochs"] == 2
    found = kc.compare((X, Y[:, 0]), out=tmp_path / "compared", seeds=1, **flags)
    first = kc.open_run(tmp_path / "compared" / "capsules").metrics["test"]
    assert found["models"][0]["r2"] == pytest.approx(first["r2"], abs=1e-4)
    assert [each["r2"] > 0.5 for each in found["models"]] == [True] * 3


@pytest.mark.long
def test_images_on_a_backbone_and_a_model_of_ones_own(tmp_path):
    images = (SHARES[:, :1, None, None] * RNG.uniform(200, 255, (200, 8, 8, 3))).astype("uint8")
    keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Conv2D(8, 3)]).save(tmp_path / "b.keras")
    flags = {"backbone": tmp_path / "b.keras", "epochs": 10}
    found = kc.compare((images, Y[:, 0]), out=tmp_path / "compared", seeds=1, **flags)
    assert [each["r2"] > 0.8 for each in found["models"]] == [True] * 4

    def build(shape, numbers):
        layers = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(numbers)]
        model = keras.Sequential([keras.Input(shape), *layers])
        model.compile(keras.optimizers.Adam(0.1), "mae")
        return model

    run = kc.train((images, Y[:, 0]), out=tmp_path / "own", model=build, epochs=1, epoch_steps=200)
    assert run.metrics["test"]["r2"] > 0.8
