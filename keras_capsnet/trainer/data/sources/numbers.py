"""Labels that are numbers: whether they name classes, or are values to predict."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace

from keras_capsnet.errors import UserError, some
from keras_capsnet.preprocessing.formats.text import NUMBER, as_number, is_missing, thousands_in
from keras_capsnet.recipe.parts import DataRecipe
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.data.sources.names import Unclear

_MOST_CLASS_NUMBERS = 20
# A source writes a number's name and its cell as one label, with this between them.
_MARK = "\0"


def are_values(
    where: str, cells: Collection[str], flags: DataRecipe, is_named: bool | None
) -> bool:
    """Return whether labels are numbers to predict, or ask.

    Whole ones are classes if they count from 0 or 1, unless their column `is_named`, as an age is.
    With `None` for that, all whole ones are classes.
    """
    if flags.task:
        return flags.task == "regression"
    cells = {cell for cell in cells if not is_missing(cell)}
    numbers = {as_number(cell) for cell in cells if NUMBER.fullmatch(cell)}
    slips = sum(not NUMBER.fullmatch(cell) for cell in cells)
    if len(numbers) <= _MOST_CLASS_NUMBERS or slips > 1 + len(cells) / 20:
        return False
    if not all(number.is_integer() for number in numbers):
        return True
    if is_named is not None and (is_named or min(numbers) > 1):
        raise Unclear(
            f"{where} holds {len(numbers):,} different numbers, from {min(numbers):g} to "
            f"{max(numbers):g}. Are they classes, or a number to predict? Pass "
            "`task=classification` or `task=regression`."
        )
    return False


def as_label(names: Iterable[str], cells: Iterable[str]) -> tuple[str, ...]:
    """Return a sample's numbers as its label, until `with_values` takes them out."""
    pairs = zip(names, cells, strict=True)
    return tuple(f"{name}{_MARK}{cell}" for name, cell in pairs if not is_missing(cell))


def with_values(manifest: Manifest, flags: DataRecipe) -> Manifest:
    """If labels are numbers to predict, move them into `value`. The labels then name them."""
    if manifest.shared("mask_form") and flags.task == "regression":
        raise UserError("The data has masks, which hold classes: drop `task`.")
    if manifest.has_values or manifest.shared("mask_form"):
        return manifest
    is_marked = any(_MARK in name for name in manifest.classes)
    if not is_marked and not are_values("", manifest.classes, flags, None):
        return manifest
    rows = [[label.rpartition(_MARK)[::2] for label in own] for own in manifest["label"]]
    for name in {name for row in rows for name, _ in row}:
        if cell := thousands_in(dict(row).get(name, "") for row in rows):
            raise Unclear(f"The comma in {cell} may mark thousands. Save plain numbers.")
    names = Manifest.of(
        manifest.root, {"label": [(name,) for row in rows for name, _ in row]}
    ).classes
    values = [tuple(_number(dict(row).get(name, "")) for name in names) for row in rows]
    wrong = [
        f"{sample}: {', '.join(cell for _, cell in row) or 'nothing'}"
        for sample, row, own in zip(manifest["name"], rows, values, strict=True)
        if len(row) != len(names) or not all(map(math.isfinite, own))
    ]
    if wrong:
        raise Unclear(
            f"Each sample needs {len(names)} number(s) to predict. These have others: "
            f"{some(wrong, 5, '; ')}."
        )
    names = [name or "value" for name in names]
    table = manifest.table.assign(label=[tuple(names)] * len(manifest.table))
    return replace(manifest, table=table, classes=names, multi_label=False).assign(value=values)


def _number(cell: str) -> float:
    return as_number(cell) if NUMBER.fullmatch(cell) else math.nan
