"""Tables for the terminal."""

import io
from collections.abc import Sequence

from rich.console import Console
from rich.table import Column, Table


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Align the first column to the left and the others to the right."""
    grid = Table.grid(Column(), *(Column(justify="right") for _ in header[1:]), padding=(0, 2))
    for row in (header, *rows):
        grid.add_row(*map(str, row))
    text = io.StringIO()
    Console(file=text, width=2**16, color_system=None, markup=False, emoji=False).print(grid)
    return text.getvalue().removesuffix("\n")
