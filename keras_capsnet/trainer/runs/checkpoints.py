"""Checkpoints: the weights, the optimizer, random states and the progress, in one `.npz` file."""

import dataclasses
import json
import logging
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import keras
import numpy as np

from keras_capsnet.errors import UserError
from keras_capsnet.trainer.tasks import TASKS
from keras_capsnet.utils.atomic import replacing

log = logging.getLogger(__name__)

_DAMAGE = (zipfile.BadZipFile, EOFError, KeyError, ValueError)


@dataclass
class Progress:
    """How far a run has come. Its seed and this decide the remaining batches."""

    step: int = 0
    step_in_epoch: int = 0
    seconds: float = 0.0
    #: One row for each finished epoch.
    history: list[dict[str, float]] = field(default_factory=list)
    #: Each logged value, summed over the samples of the unfinished epoch.
    totals: dict[str, float] = field(default_factory=dict)
    #: Once fine-tuning has begun, the number of epochs before it.
    frozen_epochs: int = 0
    #: The median time of the latest steps, in milliseconds.
    step_ms: float | None = None

    def best_epoch(self) -> int:
        """Return the epoch with the best validation figure. The lower loss settles a tie."""
        best = max(self.history, key=lambda row: (validation_metric(row), -row["val_loss"]))
        return int(best["epoch"])


def validation_metric(row: Mapping[str, float]) -> float:
    """Return an epoch's value of its task's headline metric, such as the accuracy."""
    names = (f"val_{task.headline}" for task in TASKS)
    return next(row[name] for name in names if name in row)


@dataclass(frozen=True)
class Checkpoint:
    """A state of training. Without `weights`, it is the start of a stage."""

    progress: Progress = field(default_factory=Progress)
    weights: list[np.ndarray] = field(default_factory=list)
    optimizer: list[np.ndarray] = field(default_factory=list)
    #: The state of each random layer. Format 1 did not keep them.
    seeds: list[np.ndarray] = field(default_factory=list)
    #: The weights of the best epoch so far, if the run keeps that one.
    best: list[np.ndarray] = field(default_factory=list)

    def restore(self, model: keras.Model) -> None:
        """Put the state into a compiled model like the one that it came from."""
        if not self.weights:
            return
        try:
            model.set_weights(self.weights)
            # A `LossScaleOptimizer` would pass its inner optimizer over in `set_weights`.
            for variable, value in zip(model.optimizer.variables, self.optimizer, strict=True):
                variable.assign(value)
        except ValueError as error:
            raise UserError(f"The checkpoint does not fit the run's model: {error}") from None
        for number, state in enumerate(_seed_states(model)):
            # A state is a seed and the number of draws so far, which for dropout is one a step.
            state.assign(
                self.seeds[number] if self.seeds else [state.numpy()[0], self.progress.step]
            )


def set_last_weights(model: keras.Model, weights: Sequence[np.ndarray]) -> None:
    """Set all weights, or just the head's. While a backbone is frozen, checkpoints leave it out."""
    for variable, value in zip(model.weights[-len(weights) :], weights, strict=True):
        variable.assign(value)


def _seed_states(model: keras.Model) -> list[keras.Variable]:
    """Return the states of the random layers at any depth. They are variables, but no weights."""
    others = {id(variable) for variable in (*model.weights, *model.metrics_variables)}
    return [variable for variable in model.variables if id(variable) not in others]


@dataclass(frozen=True)
class Checkpoints:
    """A run's checkpoints. The one before the newest is kept, in case that gets damaged."""

    folder: Path

    def paths(self) -> list[Path]:
        """Return the files, newest first."""
        return sorted(self.folder.glob(f"step-{'[0-9]' * 9}.npz"), reverse=True)

    def last_step(self) -> int:
        """Return the step in the newest file's name, or 0."""
        return max((int(path.stem.removeprefix("step-")) for path in self.paths()), default=0)

    def save(self, model: keras.Model, progress: Progress, best: Sequence[np.ndarray] = ()) -> None:
        state = {"weights": model.weights, "optimizer": model.optimizer.variables}
        state.update(seeds=_seed_states(model), best=best)
        # `savez` converts the variables one at a time, so the state is never copied whole.
        variables = {f"{k}_{i}": v for k, group in state.items() for i, v in enumerate(group)}
        if not all(np.isfinite(np.asarray(variable)).all() for variable in variables.values()):
            raise FloatingPointError("the weights are no longer finite")
        path = self.folder / f"step-{progress.step:09d}.npz"
        with replacing(path) as draft, draft.open("wb") as file:
            np.savez(file, progress=json.dumps(dataclasses.asdict(progress)), **variables)
        paths = self.paths()
        position = paths.index(path)  # Any newer ones are damaged: they were passed over.
        for stale in paths[:position] + paths[position + 2 :]:
            stale.unlink()

    def progress(self) -> Progress:
        """Return how far the newest whole checkpoint is, without reading its weights."""
        for path in self.paths():
            with suppress(*_DAMAGE), np.load(path) as archive:
                return Progress(**json.loads(str(archive["progress"])))
        return Progress()

    def latest(self) -> Checkpoint | None:
        """Return the newest checkpoint that is whole, or `None` if none was ever written."""
        for path in self.paths():
            try:
                return _read(path)
            except _DAMAGE as error:
                log.warning(f"The checkpoint {path} is truncated or damaged ({error}).")
        if self.paths():
            raise UserError(
                f"Every checkpoint in {self.folder} is truncated or damaged. Restore one from a "
                "copy, or delete them to start the run afresh."
            )
        return None


def _read(path: Path) -> Checkpoint:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:

        def group(name: str) -> list[np.ndarray]:
            count = sum(key.startswith(name) for key in archive.files)
            return [archive[f"{name}_{i}"] for i in range(count)]

        progress = Progress(**json.loads(str(archive["progress"])))
        return Checkpoint(
            progress, group("weights"), group("optimizer"), group("seeds"), group("best")
        )
