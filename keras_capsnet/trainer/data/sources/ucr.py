"""The files of the UCR and UEA archives, which have a line for each signal."""

import io
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from keras_capsnet.errors import UserError, some
from keras_capsnet.preprocessing.formats.text import NUMBER, as_number, delimiter_of, text_of
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.data.sources.names import split_within, with_split
from keras_capsnet.trainer.data.sources.numbers import as_label
from keras_capsnet.trainer.data.sources.place import Place, WrongRow, files_in
from keras_capsnet.trainer.data.sources.rows import Cells, manifest_of_rows
from keras_capsnet.trainer.data.sources.tables.table import plain_label
from keras_capsnet.trainer.data.sources.unused import with_unused

#: Files with these endings hold nothing else.
OWN_ENDINGS = (".ts", ".arff")

# If a data set comes in several formats, the first of these is read.
_ENDINGS = (*OWN_ENDINGS, ".tsv", ".txt")

_TARGETS = re.compile(r"(?im)^@targetLabel\s+true")
#: A signal as (steps, channels), and its label.
Labelled = tuple[np.ndarray, str]


def read(place: Place) -> Manifest | None:
    """Read the archive's files in a folder, or those that are named like the given one."""
    for folder in place.lone_folders() if place.flags.kind in ("", "signal") else ():
        files = _candidates(place, folder)
        for ending in _ENDINGS:
            own = [path for path in files if path.suffix.lower() == ending]
            if not own or not _is_archived(own[0]):
                continue
            splits = {split_within(path.stem) or "train": path for path in own}
            if len(splits) < len(own):
                names = some(path.name for path in own)
                raise UserError(f"{folder} has several data sets: {names}. Give one of the files.")
            return manifest_of(place, splits)
    return None


def manifest_of(place: Place, splits: Mapping[str, Path]) -> Manifest:
    blocks, parts = [], []
    for split, path in splits.items():
        place.cache[path] = signals_in(path)
        labels: list[tuple[str, ...]] = [(plain_label(label),) for _, label in place.cache[path]]
        if ("",) in labels:
            raise WrongRow(f"{path}: signal {labels.index(('',)) + 1} has no label.")
        _require_declared(path, [label for (label,) in labels])
        if _TARGETS.search(text_of(path)):
            labels = [as_label([""], label) for label in labels]
        file = place.name_of(path)
        rows = np.arange(len(labels))
        block = {"file": file, "row": rows, "label": labels, "given": split}
        blocks.append({**block, "kind": "signal", "format": "ucr"})
        parts.append(with_split(file, split))
    return with_unused(manifest_of_rows(place, blocks), place, parts, splits.values())


def _require_declared(path: Path, labels: list[str]) -> None:
    declared = re.search(r"(?im)^@classLabel\s+true +(\S.*)", text_of(path))
    names = [plain_label(name).casefold() for name in declared[1].split()] if declared else []
    for number, label in enumerate(labels if names else [], 1):
        if label.casefold() not in names:
            raise WrongRow(
                f"{path}: signal {number} has the label {label!r}, which @classLabel does not "
                f"declare. It lists {some(names)}."
            )


def read_rows(manifest: Manifest, cells: Cells, rows: np.ndarray) -> list[np.ndarray]:
    """The signals may differ in length, so each is an array of its own."""
    path = manifest.root / cells["file"]
    if path not in manifest.cache:
        manifest.cache[path] = signals_in(path)
    return [manifest.cache[path][row][0][None] for row in rows]


def _candidates(place: Place, folder: Path) -> list[Path]:
    """Return the files that are named as the archives do it, such as ECG200_TRAIN.tsv."""
    files = [
        path
        for path in files_in(folder, _ENDINGS)
        if path.suffix.lower() in OWN_ENDINGS or path.stem.endswith(("_TRAIN", "_TEST"))
    ]
    if place.path.is_file():
        names = {path: re.sub("(?i)train|test", "", path.name) for path in files}
        files = [path for path in files if names[path] == names.get(place.path)]
    # The UEA archive repeats each channel in a file of its own.
    return [path for path in files if not re.search(r"Dimension\d+_", path.name)] or files


def _is_archived(path: Path) -> bool:
    """Return whether a file has the archives' mark or, without a header, a class in each line."""
    with suppress(ValueError):  # A video may end in .ts too.
        text = text_of(path)
        if path.suffix.lower() in OWN_ENDINGS:
            return "@data" in text.lower()
        values, label = _plain_line(text.lstrip().partition("\n")[0].strip())
        is_class = not NUMBER.fullmatch(label) or as_number(label).is_integer()
        return is_class and not (np.diff(values[:, 0]) == 1).all()
    return False


def signals_in(path: Path) -> list[Labelled]:
    """Return a file's signals. Missing values are NaN."""
    read = _arff if path.suffix.lower() == ".arff" else _lines
    found = list(read(path, text_of(path)))
    if not found:
        raise UserError(f"{path} holds no signals.")
    return found


def _lines(path: Path, text: str) -> Iterator[Labelled]:
    if re.search(r"(?im)^@timeStamps\s+true", text):
        raise WrongRow(f"{path} has time stamps. Only signals with even steps are read.")
    read = _ts_line if path.suffix.lower() == ".ts" else _plain_line
    is_unlabelled = re.search(r"(?im)^@classLabel\s+false", text) and not _TARGETS.search(text)
    blank_label = ":" if is_unlabelled else ""
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        try:
            if line.strip(",;") and line[0] not in "#@%":
                yield read(line + blank_label)
        except ValueError as error:
            raise WrongRow(f"{path}, line {number}: {error}") from None


def _ts_line(line: str) -> Labelled:
    """Colons divide the channels, and the label is last."""
    *channels, label = line.split(":")
    columns = [list(map(as_number, each.split(","))) for each in channels]
    if len(set(map(len, columns))) != 1:
        raise ValueError("it needs channels of one length, and then a label after a colon")
    return np.array(columns, "float32").T, label.strip()


def _plain_line(line: str) -> Labelled:
    """The label is first."""
    label, *cells = (cell.strip(' "') for cell in line.split(delimiter_of(line)))
    if len(cells) < 2:
        raise ValueError("it needs a label, and then the signal's values")
    return np.array([[as_number(cell)] for cell in cells], "float32"), label


def _arff(path: Path, text: str) -> Iterator[Labelled]:
    from scipy.io import arff

    try:
        rows, _ = arff.loadarff(io.StringIO(text, newline=None))
        for *values, label in rows.tolist():
            channels = values[0].tolist() if isinstance(values[0], np.ndarray) else [values]
            yield np.array(channels, "float32").T, label.decode()
    except (arff.ArffError, AttributeError, LookupError, ValueError, StopIteration) as error:
        raise WrongRow(f"{path} must hold numbers, and last a class: {error}") from None
