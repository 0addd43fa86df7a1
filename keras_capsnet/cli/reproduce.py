"""`keras-capsnet reproduce`."""

import argparse
import json
import logging
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tqdm import tqdm

from keras_capsnet.cli.tables import table
from keras_capsnet.data.locate import absolute
from keras_capsnet.errors import UserError
from keras_capsnet.training.cluster import worker_count
from keras_capsnet.training.experiments import EXPERIMENTS, FULL_STEPS
from keras_capsnet.training.loop import stopping_on_sigterm
from keras_capsnet.training.plan import Plan, Request
from keras_capsnet.training.reproduce import open_affnist, reproduce

log = logging.getLogger(__name__)

# The columns that only some experiments have.
_ACCURACIES = {
    "object_accuracy": "each digit right",
    "validation_accuracy": "stopped at",
    "moved_accuracy": "moved digits right",
}


def run(options: argparse.Namespace) -> None:
    if worker_count() > 1:
        raise UserError("`reproduce` runs on one machine. Unset TF_CONFIG, or use `train`.")
    if options.affnist and options.experiment != "affnist":
        raise UserError("--affnist belongs to the experiment affnist.")
    request = _request(options)
    affnist = open_affnist(options.affnist) if options.affnist else None
    length = f"{request.budget:g}min" if request.budget else "full"
    plan = Plan.open(request, options.out or Path("runs", f"{request.name}-{length}"))

    estimate = (
        f"{request.runs} run(s) in {plan.folder}: about {_duration(plan.seconds_left())} of "
        f"training, and then testing.{'' if request.budget else ' --budget MINUTES shortens it.'}"
    )
    if options.estimate:
        print(estimate)
        return
    log.info(estimate)
    try:
        with stopping_on_sigterm():
            results = reproduce(plan, affnist)
    except KeyboardInterrupt:
        log.info("Stopped. The same command continues from here.")
        raise
    print(json.dumps(results) if options.json else describe(results))


def _request(options: argparse.Namespace) -> Request:
    experiment, budget = EXPERIMENTS[options.experiment], options.budget
    return Request(
        options.experiment,
        budget,
        options.rows or [name for name, row in experiment.rows.items() if row.paper_error],
        options.seeds,
        options.members or (1 if budget else experiment.members),
        options.batch_size or (64 if budget else 128),
        absolute(options.dataset or experiment.dataset),
        options.data_dir and str(Path(options.data_dir).expanduser().resolve()),
        options.no_report,
    )


def _duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} seconds"


def describe(results: Mapping[str, Any]) -> str:
    """Lay out what `reproduce` returns, with what a reader needs to judge it."""
    trials = results["rows"][0]["trials"]
    extra = [name for name in _ACCURACIES if name in trials[0]]
    header = ["model", "steps", "time", *(_ACCURACIES[name] for name in extra), "error", "paper"]

    def cells(row: Mapping[str, Any]) -> list[str]:
        def mean(name: str) -> float:
            return float(statistics.mean(trial[name] for trial in row["trials"]))

        spread = "" if row["error_deviation"] is None else f" ± {row['error_deviation']:.2f}"
        return [
            row["title"],
            f"{mean('steps') / results['members']:,.0f}",
            tqdm.format_interval(mean("train_seconds")),
            *(f"{mean(name):.2%}" for name in extra),
            f"{row['error']:.2f}%{spread}",
            f"{row['paper_error']:g}%" if row["paper_error"] else "-",
        ]

    budget = results["budget_minutes"]
    lines = [
        results["title"],
        f"A short run on a budget of {budget:g} minutes, not a reproduction of the paper."
        if budget
        else f"The full schedule: up to {FULL_STEPS:,} steps.",
        f"Data: {results['dataset']}; tested on {trials[0]['samples']:,} "
        f"{results.get('distorted', 'held-out')} samples. Batches of {results['batch_size']}. "
        f"Seeds: {', '.join(str(trial['seed']) for trial in trials)}.",
    ]
    if max(results["members"], results["paper_members"]) > 1:
        lines.append(f"Ensemble: {results['members']}; the paper's: {results['paper_members']}.")
    if "validation_accuracy" in extra:
        for first, *others in zip(*(row["trials"] for row in results["rows"]), strict=True):
            if any(other["validation_accuracy"] < first["validation_accuracy"] for other in others):
                lines.append(
                    f"Seed {first['seed']} is not matched: the CNN ran out of steps first."
                )
    return "\n".join([*lines, "", table(header, [cells(row) for row in results["rows"]])])
