"""Runs that are stopped, killed or damaged, and runs on several devices."""

import errno
import json
import os
import shutil
import signal
import socket
import time
from unittest import mock

import keras
import numpy as np
import pytest
import requests
import tensorflow as tf
from run_files import checkpoints, is_empty, last_step, rewind
from stand_ins import runs_without_saved_model

import keras_capsnet as kc
from keras_capsnet.trainer.cli.main import main

#: How often the kill test kills. Set the variable for a longer trial.
KILLS = int(os.environ.get("KERAS_CAPSNET_TEST_KILLS", 2))


@pytest.fixture(scope="module")
def flags(tiny, small_digits):
    """99 samples in batches of 14: the last batch has one, too few for two devices.

    The paper's network has no bias before a batch normalisation. Such a bias has no effect, so Adam
    moves it by rounding errors alone, and it would differ between one device and two.
    """
    data = ["--dataset", small_digits, "--batch-size", 14, "--epochs", 3, "--image-size", 18]
    return ["train", *tiny, "--preset", "mnist", *data, "--checkpoint-minutes", 0, "--resume"]


@pytest.fixture(scope="module")
def unbroken(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    with runs_without_saved_model():
        assert main([*map(str, flags), "--out", str(folder)]) == 0
    return folder


def wait_until(condition, process):
    while not condition() and process.is_alive():
        time.sleep(0.002)


def assert_same(run, other, tolerance=0.0):
    weights = (keras.saving.load_model(r / "model.keras").get_weights() for r in (run, other))
    for a, b in zip(*weights, strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance)
    a, b = (np.genfromtxt(r / "history.csv", delimiter=",", names=True) for r in (run, other))
    for column in set(a.dtype.names) - {"seconds"}:
        np.testing.assert_allclose(a[column], b[column], rtol=1e-4, err_msg=column)


@pytest.mark.slow
def test_kills_at_random_moments_change_nothing(launch, flags, unbroken, tmp_path, rng):
    versions = tmp_path / "saved_model"
    in_export = -(-KILLS // 4)
    for target in sorted(rng.choice(np.arange(1, 22), KILLS - in_export, replace=False)):
        process = launch(*flags, "--out", tmp_path)
        wait_until(lambda: last_step(tmp_path) >= target, process)  # noqa: B023
        time.sleep(rng.uniform(0, 0.03))
        process.kill()
        process.finish(-signal.SIGKILL)
    for _ in range(in_export):
        stale = set(versions.glob(".*/*"))
        process = launch(*flags, "--out", tmp_path)
        wait_until(lambda: set(versions.glob(".*/*")) - stale, process)  # noqa: B023
        time.sleep(rng.uniform(0, 0.03))
        process.kill()
        process.finish(None)
    launch(*flags, "--out", tmp_path).finish()
    assert_same(tmp_path, unbroken)
    assert not list(tmp_path.rglob(".partial*"))
    for version in versions.iterdir():
        assert "encoded" in tf.saved_model.load(str(version)).signatures


@pytest.mark.slow
def test_signals_save_and_say_how_to_resume(launch, flags, unbroken, tmp_path):
    for number in (signal.SIGINT, signal.SIGTERM):
        before = last_step(tmp_path)
        process = launch(*flags, "--out", tmp_path)
        wait_until(lambda: last_step(tmp_path) > before, process)  # noqa: B023
        process.send_signal(number)
        _, err = process.finish(128 + number)
        assert err.endswith(f"keras-capsnet train --out {tmp_path} --resume\n")
    launch(*err.splitlines()[-1].split()[1:]).finish()
    assert_same(tmp_path, unbroken)


def test_a_truncated_checkpoint_gives_way_to_the_one_before(cli, unbroken, tmp_path):
    run = kc.open_run(shutil.copytree(unbroken, tmp_path / "run"))
    (run.path / "model.keras").unlink()
    newest, older = checkpoints(run.path)
    os.truncate(newest, newest.stat().st_size // 2)
    result = cli("train", "--out", run.path, "--resume")
    assert f"{newest} is truncated" in result.err
    assert "Resuming from step 23" in result.err
    assert_same(run.path, unbroken, 1e-5)

    for path in (newest, older):
        os.truncate(path, 0)
    assert "Every checkpoint" in cli("train", "--out", run.path, "--resume", status=2).err


def test_a_full_disk_leaves_the_last_checkpoint(cli, flags, tmp_path, monkeypatch):
    def savez(file, **arrays):
        if last_step(tmp_path) == 2:
            file.write(b"half")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real(file, **arrays)

    real = np.savez
    monkeypatch.setattr(np, "savez", savez)
    assert "No space left" in cli(*flags, "--out", tmp_path, status=2).err
    assert len(list((tmp_path / "checkpoints").iterdir())) == 2
    assert "Using step 2" in cli("evaluate", tmp_path).err


def test_a_nan_leaves_finite_checkpoints(cli, flags, tmp_path):
    result = cli(*flags, "--out", tmp_path, "--learning-rate", 1e30, status=2)
    assert "diverged" in result.err
    assert all(np.isfinite(w).all() for w in kc.open_run(tmp_path).model.get_weights())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (["--batch-size", 7], "--batch-size was 14 and is now 7"),
        (["--dataset", "mnist-sample"], "does not hold the samples"),
        (["--epochs", 1], "has reached epoch 3"),
    ],
)
def test_contradictory_settings_are_refused(cli, unbroken, change, message):
    config = (unbroken / "config.json").read_bytes()
    assert message in cli("train", "--out", unbroken, "--resume", *change, status=2).err
    assert (unbroken / "config.json").read_bytes() == config


def test_one_trainer_a_folder(cli, unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")

    def intrude(logs):
        raise InterruptedError(cli("train", "--out", run, "--resume", status=2).err)

    intruder = keras.callbacks.LambdaCallback(on_train_begin=intrude)
    with pytest.raises(InterruptedError, match="Another process"):
        kc.train(out=run, resume=True, callbacks=[intruder])


@pytest.mark.slow
def test_two_devices_equal_one(launch, flags, unbroken, tmp_path):
    launch(*flags, "--out", tmp_path, "--devices", 2).finish()
    assert_same(tmp_path, unbroken, 2e-4)


@pytest.mark.slow
def test_muon_on_two_devices_equals_one(launch, flags, tmp_path):
    for devices in (1, 2):
        options = ("--optimizer", "muon", "--devices", devices)
        launch(*flags, "--out", tmp_path / str(devices), *options).finish()
    assert_same(tmp_path / "2", tmp_path / "1", 2e-4)


@pytest.mark.slow
def test_two_workers_equal_one_and_survive_a_kill(launch, flags, unbroken, tmp_path):
    def start():
        with (
            socket.create_server(("127.0.0.1", 0)) as a,
            socket.create_server(("127.0.0.1", 0)) as b,
        ):
            cluster = {"worker": [f"127.0.0.1:{s.getsockname()[1]}" for s in (a, b)]}
        configs = [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in (0, 1)]
        return [launch(*flags, "--out", tmp_path, TF_CONFIG=json.dumps(c)) for c in configs]

    chief, worker = start()
    wait_until(lambda: last_step(tmp_path) >= 3, chief)
    worker.kill()
    _, err = chief.finish(2)
    assert "Lost touch with a worker" in err
    saved = last_step(tmp_path)

    (chief_out, err), (worker_out, _) = (process.finish() for process in start())
    assert f"Resuming from step {saved}" in err
    assert "Test accuracy" in chief_out
    assert worker_out == ""
    assert [path.name for path in (tmp_path / "saved_model").iterdir()] == ["1"]
    assert_same(tmp_path, unbroken, 2e-4)


def test_a_wrong_tf_config(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", '{"cluster": {"worker": ["a:1"]}}')
    assert "TF_CONFIG must be" in cli("train", "--out", tmp_path, status=2).err


@pytest.mark.long
def test_float16_resumes_to_the_weights_of_an_unbroken_run(cli, flags, tmp_path):
    flags = [
        *flags,
        "--precision",
        "mixed_float16",
        "--epochs",
        2,
        "--epoch-steps",
        2,
        "--no-decoder",
    ]
    cli(*flags, "--out", tmp_path / "whole")
    run = kc.open_run(shutil.copytree(tmp_path / "whole", tmp_path / "broken"))
    rewind(run.path)
    assert "Resuming from step 3" in cli(*flags, "--out", run.path).err
    assert_same(run.path, tmp_path / "whole")


def test_float16_on_two_devices_is_refused(launch, flags, tmp_path):
    _, err = launch(
        *flags, "--out", tmp_path, "--devices", 2, "--precision", "mixed_float16"
    ).finish(2)
    assert "use mixed_bfloat16" in err and is_empty(tmp_path)


def test_training_further_keeps_the_finished_run(cli, flags, unbroken, tmp_path):
    run = kc.open_run(shutil.copytree(unbroken, tmp_path / "run"))
    assert "kept in" not in cli(*flags, "--out", run.path).err
    cli(*flags, "--out", run.path, "--epochs", 4, "--checkpoint-minutes", 9)
    kept = kc.open_run(run.path / "finished-step-24")
    assert (run.metrics["steps"], kept.metrics) == (32, kc.open_run(unbroken).metrics)
    assert last_step(kept.path) == 24 and kept.recipe.schedule.epochs == 3
    assert_same(kept.path, unbroken)


@pytest.mark.skipif(os.name == "nt", reason="needs links")
@pytest.mark.parametrize("name", ["features/samples.f32", "checkpoints/more", ".lock"])
def test_nothing_is_written_through_a_link(cli, flags, unbroken, tmp_path, name):
    run = shutil.copytree(unbroken, tmp_path / "run", ignore=shutil.ignore_patterns(".lock"))
    (thesis := tmp_path / "thesis.txt").write_text("Mine.")
    (run / name).parent.mkdir(exist_ok=True)
    (run / name).symlink_to(thesis)
    assert "leaves the run folder" in cli(*flags, "--out", run, status=2).err
    assert thesis.read_text() == "Mine."


def test_opening_a_run_downloads_nothing(cli, unbroken, tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    no_download = mock.Mock(side_effect=AssertionError)
    monkeypatch.setattr(tfds.core.DatasetBuilder, "download_and_prepare", no_download)
    monkeypatch.setattr(requests.Session, "request", no_download)
    run = kc.open_run(shutil.copytree(unbroken, tmp_path / "run"))
    config = json.loads((run.path / "config.json").read_text())
    config["settings"].update(dataset="cifar10", data_dir=str(tmp_path))
    (run.path / "config.json").write_text(json.dumps(config))
    for command in (["evaluate"], ["report"], ["train", "--resume", "--out"]):
        assert "pass --dataset cifar10" in cli(*command, run.path, status=2).err
