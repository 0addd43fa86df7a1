"""Reading the files of the UCR and UEA archives, which have a line for each signal."""

import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from keras_capsnet.errors import UserError
from keras_capsnet.preprocessing.formats.text import as_number, text_of
from keras_capsnet.trainer.data.dataset import Dataset
from keras_capsnet.trainer.data.layout import Archive
from keras_capsnet.trainer.data.pictures import PictureArray
from keras_capsnet.trainer.data.readers.tables import plain_label
from keras_capsnet.trainer.data.walking import located

#: If a data set comes in several formats, the first of these is read.
ENDINGS = (".ts", ".arff", ".tsv", ".txt")

#: A signal as (steps, channels), and its label.
Labelled = tuple[np.ndarray, str]


def read_archives(parts: Sequence[Archive], place: Path) -> Dataset:
    """Return the data set of an archive's splits."""
    rows = [
        (x, plain_label(label), part.split)
        for part in sorted(parts, key=lambda part: part.split)
        for x, label in signals_in(located(place, part.path))
    ]
    signals, labels, splits = zip(*rows, strict=True)
    if "" in labels:
        raise UserError(f"{place}: signal {labels.index('') + 1} has no label.")
    stored = PictureArray([x[None] for x in signals])
    return Dataset.from_names(stored, [[x] for x in labels], splits, [""] * len(rows))


def signals_in(path: Path) -> list[Labelled]:
    """Return a file's signals. Missing values are NaN."""
    text, ending = text_of(path), path.suffix.lower()
    if not (found := list(_arff(path, text) if ending == ".arff" else _lines(path, text))):
        raise UserError(f"{path} holds no signals.")
    return found


def _lines(path: Path, text: str) -> Iterator[Labelled]:
    is_ts = path.suffix.lower() == ".ts"
    if is_ts and re.search(r"(?im)^@(timeStamps|targetLabel)\s+true", text):
        raise UserError(
            f"{path} has time stamps or real targets. Only classes of even signals are read."
        )
    has_labels = not re.search(r"(?im)^@classLabel\s+false", text)
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if not line.strip(",;") or line[0] in "#@%":
            continue
        try:
            yield _ts_line(line, has_labels) if is_ts else _plain_line(line)
        except ValueError as error:
            raise UserError(f"{path}, line {number}: {error}") from None


def _ts_line(line: str, has_label: bool) -> Labelled:
    """Colons divide the channels, and the label is last."""
    *channels, label = line.split(":") + [""] * (not has_label)
    columns = [list(map(as_number, each.split(","))) for each in channels]
    if len(set(map(len, columns))) != 1:
        raise ValueError("it needs channels of one length, and then a label after a colon")
    return np.array(columns, "float32").T, label.strip()


def _plain_line(line: str) -> Labelled:
    """The label is first."""
    label, *cells = (
        x.strip(' "') for x in line.split(next((m for m in "\t;," if m in line), None))
    )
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
        raise UserError(f"{path} must hold numbers, and last a class: {error}") from None
