"""Which runs an experiment needs, and how long each one may be."""

import json
import logging
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_capsnet.errors import UserError, some
from keras_capsnet.schedules import shortened_period
from keras_capsnet.trainer.experiments.table import EXPERIMENTS, MATCHED_ACCURACY
from keras_capsnet.trainer.request import Request
from keras_capsnet.trainer.runs.files import write_json
from keras_capsnet.trainer.runs.folder import Run
from keras_capsnet.trainer.training.core import compile_for
from keras_capsnet.trainer.training.resolve import resolve
from keras_capsnet.version import PLAN_FORMAT

log = logging.getLogger(__name__)

# The number of epochs: points on the learning curve, and chances to stop at a matched accuracy.
_EPOCHS = {"full": 300, "short": 8, "matching": 40}
_MATCHING_SPLIT = 0.03
_TIMED_STEPS = 8


class Reproduction:
    """One experiment in one folder. Its plan.json keeps the timings, so resuming changes no length.

    `request` has the flags that all its runs share. `budget` is in minutes, for all of them.
    """

    def __init__(
        self,
        name: str,
        folder: Path,
        request: Request,
        budget: float | None = None,
        rows: Sequence[str] | None = None,
        seeds: Sequence[int] = (0,),
        members: int | None = None,
    ) -> None:
        self.name = name
        self.folder = folder
        self.budget = budget
        self.seeds = seeds
        experiment = EXPERIMENTS[name]
        self.experiment = experiment
        self.rows = rows or [key for key, row in experiment.rows.items() if not row.on_request]
        self.members = members or (1 if budget else experiment.members)
        self.run_count = len(self.rows) * len(seeds) * self.members
        usual = {"dataset": experiment.dataset, "batch_size": 64 if budget else 128}
        self.shared = Request(**{**usual, **request.given})
        self.step_seconds: dict[str, float] = {}
        self._file = folder / "plan.json"

        unknown = [row for row in self.rows if row not in experiment.rows]
        if unknown:
            raise UserError(f"{name} has no row {some(unknown)}. It has: {some(experiment.rows)}.")
        if len(set(self.rows)) < len(self.rows) or len(set(seeds)) < len(seeds):
            raise UserError("`rows` and `seeds` must name each one once.")
        if experiment.is_matched and experiment.first_row not in self.rows:
            raise UserError(
                f"`rows` needs {experiment.first_row} too: the others stop at its accuracy."
            )

    def flags(self, row: str) -> dict[str, Any]:
        """Return the flags of a row's runs, apart from their length and their seed."""
        flags = {
            **self.experiment.rows[row].flags,
            **({} if self.budget else self.experiment.in_full),
            **self.shared.given,
            "validation_split": 0.0,
        }
        if self.experiment.is_matched:
            flags.update(validation_split=_MATCHING_SPLIT, stop_at=MATCHED_ACCURACY)
        return flags

    def time_rows(self) -> None:
        """Read the folder's timings, if any, and time the rows that they lack. Write nothing."""
        if self._file.exists():
            self._read()
        elif Run(self.folder).is_occupied():
            raise UserError(
                f"{self.folder} is not empty, and is no experiment. Give another `out`."
            )
        for row in self.rows:
            if row not in self.step_seconds:
                log.info(f"Timing {row}")
                self.step_seconds[row] = seconds_per_step(self.flags(row))

    def save(self) -> None:
        stored = {"terms": self._terms(), "step_seconds": self.step_seconds}
        write_json(self._file, {"format_version": PLAN_FORMAT, **stored})

    def length(self, row: str) -> dict[str, Any]:
        """Return the flags that fit a run into its share of the budget."""
        full = self.experiment.rows[row].steps
        if not self.budget:
            return {"epochs": _EPOCHS["full"], "epoch_steps": full // _EPOCHS["full"]}
        seconds = 60 * self.budget / self.run_count
        steps = min(max(math.floor(seconds / self.step_seconds[row]), 1), full)
        experiment = self.experiment
        is_matching = experiment.is_matched and row != experiment.first_row
        epochs = min(_EPOCHS["matching" if is_matching else "short"], steps)
        period = shortened_period(steps)
        return {"epochs": epochs, "epoch_steps": steps // epochs, "decay_steps": period}

    def seconds_left(self) -> float:
        """Estimate the training that remains, without testing and exporting."""
        total = 0.0
        for row in self.rows:
            length = self.length(row)
            for seed in self.seeds:
                for run, _ in self.runs(row, seed):
                    left = length["epochs"] * length["epoch_steps"] - run.checkpoints.last_step()
                    total += 0 if run.metrics else left * self.step_seconds[row]
        return total

    def runs(self, row: str, seed: int) -> Iterator[tuple[Run, int]]:
        """Yield the folder and the own seed of each member of an ensemble."""
        members = self.members
        for own in range(seed * members, (seed + 1) * members):
            yield Run(self.folder / f"{row}-seed{own}"), own

    def _terms(self) -> dict[str, Any]:
        """Return what all runs of a folder must share."""
        minutes = self.budget and round(self.budget / self.run_count, 6)
        return {
            "experiment": self.name,
            "data": Path(self.shared.get("dataset")).name,  # It may move.
            "minutes a run": minutes,
            "batch": self.shared.get("batch_size"),
        }

    def _read(self) -> None:
        try:
            stored = json.loads(self._file.read_bytes())
            version = stored["format_version"]
            terms = dict(stored["terms"])
            self.step_seconds = {row: float(s) for row, s in stored["step_seconds"].items()}
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{self._file} is damaged: {error!r}") from None
        if version != PLAN_FORMAT:
            raise UserError(f"{self.folder} is from a newer keras_capsnet. Upgrade to open it.")
        changes = [
            f"{name}: {terms.get(name) or 'no limit'}, not {value or 'no limit'}"
            for name, value in self._terms().items()
            if terms.get(name) != value
        ]
        if changes:
            raise UserError(
                f"{self.folder} was planned with other terms ({'; '.join(changes)}). Repeat its "
                "command to continue, or give another `out`."
            )


def seconds_per_step(flags: dict[str, Any]) -> float:
    """Time a few training steps of a run with these `flags`."""
    job = resolve(Request(**flags, epoch_steps=_TIMED_STEPS + 2))
    ends: list[float] = []
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs=None: ends.append(time.monotonic())
    )
    batches = compile_for(job.model, job.data.splits()["train"], job.recipe.schedule, [clock])
    job.model.fit(batches.epoch(job.recipe, 0), shuffle=False, verbose=0, callbacks=[clock])
    return float(np.mean(np.diff(ends[1:])))  # The first steps trace and allocate.
