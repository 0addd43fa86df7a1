"""Reading tables with a picture in each row: a column for each pixel, or all in one cell."""

import math
import re
from collections import Counter
from collections.abc import Mapping

import numpy as np

from keras_capsnet.data.dataset import Dataset, clean_name
from keras_capsnet.data.readers.arrays import as_pictures
from keras_capsnet.data.readers.columns import Column, NoSuchColumn, TableOptions, roles
from keras_capsnet.data.readers.labels import check_labels, row_labels
from keras_capsnet.data.readers.table import FEWEST_PIXELS, Table
from keras_capsnet.errors import UserError


def read_pixel_tables(tables: Mapping[str, Table], options: TableOptions) -> Dataset:
    """Read a table for each split, or one under the name "", whose rows may give their splits."""
    images, labels, groups, ignored = {}, {}, {}, []
    for own, table in tables.items():
        lines, pixels, columns = _read(table, options)
        try:
            found = roles(table.path, columns, options)
        except NoSuchColumn:
            if own != "test":
                raise
            ignored.append(f"{table.path.name}, which has no labels")
            continue
        names = row_labels(found, options.label_separator)
        first_line = {name: line for line, row in zip(lines, names, strict=True) for name in row}
        check_labels(table.path, first_line, found, options.label_separator)
        splits = np.array(found.splits or [own or "train"] * len(names))
        for split in map(str, np.unique(splits)):
            rows = np.flatnonzero(splits == split).tolist()
            images[split], labels[split] = pixels[rows], [names[row] for row in rows]
            if found.group:  # A blank cell is a group by itself.
                cells = found.group.cells
                groups[split] = np.array([cells[r].casefold() or f"{own} row {r}" for r in rows])
    path = next(iter(tables.values())).path
    pictures = as_pictures(path, images)
    dataset = Dataset.from_names({s: (pictures[s], labels[s]) for s in labels}).ignoring(ignored)
    counts = Counter(len(row) for split in dataset.splits for row in labels[split])
    if counts[0] and max(counts) < 2:
        raise UserError(f"{path} has {counts[0]:,} row(s) without a label.")
    return dataset.with_groups(groups)


def _read(table: Table, options: TableOptions) -> tuple[list[int], np.ndarray, list[Column]]:
    """Return each row's line, the pixels as rows, and the other columns."""
    _, first = next(table.records())
    packed = [i for i, cell in enumerate(first) if len(cell.split()) >= FEWEST_PIXELS]
    places = packed or _pixel_places(table, len(first), options)
    others = sorted(set(range(len(first))) - set(places))
    lines, rows, cells = [], [], []
    for line, record in table.records():
        try:
            values = record[packed[0]].split() if packed else [record[i] for i in places]
            if table.delimiter != ",":
                values = [value.replace(",", ".") for value in values]
            rows.append(np.array(values, "float32"))
            cells.append([clean_name(record[i]) for i in others])
            if rows[-1].shape != rows[0].shape or any(record[len(first) :]):
                raise IndexError
        except IndexError:
            raise UserError(f"{table.path}, line {line} is not as long as the first row.") from None
        except ValueError as error:
            raise UserError(f"{table.path}, line {line}: a pixel is no number ({error}).") from None
        lines.append(line)
    headings = table.header or [""] * len(first)
    columns = [Column(i + 1, headings[i], [row[n] for row in cells]) for n, i in enumerate(others)]
    return lines, np.stack(rows), columns


def _pixel_places(table: Table, width: int, options: TableOptions) -> list[int]:
    """Return the columns whose headings differ only in their numbers, or else all but the label."""
    kinds = [re.sub(r"\d+", "0", heading) for heading in table.header]
    usual = [kind for kind, _ in Counter(kinds).most_common(1)]
    places = [i for i, kind in enumerate(kinds) if kind in usual]
    places.sort(key=lambda i: list(map(int, re.findall(r"\d+", table.header[i]))))
    places = places or list(range(width))
    sizes = [n * math.isqrt(len(places) // n) ** 2 for n in (1, 3)]
    if len(places) in sizes or len(places) - 1 not in sizes:
        return places
    if options.label_column.isdecimal():
        return [i for i in places if i + 1 != int(options.label_column)]
    # The label is first or last. The other of the two is a corner, which is often always black.
    ends = zip(
        *((cells[places[0]], cells[places[-1]]) for _, cells in table.records()), strict=True
    )
    first, last = (max(Counter(cells).values()) / len(cells) < 0.9 for cells in ends)
    if first == last:
        raise UserError(
            f"{table.path} does not say whether its first or its last column is the label. Pass "
            f"`label_column={places[0] + 1}` or `label_column={places[-1] + 1}`."
        )
    return places[1:] if first else places[:-1]
