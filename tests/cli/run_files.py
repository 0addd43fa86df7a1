"""A run folder's files, as docs/guides/runs.md lists them."""

import csv
import json


def read_json(path):
    return json.loads(path.read_bytes())


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def files_in(folder, split):
    """Return the names of the files that samples.csv has in one split."""
    rows = read_csv(folder / "samples.csv")
    return {row["file"].rpartition("/")[2] for row in rows if row["split"] == split}


def checkpoints(folder):
    """Return the checkpoints, newest first."""
    return sorted(folder.glob("checkpoints/step-*.npz"), reverse=True)


def last_step(folder):
    steps = [int(path.stem.removeprefix("step-")) for path in checkpoints(folder)]
    return max(steps, default=0)


def rewind(folder, count=1, keep_model=False):
    """Leave a finished run as if it had been stopped before its last `count` checkpoints."""
    for path in checkpoints(folder)[:count]:
        path.unlink()
    (folder / "metrics.json").unlink()
    if not keep_model:
        (folder / "model.keras").unlink()


def is_empty(folder):
    return not list(folder.glob("[!.]*"))
