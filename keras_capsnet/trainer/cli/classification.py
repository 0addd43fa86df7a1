"""A classifier's test, as text."""

from collections.abc import Mapping
from typing import Any

from keras_capsnet.trainer.cli.columns import table
from keras_capsnet.trainer.report.findings import confusions, notes_on

# A wider confusion matrix fits no terminal.
_MAX_MATRIX_CLASSES = 30

# The metrics beside the accuracy. A test may lack any of them.
_METRICS = {
    "macro_f1": "macro-F1 {:.4f}",
    "balanced_accuracy": "balanced accuracy {:.4f}",
    "mcc": "MCC {:.4f}",
    "auc": "AUC {:.4f}",
    "reconstruction_error": "reconstruction error {:.1f}",
}


def summary(test: Mapping[str, Any]) -> list[str]:
    """Return the lines that end a run."""
    lines = [f"Test accuracy: {test['accuracy']:.2%} of {test['samples']:,}", *_metrics(test)]
    if "object_accuracy" in test:
        lines.append(f"Each object by itself: {test['object_accuracy']:.2%}")
    return lines


def details(test: Mapping[str, Any]) -> list[str]:
    """Return the lines of `evaluate`."""
    meaning = " (all labels right)" if test["multi_label"] else ""
    headline = f"Accuracy{meaning}: {test['accuracy']:.2%} of {test['samples']:,}"
    if "object_accuracy" in test:
        headline += f"; each object: {test['object_accuracy']:.2%}"
    ratios = ("precision", "recall", "f1")
    rows = []
    for each in test["classes"]:
        cells = ["-" if each[name] is None else f"{each[name]:.3f}" for name in ratios]
        rows.append([each["name"], *cells, each["support"]])
    by_class = table(["class", *ratios, "support"], rows)
    return [headline, *_metrics(test), "", by_class, "", *_confusion(test)]


def _metrics(test: Mapping[str, Any]) -> list[str]:
    parts = [text.format(test[key]) for key, text in _METRICS.items() if test.get(key) is not None]
    if "accuracy_interval" in test:
        interval = "95% interval {:.2%} to {:.2%}".format(*test["accuracy_interval"])
        if test.get("groups", test["samples"]) < test["samples"]:
            interval += f", over {test['groups']:,} groups"
        parts.insert(0, interval)
    return ["; ".join(parts), *notes_on(test)] if parts else []


def _confusion(test: Mapping[str, Any]) -> tuple[str, str]:
    """Return a title and its table."""
    names = [each["name"] for each in test["classes"]]
    by_class = zip(names, test["confusion_matrix"], strict=True)
    if test["multi_label"]:
        header = ["class", "found", "missed", "false alarm", "rightly absent"]
        rows = [[name, m[1][1], m[1][0], m[0][1], m[0][0]] for name, m in by_class]
        return "Confusion, for each class", table(header, rows)
    if len(names) <= _MAX_MATRIX_CLASSES:
        title = "Confusion matrix: a row for each true class, a column for each predicted one"
        return title, table(["", *names], [[name, *row] for name, row in by_class])
    title = "The commonest mistakes (--json has the whole confusion matrix)"
    rows = [[truth, answer, times] for times, truth, answer in confusions(test)[:20]]
    return title, table(["true", "predicted", "count"], rows)
