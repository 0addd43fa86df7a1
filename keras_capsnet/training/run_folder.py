"""The folder that holds a run."""

import csv
import dataclasses
import json
import logging
import platform
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import keras
import numpy as np
import tensorflow as tf

import keras_capsnet
from keras_capsnet.atomic import DRAFT_PREFIX, replacing
from keras_capsnet.errors import UserError
from keras_capsnet.models.baseline import Baseline
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.training.checkpoints import Checkpoints
from keras_capsnet.training.settings import Settings

log = logging.getLogger(__name__)

#: Covers config.json and the checkpoints.
FORMAT_VERSION = 1


@dataclass(frozen=True)
class RunConfig:
    """What defines a run: its settings, the samples that it saw, and its model."""

    settings: Settings
    data_fingerprint: str
    model: dict[str, Any]

    def build_model(self) -> Classifier:
        """Return the run's model, untrained."""
        try:
            return (Baseline if "experiment" in self.model else CapsNet).from_config(self.model)
        except (TypeError, ValueError) as error:
            raise UserError(
                f"Keras {keras.__version__} cannot build the model in config.json. Install the "
                f"versions that the file lists, or newer. {str(error).splitlines()[-1]}"
            ) from None


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.resolve().name
        self.config_file = path / "config.json"
        self.metrics_file = path / "metrics.json"
        self.model_file = path / "model.keras"
        self.report_file = path / "report.html"
        self.saved_models = path / "saved_model"
        self.checkpoints = Checkpoints(path / "checkpoints")

    @classmethod
    def default(cls, dataset: str, resume: bool) -> "RunFolder":
        """Return the first free of runs/NAME, runs/NAME-2, ...; to resume, the last one in use."""
        name = Path(dataset.split(":")[0] if not Path(dataset).exists() else dataset).stem
        last, free, number = None, cls(Path("runs", name)), 1
        while free.is_occupied():
            number += 1
            last, free = free, cls(Path("runs", f"{name}-{number}"))
        return last if resume and last else free

    def is_occupied(self) -> bool:
        return self.path.is_file() or any(p.name[0] != "." for p in self.path.glob("*"))

    def require_free(self) -> None:
        if self.config_file.exists():
            raise UserError(
                f"{self.path} holds a run. Continue it with --resume, or give another --out."
            )
        if self.is_occupied():
            raise UserError(f"{self.path} is not empty, and is no run. Give another --out.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other trainers out, and clear away what a killed one was writing."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(f"Another process is training in {self.path}.") from None
        with lock:
            for folder in (self.path, self.checkpoints.folder, self.saved_models):
                for draft in folder.glob(f"{DRAFT_PREFIX}*"):
                    shutil.rmtree(draft) if draft.is_dir() else draft.unlink()
            yield

    def read_config(self) -> RunConfig:
        if not self.config_file.is_file():
            raise UserError(f"{self.path} is not a run folder: it has no config.json.")
        try:
            stored = json.loads(self.config_file.read_bytes())
            if stored["format_version"] <= FORMAT_VERSION:
                settings = Settings(**stored["settings"])
                return RunConfig(settings, stored["data_fingerprint"], stored["model"])
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{self.config_file} is damaged: {error!r}") from None
        raise UserError(f"{self.path} was written by a newer keras_capsnet. Upgrade to open it.")

    def write_config(self, config: RunConfig) -> None:
        versions = {
            module.__name__: module.__version__ for module in (keras_capsnet, keras, tf, np)
        }
        stored = {
            "format_version": FORMAT_VERSION,
            "versions": {**versions, "python": platform.python_version()},
            **dataclasses.asdict(config),
        }
        write_json(self.config_file, stored)

    def write_history(self, rows: Sequence[Mapping[str, float]]) -> None:
        with replacing(self.path / "history.csv") as draft, draft.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)

    def read_history(self) -> list[dict[str, float]]:
        """Return one row for each finished epoch."""
        path = self.path / "history.csv"
        if not path.exists():
            return []
        try:
            with path.open(newline="", encoding="utf-8-sig") as file:
                return [{k: float(v) for k, v in row.items()} for row in csv.DictReader(file)]
        except (ValueError, TypeError) as error:
            raise UserError(f"{path} is damaged: {error}") from None

    def write_model(self, model: Classifier) -> None:
        with replacing(self.model_file) as draft:
            model.save(draft)

    def write_metrics(self, metrics: Mapping[str, Any]) -> None:
        write_json(self.metrics_file, metrics)

    def read_metrics(self) -> dict[str, Any]:
        """Return the results, or nothing if the run has not finished."""
        try:
            return dict(json.loads(self.metrics_file.read_bytes()))
        except (FileNotFoundError, ValueError):
            return {}

    def read_model(self) -> Classifier:
        """Return the finished model, or else the model as of the last checkpoint."""
        config = self.read_config()
        trained_on = self.checkpoints.last_step() > self.read_metrics().get("steps", 0)
        if self.model_file.exists() and not trained_on:
            return load_model(self.model_file)
        checkpoint = self.checkpoints.latest()
        if checkpoint is None:
            raise UserError(f"{self.path} has no model or checkpoint yet. Train it with --resume.")
        log.warning(f"{self.path} is unfinished. Using step {checkpoint.progress.step:,}.")
        model = config.build_model()
        checkpoint.restore(model)
        return model


def load_model(path: Path) -> Classifier:
    """Load the model of a run folder, or a `.keras` file."""
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    if path.is_dir():
        return RunFolder(path).read_model()
    if path.suffix != ".keras":
        raise UserError(f"{path} is neither a run folder nor a .keras file.")
    try:
        model = keras.saving.load_model(path, compile=False)
    except Exception as error:  # Damage shows as errors of zipfile, h5py, json or Keras.
        raise UserError(f"{path} is damaged, or cannot be loaded here: {error}") from None
    if not isinstance(model, Classifier):
        raise UserError(f"{path} holds a {type(model).__name__}, not a CapsNet.")
    return model


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Replace a JSON file whole."""
    with replacing(path) as draft:
        draft.write_text(json.dumps(content, indent=2) + "\n")
