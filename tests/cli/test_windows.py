"""What differs on Windows, simulated on any system."""

import io
import multiprocessing
import os
import platform
import runpy
import shutil
import sys

import forked
import psutil
import pytest

from keras_capsnet.trainer.cli import messages
from keras_capsnet.trainer.training import job, memory
from keras_capsnet.trainer.training.cluster import Cluster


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


def test_the_resume_hint_has_double_quotes(windows, cli, tmp_path, monkeypatch):
    def stopped(request, run, resume):
        monkeypatch.setattr(type(run), "is_occupied", lambda _: True)
        raise KeyboardInterrupt

    monkeypatch.setattr(job, "train", stopped)
    out = tmp_path / "cats & dogs"
    assert f'--out "{out}" --resume' in cli("train", "--out", out, status=130).err


def test_an_idle_gpu_leads_to_wsl2(windows, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: name)
    cluster = Cluster(1)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert "WSL2" in cluster.describe() and "[gpu]" not in cluster.describe()


def test_memory_is_known_without_the_performance_counters(monkeypatch):
    def swap_memory():
        raise RuntimeError("PdhAddEnglishCounterW failed. Performance counters may be disabled.")

    monkeypatch.setattr(psutil, "swap_memory", swap_memory)
    assert 0 < memory._available_bytes() <= psutil.virtual_memory().total


def test_the_tests_start_processes_without_a_fork_server(monkeypatch):
    monkeypatch.setattr(multiprocessing, "get_all_start_methods", lambda: ["spawn"])
    monkeypatch.setattr(forked, "_context", runpy.run_path(forked.__file__)["_context"])
    assert forked._context.get_start_method() == "spawn"
    assert forked.Forked(print, "spawned").finish()[0].strip() == "spawned"
