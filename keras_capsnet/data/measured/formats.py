"""Reading one file of measurements, as float32 with the channels last."""

import csv
import math
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_capsnet.data.picture_files import MAX_FILE_BYTES, Unreadable, ending_of
from keras_capsnet.data.readers.arrays import loader, names_in
from keras_capsnet.data.readers.tables import as_number, text_of
from keras_capsnet.errors import UserError, some

#: The most channels, and the most values in one file: a volume of 512³, or 50 minutes of sound.
MAX_CHANNELS, MAX_VALUES = 1024, 2**27

#: The axes of each kind, without its channels.
AXES = {"signal": 1, "bands": 2, "volume": 3}

TIFF = (".tif", ".tiff")

#: The endings of the files that may hold each kind.
ENDINGS = {
    "signal": (".csv", ".tsv", ".txt", ".ts", ".arff", ".npy", ".npz", ".mat", ".wav"),
    "bands": (*TIFF, ".npy", ".npz", ".mat"),
    "volume": (".nii", *TIFF, ".npy", ".npz", ".mat"),
}

# Columns of a recording that are no channels. A label among the channels would be a leak.
_NO_CHANNEL = re.compile(
    r"(?i)t|(elapsed.?)?time.*|date.*|sec(onds)?|index|idx|sample|step|unnamed.*|"
    r"|label|class|target|activity"
)

# Shorter arrays in a file, such as a speed or a sampling rate, are notes beside the recording.
_SHORTEST = 4


class Values(NamedTuple):
    array: np.ndarray
    #: What must be the same in all files: the sampling rate, or the names of the channels.
    encoding: str = ""


def read_values(path: Path) -> Values:
    """Return a file's numbers, with its axes as they are stored."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"over the limit of {MAX_FILE_BYTES:,} bytes")
        array, encoding = READERS[ending_of(path)](path)
        if array.dtype.kind not in "biuf" or not array.size:
            raise ValueError(f"it holds no real numbers, but {array.dtype} of shape {array.shape}")
        require_within(array.shape)
        return Values(np.asarray(array, "float32"), encoding)
    except UserError as error:
        raise Unreadable(str(error)) from None
    except Exception as error:  # Each format's library has errors of its own.
        raise Unreadable(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def require_within(shape: Sequence[int]) -> None:
    """Raise for an array that is too large. A file's header tells that before it is read."""
    if math.prod(shape) > MAX_VALUES:
        raise ValueError(f"{'×'.join(map(str, shape))} is over the limit of {MAX_VALUES:,} values")


def channels_last(array: np.ndarray, kind: str) -> np.ndarray:
    """Give one sample an axis of channels. Of a signal's two axes, the longer one is time."""
    array = array.squeeze() if kind == "signal" and array.size > 1 else array
    if array.ndim == AXES[kind]:
        return array[..., None]
    if array.ndim != AXES[kind] + 1:
        raise ValueError(
            f"the shape {array.shape} is not that of a {kind.replace('bands', 'picture')}"
        )
    return array.T if kind == "signal" and array.shape[0] < array.shape[1] else array


def _table(path: Path) -> Values:
    """A column for each channel, perhaps under headings. Lines of text above them are a title."""
    lines = [(n, line) for n, line in enumerate(text_of(path).splitlines(), 1) if line.strip()]
    last = lines[-1][1] if lines else ""
    mark = next((mark for mark in "\t;," if mark in last), "")
    cut: Callable[[str], list[str]] = (
        (lambda x: next(csv.reader([x], delimiter=mark))) if mark else str.split
    )
    rows = [(n, cells) for n, line in lines if any(map(str.strip, cells := cut(line)))]
    first = next((i for i, (_, cells) in enumerate(rows) if any(map(_is_number, cells))), None)
    if first is None:
        raise ValueError("it holds no numbers")
    width = max(len(cells) for _, cells in rows[first:])
    if [cell.strip() for cell in rows[first][1]] in _frame_headings(width) and rows[first + 1 :]:
        first += 1
    header = [cell.strip() for cell in rows[first - 1][1]] if first else []
    header = header if len(header) == width else []
    kept = [i for i in range(width) if not (header and _NO_CHANNEL.fullmatch(header[i]))]

    def numbers(line: int, cells: list[str]) -> list[float]:
        try:
            return [as_number(cells[i] if i < len(cells) else "") for i in kept]
        except ValueError as error:
            raise ValueError(f"line {line} holds something that is no number ({error})") from None

    array = np.array([numbers(*row) for row in rows[first:]])
    array = array[:, ~np.isnan(array).all(axis=0)] if not header else array
    if not header and len(array) > array.shape[1] > 1 and _is_clock(array[:, 0]):
        array = array[:, 1:]
    return Values(
        array, ", ".join(header[i].casefold() for i in kept) if header and kept[1:] else ""
    )


def _frame_headings(width: int) -> list[list[str]]:
    """Return what pandas writes above columns that have no names, with and without its index."""
    numbers = list(map(str, range(width)))
    return [numbers, ["", *numbers[:-1]]]


def _is_number(cell: str) -> bool:
    try:
        return math.isfinite(as_number(cell))
    except ValueError:
        return False


def _is_clock(column: np.ndarray) -> bool:
    steps = np.diff(column)
    return bool(steps.min() > 0 and steps.max() < 1.5 * steps.min())


def _arrays(path: Path) -> Values:
    """Several arrays of one length, as in a MATLAB file of sensors, are the channels."""
    if path.suffix.lower() == ".npy":
        return Values(np.load(path, mmap_mode="r", allow_pickle=False))
    load = loader(path)
    found = {name: load([".", name]) for name in sorted(names_in(path))}
    found = {n: x for n, x in found.items() if x.size >= _SHORTEST and x.dtype.kind in "biuf"}
    found = {n: x for n, x in found.items() if not _NO_CHANNEL.fullmatch(n)} or found
    if len(found) == 1:
        return Values(found.popitem()[1])
    if len({x.shape for x in found.values()}) != 1 or any(
        x.size not in x.shape for x in found.values()
    ):
        held = some(f"{name} {x.shape}" for name, x in found.items()) or "nothing"
        raise ValueError(f"it must hold one array, or vectors of one length. It holds {held}")
    return Values(np.column_stack([x.ravel() for x in found.values()]))


def _sound(path: Path) -> Values:
    """Whole numbers of any width come as −1 to 1, as a file of floats has them."""
    from scipy.io import wavfile

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Chunk")  # Notes that editors add.
        warnings.filterwarnings("error", "Reached EOF")
        rate, x = wavfile.read(path)
    if x.dtype.kind != "f":
        full = 2.0 ** (8 * x.itemsize - 1)
        x = x / np.float32(full) - (x.dtype.kind == "u")
    return Values(x, f"{rate} Hz")


def _nifti(path: Path) -> Values:
    """The axes are turned to run to the right, the front and the top, however they are stored."""
    import nibabel

    image = nibabel.load(path)
    require_within(image.shape)
    return Values(nibabel.as_closest_canonical(image).get_fdata(dtype="float32"))


def _tiff(path: Path) -> Values:
    import tifffile

    with tifffile.TiffFile(path) as file:
        require_within((series := file.series[0]).shape)
        array, axes = series.asarray(), series.axes
    is_planar = len(axes) == 3 and axes[0] in "SC"  # Each band is stored as a picture of its own.
    return Values(np.moveaxis(array, 0, -1) if is_planar else array)


#: By `ending_of`.
READERS: dict[str, Callable[[Path], Values]] = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), _table),
    **dict.fromkeys((".npy", ".npz", ".mat"), _arrays),
    **dict.fromkeys(TIFF, _tiff),
    ".wav": _sound,
    ".nii": _nifti,
}
