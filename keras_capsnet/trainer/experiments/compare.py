"""Recipes against each other: on the same test samples, and over several seeds."""

import statistics
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_capsnet.errors import UserError, some
from keras_capsnet.trainer.evaluation.predictions import Outcomes, read_outcomes
from keras_capsnet.trainer.evaluation.reporting import with_predictions
from keras_capsnet.trainer.experiments import robustness
from keras_capsnet.trainer.experiments.grid import USUAL_ROWS, Grid, Vary
from keras_capsnet.trainer.experiments.probe import Probe
from keras_capsnet.trainer.metrics.intervals import (
    FEWEST_GROUPS,
    Difference,
    difference,
    mean_or_none,
)
from keras_capsnet.trainer.report.comparison import FILES, write_comparison
from keras_capsnet.trainer.request import Request
from keras_capsnet.trainer.runs.config import architecture
from keras_capsnet.trainer.runs.folder import Run
from keras_capsnet.trainer.runs.provenance import data_folders_of
from keras_capsnet.trainer.training.own_model import import_code
from keras_capsnet.trainer.training.resolve import Job, resolve_again
from keras_capsnet.trainer.training.results import parameter_counts
from keras_capsnet.utils.outputs import RUNS, require_outside, require_replaceable

_PROBE = "linear-probe"

# The flags that do not make a run's recipe another.
_NO_PART = ("seed", "dataset", "data_dir", "checkpoint_minutes", "tensorboard", "no_report")


class Trial(NamedTuple):
    """One trained model of a row."""

    #: As in a run's metrics.json.
    metrics: Mapping[str, Any]
    outcomes: Outcomes
    #: How to test it on changed images, if it can be.
    scorer: robustness.Scorer | None
    run: Run | None = None


def compare(
    request: Request, paths: Sequence[Path], out: Path | None, seeds: int | None, vary: Vary
) -> tuple[dict[str, Any], Path]:
    """Compare the finished runs at `paths`, or else train some. Return that, and its folder."""
    name = paths[0].resolve().name if paths else Run.name_for(request.recipe.data.dataset)
    out = out.expanduser() if out else RUNS / f"{name}-compared"
    if not paths:
        return _compared(_trained_rows(request, out, seeds, vary), out), out
    given = {**request.given, "seeds": seeds, "vary": vary, "model": None, "router": None}
    if unused := [f"`{flag}`" for flag, value in given.items() if value]:
        raise UserError(f"Finished runs keep their settings: drop {some(unused)}.")
    import_code(request)
    return _compared(_finished_rows(paths, out), out), out


def _trained_rows(
    request: Request, out: Path, seeds: int | None, vary: Vary
) -> dict[str, list[Trial]]:
    """Train each run in a folder of `out`, or go on with it."""
    request.refuse("`compare` trains the plain CNN by itself: drop", "baseline")
    request.refuse("`compare` needs the test: drop", "no_test")
    if not (out / Grid.FILE).exists():
        _require_own_folder(out, {*USUAL_ROWS, _PROBE, *FILES})
    done = Grid.in_folder(out).train(request, seeds, vary)
    rows = {name: [_trial(*each) for each in runs] for name, runs in done.items()}
    run, first = next(iter(done.values()))[0]
    if first.recipe.model.backbone:  # It has no seed, so it does the same with each.
        rows[_PROBE] = [_probe(first, run.features, Run(out / _PROBE))] * len(
            next(iter(done.values()))
        )
    return rows


def _finished_rows(paths: Sequence[Path], out: Path) -> dict[str, list[Trial]]:
    """Runs that differ only in their seed make one row, which is named after the first."""
    runs = list(map(Run, paths))
    if len(runs) < 2:
        raise UserError(
            f"{paths[0]} was taken for a run. Give two finished runs or more, or name the data to "
            "train on with `dataset`. For several seeds of each model, pass `seeds=3`."
        )
    if untested := [run.path for run in runs if run.config and "test" not in run.metrics]:
        raise UserError(f"These runs are not finished, or not tested: {some(untested)}")
    _require_own_folder(out, set(FILES))
    require_outside(out, data_folders_of(runs[0].path))

    again = Request()
    jobs = [_job_of(run, again) for run in runs]
    is_unique = len({run.name for run in runs}) == len(runs)
    pooled: dict[str, dict[int, Trial]] = {}
    names: dict[str, str] = {}
    for run, own in zip(runs, jobs, strict=True):
        is_same_data = run.config.data_fingerprint == runs[0].config.data_fingerprint
        if not is_same_data and own and jobs[0]:
            is_same_data = own.data.test_content() == jobs[0].data.test_content()
        if not is_same_data:
            raise _tested_apart(runs[0].path, run.path)
        name = run.name if is_unique else str(run.path)
        row = names.setdefault(_all_but_the_seed(run), name)
        seed = run.recipe.schedule.seed
        if seed in pooled.get(row, {}):  # It is no further evidence on that row.
            row = name
        pooled.setdefault(row, {})[seed] = _trial(run, own)
    return {name: list(trials.values()) for name, trials in pooled.items()}


def _all_but_the_seed(run: Run) -> str:
    """A function's name does not tell what it built, so the model's config counts too."""
    config = run.config
    fields = {name: x for name, x in config.recipe.fields().items() if name not in _NO_PART}
    layers = architecture(config.model, config.compiled)
    return repr((fields, config.data_fingerprint, config.was_extended, layers))


def _tested_apart(first: object, other: object) -> UserError:
    return UserError(
        f"{first} and {other} were tested on different samples. Train them on the same data, with "
        "the same `split_seed` and `folds`."
    )


def _require_own_folder(out: Path, ours: set[str]) -> None:
    found = {path.name for path in out.glob("*") if path.name[0] != "."}
    if out.is_file() or found - ours or (found & set(FILES) and "comparison.json" not in found):
        raise UserError(
            f"{out} is not empty, and is no comparison of this kind. Give another `out`."
        )
    require_replaceable(out / "comparison.json", '"robustness": ')


def _job_of(run: Run, request: Request) -> Job | None:
    """Return a run with its data, unless that is gone or its model needs the user's code."""
    with suppress(UserError):
        return resolve_again(request, run)
    return None


def _trial(run: Run, own: Job | None) -> Trial:
    metrics = {**run.metrics, "seconds": run.training_seconds}
    if "parameters" not in metrics:  # Earlier releases did not store them.
        metrics |= parameter_counts(own.model if own else run.model, run.recipe)
    outcomes = read_outcomes(with_predictions(run))
    return Trial(metrics, outcomes, robustness.scorer_of(own, run) if own else None, run)


def _probe(first: Job, features: Path, run: Run) -> Trial:
    start = time.monotonic()
    probe = Probe(first, features, run.predictions_file)
    outcomes = read_outcomes(run.predictions_file)
    metrics = {
        "parameters": probe.parameters,
        "parameters_with_decoder": probe.parameters,
        "seconds": round(time.monotonic() - start, 1),
        f"test_{outcomes.headline}": outcomes.values.mean(),
    }
    scorer = robustness.Scorer(first, probe.scores, first.recipe.model.backbone)
    return Trial(metrics, outcomes, scorer if robustness.applies_to(first) else None)


def _compared(rows: Mapping[str, Sequence[Trial]], out: Path) -> dict[str, Any]:
    """Return the comparison, and write it into `out`."""
    first, *rivals = rows
    reference = rows[first][0]
    for name, trials in rows.items():
        if any(each.outcomes.samples != reference.outcomes.samples for each in trials):
            raise _tested_apart(first, name)
    # One run may have ignored the groups. The coarsest are the true ones.
    groupings = (each.outcomes.groups for trials in rows.values() for each in trials)
    groups = min(groupings, key=lambda each: len(np.unique(each)))
    count = len(np.unique(groups))

    values = {name: np.array([x.outcomes.values for x in trials]) for name, trials in rows.items()}
    models = {name: _summary(name, trials) for name, trials in rows.items()}
    for name in rivals:
        found = difference(values[first], values[name], groups)
        has_seeds = min(len(rows[first]), len(rows[name])) > 1
        winner, conclusion = _verdict(first, name, found, has_seeds, count, len(rivals))
        models[name] |= {
            "difference": found.mean,
            "difference_interval": [found.low, found.high],
            "interval_covers_seeds": has_seeds,
            "winner": winner,
            "conclusion": conclusion,
        }
    scorers = {name: [x.scorer for x in trials if x.scorer] for name, trials in rows.items()}
    results = {
        "figure": reference.outcomes.headline,
        "samples": len(groups),
        "groups": count,
        "models": list(models.values()),
        "robustness": robustness.measure({name: own for name, own in scorers.items() if own}),
    }
    runs = {name: trials[0].run for name, trials in rows.items() if trials[0].run}
    write_comparison(out, results, runs)
    return results


def _summary(name: str, trials: Sequence[Trial]) -> dict[str, Any]:
    """Return a row's figures. Times are medians, since one run pays for warming up."""

    def each(key: str) -> list[Any]:
        return [x.metrics[key] for x in trials if x.metrics.get(key) is not None]

    headline = trials[0].outcomes.headline
    values = [float(trial.outcomes.values.mean()) for trial in trials]
    return {
        "name": name,
        "parameters": each("parameters")[0],
        "parameters_with_decoder": each("parameters_with_decoder")[0],
        "seconds": statistics.median(each("seconds")),
        "step_ms": statistics.median(each("step_ms")) if each("step_ms") else None,
        "seeds": [trial.run.recipe.schedule.seed for trial in trials if trial.run],
        "accuracies": each("test_accuracy"),
        "accuracy": mean_or_none(each("test_accuracy")),
        "runs": len(trials),
        headline: statistics.mean(values),
        "deviation": statistics.stdev(values) if len(values) > 1 else None,
    }


def _verdict(
    first: str, rival: str, found: Difference, has_seeds: bool, groups: int, rivals: int
) -> tuple[str | None, str]:
    """Return the better recipe, if one is shown to be, and a sentence."""
    low, high = 100 * found.low, 100 * found.high
    if not has_seeds:
        return None, f"No verdict on {rival}: that takes several seeds of it and of {first}."
    if groups < FEWEST_GROUPS:
        return None, f"No verdict on {rival}: {groups} independent test group(s) are too few."
    if low <= 0 <= high:
        return None, (
            f"No difference is shown between {first} and {rival}: {rival} may be up to "
            f"{abs(low):.1f} points worse, or up to {high:.1f} better."
        )
    better, worse = (rival, first) if low > 0 else (first, rival)
    lead = "by {:.1f} to {:.1f} points".format(*sorted(map(abs, (low, high))))
    if found.doubt * rivals > 0.05:  # Bonferroni's rule.
        return None, f"{better} leads {worse} {lead}, but among {rivals} rivals that may be chance."
    return better, f"{better} is better than {worse}, {lead}."
