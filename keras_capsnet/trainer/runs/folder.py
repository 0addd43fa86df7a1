"""The folder that holds a run."""

import csv
import json
import logging
import os
import shutil
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from keras_capsnet.errors import UserError
from keras_capsnet.models.classifier import Classifier, in_float32
from keras_capsnet.recipe import Recipe
from keras_capsnet.recipe.kinds import ARRAYS
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.runs import legacy
from keras_capsnet.trainer.runs.checkpoints import Checkpoints, set_last_weights
from keras_capsnet.trainer.runs.config import RunConfig
from keras_capsnet.trainer.runs.files import (
    read_model,
    reading,
    write_json,
)
from keras_capsnet.utils.atomic import DRAFT_PREFIX, replacing
from keras_capsnet.utils.outputs import RUNS, make_output_folder

log = logging.getLogger(__name__)

# With more classes, metrics.json lists a confusion matrix's cells that are not zero.
_MAX_DENSE_CLASSES = 256


class Run:
    """A run's folder, with its `recipe`, `model`, `metrics` and `history`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.resolve().name
        self.config_file = path / "config.json"
        self.metrics_file = path / "metrics.json"
        self.model_file = path / "model.keras"
        self.report_file = path / "report.html"
        self.card_file = path / "README.md"
        self.predictions_file = path / "predictions.csv"
        self.start_file = path / "start.npz"
        self.fold_scores_file = path / "fold_scores.npy"
        self.features = path / "features"
        self.saved_models = path / "saved_model"
        self.checkpoints = Checkpoints(path / "checkpoints")

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @classmethod
    def named_after(cls, dataset: str, resume: bool) -> "Run":
        """Return the first free of runs/NAME, runs/NAME-2, ...; to resume, the last one in use."""
        name = cls.name_for(dataset)
        last = None
        free = cls(RUNS / name)
        number = 1
        while free.is_occupied():
            number += 1
            last, free = free, cls(RUNS / f"{name}-{number}")
        return last if resume and last else free

    @staticmethod
    def name_for(dataset: str) -> str:
        name = Path(dataset.split(":")[0] if not Path(dataset).exists() else dataset).stem
        return "arrays" if dataset == ARRAYS else name

    @classmethod
    def holding(cls, path: Path) -> "Run | None":
        """Return the run whose folder `path` is, or in whose folder that file lies."""
        run = cls(path if path.is_dir() else path.resolve().parent)
        is_run = path.exists() and run.config_file.is_file()
        return run if is_run and b'"data_fingerprint"' in run.config_file.read_bytes() else None

    def fold(self, number: int) -> "Run":
        """Return the folder with one fold's checkpoints and history."""
        return Run(self.path / f"fold-{number}")

    def is_occupied(self) -> bool:
        return self.path.is_file() or any(p.name[0] != "." for p in self.path.glob("*"))

    def require_free(self) -> None:
        if self.config_file.exists():
            raise UserError(
                f"{self.path} holds a run. Continue it with `resume=True`, or give another `out`."
            )
        if self.is_occupied():
            raise UserError(f"{self.path} is not empty, and is no run. Give another `out`.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other trainers out, and clear away what a killed one was writing."""
        make_output_folder(self.path)
        for link in filter(Path.is_symlink, self.path.rglob("*")):
            if not Path(os.path.realpath(link)).is_relative_to(self.path.resolve()):
                raise UserError(f"{link} is a link that leaves the run folder. Remove it.")
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(f"Another process is training in {self.path}.") from None
        with lock:
            folds = (*self.path.glob("fold-*"), *self.path.glob("fold-*/checkpoints"))
            for folder in (self.path, self.checkpoints.folder, self.saved_models, *folds):
                for draft in folder.glob(f"{DRAFT_PREFIX}*"):
                    shutil.rmtree(draft) if draft.is_dir() else draft.unlink()
            yield

    @property
    def config(self) -> RunConfig:
        """The contents of config.json, in today's format."""
        if not self.config_file.is_file():
            raise UserError(f"{self.path} is not a run folder: it has no config.json.")
        return RunConfig.read(self.config_file)

    @property
    def recipe(self) -> Recipe:
        """All that the run does, with a value for every flag."""
        return self.config.recipe

    def keep_finished(self) -> Path:
        """Copy the finished run into a folder of its own, before it is trained further."""
        kept = self.path / f"finished-step-{self.metrics['steps']}"
        if not kept.exists():
            others = ("finished-step-*", ".*", "features", "saved_model", "tensorboard")
            draft = self.path / f"{DRAFT_PREFIX}{kept.name}"
            shutil.copytree(self.path, draft, ignore=shutil.ignore_patterns(*others))
            draft.rename(kept)
        return kept

    def has_begun(self) -> bool:
        """Return whether any model of the run has a checkpoint, or the run has its model."""
        return self.model_file.exists() or any(self.path.glob("**/checkpoints/step-*"))

    def read_fold_scores(self, manifest: Manifest) -> np.ndarray:
        """Return the scores that the folds gave the tested samples."""
        if not self.fold_scores_file.exists():
            raise UserError("Without other data, only finished runs with folds can be evaluated.")
        with reading(self.fold_scores_file):
            return np.asarray(np.load(self.fold_scores_file)[manifest.is_tested])

    def write_history(self, rows: Sequence[Mapping[str, float]]) -> None:
        with replacing(self.path / "history.csv") as draft, draft.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)

    @property
    def history(self) -> dict[str, list[float]]:
        """Each logged value over the finished epochs, as in the `history` that `fit` returns."""
        path = self.path / "history.csv"
        if not path.exists():
            return {}
        try:
            with path.open(newline="", encoding="utf-8-sig") as file:
                rows = list(csv.DictReader(file))
            return {name: [float(row[name]) for row in rows] for name in (rows[0] if rows else ())}
        except (ValueError, TypeError) as error:
            raise UserError(f"{path} is damaged: {error}") from None

    def write_model(self, model: Classifier) -> None:
        with replacing(self.model_file) as draft:
            model.save(draft)

    def read_model(self) -> Classifier:
        config = self.config
        return legacy.with_contract(read_model(self.model_file), config.data, config.model)

    def write_metrics(self, metrics: Mapping[str, Any]) -> None:
        test = dict(metrics.get("test", {}))
        if len(test.get("classes", ())) > _MAX_DENSE_CLASSES and not test["multi_label"]:
            matrix = np.array(test.pop("confusion_matrix"))
            cells = np.column_stack([np.argwhere(matrix), matrix[matrix > 0]])
            test["confusion_cells"] = cells.tolist()
        write_json(self.metrics_file, {**metrics, "test": test} if test else metrics)

    def write_start(self, model: Classifier) -> None:
        with replacing(self.start_file) as draft, draft.open("wb") as file:
            np.savez(file, *model.weights)

    def starting_model(self) -> Classifier:
        """Return the model with the weights that it began with, if the run keeps them."""
        config = self.config
        model = config.build_model()
        if config.keeps_start:
            try:
                with np.load(self.start_file) as archive:
                    model.set_weights(list(archive.values()))
            except (FileNotFoundError, zipfile.BadZipFile, EOFError, ValueError):
                raise UserError(
                    f"{self.start_file} is missing or damaged, and the checkpoints need it. "
                    "Restore it, or start a new run."
                ) from None
        return model

    @property
    def metrics(self) -> dict[str, Any]:
        """The contents of metrics.json, or nothing if the run has not finished."""
        try:
            return dict(json.loads(self.metrics_file.read_bytes()))
        except (FileNotFoundError, ValueError):
            return {}

    @property
    def saved_model(self) -> Path | None:
        """The export of the run's `model`, if it has one."""
        metrics = self.metrics
        version = self.saved_models / Path(metrics.get("saved_model") or "none").name
        is_current = self.checkpoints.last_step() <= metrics.get("steps", 0)
        return version if is_current and (version / "saved_model.pb").exists() else None

    @property
    def training_seconds(self) -> float:
        """The time of all folds and of the last model."""
        runs = (*map(self.fold, range(1, self.recipe.data.folds + 1)), self)
        return round(sum(run.history.get("seconds", [0])[-1] for run in runs), 1)

    @cached_property
    def model(self) -> Classifier:
        """The finished model, or else the model as of the last checkpoint. It is read once."""
        _ = self.config  # Raises if this is no run, or one from a newer release.
        has_gone_on = self.checkpoints.last_step() > self.metrics.get("steps", 0)
        if self.model_file.exists() and not has_gone_on:
            return self.read_model()
        checkpoint = self.checkpoints.latest()
        if checkpoint is None:
            raise UserError(
                f"{self.path} has no model or checkpoint yet. Train it with `resume=True`."
            )
        log.warning(f"{self.path} is unfinished. Using step {checkpoint.progress.step:,}.")
        model = in_float32(self.starting_model())
        set_last_weights(model, checkpoint.best or checkpoint.weights)
        return model
