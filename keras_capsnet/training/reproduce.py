"""Running a planned experiment, and collecting its results."""

import json
import logging
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from keras_capsnet.data.affine import Placed
from keras_capsnet.data.affnist import read_affnist
from keras_capsnet.data.preparing import prepare
from keras_capsnet.data.samples import Readable
from keras_capsnet.errors import UserError
from keras_capsnet.training.evaluation import assess_model, ensemble_scores
from keras_capsnet.training.held_out import DataFlags, distorted, held_out_samples
from keras_capsnet.training.job import train
from keras_capsnet.training.plan import Plan
from keras_capsnet.training.run_data import test_part
from keras_capsnet.training.run_folder import RunFolder

log = logging.getLogger(__name__)


def open_affnist(path: Path) -> Readable:
    """Return affNIST's test digits."""
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    source = read_affnist(path)
    return prepare({"test": test_part(source, source.class_names)}, (40, 40), 1)["test"]


def reproduce(plan: Plan, affnist: Readable | None) -> dict[str, Any]:
    """Train what is not trained yet. Return the results, and add them to results.jsonl."""
    request = plan.request
    plan.save()
    trials: dict[str, list[dict[str, Any]]] = {row: [] for row in request.experiment.rows}
    for seed in request.seeds:
        matched: dict[str, float] = {}
        for row in filter(request.rows.__contains__, trials):
            runs = []
            for run, own_seed in plan.runs(row, seed):
                log.info(f"\n{run.path}")
                given = {**request.settings(row), **plan.length(row), **matched, "seed": own_seed}
                train(given, run, resume=True)
                keras.backend.clear_session()
                runs.append(run)
            trials[row].append({"seed": seed, **_trial(plan, runs, affnist)})
            if request.experiment.is_matched and not matched:
                matched = {"stop_at": max(trials[row][-1]["validation_accuracy"], 1e-9)}

    results = {
        "experiment": request.name,
        "title": request.experiment.title,
        "budget_minutes": request.budget,
        "dataset": request.dataset,
        "batch_size": request.batch_size,
        "members": request.members,
        "paper_members": request.experiment.members,
        "rows": [_summary(plan, row, found) for row, found in trials.items() if found],
    }
    if request.experiment.is_matched:
        results["distorted"] = "affNIST-like" if affnist is None else "affNIST"
    with (plan.folder / "results.jsonl").open("a") as file:
        print(json.dumps(results), file=file)
    return results


def _trial(plan: Plan, runs: Sequence[RunFolder], affnist: Readable | None) -> dict[str, Any]:
    """Return the figures of one model, or of one ensemble."""
    metrics = [run.read_metrics() for run in runs]
    test, trial = metrics[0]["test"], {}
    if len(runs) > 1 or plan.request.experiment.is_matched:
        models = [run.read_model() for run in runs]
        flags = DataFlags(plan.request.dataset, plan.request.data_dir)
        samples = held_out_samples([run.path for run in runs], models, flags)[0]

        def score(data: Readable) -> dict[str, Any]:
            scores = ensemble_scores(models, [data] * len(models))
            return assess_model(models[0], scores, data.labels)

        test = score(samples) if len(runs) > 1 else test
        if isinstance(samples, Placed):
            trial["moved_accuracy"] = test["accuracy"]
            trial["validation_accuracy"] = statistics.mean(
                m["validation_accuracy"] for m in metrics
            )
            test = score(affnist or distorted(samples))
    return {
        **trial,
        **{name: test[name] for name in ("accuracy", "object_accuracy", "samples") if name in test},
        **{name: sum(m[name] for m in metrics) for name in ("steps", "train_seconds")},
    }


def _summary(plan: Plan, name: str, trials: Sequence[dict[str, Any]]) -> dict[str, Any]:
    row = plan.request.experiment.rows[name]
    errors = [100 * (1 - trial["accuracy"]) for trial in trials]
    return {
        "row": name,
        "title": row.title,
        "error": statistics.mean(errors),
        "error_deviation": statistics.stdev(errors) if len(errors) > 1 else None,
        "paper_error": row.paper_error,
        "trials": list(trials),
    }
