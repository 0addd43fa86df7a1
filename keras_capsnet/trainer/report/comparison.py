"""A comparison's page, and its table in the formats that a thesis takes."""

import itertools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from keras_capsnet.report.drawing import literal, new_figure
from keras_capsnet.trainer.report.embedding import data_url
from keras_capsnet.trainer.report.evaluated import Origin
from keras_capsnet.trainer.report.method import command_of
from keras_capsnet.trainer.report.rendering import TEMPLATES, write_text
from keras_capsnet.utils.outputs import make_output_folder
from keras_capsnet.utils.text import as_csv, as_latex, as_markdown

#: What `write_comparison` writes.
FILES = ("comparison.csv", "comparison.md", "comparison.tex", "comparison.json", "report.html")

# The points of the curves of robustness that the table shows.
_POINTS = {
    "turned 45°": ("turned by degrees", 45),
    "FGSM 8/255": ("FGSM at ε × 255", 8),
    "PGD 8/255": ("PGD at ε × 255", 8),
}

Table = list[list[str]]
Results = Mapping[str, Any]


def _numbers(results: Results, model: Mapping[str, Any]) -> dict[str, float | None]:
    """Return a row's cells by their headings. Metrics are in percent."""
    metric = results["figure"]
    has_interval = model.get("interval_covers_seeds")  # Another would be taken for a verdict.
    low, high = model["difference_interval"] if has_interval else (None, None)
    shares = {f"{metric}, %": model[metric], "difference": model.get("difference")}
    shares |= {"95% low": low, "95% high": high, "deviation": model["deviation"]}
    changes = (results["robustness"] or {}).get("changes", {})
    for heading, (title, amount) in _POINTS.items():
        if title in changes:
            curve = changes[title]["accuracy"].get(model["name"])
            shares[heading] = curve and curve[changes[title]["amounts"].index(amount)]
    return {
        "parameters": model["parameters"],
        "seconds": round(model["seconds"]),
        **{name: None if x is None else round(100 * x, 2) for name, x in shares.items()},
        "seeds": model["runs"],
        "with decoder": model["parameters_with_decoder"],
        "ms a step": model["step_ms"],
    }


def tables_of(results: Results) -> list[Table]:
    """Return the result, the cost and any robustness, as tables narrow enough for a column."""
    metric = f"{results['figure']}, %"
    rows = {model["name"]: _numbers(results, model) for model in results["models"]}
    points = [heading for heading in _POINTS if heading in next(iter(rows.values()))]

    def table(forms: Mapping[str, Sequence[str]]) -> Table:
        """Each heading has some ways to write its cell. The first whose numbers are known wins."""
        lines = [["model", *forms]]
        for name, numbers in rows.items():
            known = {key: x for key, x in numbers.items() if x is not None}
            lines.append([name, *(_written(own, known) for own in forms.values())])
        return lines

    result = {
        metric: (f"{{{metric}:.2f}} ± {{deviation:.2f}}", f"{{{metric}:.2f}}"),
        "difference": ("{difference:+.2f}",),
        "95% interval": ("{95% low:+.1f} to {95% high:+.1f}",),
    }
    cost = {name: (f"{{{name}:,}}",) for name in ("parameters", "with decoder")}
    robustness = {name: (f"{{{name}:.1f}}",) for name in points}
    parts = (result, cost | {"ms a step": ("{ms a step:.1f}",)}, robustness)
    return [table(forms) for forms in parts if forms]


def _written(forms: Sequence[str], numbers: Mapping[str, float]) -> str:
    for form in forms:
        try:
            return form.format_map(numbers)
        except KeyError:
            continue
    return ""


def write_comparison(out: Path, results: Results, runs: Mapping[str, Any]) -> None:
    """Write the `FILES`. `runs` has the first run of each row that has any."""
    make_output_folder(out)
    tables = tables_of(results)
    wide = [
        [lines[0][0], *(x for line in lines for x in line[1:])]
        for lines in zip(*tables, strict=True)
    ]
    numbers = [{"model": x["name"], **_numbers(results, x)} for x in results["models"]]
    cells = [["" if x is None else str(x) for x in row.values()] for row in numbers]
    files = {
        "comparison.csv": as_csv([list(numbers[0]), *cells]),
        "comparison.md": as_markdown(wide),
        "comparison.tex": as_latex(*tables),
    }
    downloads = {
        name: data_url("text/plain;charset=utf-8", text.encode(errors="replace"))
        for name, text in files.items()
    }
    changes = results["robustness"]["changes"] if results["robustness"] else {}
    configs = {name: run.config for name, run in runs.items()}
    recipe = next(iter(configs.values())).recipe
    names = [model["name"] for model in results["models"]]
    # It comes first, because it shows whose the others are.
    write_text(out / "comparison.json", json.dumps(results, indent=2))
    files["report.html"] = TEMPLATES.get_template("comparison.html").render(
        results=results,
        recipe=recipe,
        configs=configs,
        steps={name: run.metrics["steps"] for name, run in runs.items()},
        commands={name: command_of(each.command) for name, each in configs.items()},
        origin=Origin("comparison"),
        tables=tables,
        downloads=downloads,
        changes=changes,
        charts={title: _chart(title, each, names) for title, each in changes.items()},
    )
    for name, text in files.items():
        write_text(out / name, text)


def _chart(title: str, change: Mapping[str, Any], names: Sequence[str]) -> Figure:
    """Plot each row's accuracy against the amount of a change. A row keeps its colour."""
    curves = change["accuracy"]
    figure = new_figure(3.2, 2.8 + 0.2 * len(curves))
    axes = figure.subplots()
    for number, (name, marker) in enumerate(zip(names, itertools.cycle("os^DvP*"))):
        if name in curves:
            axes.plot(change["amounts"], curves[name], marker=marker, color=f"C{number}")
    axes.set(xlabel=title, ylabel="accuracy", ylim=(0, 1.02))
    axes.spines[["top", "right"]].set_visible(False)
    labels = [literal(name, longest=44) for name in curves]
    figure.legend(axes.lines, labels, loc="outside lower center", frameon=False, fontsize=9)
    return figure
