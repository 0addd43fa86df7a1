"""Tiny runs of format 3 on several layouts, which lie packed in tests/fixtures/layouts_format_3/.

Release 0.3.0 wrote them, as `PYTHONPATH=THAT_RELEASE python old_runs.py` does.
"""

import json
import os
import shutil
import tarfile
import tempfile
from pathlib import Path

import generated as g

import keras_capsnet as kc

FOLDER = Path(__file__).resolve().parents[1] / "fixtures" / "layouts_format_3"
STEPS = {"epochs": 2, "epoch_steps": 3, "batch_size": 4, "no_report": True}
PLAIN = {"precision": "float32", "shift": 0, "warp": 0, "contrast": 0, "flip": False}
TINY = {"conv_filters": 2, "primary_types": 1}
PAPER = {"preset": "mnist", "no_decoder": True, "conv_filters": 1, "primary_types": 1}

#: What writes each run's data into a folder, and the run's flags.
RUNS = {
    "groups": (lambda root: g.grouped_folders(root, side=17), PAPER),
    "folds": (lambda root: g.grouped_folders(root, side=17), {"folds": 2, **PAPER}),
    "masks": (g.masks, TINY),
    "windows": (g.recordings, {"window": 20, "hop": 10, **TINY}),
    "signals": (g.signal_table, TINY),
}


def unpack(name):
    """Put a run and its data into the working folder, and return the run's path."""
    write, _ = RUNS[name]
    write(Path("data"))
    with tarfile.open(FOLDER / f"{name}.tar.xz") as archive:
        archive.extractall(filter="data")
    return Path("run")


def _anonymous(member):
    if Path(member.name).name.startswith("."):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def _train_and_pack(name):
    write, flags = RUNS[name]
    data = write(Path("data"))
    run = kc.train(data, out="run", **STEPS, **PLAIN, **flags)
    shutil.rmtree(run.path / "saved_model")
    if (run.path / "start.npz").exists():  # It can begin again from there, which saves room.
        for folder in run.path.rglob("checkpoints"):
            min(folder.glob("*.npz")).unlink()
    config = json.loads((run.path / "config.json").read_bytes())
    config["settings"]["dataset"] = data.as_posix()
    (run.path / "config.json").write_text(json.dumps(config))
    with tarfile.open(FOLDER / f"{name}.tar.xz", "w:xz") as archive:
        archive.add("run", filter=_anonymous)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for each in RUNS:
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            _train_and_pack(each)
            os.chdir(FOLDER)
