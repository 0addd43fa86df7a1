"""Capsules against their rivals, on the same splits, steps and seed."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_capsnet.errors import UserError, some
from keras_capsnet.evaluation.differences import Difference, paired_difference
from keras_capsnet.evaluation.predictions import Outcomes, read_outcomes
from keras_capsnet.evaluation.reporting import with_predictions
from keras_capsnet.experiments import robustness
from keras_capsnet.experiments.probe import Probe
from keras_capsnet.models.capsule_model import has_decoder
from keras_capsnet.models.head import parameters_learned
from keras_capsnet.recipe import Recipe, Request
from keras_capsnet.report.comparison import FILES, write_comparison
from keras_capsnet.runs.folder import Run
from keras_capsnet.training import job
from keras_capsnet.training.resolve import Job, resolve_again

log = logging.getLogger(__name__)

#: The folder of each model that is trained, and the flags that make it.
RIVALS: dict[str, dict[str, Any]] = {
    "capsules": {},
    "plain-cnn": {"baseline": True},
    "one-iteration": {"routings": 1},
}


class Entry(NamedTuple):
    """One model of a comparison."""

    name: str
    #: Those that it learned, without a decoder.
    parameters: int
    seconds: float
    accuracy: float
    outcomes: Outcomes
    #: How to test it on changed pictures, if it can be.
    scorer: robustness.Scorer | None


def compare(
    request: Request, paths: Sequence[Path], out: Path | None
) -> tuple[dict[str, Any], Path]:
    """Compare the finished runs at `paths`, or else train some. Return that, and its folder."""
    if paths and request.given:
        raise UserError(f"Finished runs keep their settings: drop `{min(request.given)}`.")
    name = paths[0].resolve().name if paths else Run.name_for(request.recipe.data.dataset)
    out = out.expanduser() if out else Path("runs", f"{name}-compared")
    return _compare_runs(paths, out) if paths else _train_and_compare(request, out), out


def _train_and_compare(request: Request, out: Path) -> dict[str, Any]:
    """Train each model in a folder of `out`, or go on with it, and compare them."""
    request.refuse("`compare` trains the plain CNN by itself: drop", "baseline")
    _require_own_folder(out)
    request = request.with_flags(no_report=request.get("no_report", True))
    features, entries = Run(out / "capsules").features, []
    jobs: list[Job] = []
    for name, flags in RIVALS.items():
        if "routings" in flags and not _iterates(jobs[0].recipe):
            continue  # It would be the same model, or one that only the user can build.
        log.info(f"Training {name}")
        run = Run(out / name)
        jobs.append(
            job.train(request.with_flags(**flags), run, True, features=features, exports=False)
        )
        entries.append(_entry(name, run, jobs[-1]))
    if jobs[0].recipe.model.backbone:
        entries.append(_probe(jobs[0], Run(out / "capsules"), Run(out / "linear-probe")))
    return _compared(entries, jobs[0], out)


def _compare_runs(paths: Sequence[Path], out: Path) -> dict[str, Any]:
    """Compare finished runs with the first."""
    runs = list(map(Run, paths))
    if len(runs) < 2:
        raise UserError("Give two finished runs or more, or else a `dataset` to train on.")
    if unfinished := [run.path for run in runs if run.config and not run.metrics]:
        raise UserError(f"These runs are not finished: {some(unfinished)}")
    _require_own_folder(out)
    samples = read_outcomes(with_predictions(runs[0])).samples
    for run in runs[1:]:
        # Samples without a file are known only by their place in their data set.
        is_other = run.config.data_fingerprint != runs[0].config.data_fingerprint
        if read_outcomes(with_predictions(run)).samples != samples or (
            is_other and " sample " in samples[0][0]
        ):
            raise UserError(
                f"{runs[0].path} and {run.path} were tested on different samples. Train them on "
                "the same data, with the same `split_seed` and `folds`."
            )
    is_unique = len({run.name for run in runs}) == len(runs)
    jobs = list(map(_job_of, runs))
    entries = [
        _entry(x.name if is_unique else str(x.path), x, own)
        for x, own in zip(runs, jobs, strict=True)
    ]
    return _compared(entries, jobs[0], out)


def _require_own_folder(out: Path) -> None:
    ours = {*RIVALS, "linear-probe", *FILES}
    found = {path.name for path in out.glob("*") if path.name[0] != "."}
    if out.is_file() or found - ours or ("report.html" in found and "comparison.json" not in found):
        raise UserError(f"{out} is not empty, and is no comparison. Give another `out`.")


def _iterates(recipe: Recipe) -> bool:
    chosen = recipe.model
    return chosen.routings > 1 and chosen.router not in ("self", "attention") and not chosen.model


def _job_of(run: Run) -> Job | None:
    """Return a run with its data, unless that is gone."""
    with suppress(UserError):
        return resolve_again(Request(), run)
    return None


def _entry(name: str, run: Run, own: Job | None) -> Entry:
    model, metrics = own.model if own else run.model, run.metrics
    learned = parameters_learned(model, run.recipe.schedule.fine_tune)
    learned -= model.decoder.count_params() if has_decoder(model) and model.decoder else 0
    outcomes, scorer = (
        read_outcomes(run.predictions_file),
        robustness.scorer_of(own, run) if own else None,
    )
    return Entry(name, learned, run.training_seconds, metrics["test_accuracy"], outcomes, scorer)


def _probe(first: Job, capsules: Run, run: Run) -> Entry:
    start = time.monotonic()
    probe = Probe(first, capsules.features, run.predictions_file)
    outcomes, seconds = read_outcomes(run.predictions_file), round(time.monotonic() - start, 1)
    scorer = robustness.Scorer(probe.scores, takes_features=True)
    return Entry(run.name, probe.parameters, seconds, outcomes.values.mean(), outcomes, scorer)


def _compared(entries: Sequence[Entry], first: Job | None, out: Path) -> dict[str, Any]:
    """Return the comparison, and write it into `out`."""
    outcomes, are_masks = entries[0].outcomes, entries[0].outcomes.are_masks
    groups = _common_groups([entry.outcomes for entry in entries])
    models: list[dict[str, Any]] = []
    for entry in entries:
        row = {name: getattr(entry, name) for name in ("name", "parameters", "seconds", "accuracy")}
        row |= {"dice": float(np.nanmean(entry.outcomes.values))} if are_masks else {}
        if models:
            found = paired_difference(outcomes.values, entry.outcomes.values, groups)
            row |= {"difference": found.mean, "difference_interval": [found.low, found.high]}
            row["conclusion"] = _conclusion(entries[0].name, entry.name, found)
        models.append(row)
    scorers = {entry.name: entry.scorer for entry in entries if entry.scorer}
    results = {
        "figure": "dice" if are_masks else "accuracy",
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
    low, high = 100 * found.low, 100 * found.high
    if low > 0:
        return f"{rival} is better than {first}, by {low:.1f} to {high:.1f} points."
    if high < 0:
        return f"{first} is better than {rival}, by {-high:.1f} to {-low:.1f} points."
    return (
        f"No difference is shown between {first} and {rival}: {rival} may be up to {-low:.1f} "
        f"points worse, or up to {high:.1f} better."
    )
