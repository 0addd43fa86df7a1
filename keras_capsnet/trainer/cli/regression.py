"""A regression's test, as text."""

from collections.abc import Mapping
from typing import Any

from keras_capsnet.trainer.cli.columns import table
from keras_capsnet.trainer.report.findings import notes_on


def details(test: Mapping[str, Any]) -> list[str]:
    """Return the lines of `evaluate`."""
    rows = []
    for each in test["numbers"]:
        interval = "{:.4g} to {:.4g}".format(*each["mae_interval"]) if each["mae_interval"] else "-"
        r2 = "-" if each["r2"] is None else f"{each['r2']:.4f}"
        rows.append([each["name"], f"{each['mae']:.4g}", interval, f"{each['rmse']:.4g}", r2])
        guessed = [f"{each[name]:.4g}" for name in ("baseline_mae", "baseline_rmse")]
        rows.append(["  guessing the mean", guessed[0], "", guessed[1], ""])
    header = [f"Test errors on {test['samples']:,}", "MAE", "95% interval", "RMSE", "R²"]
    return [table(header, rows), *notes_on(test)]


#: The same lines end a run.
summary = details
