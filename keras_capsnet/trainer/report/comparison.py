"""A comparison's page, and its table in the formats that a thesis takes."""

import itertools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from keras_capsnet.recipe import Recipe
from keras_capsnet.report.drawing import literal, new_figure
from keras_capsnet.trainer.report.embedding import data_url
from keras_capsnet.trainer.report.evaluated import Origin
from keras_capsnet.trainer.report.rendering import TEMPLATES, write_text
from keras_capsnet.utils.outputs import make_output_folder
from keras_capsnet.utils.text import as_csv, as_latex, as_markdown

_TABLES = {"comparison.csv": as_csv, "comparison.md": as_markdown, "comparison.tex": as_latex}

#: What `write_comparison` writes.
FILES = (*_TABLES, "comparison.json", "report.html")


def table_of(results: Mapping[str, Any]) -> list[list[str]]:
    """Return the header, and a row for each model. Metrics are in percent."""
    metric = results["figure"]
    header = ["model", "parameters", "seconds", f"{metric}, %", "difference", "95% low", "95% high"]
    rows: list[list[str]] = []
    for each in results["models"]:
        values = [each[metric]]
        if rows:  # The first model is the one that the others differ from.
            values += [each["difference"], *each.get("difference_interval", ())]
        cells = [each["name"], str(each["parameters"]), f"{each['seconds']:.0f}"]
        cells += [f"{100 * value:.2f}" for value in values]
        rows.append(cells + [""] * (len(header) - len(cells)))
    return [header, *rows]


def write_comparison(out: Path, results: Mapping[str, Any], recipe: Recipe | None) -> None:
    """Write the `FILES`. `recipe` is that of the first model."""
    make_output_folder(out)
    table = table_of(results)
    files = {name: write(table) for name, write in _TABLES.items()}
    downloads = {
        name: data_url("text/plain;charset=utf-8", text.encode(errors="replace"))
        for name, text in files.items()
    }
    changes = results["robustness"]["changes"] if results["robustness"] else {}
    # It comes first, because it shows whose the others are.
    write_text(out / "comparison.json", json.dumps(results, indent=2))
    files["report.html"] = TEMPLATES.get_template("comparison.html").render(
        results=results,
        recipe=recipe,
        origin=Origin("comparison"),
        data=recipe.data.title if recipe else "the same data",
        table=table,
        downloads=downloads,
        charts=[(title, each, _chart(title, each)) for title, each in changes.items()],
    )
    for name, text in files.items():
        write_text(out / name, text)


def _chart(title: str, change: Mapping[str, Any]) -> Figure:
    """Plot each model's accuracy against the amount of a change to the test images."""
    curves = change["accuracy"]
    figure = new_figure(3.2, 2.8 + 0.2 * len(curves))
    axes = figure.subplots()
    for curve, marker in zip(curves.values(), itertools.cycle("os^Dv")):
        axes.plot(change["amounts"], curve, marker=marker)
    axes.set(title=title, ylabel="accuracy", ylim=(0, 1.02), xticks=change["amounts"])
    axes.spines[["top", "right"]].set_visible(False)
    names = list(map(literal, curves))
    figure.legend(axes.lines, names, loc="outside lower center", frameon=False, fontsize=9)
    return figure
