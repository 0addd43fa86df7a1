"""Reading one signal, image of many bands or volume, as float32 with the channels last."""

import math
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_capsnet.errors import some
from keras_capsnet.preprocessing.formats.images import decoding, ending_of
from keras_capsnet.preprocessing.formats.named_arrays import ENDINGS as NAMED_ARRAYS
from keras_capsnet.preprocessing.formats.named_arrays import names_in, read_array
from keras_capsnet.preprocessing.formats.recordings import NO_CHANNEL, recording_in
from keras_capsnet.preprocessing.formats.text import SHEETS, text_of

#: The most channels, and the most values in one file: a volume of 512³, or 50 minutes of sound.
MAX_CHANNELS, MAX_VALUES = 1024, 2**27

#: An axis of up to this size is one of channels, if the others are longer.
FEW_CHANNELS = 16

#: The axes of each kind, without its channels.
AXES = {"signal": 1, "bands": 2, "volume": 3}

TIFF, TEXT = (".tif", ".tiff"), (".csv", ".tsv", ".txt", *SHEETS)

#: The endings of the files that may hold each kind.
ENDINGS = {
    "signal": (*TEXT, ".ts", ".arff", *NAMED_ARRAYS, ".wav"),
    "bands": (*TIFF, *NAMED_ARRAYS),
    "volume": (".nii", *TIFF, *NAMED_ARRAYS),
}

# Shorter arrays in a file, such as a speed or a sampling rate, are notes beside the recording.
_SHORTEST = 4


class Values(NamedTuple):
    array: np.ndarray
    #: What must be the same in all files: the sampling rate, or the names of the channels.
    encoding: str = ""
    #: The subject or patient that the file itself names.
    group: str = ""


def read_values(path: Path) -> Values:
    """Return a file's numbers, with its axes as they are stored."""
    with decoding(path):
        if ending_of(path) not in READERS:
            raise ValueError(f"an array must be in one of {', '.join(READERS)}")
        array, encoding, group = READERS[ending_of(path)](path)
        if array.dtype.kind not in "biuf" or not array.size:
            raise ValueError(f"it holds no real numbers, but {array.dtype} of shape {array.shape}")
        require_within(array.shape)
        return Values(np.asarray(array, "float32"), encoding, group)


def require_within(shape: Sequence[int]) -> None:
    """Raise for an array that is too large. A file's header tells that before it is read."""
    if math.prod(shape) > MAX_VALUES:
        raise ValueError(f"{'×'.join(map(str, shape))} is over the limit of {MAX_VALUES:,} values")


def channels_last(array: np.ndarray, kind: str) -> np.ndarray:
    """Give one sample an axis of channels, as its last."""
    array = array.squeeze() if kind == "signal" and array.size > 1 else array
    if array.ndim == AXES[kind]:
        return array[..., None]
    if array.ndim != AXES[kind] + 1:
        raise ValueError(f"its shape {array.shape} does not suit the kind {kind}")
    return np.moveaxis(array, 0, -1) if has_channels_first(array.shape) else array


def has_channels_first(shape: Sequence[int]) -> bool:
    """A signal's longer axis is time. Elsewhere the channels are few, or the odd one out."""
    first, *_, last = shape
    if len(shape) == 2:
        return first < last
    is_few = first <= FEW_CHANNELS < last and first < shape[1]
    is_odd_one = len(shape) == 3 and first != shape[1] == last > 4
    return is_few or is_odd_one or first <= 4 < min(shape[1:])


def _table(path: Path) -> Values:
    array, names, group = recording_in(text_of(path))
    return Values(array, ", ".join(names) if names[1:] else "", group)


def _arrays(path: Path) -> Values:
    """Several arrays of one length, as in a MATLAB file of sensors, are the channels."""
    if path.suffix.lower() == ".npy":
        return Values(np.load(path, mmap_mode="r", allow_pickle=False))
    found = {name: read_array(path, name) for name in sorted(names_in(path))}
    found = {n: x for n, x in found.items() if x.size >= _SHORTEST and x.dtype.kind in "biuf"}
    found = {n: x for n, x in found.items() if not NO_CHANNEL.fullmatch(n.lower())} or found
    if len(found) == 1:
        return Values(found.popitem()[1])
    are_vectors = all(x.size in x.shape for x in found.values())
    if not are_vectors or len({x.shape for x in found.values()}) != 1:
        held = some(f"{name} {x.shape}" for name, x in found.items()) or "nothing"
        raise ValueError(f"it must hold one array, or vectors of one length. It holds {held}")
    names = ", ".join(re.sub(r"\d{3,}", "", name) for name in found)  # Such a number is the file's.
    return Values(np.column_stack([x.ravel() for x in found.values()]), names)


def _sound(path: Path) -> Values:
    """Whole numbers of any width come as −1 to 1, as a file of floats has them."""
    from scipy.io import wavfile

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Chunk")  # Notes that editors add.
        warnings.filterwarnings("error", "Reached EOF")
        rate, x = wavfile.read(path)
    if x.dtype.kind != "f":
        full = 2.0 ** (8 * x.itemsize - 1)
        silence = 1 if x.dtype.kind == "u" else 0
        x = x / np.float32(full) - silence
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
        series = file.series[0]
        require_within(series.shape)
        array = series.asarray()
    is_planar = array.ndim == 3 and series.axes[0] in "SC"  # Each band is an image of its own.
    return Values(np.moveaxis(array, 0, -1) if is_planar else array)


#: By `ending_of`.
READERS: dict[str, Callable[[Path], Values]] = {
    **dict.fromkeys(TEXT, _table),
    **dict.fromkeys(NAMED_ARRAYS, _arrays),
    **dict.fromkeys(TIFF, _tiff),
    ".wav": _sound,
    ".nii": _nifti,
}
