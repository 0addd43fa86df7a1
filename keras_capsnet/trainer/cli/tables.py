"""Results as text: of a run, an evaluation and an experiment."""

import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tqdm import tqdm

from keras_capsnet.errors import some
from keras_capsnet.preprocessing import PREPROCESSORS
from keras_capsnet.trainer.cli import classification, regression, segmentation
from keras_capsnet.trainer.cli.columns import table
from keras_capsnet.trainer.data.manifest import describe_left_out
from keras_capsnet.trainer.report.comparison import tables_of
from keras_capsnet.trainer.runs.folder import Run

# The module with a test's `summary` and `details`, by the first of these metrics that it has.
_BY_HEADLINE: dict[str, Any] = {"dice": segmentation, "r2": regression, "accuracy": classification}

# The columns that only some experiments have.
_ACCURACIES = {
    "object_accuracy": "each digit right",
    "validation_accuracy": "stopped at",
    "moved_accuracy": "moved digits right",
}


def describe_data(found: Mapping[str, Any]) -> str:
    """Lay out what `inspect` returns. Its warnings have been printed already."""
    kind = PREPROCESSORS[found["kind"]]
    counts = found["counts"]
    splits = found["splits"]
    rows: list[Any] = list(zip(found["classes"], *counts.values(), strict=True))
    rows.append([f"all {kind.noun}s", *(splits[name] for name in counts)])

    several = f", several for each {kind.noun}" if found["multi_label"] else ""
    size = kind.describe_size(found["usual_size"]) if found["usual_size"] else "unknown"
    if 8 < found["bit_depth"] <= 16:
        size += f" in {found['bit_depth']} bits"
    ranges = zip(found["classes"], found["ranges"], strict=False)
    numbers = some(f"{name}, from {low:g} to {high:g}" for name, (low, high) in ranges)
    lines = [
        table(["number" if numbers else "class", *counts], rows),
        "",
        f"Layout: {found['layout']}",
        f"To predict: {numbers}" if numbers else f"Classes: {len(found['classes']):,}{several}",
        found["kept_together"] or "Groups and duplicates: none",
        f"Median size: {size}",
        f"Model input: {kind.describe_shape(found['input_shape'])}, for the preset "
        f"{found['preset']}",
        *found["notes"],
        f"Left out: {describe_left_out(found['left_out']) or 'nothing'}",
        f"Ignored: {some(found['ignored']) or 'nothing'}",
        f"Warnings: {len(found['warnings']) or 'none'}",
    ]
    return "\n".join(lines)


def describe_run(run: Run) -> str:
    """Give a finished run's test metrics, and where its files are."""
    metrics = run.metrics
    if "test" not in metrics:
        validated = {name: x for name, x in metrics.items() if name.startswith("validation_") and x}
        lines = [f"{name.replace('_', ' ').capitalize()}: {x:.4f}" for name, x in validated.items()]
        return "\n".join([*lines, f"Run folder: {run.path}", "To test it, resume it with --test."])
    headline = _headline(metrics["test"])
    lines = _BY_HEADLINE[headline].summary(metrics["test"])
    if metrics.get("folds"):
        values = [
            fold.get(headline) or fold.get(f"test_{headline}") or 0 for fold in metrics["folds"]
        ]
        each = ", ".join(f"{value:.2%}" for value in values)
        spread = f"{metrics['fold_mean']:.2%} ± {metrics['fold_std']:.2%}"
        lines.append(f"Mean and standard deviation of {len(values)} folds: {spread} ({each})")
    if run.recipe.schedule.keep_best:
        lines.append(f"Kept epoch {metrics['kept_epoch']} of {metrics['epochs']}")
    lines.append(f"Run folder: {run.path}")
    if run.report_file.exists():
        lines.append(f"Report: {run.report_file}")
        lines.append("It shows some of your test samples, so share it as you would share those.")
    if metrics["saved_model"]:
        lines.append(f"SavedModel: {run.path / metrics['saved_model']}")
    return "\n".join(lines)


def describe(test: Mapping[str, Any]) -> str:
    """Lay out what `evaluate` found."""
    return "\n".join(_BY_HEADLINE[_headline(test)].details(test))


def _headline(test: Mapping[str, Any]) -> str:
    return next(name for name in _BY_HEADLINE if name in test)


def describe_comparison(results: Mapping[str, Any], out: Path) -> str:
    """Lay out what `compare` returns."""
    tables = "\n\n".join(table(header, rows) for header, *rows in tables_of(results))
    conclusions = [each["conclusion"] for each in results["models"][1:]]
    return "\n".join([tables, "", *conclusions, f"Report: {out / 'report.html'}"])


def describe_experiment(results: Mapping[str, Any]) -> str:
    """Lay out what `reproduce_all` returns, with what a reader needs to judge it."""
    trials = results["rows"][0]["trials"]
    extra = [name for name in _ACCURACIES if name in trials[0]]
    header = ["model", "steps", "time", *(_ACCURACIES[name] for name in extra), "error", "paper"]
    rows = [_experiment_row(row, extra, results["members"]) for row in results["rows"]]

    budget = results["budget_minutes"]
    lines = [
        results["title"],
        f"A short run on a budget of {budget:g} minutes, not a reproduction of the paper."
        if budget
        else "The full schedule.",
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
    lines += ["", table(header, rows)]
    lines += ["", "How each differs from the authors' runs, even at full length:"]
    lines += [f"- {row['title']}: {'; '.join(row['differences'])}." for row in results["rows"]]
    return "\n".join(lines)


def duration(seconds: float) -> str:
    """Return a time in the unit that suits it."""
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} seconds"


def _experiment_row(row: Mapping[str, Any], accuracies: list[str], members: int) -> list[str]:
    def mean(name: str) -> float:
        return float(statistics.mean(trial[name] for trial in row["trials"]))

    spread = "" if row["error_deviation"] is None else f" ± {row['error_deviation']:.2f}"
    return [
        row["title"],
        f"{mean('steps') / members:,.0f}",
        tqdm.format_interval(mean("train_seconds")),
        *(f"{mean(name):.2%}" for name in accuracies),
        f"{row['error']:.2f}%{spread}",
        f"{row['paper_error']:g}%" if row["paper_error"] else "-",
    ]
