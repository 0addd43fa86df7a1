"""Versions appear whole, under a number of their own."""

import errno
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tensorflow as tf
from forked import Forked
from serving_samples import tiny_model

import keras_capsnet as kc
from keras_capsnet.errors import UserError
from keras_capsnet.export import publish, warmup
from keras_capsnet.export.publish import publish_version
from keras_capsnet.utils.atomic import replacing


def export_twice_and_die_in_the_second(folder):
    model = tiny_model((12, 2))
    kc.export_saved_model(model, folder)
    warmup.write_warmup = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
    kc.export_saved_model(model, folder)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def write_one_file(folder):
    (folder / "file").write_text("content")


def test_the_version_follows_the_highest_number(tmp_path):
    assert publish_version(tmp_path / "a" / "b", write_one_file) == tmp_path / "a" / "b" / "1"
    for name in ("9", "010", "99-old", "²"):
        (tmp_path / name).mkdir()
    assert publish_version(tmp_path, write_one_file) == tmp_path / "11"


def test_a_version_is_as_readable_as_any_new_folder(tmp_path):
    (tmp_path / "plain").mkdir()
    version = publish_version(tmp_path, write_one_file)
    assert version.stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_exporters_that_pick_the_same_number_all_keep_their_work(tmp_path, monkeypatch):
    everyone, seen, latest = threading.Barrier(6), set(), publish._latest_version

    def latest_at_the_same_moment(folder):
        number = latest(folder)
        if threading.get_ident() not in seen:
            seen.add(threading.get_ident())
            everyone.wait(60)
        return number

    def export(owner):
        return publish_version(tmp_path, lambda folder: (folder / owner).touch())

    monkeypatch.setattr(publish, "_latest_version", latest_at_the_same_moment)
    with ThreadPoolExecutor(6) as pool:
        versions = list(pool.map(export, "abcdef"))
    assert names(tmp_path) == list("123456")
    assert [names(version) for version in versions] == [[owner] for owner in "abcdef"]


@pytest.mark.parametrize(
    ("failure", "raised"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), UserError),
        (tf.errors.ResourceExhaustedError(None, None, "No space left on device"), UserError),
        (KeyboardInterrupt("No space left on device"), KeyboardInterrupt),
    ],
)
def test_a_failed_export_leaves_nothing(tmp_path, monkeypatch, failure, raised):
    def save(_, folder, *args, **kwargs):
        write_one_file(Path(folder))
        raise failure

    monkeypatch.setattr(tf.saved_model, "save", save)
    with pytest.raises(raised, match="No space left"):
        kc.export_saved_model(tiny_model((12, 2)), tmp_path / "new" / "folder")
    assert names(tmp_path) == []


def test_a_file_in_the_place_of_the_folder_is_named(tmp_path):
    write_one_file(tmp_path)
    with pytest.raises(UserError, match="Cannot write to .*file"):
        publish_version(tmp_path / "file", write_one_file)


def test_a_bucket_is_not_taken_for_a_local_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="local folder"):
        kc.export_saved_model(tiny_model(), "nowhere://models")
    assert names(tmp_path) == []


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, "Input/output error")

    path = tmp_path / "model.tflite"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(UserError, match="Input/output error"), replacing(path) as draft:
        draft.write_bytes(b"new")
    assert (names(tmp_path), path.read_bytes()) == (["model.tflite"], b"old")


@pytest.mark.skipif(os.name == "nt", reason="needs SIGKILL")
@pytest.mark.slow
def test_a_killed_export_leaves_no_half_written_version(tmp_path):
    Forked(export_twice_and_die_in_the_second, tmp_path).finish(-signal.SIGKILL)
    leftover, version = names(tmp_path)
    assert leftover.startswith(".")
    assert version == "1"
    assert "serving_default" in tf.saved_model.load(str(tmp_path / version)).signatures

    publish_version(tmp_path, write_one_file)
    assert names(tmp_path) == [leftover, "1", "2"]  # It could be another exporter's.
    os.utime(tmp_path / leftover, (0, 0))
    publish_version(tmp_path, write_one_file)
    assert names(tmp_path) == ["1", "2", "3"]
