"""An evaluation as text."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.cells import cell_len

# A wider confusion matrix fits no terminal.
_MAX_MATRIX_CLASSES = 30


def describe(report: Mapping[str, Any]) -> str:
    """Lay out what `evaluation.assess` returns."""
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
        f"Accuracy{meaning}: {report['accuracy']:.2%} of {report['samples']:,}{each}\n\n"
        f"{table(['class', *ratios, 'support'], scores)}\n\n{title}\n{confusion}"
    )


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Align the first column to the left and the others to the right."""
    texts = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*texts, strict=True)]
    lines = []
    for first, *rest in texts:
        cells = [
            " " * (w - cell_len(cell)) + cell for cell, w in zip(rest, widths[1:], strict=True)
        ]
        lines.append("  ".join([first + " " * (widths[0] - cell_len(first)), *cells]))
    return "\n".join(lines)
