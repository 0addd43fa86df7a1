"""Training an experiment's runs, and collecting its results."""

import json
import logging
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from keras_capsnet.data.affine import Placed
from keras_capsnet.data.samples import Samples
from keras_capsnet.errors import UserError
from keras_capsnet.models.contract import InputContract
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.loader import load
from keras_capsnet.trainer.data.sources import is_affnist
from keras_capsnet.trainer.evaluation.held_out import distorted, held_out, test_split
from keras_capsnet.trainer.evaluation.scoring import model_metrics
from keras_capsnet.trainer.experiments.budget import Reproduction
from keras_capsnet.trainer.opening import data_folders, open_dataset
from keras_capsnet.trainer.request import Request
from keras_capsnet.trainer.runs.folder import Run
from keras_capsnet.trainer.tasks import task_of_model
from keras_capsnet.trainer.training.job import train
from keras_capsnet.utils.outputs import make_output_folder, require_outside

log = logging.getLogger(__name__)


def open_affnist(path: Path) -> Samples:
    """Return affNIST's test digits."""
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    manifest = open_dataset(DataRecipe(dataset=str(path)))
    if not is_affnist(manifest):
        raise UserError(f"{path} is not affNIST: it has no affNISTdata with image and label_int.")
    return load(test_split(manifest, list("0123456789")), InputContract((40, 40, 1))).samples


def reproduce_all(reproduction: Reproduction, affnist: Samples | None) -> dict[str, Any]:
    """Train what is not trained yet. Return the results, and add them to results.jsonl."""
    require_outside(reproduction.folder, data_folders(reproduction.shared.recipe.data))
    make_output_folder(reproduction.folder)
    reproduction.save()
    trials: dict[str, list[dict[str, Any]]] = {row: [] for row in reproduction.experiment.rows}
    for seed in reproduction.seeds:
        matched: dict[str, float] = {}
        for row in filter(reproduction.rows.__contains__, trials):
            runs = []
            for run, own_seed in reproduction.runs(row, seed):
                log.info(f"\n{run.path}")
                flags = {**reproduction.flags(row), **reproduction.length(row), **matched}
                train(Request(**flags, seed=own_seed), run, resume=True)
                keras.backend.clear_session()
                runs.append(run)
            trials[row].append({"seed": seed, **_trial(reproduction, runs, affnist)})
            if reproduction.experiment.is_matched and not matched:
                matched = {"stop_at": max(trials[row][-1]["validation_accuracy"], 1e-9)}

    results = {
        "experiment": reproduction.name,
        "title": reproduction.experiment.title,
        "budget_minutes": reproduction.budget,
        "dataset": reproduction.shared.get("dataset"),
        "batch_size": reproduction.shared.get("batch_size"),
        "members": reproduction.members,
        "paper_members": reproduction.experiment.members,
        "rows": [_summary(reproduction, row, found) for row, found in trials.items() if found],
    }
    if reproduction.experiment.is_matched:
        results["distorted"] = "affNIST-like" if affnist is None else "affNIST"
    with (reproduction.folder / "results.jsonl").open("a") as file:
        print(json.dumps(results), file=file)
    return results


def _trial(
    reproduction: Reproduction, runs: Sequence[Run], affnist: Samples | None
) -> dict[str, Any]:
    """Return the metrics of one model, or of one ensemble."""
    metrics = [run.metrics for run in runs]
    test = metrics[0]["test"]
    trial = {}
    if len(runs) > 1 or reproduction.experiment.is_matched:
        models = [run.model for run in runs]
        samples = held_out([run.path for run in runs], models, reproduction.shared).samples[0]

        def score(data: Samples) -> dict[str, Any]:
            scores = task_of_model(models[0]).scores(models, [data] * len(models))
            return model_metrics(models[0], scores, data)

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


def _summary(
    reproduction: Reproduction, name: str, trials: Sequence[dict[str, Any]]
) -> dict[str, Any]:
    row = reproduction.experiment.rows[name]
    errors = [100 * (1 - trial["accuracy"]) for trial in trials]
    return {
        "row": name,
        "title": row.title,
        "error": statistics.mean(errors),
        "error_deviation": statistics.stdev(errors) if len(errors) > 1 else None,
        "paper_error": row.paper_error,
        "differences": list(row.differences),
        "trials": list(trials),
    }
