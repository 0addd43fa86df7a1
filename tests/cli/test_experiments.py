"""The paper's presets from the command line, and `reproduce`."""

import dataclasses
import json

import keras
import numpy as np
import pytest
import scipy.io
import tensorflow as tf
from PIL import Image
from run_files import read_json

import keras_capsnet as kc
from keras_capsnet.data.affine import affnist_like
from keras_capsnet.trainer.experiments import budget, table

SMALL = {"conv_filters": 4, "primary_types": 1, "no_decoder": True}


def small(settings):
    return {**settings, **SMALL, "no_decoder": "reconstruction_weight" not in settings}


@pytest.fixture
def reproduce(cli, small_digits, tmp_path, monkeypatch):
    """Run `reproduce` on small capsule networks, as if every step took six seconds."""
    for name, experiment in list(table.EXPERIMENTS.items()):
        rows = {
            key: row if key == "baseline" else dataclasses.replace(row, flags=small(row.flags))
            for key, row in experiment.rows.items()
        }
        changed = dataclasses.replace(experiment, rows=rows)
        monkeypatch.setitem(table.EXPERIMENTS, name, changed)
    monkeypatch.setattr(budget, "seconds_per_step", lambda settings: 6.0)
    flags = ("--dataset", small_digits, "--out", tmp_path / "out", "--batch-size", 8, "--no-report")
    return lambda *arguments, **options: cli("reproduce", *arguments, *flags, **options)


def test_the_full_schedule_is_estimated_before_anything_is_written(reproduce, tmp_path):
    assert "5 run(s)" in (estimate := reproduce("table1", "--estimate").out)
    assert f"{5 * 300_000 * 6 / 86400:.1f} days" in estimate
    assert "7 run(s)" in reproduce("cifar10", "--estimate").out
    authors = reproduce("cifar10", "--estimate", "--rows", "authors").out
    assert f"{7 * 600_000 * 6 / 86400:.1f} days" in authors
    assert not (tmp_path / "out").exists()


def test_every_row_says_how_it_differs():
    rows = {
        (name, key): row for name, e in table.EXPERIMENTS.items() for key, row in e.rows.items()
    }
    said = {key: "; ".join(row.differences) for key, row in rows.items()}
    assert all(said.values())
    assert "1,024 primary capsules for their 9,216" in said["cifar10", "capsnet"]
    assert "reconstruction" in said["table1", "routing3"]
    assert (
        "reconstruction" not in said["table1", "routing3-plain"] + said["table1", "authors-weight"]
    )


def test_a_step_is_really_timed(small_digits):
    flags = {"dataset": str(small_digits), "preset": "mnist", **SMALL}
    assert budget.seconds_per_step(flags) > 0


@pytest.mark.slow
def test_seeds_share_the_budget_and_the_command_resumes(reproduce, tmp_path, monkeypatch):
    command = ("table1", "--rows", "authors-all", "--seeds", 0, 1, "--budget", 0.41)
    shown = reproduce(*command).out
    assert "not a reproduction" in shown and "digits.npz" in shown and "±" in shown
    assert "as in the authors' code: the first weights are ours." in shown
    runs = [kc.open_run(tmp_path / f"out/authors-all-seed{seed}") for seed in (0, 1)]
    model = read_json(runs[1].path / "config.json")["model"]
    assert runs[1].recipe.schedule.seed == 1 and model["reconstruction_weight"] == 0.01
    assert model["scale_primary"] and model["use_bias"]
    assert runs[1].history["learning_rate"][-1] == pytest.approx(1e-3 * 0.96**80, rel=1e-4)

    monkeypatch.setattr(budget, "seconds_per_step", lambda settings: 0.001)
    (row,) = reproduce(*command, "--json").json()["rows"]
    errors = [100 * (1 - run.metrics["test_accuracy"]) for run in runs]
    assert [trial["steps"] for trial in row["trials"]] == [2, 2]
    assert (row["error"], row["error_deviation"]) == pytest.approx(
        (np.mean(errors), np.std(errors, ddof=1))
    )
    assert len((tmp_path / "out/results.jsonl").read_text().splitlines()) == 2
    assert "minutes a run" in reproduce(*command[:-1], 5, status=2).err


@pytest.mark.long
def test_an_ensemble_sums_lengths(reproduce, cli, tmp_path):
    results = reproduce("cifar10", "--members", 2, "--budget", 0.21, "--json").json()
    together = cli("evaluate", *sorted(tmp_path.glob("out/capsnet-*")), "--json").json()
    assert results["rows"][0]["trials"][0]["accuracy"] == together["accuracy"]
    assert (results["members"], results["paper_members"]) == (2, 7)


@pytest.mark.slow
def test_the_cnn_stops_where_the_capsules_did(reproduce, cli, digits, tmp_path, monkeypatch):
    images = affnist_like(np.rint(digits[2][:9, ..., 0] * 255).astype("uint8"))
    fields = {"image": images.reshape(9, -1).T, "label_int": digits[3][:9]}
    scipy.io.savemat(tmp_path / "test.mat", {"affNISTdata": fields})
    assert "50 affNIST-like samples" in reproduce("affnist", "--budget", 0.41).out
    capsules, cnn = (kc.open_run(tmp_path / f"out/{row}-seed0") for row in ("capsnet", "baseline"))
    goal = capsules.metrics["validation_accuracy"]
    assert cnn.recipe.schedule.stop_at == pytest.approx(goal, abs=1e-8)

    results = reproduce("affnist", "--budget", 0.41, "--affnist", tmp_path / "test.mat", "--json")
    (trial,) = results.json()["rows"][1]["trials"]
    direct = cli("evaluate", cnn.path, "--dataset", tmp_path / "test.mat", "--json").json()
    assert (results.json()["distorted"], trial["samples"]) == ("affNIST", 9)
    assert trial["accuracy"] == direct["accuracy"]
    inputs, real = [], keras.Model.predict

    def predict(self, batches, *arguments, **options):
        inputs.append(next(iter(batches))[0].numpy())
        return real(self, batches, *arguments, **options)

    monkeypatch.setattr(keras.Model, "predict", predict)
    cli("evaluate", cnn.path, "--dataset", "mnist-sample")
    ink = np.rint(inputs[0][:5] * 255).sum(axis=(1, 2, 3))  # Other digits are moved, not stretched.
    np.testing.assert_array_equal(ink, np.rint(digits[2][:5] * 255).sum(axis=(1, 2, 3)))
    assert cli("export", cnn.path, "--to", tmp_path / "x").out == f"{tmp_path / 'x' / '1'}\n"


def test_mistakes_are_named(reproduce, cli, small_digits, tmp_path):
    assert "It has: baseline" in reproduce("table1", "--rows", "nope", status=2).err
    assert "needs capsnet" in reproduce("affnist", "--rows", "baseline", status=2).err
    assert "not affNIST" in reproduce("affnist", "--affnist", small_digits, status=2).err
    assert "once" in reproduce("table1", "--seeds", 1, 1, status=2).err
    assert "does not exist" in reproduce("affnist", "--affnist", "no.mat", status=2).err
    train = ("train", "--dataset", small_digits, "--out", tmp_path / "run")
    for flags, cause in [
        (("--preset", "multimnist", "--flip"), "does not take --flip"),
        (("--preset", "multimnist", "--shift", 9), "from 0 to 8"),
        (("--stop-at", 0.9, "--validation-split", 0), "needs validation"),
        (("--preset", "smallnorb", "--image-size", 16), "over 16"),
    ]:
        assert cause in cli(*train, *flags, status=2).err


@pytest.mark.long
def test_a_baseline_resumes_with_the_same_dropout(cli, small_digits, tmp_path):
    flags = (
        "--preset",
        "affnist",
        "--baseline",
        "--image-size",
        4,
        "--epoch-steps",
        2,
        "--no-report",
    )
    train = ("train", "--dataset", small_digits, *flags, "--resume", "--out")
    cli(*train, tmp_path / "whole", "--epochs", 2)
    cli(*train, tmp_path / "parts", "--epochs", 9, "--stop-at", 1e-9)
    assert kc.open_run(tmp_path / "parts").metrics["epochs"] == 1
    cli(*train, tmp_path / "parts", "--epochs", 2, "--stop-at", 1)
    weights = [kc.open_run(tmp_path / name).model.get_weights() for name in ("whole", "parts")]
    for whole, parts in zip(*weights, strict=True):
        np.testing.assert_array_equal(whole, parts)


def answers(run, file):
    """Return what the export says of an image file."""
    served = tf.saved_model.load(str(run / "saved_model/1"))
    return served.signatures["encoded"](image_bytes=tf.constant([file.read_bytes()]))


@pytest.mark.exports
@pytest.mark.slow
def test_multimnist_answers_with_two_digits_everywhere(cli, tiny, small_digits, tmp_path, rng):
    run, file = tmp_path / "run", tmp_path / "pair.png"
    flags = ("--preset", "multimnist", "--epochs", 1, "--test-pairs", 2)
    assert "Each object" in cli("train", *tiny, "--dataset", small_digits, "--out", run, *flags).out
    test = json.loads((run / "metrics.json").read_text())["test"]
    assert test == cli("evaluate", run, "--json").json()
    assert cli("evaluate", run, "--dataset", "mnist-sample", "--json").json()["samples"] == 2000
    assert test["samples"] == 100 and test["accuracy"] < test["object_accuracy"]
    Image.fromarray(rng.integers(0, 256, (36, 36), "uint8")).save(file)
    labels = [int(line.split(",")[1]) for line in cli("predict", run, file).out.splitlines()[1:]]
    assert len(labels) == 2
    assert np.flatnonzero(answers(run, file)["present"]).tolist() == sorted(labels)


@pytest.mark.exports
@pytest.mark.slow
def test_files_are_cropped_as_test_images_are(cli, tiny, small_digits, tmp_path, rng):
    run, file = tmp_path / "run", tmp_path / "toy.png"
    flags = ("--preset", "smallnorb", "--epochs", 1, "--no-decoder")
    cli("train", *tiny, "--dataset", small_digits, "--out", run, *flags)
    pixels = rng.integers(0, 256, (48, 48), "uint8")
    Image.fromarray(pixels).save(file)
    expected = kc.open_run(run).model.predict(pixels[None, 8:40, 8:40, None] / 255, verbose=0)
    np.testing.assert_allclose(answers(run, file)["scores"], expected, atol=1e-5)
    score = float(cli("predict", run, file).out.split(",")[-1])
    assert score == pytest.approx(expected.max(), abs=1e-4)


@pytest.mark.parametrize(
    ("steps", "objects", "period"),
    [(2000, 1, 2000), (4000, 1, 50), (300_000, 1, 2000), (9, 2, 2e4)],
)
def test_the_decay_suits_the_length_of_the_run(steps, objects, period):
    model = kc.CapsNet((17, 17, 1), 3, conv_filters=1, primary_types=1, objects=objects)
    adam = kc.preset_optimizer("mnist", model, steps)
    first = float(adam.learning_rate)
    adam.iterations.assign(int(period))
    assert float(adam.learning_rate) / first == pytest.approx(0.96)
