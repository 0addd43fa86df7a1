"""Reading text tables, and the numbers in their cells."""

import json
import math
import re
from collections.abc import Iterable
from pathlib import Path

import charset_normalizer
import numpy as np
import pandas as pd

from keras_capsnet.errors import UserError, some

MAX_TABLE_BYTES = 500_000_000

#: The endings of tables that are no text.
SHEETS = (".xlsx", ".parquet")

_NESTED = (np.ndarray, dict, bytes)

NUMBER = re.compile(r"\s*[-+−]?(\d+([.,]\d*)?|\.\d+)(e[-+−]?\d+)?\s*", re.IGNORECASE)

# What spreadsheets, data frames and the archives write for a value that they lack.
_NO_VALUE = {"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"}

#: Such as #DIV/0! and #NAME?, in any language.
SPREADSHEET_ERROR = re.compile(r"#[A-ZÀ-Ü¡¿/0]+[!?]")


#: What may divide a table's cells. A space stands for lines of "path label".
DELIMITERS = ",;\t| "


def delimiter_of(line: str) -> str | None:
    """Return what divides numbers, which may have decimal commas, or `None` for spaces."""
    return next((mark for mark in "\t;," if mark in line), None)


def as_number(cell: str) -> float:
    """Return a cell's number, which may have a decimal comma. A missing one is NaN."""
    return math.nan if is_missing(cell) else float(cell.replace(",", ".").replace("−", "-"))


def thousands_in(cells: Iterable[str]) -> str:
    """Return a cell such as 1,250, if no comma among them is clearly a decimal one."""
    marked = [cell.strip() for cell in cells if "," in cell]
    may_be = all(re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?", cell) for cell in marked)
    return marked[0] if marked and may_be else ""


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _NO_VALUE or bool(SPREADSHEET_ERROR.match(cell))


def text_of(path: Path) -> str:
    """Return a table's text. Other formats come as CSV."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_TABLE_BYTES:,} bytes for a CSV file.")
    if path.suffix.lower() in SHEETS:
        return _as_csv(path)
    text = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16"], threshold=99).best()
    if text is None:
        raise UserError(f'{path} is not Unicode text. Save it as "CSV UTF-8".')
    if path.suffix.lower() != ".jsonl":
        return str(text)
    try:
        rows = [dict(json.loads(line)) for line in str(text).split("\n") if line.strip()]
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} must hold a JSON object on each line: {error}") from None
    return str(pd.DataFrame(rows, dtype=object).to_csv(index=False))


def _as_csv(path: Path) -> str:
    is_workbook = path.suffix.lower() == ".xlsx"
    try:
        if is_workbook:
            sheets = pd.read_excel(path, None, header=None, dtype=object, na_filter=False)
        else:
            table = pd.read_parquet(path, dtype_backend="numpy_nullable")
    except Exception as error:  # Each reader has errors of its own.
        raise UserError(f"Cannot read {path}, which may be damaged: {error}") from None
    if is_workbook:
        tables = [name for name, sheet in sheets.items() if min(sheet.shape) > 1] or [*sheets][:1]
        if len(tables) > 1:
            raise UserError(f"{path} has several sheets: {some(tables)}. Save each as a file.")
        return str(sheets[tables[0]].to_csv(index=False, header=False))
    if nested := [name for name in table if any(isinstance(x, _NESTED) for x in table[name][:9])]:
        raise UserError(
            f"{path} has lists or files in {some(nested)}. Give each value a column, and save "
            "images as files."
        )
    return str(table.to_csv(index=bool(table.index.name)))


_PEOPLE = "patient|subject|participant|person|individual|speaker|writer|driver|donor|animal"

#: The usual words for whom samples are of, and for anything that several may come from.
PERSON = f"{_PEOPLE}|specimen|subj?|pat|user"
UNIT = f"{_PEOPLE}|specimen|slide|lesion|study|case|video|clip|recording|session"

_ID = "u?id|no|nr|nbr|num|number|code|name"

#: A column or an array of groups, in lower case and without spaces or punctuation.
GROUP = re.compile(
    rf"(group|subj|{UNIT})s?({_ID})?s?|\w*({UNIT})u?ids?|(pat|user|seq|sequence|series)({_ID})"
    "|pid|mrn|studyinstanceuid"
)
