"""Which runs an experiment needs, and how long each one is."""

import dataclasses
import json
import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from keras_capsnet.errors import UserError, some
from keras_capsnet.models.schedule import shortened_period
from keras_capsnet.training.experiments import EXPERIMENTS, FULL_STEPS, MATCHED_ACCURACY, Experiment
from keras_capsnet.training.job import seconds_per_step
from keras_capsnet.training.run_folder import RunFolder, write_json

log = logging.getLogger(__name__)

_FORMAT_VERSION = 1

# The number of epochs: points on the learning curve, and chances to stop at a matched accuracy.
_EPOCHS = {"full": 300, "short": 8, "matching": 40}
_MATCHING_SPLIT = 0.03


@dataclass(frozen=True)
class Request:
    """The flags of `reproduce`, with their defaults filled in."""

    name: str
    budget: float | None
    rows: list[str]
    seeds: list[int]
    members: int
    batch_size: int
    dataset: str
    data_dir: str | None
    no_report: bool

    def __post_init__(self) -> None:
        known = self.experiment.rows
        if unknown := [row for row in self.rows if row not in known]:
            raise UserError(f"{self.name} has no row {some(unknown)}. It has: {some(known)}.")
        if len(set(self.rows)) < len(self.rows) or len(set(self.seeds)) < len(self.seeds):
            raise UserError("--rows and --seeds must name each one once.")
        if self.experiment.is_matched and (first := self.experiment.first_row) not in self.rows:
            raise UserError(f"--rows needs {first} too: the others stop at its accuracy.")

    @property
    def experiment(self) -> Experiment:
        return EXPERIMENTS[self.name]

    @property
    def runs(self) -> int:
        return len(self.rows) * len(self.seeds) * self.members

    def settings(self, row: str) -> dict[str, Any]:
        """Return a row's settings, apart from its length and its seed."""
        settings = {
            **self.experiment.rows[row].settings,
            **({} if self.budget else self.experiment.in_full),
            "dataset": self.dataset,
            "data_dir": self.data_dir,
            "batch_size": self.batch_size,
            "no_report": self.no_report,
            "validation_split": 0.0,
        }
        if self.experiment.is_matched:
            settings.update(validation_split=_MATCHING_SPLIT, stop_at=MATCHED_ACCURACY)
        return settings


@dataclass
class Plan:
    """An experiment's folder. It keeps the timings, so that resuming changes no run's length."""

    request: Request
    folder: Path
    step_seconds: dict[str, float] = dataclasses.field(default_factory=dict)

    @classmethod
    def open(cls, request: Request, folder: Path) -> "Plan":
        """Read the folder's plan, if any, and time the rows that it lacks. Nothing is written."""
        plan = cls(request, folder)
        if plan._file.exists():
            plan._read()
        elif RunFolder(folder).is_occupied():
            raise UserError(f"{folder} is not empty, and is no experiment. Give another --out.")
        for row in request.rows:
            if row not in plan.step_seconds:
                log.info(f"Timing {row}")
                plan.step_seconds[row] = seconds_per_step(request.settings(row))
        return plan

    def save(self) -> None:
        stored = {"terms": self._terms(), "step_seconds": self.step_seconds}
        write_json(self._file, {"format_version": _FORMAT_VERSION, **stored})

    def length(self, row: str) -> dict[str, Any]:
        """Return the settings that fit a run into its share of the budget."""
        if not self.request.budget:
            return {"epochs": _EPOCHS["full"], "epoch_steps": FULL_STEPS // _EPOCHS["full"]}
        seconds = 60 * self.request.budget / self.request.runs
        steps = min(max(math.floor(seconds / self.step_seconds[row]), 1), FULL_STEPS)
        experiment = self.request.experiment
        is_matching = experiment.is_matched and row != experiment.first_row
        epochs = min(_EPOCHS["matching" if is_matching else "short"], steps)
        period = shortened_period(steps)
        return {"epochs": epochs, "epoch_steps": steps // epochs, "decay_steps": period}

    def seconds_left(self) -> float:
        """Estimate the training that remains, without testing and exporting."""
        total = 0.0
        for row in self.request.rows:
            length = self.length(row)
            for seed in self.request.seeds:
                for run, _ in self.runs(row, seed):
                    left = length["epochs"] * length["epoch_steps"] - run.checkpoints.last_step()
                    total += 0 if run.read_metrics() else left * self.step_seconds[row]
        return total

    def runs(self, row: str, seed: int) -> Iterator[tuple[RunFolder, int]]:
        """Yield the folder and the own seed of each member of an ensemble."""
        members = self.request.members
        for own in range(seed * members, (seed + 1) * members):
            yield RunFolder(self.folder / f"{row}-seed{own}"), own

    @property
    def _file(self) -> Path:
        return self.folder / "plan.json"

    def _terms(self) -> dict[str, Any]:
        """Return what all runs of a folder must share."""
        request = self.request
        minutes = request.budget and round(request.budget / request.runs, 6)
        return {
            "experiment": request.name,
            "data": Path(request.dataset).name,  # It may move.
            "minutes a run": minutes,
            "batch": request.batch_size,
        }

    def _read(self) -> None:
        try:
            stored = json.loads(self._file.read_bytes())
            version, terms = stored["format_version"], dict(stored["terms"])
            self.step_seconds = {row: float(s) for row, s in stored["step_seconds"].items()}
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{self._file} is damaged: {error!r}") from None
        if version != _FORMAT_VERSION:
            raise UserError(f"{self.folder} is from a newer keras_capsnet. Upgrade to open it.")
        if changes := [
            f"{name}: {terms.get(name) or 'no limit'}, not {value or 'no limit'}"
            for name, value in self._terms().items()
            if terms.get(name) != value
        ]:
            raise UserError(
                f"{self.folder} was planned with other terms ({'; '.join(changes)}). Repeat its "
                "command to continue, or give another --out."
            )
