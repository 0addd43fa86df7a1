"""Reading text tables, and the numbers in their cells."""

import json
import math
import re
from pathlib import Path

import charset_normalizer
import pandas as pd

from keras_capsnet.errors import UserError

MAX_TABLE_BYTES = 500_000_000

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


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _NO_VALUE or bool(SPREADSHEET_ERROR.match(cell))


def text_of(path: Path) -> str:
    """Return a table's text. JSON objects, one on each line, come as CSV."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_TABLE_BYTES:,} bytes for a CSV file.")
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


UNIT = (
    "patient|subject|participant|person|individual|speaker|writer|driver|donor|animal|specimen"
    "|slide|lesion|study|case|video|clip|recording|session"
)

_ID = "u?id|no|nr|nbr|num|number|code|name"

#: A column or an array of groups, in lower case and without spaces or punctuation.
GROUP = re.compile(
    rf"(group|subj|{UNIT})s?({_ID})?s?|\w*({UNIT})u?ids?|(pat|user|seq|sequence|series)({_ID})"
    "|pid|mrn|studyinstanceuid"
)
