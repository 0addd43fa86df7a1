"""Writing users' names so that they stay text: in a spreadsheet, in Markdown and in LaTeX."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence

Rows = Sequence[Sequence[str]]

_LATEX = {
    **{letter: f"\\{letter}" for letter in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"},
    **{"±": r"$\pm$", "°": r"$^\circ$"},
}


def as_text(cell: str) -> str:
    """Put an apostrophe before anything that a spreadsheet would run as a formula."""
    is_formula = re.match(r"\s*[=+\-@＝＋－＠]|[\t\r\n]", cell)
    return f"'{cell}" if is_formula and not re.fullmatch(r"-\d+(\.\d+)?", cell) else cell


def csv_line(cells: Iterable[str]) -> str:
    """Return one row, without a line ending."""
    row = io.StringIO()
    csv.writer(row).writerow(map(as_text, cells))  # It quotes what "\r\n" holds.
    return row.getvalue().removesuffix("\r\n")


def as_csv(rows: Rows) -> str:
    return "".join(f"{csv_line(row)}\n" for row in rows)


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~!#])", r"\\\1", _one_line(text))


def as_markdown(rows: Rows) -> str:
    """Return a table whose first row is its header."""
    plain = (map(markdown_text, row) for row in rows)
    header, *body = (f"| {' | '.join(row)} |\n" for row in plain)
    return header + "|---" * len(rows[0]) + "|\n" + "".join(body)


def as_latex(*tables: Rows) -> str:
    """Return tables of one width, each below its header, as one that fills a column of text.

    It needs no package. The first cells wrap, and all is set in the size of footnotes.
    """
    lines = []
    for header, *body in tables:
        rows = [" & ".join(map(_latex_cell, row)) + r" \\" for row in (header, *body)]
        rows = [rf"\raggedright {row}" for row in rows]
        lines += [r"\hline", rows[0], r"\hline", *rows[1:]]
    columns = r"@{}p{0.26\linewidth}@{\extracolsep{\fill}}" + "r" * (len(tables[0][0]) - 1) + "@{}"
    start = r"{\footnotesize\setlength{\tabcolsep}{2pt}\noindent\begin{tabular*}{\linewidth}"
    return "\n".join([f"{start}{{{columns}}}", *lines, r"\hline", r"\end{tabular*}}", ""])


def _latex_cell(cell: str) -> str:
    """A long word may be broken anywhere, and a minus is no hyphen."""
    words = []
    for word in cell.split():
        letters = [_LATEX.get(letter, letter) for letter in word]
        is_number = re.fullmatch(r"[-+][\d.]+", word)
        gap = r"\allowbreak{}" if len(word) > 16 else ""
        words.append(
            f"${word}$" if is_number else gap.join(letters).replace("=", r"=\allowbreak{}")
        )
    return " ".join(words)


def _one_line(cell: str) -> str:
    return " ".join(cell.split())


def clean_name(name: str) -> str:
    """Return a name as it reads: macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", name).strip()


def spelling(name: str) -> str:
    """Return what names share that differ in case, width, spaces or a full stop at their end."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".\0")


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Return each name once, with fold2 before fold10."""
    return sorted(set(names), key=lambda x: (re.sub(r"\d+", lambda n: n[0].zfill(20), x), x))
