"""A manifest as a CSV file, which a user may edit in a spreadsheet.

Its paths are relative to the file. The column `folder` has the part of them that leads to the data
set, so that another folder can take its place.
"""

import csv
import io
import json
import math
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from keras_capsnet.errors import UserError, some
from keras_capsnet.preprocessing import PREPROCESSORS
from keras_capsnet.preprocessing.formats.text import SHEETS, as_number, text_of
from keras_capsnet.recipe.kinds import POSITIVE
from keras_capsnet.trainer.data.manifest import COLUMNS, PATH_COLUMNS, SPLITS, Manifest
from keras_capsnet.utils.atomic import replacing
from keras_capsnet.utils.text import as_text, clean_name

_ALWAYS_WRITTEN = ("file", "group", "split", "fold", "left_out")
_MAIN = (*_ALWAYS_WRITTEN, "label", "value", "mask")

# These reasons follow from a split, and go when that is cleared.
_OF_A_SPLIT = ("copies_of_held_out", "too_near", "trained_on")

# These hold one value for all samples.
_SHARED = ("kind", "window", "hop", "window_rate", "columns", "mask_form", "ignore_value")


def is_manifest(path: Path) -> bool:
    """Return whether a file is a table with the column `left_out`."""
    if path.suffix.lower() in SHEETS and path.is_file():
        with suppress(UserError):  # Reading it as a table will say what is wrong.
            return "left_out" in re.split(r"\W+", text_of(path).partition("\n")[0].lower())
    if path.suffix.lower() not in (".csv", ".tsv", ".txt") or not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(4096).replace(b"\0", b"")  # UTF-16 has a zero beside each letter.
    return b"left_out" in re.split(rb"\W+", b"".join(start.lower().lstrip().splitlines()[:1]))


def write_manifest(path: Path, manifest: Manifest) -> None:
    """Write a row for each sample. A column that says nothing is left out."""
    table = manifest.table
    target = "mask" if manifest.shared("mask_form") else "label"
    folder = Path(os.path.relpath(manifest.origin, path.parent.resolve())).as_posix()
    columns = {}
    for name in table:
        values = table[name].tolist()
        default = COLUMNS.get(name)
        is_file = name == "name" and manifest.shared("row") < 0 and not manifest.shared("window")
        defaults = table["file"].tolist() if is_file else [default] * len(values)
        is_needed = name == target or name in _ALWAYS_WRITTEN or name not in COLUMNS
        if not is_needed and (values == defaults or name == "label"):
            continue
        if PATH_COLUMNS.match(name):
            values = [_below(folder, value) for value in values]
        cell_of = {value: _as_cell(name, value) for value in set(values)}
        columns[name] = [cell_of[value] for value in values]
    if folder != ".":
        columns["folder"] = [_as_cell("folder", folder)] * len(table)
    # A name that is not UTF-8 is written with escapes such as \udce9.
    with (
        replacing(path) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])


def read_manifest(path: Path) -> Manifest:
    """Return the manifest in a file. Its rows are numbered by their lines.

    Its `root` may still be an archive.
    """
    lines, cells = _cells(path)
    columns: dict[str, Any] = {name: _values(path, lines, name, own) for name, own in cells.items()}
    folders = columns.pop("folder", [])
    folder = next(filter(None, folders), ".")
    root = Path(os.path.normpath(path.parent.resolve() / folder))
    for name in filter(PATH_COLUMNS.match, columns):
        columns[name] = [_within(folder, root, path, value) for value in columns[name]]
    columns["name"] = _names(columns)
    if not any(columns.get("split", ())):
        columns["left_out"] = [x if x not in _OF_A_SPLIT else "" for x in columns["left_out"]]
    for name in filter(columns.__contains__, _SHARED):
        stated = set(columns[name]) - {COLUMNS[name]}
        if len(stated) > 1:
            raise UserError(
                f"{path}: the column {name} must have one value. It has {some(stated)}."
            )
        columns[name] = min(stated, default=COLUMNS[name])
    if any(columns.get("mask", ())):
        columns |= {"label": ("any",), "mask_form": columns.get("mask_form") or "values"}
    if any(columns.get("value", ())):
        _require_numbers(path, lines, columns)
    manifest = Manifest.of(root, columns)
    if not len(manifest):
        raise UserError(f"{path} has no row whose left_out is empty.")
    return replace(
        manifest, table=manifest.table.set_axis(lines), layout=f"the manifest {path.name}"
    )


def _require_numbers(path: Path, lines: list[int], columns: dict[str, Any]) -> None:
    """All rows have the same numbers. A lone one needs no name."""
    columns["label"] = [label or ("value",) for label in columns.get("label", [()] * len(lines))]
    used = [row for row, reason in enumerate(columns["left_out"]) if not reason]
    for row in used:
        label, value = columns["label"][row], columns["value"][row]
        is_named = sorted(label) == sorted(columns["label"][used[0]])
        if not (is_named and len(label) == len(value) and all(map(math.isfinite, value))):
            raise UserError(
                f"{path}, line {lines[row]}: the column value holds the numbers to predict, and "
                "label their names, which are the same in every row."
            )


def _names(columns: Mapping[str, list[Any]]) -> list[str]:
    """A sample without a name is called after its file, and its place there."""
    names = []
    for number, file in enumerate(columns["file"]):
        place = {
            name: columns[name][number] for name in ("array", "row", "start") if name in columns
        }
        marks = "".join(f"[{x}]" for name, x in place.items() if x != COLUMNS.get(name, ""))
        stated = columns["name"][number] if "name" in columns else ""
        names.append(stated or file + marks)
    return names


def _cells(path: Path) -> tuple[list[int], dict[str, list[str]]]:
    """Return the number of each row's line, and the cells of each column."""
    text = text_of(path).lstrip()
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True)
    try:
        headings = [heading.strip() for heading in next(reader, [])]
        numbered = [(reader.line_num, row) for row in reader if any(map(str.strip, row))]
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}. Is a quote left open?") from None
    rows = dict(numbered)
    names = [heading.lower() if heading.lower() in _MAIN else heading for heading in headings]
    if not (
        {"file", "left_out"} <= set(names) and {"label", "value", "mask"} & set(names) and rows
    ):
        raise UserError(
            f"{path} is a manifest, so it needs rows with a file, and a label or a mask."
        )
    for line, row in rows.items():
        if any(row[len(names) :]):
            raise UserError(f"{path}, line {line} has more cells than there are columns.")
        row += [""] * (len(names) - len(row))
    columns = zip(names, zip(*rows.values(), strict=False), strict=False)
    return list(rows), {name: list(cells) for name, cells in columns if name}


def _values(path: Path, lines: list[int], name: str, cells: list[str]) -> list[Any]:
    parse = _PARSERS.get("split" if re.fullmatch(r"split_\d+", name) else name, str)
    values = {}
    for cell in dict.fromkeys(cells):
        try:
            values[cell] = parse(_unescaped(cell)) if cell.strip() else COLUMNS.get(name, "")
        except (ValueError, TypeError):
            line = lines[cells.index(cell)]
            raise UserError(f"{path}, line {line}: the {name} cannot be {cell!r}.") from None
    return [values[cell] for cell in cells]


def _as_cell(name: str, value: Any) -> str:
    if value == COLUMNS.get(name) and name != "given":
        return ""
    if name == "label":
        value = ";".join(re.sub(r"([;\\])", r"\\\1", each) for each in value)
    if name == "value":
        return ";".join(map(repr, value))
    text = str(list(value) if name == "start" else value)
    return f"'{text}" if _is_formula(text) else text


def _unescaped(cell: str) -> str:
    cell = cell.removeprefix("'") if _is_formula(cell) else cell
    return re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda escape: chr(int(escape[1], 16)), cell)


def _is_formula(text: str) -> bool:
    """Return whether a spreadsheet would run a text, once it is without apostrophes in front."""
    bare = text.lstrip("'")
    return as_text(bare) != bare


def _label(cell: str) -> tuple[str, ...]:
    parts = re.findall(r"(?:\\.|[^;])+", cell, re.DOTALL)
    return tuple(re.sub(r"\\([;\\])", r"\1", part) for part in parts)


def _whole_number(cell: str) -> int:
    return int(re.fullmatch(r"\s*(\d{1,12})([.,]0*)?\s*", cell)[1])  # type: ignore[index]


def _one_of(known: Mapping[str, Any] | tuple[str, ...]) -> Callable[[str], str]:
    return lambda cell: list(known)[list(known).index(cell.strip().lower())]


_PARSERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("fold", "cluster", "row", "window", "hop"), _whole_number),
    **dict.fromkeys(("split", "given"), _one_of(SPLITS)),
    "kind": _one_of(PREPROCESSORS),
    "mask_form": _one_of(("values", "colours", "objects", "blurred")),
    "label": _label,
    "value": lambda cell: tuple(map(as_number, cell.split(";"))),
    "window_rate": lambda cell: str(POSITIVE(cell.replace(",", "."))),
    "left_out": clean_name,
    "start": lambda cell: tuple(map(int, json.loads(cell))),
}


def _below(folder: str, file: str) -> str:
    return file if folder == "." or not file or Path(file).is_absolute() else f"{folder}/{file}"


def _within(folder: str, root: Path, manifest: Path, file: str) -> str:
    """Return a cell's path, relative to the data set's `root`."""
    if folder == "." or not file or file.startswith(f"{folder}/"):
        return file.removeprefix(f"{folder}/")
    return Path(os.path.relpath(manifest.parent.resolve() / file, root)).as_posix()
