"""What differs on Windows, simulated on any system."""

import io
import multiprocessing
import os
import platform
import runpy
import shutil
import sys
from types import SimpleNamespace
from unittest import mock

import forked
import keras
import psutil
import pytest
import tensorflow as tf

from keras_capsnet.trainer.cli import messages


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Windows")


class Console(io.RawIOBase):
    """Like Python's console stream, it fails while descriptor 2 leads somewhere else."""

    def __init__(self):
        self._place = os.fstat(2)

    def writable(self):
        return True

    def write(self, data):
        if not os.path.samestat(os.fstat(2), self._place):
            raise OSError("[WinError 1] Incorrect function")
        return os.write(2, data)


def test_a_notice_during_import_is_held_back_unless_the_import_fails(capfd, monkeypatch):
    with monkeypatch.context() as patch:
        console = io.TextIOWrapper(io.BufferedWriter(Console()), line_buffering=True)
        patch.setattr(sys, "stderr", console)
        with messages.quiet_start():
            print("A notice.", file=(kept := sys.stderr))
        print("Ours.", file=sys.stderr)
        print("A library's.", file=kept)
        with pytest.raises(ImportError), messages.quiet_start():
            sys.stderr.write("The cause.")
            raise ImportError
    assert capfd.readouterr().err.splitlines() == ["Ours.", "A library's.", "The cause."]


@pytest.fixture
def interrupted(cli, tiny, small_digits, tmp_path, monkeypatch):
    """Start a run, stop it before its first step, and return what it said."""
    monkeypatch.setattr(keras.Model, "fit", mock.Mock(side_effect=KeyboardInterrupt))
    flags = ["train", *tiny, "--preset", "mnist", "--no-decoder", "--dataset", small_digits]
    return lambda name, status=130: cli(*flags, "--out", tmp_path / name, status=status).err


def test_the_resume_hint_has_double_quotes(windows, interrupted, tmp_path):
    assert f'--out "{tmp_path / "cats & dogs"}" --resume' in interrupted("cats & dogs")


def test_an_idle_gpu_leads_to_wsl2(windows, interrupted, monkeypatch):
    assert not tf.config.list_physical_devices("GPU")  # From now on, TensorFlow looks for none.
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    said = interrupted("run")
    assert "WSL2" in said and "[gpu]" not in said


def test_memory_is_known_without_the_performance_counters(interrupted, monkeypatch):
    failure = RuntimeError("PdhAddEnglishCounterW failed. Performance counters may be disabled.")
    monkeypatch.setattr(psutil, "swap_memory", mock.Mock(side_effect=failure))
    interrupted("fits")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=1000))
    assert "Out of memory" in interrupted("too large", status=2)


def test_the_tests_start_processes_without_a_fork_server(monkeypatch):
    monkeypatch.setattr(multiprocessing, "get_all_start_methods", lambda: ["spawn"])
    monkeypatch.setattr(forked, "_context", runpy.run_path(forked.__file__)["_context"])
    assert forked._context.get_start_method() == "spawn"
    assert forked.Forked(print, "spawned").finish()[0].strip() == "spawned"
