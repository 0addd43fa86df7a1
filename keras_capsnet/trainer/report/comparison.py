"""A comparison's page, and its table in the formats that a thesis takes."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from keras_capsnet.recipe import Recipe
from keras_capsnet.report.drawing import literal, new_figure
from keras_capsnet.trainer.report.embedding import text_url
from keras_capsnet.trainer.report.page import rendered
from keras_capsnet.utils.atomic import replacing
from keras_capsnet.utils.text import as_csv, as_latex, as_markdown

_TABLES = {"comparison.csv": as_csv, "comparison.md": as_markdown, "comparison.tex": as_latex}

#: What `write_comparison` writes.
FILES = (*_TABLES, "comparison.json", "report.html")


def table_of(results: Mapping[str, Any]) -> list[list[str]]:
    """Return the header, and a row for each model. Figures are in percent."""
    figure = results["figure"]
    header = ["model", "parameters", "seconds", f"{figure}, %", "difference", "95% low", "95% high"]
    rows: list[list[str]] = []
    for each in results["models"]:
        values = [
            each[figure],
            *([each["difference"]] if rows else []),
            *each.get("difference_interval", ()),
        ]
        cells = [each["name"], str(each["parameters"]), f"{each['seconds']:.0f}"]
        rows.append([*cells, *(f"{100 * x:.2f}" for x in values), "", "", ""][: len(header)])
    return [header, *rows]


def write_comparison(out: Path, results: Mapping[str, Any], recipe: Recipe | None) -> None:
    """`recipe` is that of the first model."""
    table, changed = table_of(results), results["robustness"]
    files = {name: write(table) for name, write in _TABLES.items()}
    files["comparison.json"] = json.dumps(results, indent=2)
    files["report.html"] = rendered(
        "comparison.html",
        results=results,
        recipe=recipe,
        origin={"name": "comparison"},
        data=recipe.data.title if recipe else "the same data",
        table=table,
        downloads={name: text_url(files[name]) for name in _TABLES},
        charts=[(title, each, _chart(title, each)) for title, each in changed["changes"].items()]
        if changed
        else [],
    )
    for name, text in files.items():
        with replacing(out / name) as draft:
            draft.write_text(text, encoding="utf-8", errors="replace")


def _chart(title: str, found: Mapping[str, Any]) -> Figure:
    figure = new_figure(3.2, 2.8 + 0.2 * len(found["accuracy"]))
    axes, curves = figure.subplots(), zip(found["accuracy"].values(), "os^Dv" * 20, strict=False)
    lines = [axes.plot(found["amounts"], curve, marker=mark)[0] for curve, mark in curves]
    axes.set(title=title, ylabel="accuracy", ylim=(0, 1.02), xticks=found["amounts"])
    axes.spines[["top", "right"]].set_visible(False)
    names = list(map(literal, found["accuracy"]))
    figure.legend(lines, names, loc="outside lower center", frameon=False, fontsize=9)
    return figure
