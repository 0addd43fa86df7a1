"""Results as text: of a run, an evaluation and an experiment."""

import io
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from tqdm import tqdm

from keras_capsnet.errors import some
from keras_capsnet.trainer.data.dataset import in_words
from keras_capsnet.trainer.report.comparison import table_of
from keras_capsnet.trainer.report.findings import notes_on
from keras_capsnet.trainer.runs.folder import Run

# A wider confusion matrix fits no terminal.
_MAX_MATRIX_CLASSES = 30

# The columns that only some experiments have.
_ACCURACIES = {
    "object_accuracy": "each digit right",
    "validation_accuracy": "stopped at",
    "moved_accuracy": "moved digits right",
}


def describe_data(found: Mapping[str, Any]) -> str:
    """Lay out what `inspection.inspect` returns. Its warnings have been printed already."""
    counts, nouns = found["counts"], found["kind"].replace("bands", "picture") + "s"
    rows = [
        [name, *(each[i] for each in counts.values())] for i, name in enumerate(found["classes"])
    ]
    rows.append([f"all {nouns}", *(found["splits"][split] for split in counts)])
    size, shape = ("×".join(map(str, found[key])) for key in ("usual_size", "input_shape"))
    kind = f", several a {nouns[:-1]}" if found["multi_label"] else ""
    depth = f" in {found['bit_depth']} bits" if 8 < found["bit_depth"] <= 16 else ""
    groups = found["groups"] < sum(found["splits"].values()) and f"{found['groups']:,}"
    preset = found["preset"]
    lines = [
        table(["class", *counts], rows),
        "",
        f"Layout: {found['layout']}",
        f"Classes: {len(found['classes']):,}{kind}",
        f"Groups and copies: {f'the {nouns} make {groups} groups' if groups else 'none'}",
        f"{nouns.capitalize()}: about {size}{depth}, read as {shape} for the preset {preset}",
        *found["notes"],
        f"Left out: {in_words(found['left_out']) or 'nothing'}",
        f"Ignored: {some(found['ignored']) or 'nothing'}",
        f"Warnings: {len(found['warnings']) or 'none'}",
    ]
    return "\n".join(lines)


def describe_run(run: Run) -> str:
    """Give a finished run's test figures, and where its files are."""
    metrics = run.metrics
    test = metrics["test"]
    lines = [f"Test accuracy: {test['accuracy']:.2%} of {test['samples']:,}"]
    lines = [_describe_masks(test)] if "dice" in test else lines
    if folds := metrics.get("folds"):
        each = ", ".join(f"{fold.get('dice') or fold['test_accuracy']:.2%}" for fold in folds)
        spread = f"{metrics['fold_mean']:.2%} ± {metrics['fold_std']:.2%}"
        lines.append(f"Mean and standard deviation of {len(folds)} folds: {spread} ({each})")
    if "macro_f1" in test:  # A finished run of format 1 has none.
        lines.append(_summary(test))
    if run.recipe.schedule.keep_best:
        lines.append(f"Kept epoch {metrics['kept_epoch']} of {metrics['epochs']}")
    if "object_accuracy" in test:
        lines.append(f"Each object by itself: {test['object_accuracy']:.2%}")
    lines.append(f"Run folder: {run.path}")
    if run.report_file.exists():
        lines.append(f"Report: {run.report_file}")
        lines.append("It shows some of your test samples, so share it as you would share those.")
    if metrics["saved_model"]:
        lines.append(f"SavedModel: {run.path / metrics['saved_model']}")
    return "\n".join(lines)


def _summary(test: Mapping[str, Any]) -> str:
    names = {"macro_f1": "macro-F1", "balanced_accuracy": "balanced accuracy", "auc": "AUC"}
    figures = [f"{text} {test[name]:.4f}" for name, text in names.items() if test[name] is not None]
    if "reconstruction_error" in test:
        figures.append(f"reconstruction error {test['reconstruction_error']:.1f}")
    interval = "95% interval {:.2%} to {:.2%}".format(*test["accuracy_interval"])
    if test.get("groups", test["samples"]) < test["samples"]:
        interval += f", over {test['groups']:,} groups"
    return "\n".join(["; ".join([interval, *figures]), *notes_on(test)])


def describe(report: Mapping[str, Any]) -> str:
    """Lay out what `model_figures` returns."""
    if "dice" in report:
        return _describe_masks(report)
    classes, matrix = report["classes"], report["confusion_matrix"]
    ratios = ("precision", "recall", "f1")
    scores = [
        [c["name"], *("-" if c[r] is None else f"{c[r]:.3f}" for r in ratios), c["support"]]
        for c in classes
    ]
    names = [c["name"] for c in classes]
    if report["multi_label"]:
        title = "Confusion, for each class"
        rows = [
            [name, m[1][1], m[1][0], m[0][1], m[0][0]]
            for name, m in zip(names, matrix, strict=True)
        ]
        confusion = table(["class", "found", "missed", "false alarm", "rightly absent"], rows)
    elif len(names) <= _MAX_MATRIX_CLASSES:
        title = "Confusion matrix: a row for each true class, a column for each predicted one"
        confusion = table(["", *names], [[n, *row] for n, row in zip(names, matrix, strict=True)])
    else:
        title = "The commonest mistakes (--json has the whole confusion matrix)"
        cells = [
            (n, i, j) for i, row in enumerate(matrix) for j, n in enumerate(row) if n and i != j
        ]
        rows = [[names[i], names[j], n] for n, i, j in sorted(cells, reverse=True)[:20]]
        confusion = table(["true", "predicted", "count"], rows)
    meaning = " (all labels right)" if report["multi_label"] else ""
    each = f"; each object: {report['object_accuracy']:.2%}" if "object_accuracy" in report else ""
    return (
        f"Accuracy{meaning}: {report['accuracy']:.2%} of {report['samples']:,}{each}\n"
        f"{_summary(report)}\n\n"
        f"{table(['class', *ratios, 'support'], scores)}\n\n{title}\n{confusion}"
    )


def _describe_masks(test: Mapping[str, Any]) -> str:
    def cells(row: Mapping[str, Any]) -> Iterator[str]:
        for name in ("dice", "iou"):
            yield "-" if row[name] is None else f"{row[name]:.4f}"
            yield "{:.3f} to {:.3f}".format(*ends) if (ends := row[f"{name}_interval"]) else "-"

    rows = [[row["name"], *cells(row), row["support"]] for row in test["classes"]]
    dice, within, iou, _ = cells(test)
    lines = [
        table(["class", "Dice", "95% interval", "IoU", "95% interval", "cases"], rows),
        f"Test Dice: {dice} ({within}) and IoU: {iou}, over {test['samples']:,} cases"
        + (f", without the class {test['background']}" if test["background"] else ""),
    ]
    return "\n".join(lines + notes_on(test))


def describe_comparison(results: Mapping[str, Any], out: Path) -> str:
    """Lay out what `compare` returns."""
    header, *rows = table_of(results)
    conclusions = [each["conclusion"] for each in results["models"][1:]]
    return "\n".join([table(header, rows), "", *conclusions, f"Report: {out / 'report.html'}"])


def describe_experiment(results: Mapping[str, Any]) -> str:
    """Lay out what `reproduce_all` returns, with what a reader needs to judge it."""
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
    lines += ["", table(header, [cells(row) for row in results["rows"]])]
    lines += ["", "How each differs from the authors' runs, even at full length:"]
    lines += [f"- {row['title']}: {'; '.join(row['differences'])}." for row in results["rows"]]
    return "\n".join(lines)


def duration(seconds: float) -> str:
    """Return a time in the unit that suits it."""
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} seconds"


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Align the first column to the left and the others to the right."""
    grid = Table.grid(Column(), *(Column(justify="right") for _ in header[1:]), padding=(0, 2))
    for row in (header, *rows):
        grid.add_row(*map(str, row))
    console = Console(
        file=(text := io.StringIO()), width=2**16, color_system=None, markup=False, emoji=False
    )
    console.print(grid)
    return text.getvalue().removesuffix("\n")
