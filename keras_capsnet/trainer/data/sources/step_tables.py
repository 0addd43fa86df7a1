"""Tables with a row for each step of a recording, and a column of labels.

A sample is at first a stretch of one label, which `window` then cuts.
"""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from keras_capsnet.errors import UserError, some
from keras_capsnet.preprocessing.formats.arrays import TEXT
from keras_capsnet.preprocessing.formats.columns import (
    LABEL,
    TIME,
    Columns,
    cell_of,
    clock_among,
    is_stepwise,
    key_of,
    role_of,
)
from keras_capsnet.preprocessing.formats.images import decoding, has_ending
from keras_capsnet.preprocessing.formats.recordings import columns_in
from keras_capsnet.preprocessing.formats.text import text_of
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.data.manifest_file import is_manifest
from keras_capsnet.trainer.data.sources.class_folders import has_classes, names_a_column
from keras_capsnet.trainer.data.sources.masks import is_mask_file
from keras_capsnet.trainer.data.sources.names import split_within
from keras_capsnet.trainer.data.sources.place import Place, walk
from keras_capsnet.trainer.data.sources.subjects import is_named_as_group, subject_column
from keras_capsnet.trainer.data.sources.unused import with_unused

_CHANNEL = re.compile(r"(?i)(ch|chan|channel|sensor|electrode|eeg|emg|lead)[ _]?0")
# Two words, a long run of letters, or a file's ending.
_SAMPLE = re.compile(r"[^\W\d_] [^\W\d_]{4}|[^\W\d_]{20}|\.[a-zA-Z]\w{1,3}$")

# So many rows tell what a table is. A recording has at least a tenth of them.
_TOP = 500

# With fewer numbered headings, a row is no signal.
_FEWEST_STEPS = 12

# With more, it is one.
_MOST_SENSORS = 300

# A recording may have so many plots or arrays beside it. More of them are the samples.
_MOST_PLOTS = 10

# A class with fewer stretches has them divided, so that all splits can get some.
_FEWEST_STRETCHES = 10


def read_instead(place: Place, manifest: Manifest) -> Manifest | None:
    """Overrule another source, unless the tables only describe the samples that it has found."""
    kind = manifest.shared("kind")
    has_rows = kind == "signal" and "values" in manifest.table
    if has_rows or (place.flags.window and kind in ("picture", "text")):
        return read(place)
    paths = _paths(place) if place.path.is_dir() else []
    tables = list(map(place.name_of, paths))
    files = set(manifest["file"])
    first_lists_the_others = not files.isdisjoint(tables) and tables[0] not in files
    has_more = len(manifest) > _MOST_PLOTS * len(tables)
    return None if first_lists_the_others or has_more else _read_if_clear(place, paths)


def read_if_clear(place: Place) -> Manifest | None:
    """A label that changes within a file beats any folder or name that it does not repeat."""
    return _read_if_clear(place, _paths(place)) if place.path.is_dir() else None


def _read_if_clear(place: Place, paths: list[Path]) -> Manifest | None:
    if not paths or place.flags.label_column or place.flags.file_column:
        return None
    with decoding(paths[0]):
        columns = columns_in(text_of(paths[0]))
    said = place.name_of(paths[0]).casefold()
    for name, x in columns.items():
        values = {cell_of(cell).casefold() for cell in pd.unique(x)}
        is_label = LABEL.fullmatch(key_of(name)) and is_stepwise(x) and len(values) > 1
        if is_label and values.isdisjoint(Path(said).parts):
            return _read(place, paths)
    return None


def read(place: Place) -> Manifest | None:
    """Read the table that the user has named, or all the tables in a folder."""
    paths = _paths(place)
    if not paths or (has_classes(replace(place, endings=TEXT)) and not names_a_column(place)):
        return None
    return _read(place, paths)


def _paths(place: Place) -> list[Path]:
    """Return the tables, if their rows are steps."""
    flags = place.flags
    files = list(walk(place.path)) if place.path.is_dir() else [place.path]
    paths = [path for path in files if has_ending(path, TEXT) and not is_manifest(path)]
    is_open = flags.kind in ("", "signal") and paths
    if not is_open or sum(map(is_mask_file, files)) > _MOST_PLOTS * len(paths):
        return []
    if _has_steps(paths[0], flags):
        return paths
    # One table may describe the recordings, under other headings than theirs.
    is_apart = len(paths) > 2 and _heading(paths[0]) != _heading(paths[1]) == _heading(paths[2])
    return paths[1:] if is_apart and _has_steps(paths[1], flags) else []


def _heading(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.readline()


def _read(place: Place, paths: list[Path]) -> Manifest | None:
    flags = place.flags
    tables = {}
    for path in paths:
        with decoding(path):
            tables[place.name_of(path)] = columns_in(text_of(path))
    first = next(iter(tables.values()))
    # Sensors change all the time. These columns describe stretches.
    marks = [
        name
        for name in first
        if all(name in each and is_stepwise(each[name]) for each in tables.values())
        and len({cell for each in tables.values() for cell in pd.unique(each[name])}) > 1
        and not TIME.search(name)
    ]
    label = _label_column(place, first, marks)
    if not label:
        return None
    if not flags.window:
        raise UserError(
            f"{paths[0]} has a label in {label!r} for each row, and its rows seem to be steps in "
            "time. Give the steps in one sample, such as `window=128`. If folders or names give "
            "the classes, pass `label_column=none`. If each row is a whole signal under numbered "
            "headings, pass `kind=signal`."
        )
    return _manifest(place, tables, marks, label)


def _has_steps(path: Path, flags: DataRecipe) -> bool:
    """Return whether a table's rows are steps, and not samples, nor signals under t1, t2, …"""
    try:
        columns = columns_in("\n".join(text_of(path).splitlines()[:_TOP]))
    except ValueError:
        return False
    sensors = {name: x for name, x in columns.items() if role_of(name, x) == "sensor"}
    x = np.array(list(sensors.values())).T
    if len(x) < _TOP // 10 or (not flags.window and any(map(_holds_samples, columns.values()))):
        return False
    series = pd.Series([re.sub(r"-?\d[\d.,]*", "0", name) for name in sensors]).value_counts()
    steps = series[(series >= max(series.max(), 4)) & ~series.index.str.fullmatch(_CHANNEL)].sum()
    if steps < _FEWEST_STEPS or flags.window > len(sensors):
        return True
    if (flags.kind and not flags.window) or len(sensors) > _MOST_SENSORS:
        return False
    has_smooth_rows = _is_smooth((x - np.nanmean(x, axis=0)).T)
    return not has_smooth_rows and bool(flags.window or _is_smooth(x))


def _is_smooth(x: np.ndarray) -> bool:
    """Return whether each row is much more like the next than like a distant one."""
    near, far = (np.nanmedian(np.abs(x[lag:] - x[:-lag])) for lag in (1, min(20, len(x) // 2)))
    return bool(near < 0.6 * far)


def _holds_samples(x: np.ndarray) -> bool:
    """Return whether most rows have a sentence, a sequence or a file of their own."""
    cells = set(map(cell_of, x)) if x.dtype.kind != "f" else ()
    return sum(bool(_SAMPLE.search(cell)) for cell in cells) > len(x) / 2


def _label_column(place: Place, columns: Columns, marks: Sequence[str]) -> str | None:
    if given := _called(place.flags.label_column, columns):
        return given
    found = [name for name in marks if not is_named_as_group(name) and key_of(name) != "split"]
    found = [name for name in found if LABEL.search(name)] or found
    exact = [name for name in found if key_of(name) in ("label", "class")]
    if len(exact or found) > 1 or (found and place.flags.label_column):
        raise UserError(
            f"The rows of {place.path} seem to be steps in time. Which of {some(found)} has their "
            f"labels? Name it, as with `label_column={key_of(found[0])}`, and give a `window`."
        )
    return next(iter(exact or found), None)


def _called(given: str, columns: Columns) -> str | None:
    """Return the column with that heading, or that number."""
    found = [name for name in columns if key_of(name) == key_of(given)]
    found += [name for number, name in enumerate(columns, 1) if str(number) == given]
    return next(iter(found), None)


def _manifest(place: Place, tables: dict[str, Columns], marks: list[str], label: str) -> Manifest:
    flags = place.flags
    first = next(iter(tables.values()))
    group = _called(flags.group_column, first)
    split = _called(flags.split_column or "split", first)
    marks = list(dict.fromkeys(filter(None, [*marks, label, group, split])))
    if not group and flags.group_column != "none":
        rows = _stretches(tables, marks)
        others = [name for name in marks if name not in (label, split)]
        group = subject_column(rows[others], rows[label].tolist(), sharing=1)
    rows = _stretches(tables, list(filter(None, [label, group, split])))
    has_groups = group and rows[group].nunique() > 1
    if not has_groups and len(tables) < 3:
        rows = _divided(rows, rows[label], flags.window)
    files, starts, ends = zip(*rows.index, strict=True)

    groups = [""] * len(files)  # Their paths may name subjects. If not, each recording is a group.
    if has_groups:
        groups = rows[group].str.casefold().tolist()
    elif len(tables) < 3:
        # A group is named by its values, since new recordings often have the names of old ones.
        digests = {x: hashlib.sha256((place.root / x).read_bytes()).hexdigest() for x in tables}
        groups = [f"recording {digests[file][:12]}, from step {at}" for file, at, _ in rows.index]
    sensors = [
        name
        for name in first
        if name not in marks
        and any(role_of(name, each[name]) == "sensor" for each in tables.values() if name in each)
    ]
    columns = {
        "file": list(files),
        "name": list(files),
        "label": [(name,) for name in rows[label]],
        "group": groups,
        "given": [split_within(name) or "train" for name in (rows[split] if split else files)],
        "left_out": ["" if name else "unlabelled" for name in rows[label]],
        "kind": "signal",
        "columns": ";".join(sensors),
        "span": [f"{start} to {end}" for start, end in zip(starts, ends, strict=True)],
    }
    if place.path.is_file() and not split:
        columns["given"] = "train"
    note = "Each window has one label. They are split in time, with gaps: the test says little "
    note += "about another recording."
    manifest = Manifest.of(place.root, columns)
    manifest = replace(manifest, notes=(note,) if "from step" in groups[0] else ())
    roles = {"label": label, "group": has_groups and group, "split": split}
    roles = {role: name for role, name in roles.items() if name}
    layout = some(f"{role}s in column {name!r}" for role, name in roles.items())
    found = with_unused(manifest, place, [f"a row for each step, with {layout}"], roles=roles)
    return replace(found, table=manifest.table, unused=found.unused if place.path.is_dir() else ())


def _stretches(tables: dict[str, Columns], marks: list[str]) -> pd.DataFrame:
    """Return the cells of each stretch in which no mark changes, by its file, start and end."""
    found = {}
    for file, columns in tables.items():
        if lacking := [name for name in marks if name not in columns]:
            raise UserError(f"{file} lacks the column {some(lacking)}.")
        cells = pd.DataFrame({name: columns[name] for name in marks}).fillna("")
        firsts = np.flatnonzero((cells != cells.shift()).any(axis=1))
        places = clock_among(columns, len(cells)).places
        edges = [*places[firsts].tolist(), int(places[-1]) + 1]
        for row, start, end in zip(cells.to_numpy()[firsts], edges, edges[1:], strict=False):
            found[file, start, end] = list(map(cell_of, row))
    return pd.DataFrame(found.values(), pd.MultiIndex.from_tuples(found), marks)


def _divided(rows: pd.DataFrame, labels: pd.Series, window: int) -> pd.DataFrame:
    """Divide the stretches of a class that has few, into parts of three windows or more."""
    found: dict[tuple[str, int, int], list[str]] = {}
    for ((file, start, end), *cells), count in zip(
        rows.itertuples(), labels.map(labels.value_counts()), strict=True
    ):
        windows = (end - start) // window
        parts = np.clip(windows // 3, 1, max(_FEWEST_STRETCHES // count, 1))
        edges = [*(start + np.arange(parts) * windows // parts * window).tolist(), end]
        found |= {(file, a, b): cells for a, b in zip(edges, edges[1:], strict=False)}
    return pd.DataFrame(found.values(), pd.MultiIndex.from_tuples(found), rows.columns)
