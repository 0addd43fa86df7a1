"""Capsules against their rivals, on the same splits, steps and seed."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_capsnet.errors import UserError, some
from keras_capsnet.models.capsnet import has_decoder
from keras_capsnet.models.head import parameters_learned
from keras_capsnet.recipe import Recipe
from keras_capsnet.schedules import highest_rate
from keras_capsnet.trainer.evaluation.predictions import Outcomes, read_outcomes
from keras_capsnet.trainer.evaluation.reporting import with_predictions
from keras_capsnet.trainer.experiments import robustness
from keras_capsnet.trainer.experiments.probe import Probe
from keras_capsnet.trainer.metrics.intervals import Difference, paired_difference
from keras_capsnet.trainer.report.comparison import FILES, write_comparison
from keras_capsnet.trainer.request import Request
from keras_capsnet.trainer.runs.folder import Run
from keras_capsnet.trainer.runs.provenance import data_folders_of
from keras_capsnet.trainer.training import job
from keras_capsnet.trainer.training.resolve import Job, resolve_again
from keras_capsnet.utils.arguments import ONE_PASS_ROUTERS
from keras_capsnet.utils.outputs import RUNS, require_outside, require_replaceable

log = logging.getLogger(__name__)

# The folders of the models that a comparison may train.
_TRAINED = ("capsules", "plain-cnn", "one-iteration", "linear-probe")


class Entry(NamedTuple):
    """One model of a comparison."""

    name: str
    #: Those that it learned, without a decoder.
    parameters: int
    seconds: float
    accuracy: float
    outcomes: Outcomes
    #: How to test it on changed images, if it can be.
    scorer: robustness.Scorer | None


def compare(
    request: Request, paths: Sequence[Path], out: Path | None
) -> tuple[dict[str, Any], Path]:
    """Compare the finished runs at `paths`, or else train some. Return that, and its folder."""
    if paths and request.given:
        raise UserError(f"Finished runs keep their settings: drop `{min(request.given)}`.")
    name = paths[0].resolve().name if paths else Run.name_for(request.recipe.data.dataset)
    out = out.expanduser() if out else RUNS / f"{name}-compared"
    return _compare_runs(paths, out) if paths else _train_and_compare(request, out), out


def _train_and_compare(request: Request, out: Path) -> dict[str, Any]:
    """Train each model in a folder of `out`, or go on with it, and compare them."""
    request.refuse("`compare` trains the plain CNN by itself: drop", "baseline")
    _require_own_folder(out, {*_TRAINED, *FILES})
    request = request.with_flags(no_report=request.get("no_report", True))
    capsules = Run(out / "capsules")

    def trained(run: Run, request: Request) -> Job:
        log.info(f"The model {run.name}")
        return job.train(request, run, resume=True, features=capsules.features, exports=False)

    first = trained(capsules, request)
    runs, jobs = [capsules], [first]
    for name, flags in _rivals_of(first.recipe).items():
        runs.append(Run(out / name))
        jobs.append(trained(runs[-1], _like(first, request).with_flags(**flags)))
    entries = _entries(runs, jobs)
    if first.recipe.model.backbone:
        entries.append(_probe(first, capsules, Run(out / "linear-probe")))
    return _compared(entries, first, out)


def _rivals_of(recipe: Recipe) -> dict[str, dict[str, Any]]:
    """Return each rival's folder, and the flags that make it."""
    chosen = recipe.model
    iterates = chosen.routings > 1 and chosen.router not in ONE_PASS_ROUTERS and not chosen.model
    rivals: dict[str, dict[str, Any]] = {"plain-cnn": {"baseline": True}}
    if iterates:
        rivals["one-iteration"] = {"routings": 1}
    return rivals


def _like(first: Job, request: Request) -> Request:
    """Return a request for the settings of `first`, even those that a continued command omits."""
    recipe = first.recipe
    schedule = first.recipe.schedule
    # A rate that was chosen to suit the capsules is chosen again, to suit the rival.
    unset = recipe.replace(learning_rate=None)
    is_automatic = highest_rate(first.model, unset.schedule) == schedule.learning_rate
    same = {"epochs": schedule.epochs, "seed": schedule.seed}
    return request.based_on(unset if is_automatic else recipe).with_flags(**same)


def _compare_runs(paths: Sequence[Path], out: Path) -> dict[str, Any]:
    """Compare finished runs with the first."""
    runs = list(map(Run, paths))
    if len(runs) < 2:
        raise UserError(
            f"{paths[0]} was taken for a run. Give two finished runs or more, or name the data to "
            "train on with `dataset`."
        )
    unfinished = [run.path for run in runs if run.config and not run.metrics]
    if unfinished:
        raise UserError(f"These runs are not finished: {some(unfinished)}")
    _require_own_folder(out, set(FILES))
    require_outside(out, data_folders_of(runs[0].path))
    jobs = list(map(_job_of, runs))
    return _compared(_entries(runs, jobs), jobs[0], out)


def _require_own_folder(out: Path, ours: set[str]) -> None:
    found = {path.name for path in out.glob("*") if path.name[0] != "."}
    if out.is_file() or found - ours or (found & set(FILES) and "comparison.json" not in found):
        raise UserError(
            f"{out} is not empty, and is no comparison of this kind. Give another `out`."
        )
    require_replaceable(out / "comparison.json", '"robustness": ')


def _entries(runs: Sequence[Run], jobs: Sequence[Job | None]) -> list[Entry]:
    """Return an entry for each run, unless one was tested on other samples than the first."""
    is_unique = len({run.name for run in runs}) == len(runs)
    entries = []
    for run, own in zip(runs, jobs, strict=True):
        entry = _entry(run.name if is_unique else str(run.path), run, own)
        entries.append(entry)
        has_same_names = entry.outcomes.samples == entries[0].outcomes.samples
        is_same_data = run.config.data_fingerprint == runs[0].config.data_fingerprint
        if not is_same_data and own and jobs[0]:
            is_same_data = _test_content(own) == _test_content(jobs[0])
        if not (has_same_names and is_same_data):
            raise UserError(
                f"{runs[0].path} and {run.path} were tested on different samples. Train them on "
                "the same data, with the same `split_seed` and `folds`."
            )
    return entries


def _test_content(own: Job) -> list[int]:
    """Two data sets may have the same test samples, or only the same names for them."""
    return list(own.data.dataset.marks.digests[own.data.manifest.is_tested])


def _job_of(run: Run) -> Job | None:
    """Return a run with its data, unless that is gone."""
    with suppress(UserError):
        return resolve_again(Request(), run)
    return None


def _entry(name: str, run: Run, own: Job | None) -> Entry:
    model = own.model if own else run.model
    metrics = run.metrics
    learned = parameters_learned(model, run.recipe.schedule.fine_tune)
    if has_decoder(model) and model.decoder:
        learned -= model.decoder.count_params()
    outcomes = read_outcomes(with_predictions(run))
    scorer = robustness.scorer_of(own, run) if own else None
    return Entry(name, learned, run.training_seconds, metrics["test_accuracy"], outcomes, scorer)


def _probe(first: Job, capsules: Run, run: Run) -> Entry:
    start = time.monotonic()
    probe = Probe(first, capsules.features, run.predictions_file)
    outcomes = read_outcomes(run.predictions_file)
    seconds = round(time.monotonic() - start, 1)
    takes = robustness.Inputs.of(first)._replace(features=first.recipe.model.backbone)
    scorer = robustness.Scorer(probe.scores, takes)
    return Entry(run.name, probe.parameters, seconds, outcomes.values.mean(), outcomes, scorer)


def _compared(entries: Sequence[Entry], first: Job | None, out: Path) -> dict[str, Any]:
    """Return the comparison, and write it into `out`."""
    outcomes = entries[0].outcomes
    groups = _common_groups([entry.outcomes for entry in entries])
    models: list[dict[str, Any]] = []
    for entry in entries:
        row = {name: getattr(entry, name) for name in ("name", "parameters", "seconds", "accuracy")}
        row.setdefault(outcomes.headline, float(np.nanmean(entry.outcomes.values)))
        if models:
            found = paired_difference(outcomes.values, entry.outcomes.values, groups)
            row |= {"difference": found.mean, "difference_interval": [found.low, found.high]}
            row["conclusion"] = _conclusion(entries[0].name, entry.name, found)
        models.append(row)
    scorers = {entry.name: entry.scorer for entry in entries if entry.scorer}
    results = {
        "figure": outcomes.headline,
        "samples": len(groups),
        "groups": len(np.unique(groups)),
        "models": models,
        "robustness": robustness.measure(first, scorers) if first and scorers else None,
    }
    write_comparison(out, results, first.recipe if first else None)
    return results


def _common_groups(outcomes: Sequence[Outcomes]) -> np.ndarray:
    """One run may have ignored the groups. The coarsest are the true ones."""
    return min((each.groups for each in outcomes), key=lambda groups: len(np.unique(groups)))


def _conclusion(first: str, rival: str, found: Difference) -> str:
    low = 100 * found.low
    high = 100 * found.high
    if low > 0:
        return f"{rival} is better than {first}, by {low:.1f} to {high:.1f} points."
    if high < 0:
        return f"{first} is better than {rival}, by {-high:.1f} to {-low:.1f} points."
    return (
        f"No difference is shown between {first} and {rival}: {rival} may be up to {-low:.1f} "
        f"points worse, or up to {high:.1f} better."
    )
