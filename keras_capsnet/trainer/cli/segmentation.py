"""A segmenter's test, as text."""

from collections.abc import Iterator, Mapping
from typing import Any

from keras_capsnet.trainer.cli.columns import table
from keras_capsnet.trainer.report.findings import notes_on


def details(test: Mapping[str, Any]) -> list[str]:
    """Return the lines of `evaluate`."""
    header = ["class", "Dice", "95% interval", "IoU", "95% interval", "cases"]
    rows = [[each["name"], *_cells(each), each["support"]] for each in test["classes"]]
    dice, interval, iou, _ = _cells(test)
    headline = f"Test Dice: {dice} ({interval}) and IoU: {iou}, over {test['samples']:,} cases"
    if test["background"]:
        headline += f", without the class {test['background']}"
    return [table(header, rows), headline, *notes_on(test)]


#: The same lines end a run.
summary = details


def _cells(metrics: Mapping[str, Any]) -> Iterator[str]:
    for name in ("dice", "iou"):
        interval = metrics[f"{name}_interval"]
        yield "-" if metrics[name] is None else f"{metrics[name]:.4f}"
        yield "{:.3f} to {:.3f}".format(*interval) if interval else "-"
