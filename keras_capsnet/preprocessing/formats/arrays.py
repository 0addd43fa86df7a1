"""Reading one signal, image of many bands or volume, as float32 with the channels last."""

import math
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from keras_capsnet.errors import some
from keras_capsnet.preprocessing.formats.columns import (
    LABEL,
    cell_of,
    matched,
    recording_of,
    role_of,
)
from keras_capsnet.preprocessing.formats.images import decoding, ending_of, opened, upright_pixels
from keras_capsnet.preprocessing.formats.named_arrays import ENDINGS as NAMED_ARRAYS
from keras_capsnet.preprocessing.formats.named_arrays import names_in, read_array
from keras_capsnet.preprocessing.formats.recordings import columns_in
from keras_capsnet.preprocessing.formats.text import SHEETS, text_of
from keras_capsnet.preprocessing.formats.tiff import Stack
from keras_capsnet.preprocessing.formats.values import Values, Wanted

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

_RATE = re.compile(r"(?i)fs|sr|sfreq|(s|sampl(e|ing)_?)?rate|sampl(e|ing)_?freq(uency)?")

_ANY = Wanted()


def read_values(path: Path, wanted: Wanted = _ANY) -> Values:
    """Return a file's numbers, with its axes as they are stored."""
    with decoding(path):
        if ending_of(path) not in READERS:
            raise ValueError(f"an array must be in one of {', '.join(READERS)}")
        values = READERS[ending_of(path)](path, wanted)
        array = values.array
        if array.dtype.kind not in "biuf" or not array.size:
            raise ValueError(f"it holds no real numbers, but {array.dtype} of shape {array.shape}")
        require_within(array.shape)
        return values._replace(array=np.asarray(array, "float32"))


def read_sample(paths: Sequence[Path], kind: str, wanted: Wanted = _ANY) -> Values:
    """Return one sample with its channels last. Several files each hold some, and may be images."""
    if len(paths) == 1:
        return as_sample(read_values(paths[0], wanted), kind)
    parts = [
        read_sample([path], kind, wanted._replace(names=()))
        if ending_of(path) in READERS
        else _image(path)
        for path in paths
    ]
    if len({part.array.shape[:-1] for part in parts}) > 1:
        raise ValueError(f"its channels differ in their size or their rate: {some(paths)}")
    array = np.concatenate([part.array for part in parts], axis=-1)
    return parts[0]._replace(array=array, names=wanted.names, roles={})


def as_sample(values: Values, kind: str) -> Values:
    """Return a file's values with their channels last, and NaN where they have no data."""
    x = values.array
    if values.channel_axis is not None and x.ndim == AXES[kind] + 1:
        x = np.moveaxis(x, values.channel_axis, -1)
    else:
        x = channels_last(x, kind)
    x = np.where(x == np.float32(values.no_data), np.nan, x)
    spacing = values.spacing[-AXES[kind] :] if len(values.spacing) >= AXES[kind] else ()
    return values._replace(array=x, spacing=spacing)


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


def _image(path: Path) -> Values:
    with opened(path) as image:
        plain = image.convert("RGB") if image.mode == "P" else image
        return Values(upright_pixels(image, np.atleast_3d(np.asarray(plain, "float32"))))


def _table(path: Path, wanted: Wanted) -> Values:
    return recording_of(columns_in(text_of(path)), wanted)


def _arrays(path: Path, wanted: Wanted) -> Values:
    """Several vectors of one length, as in a MATLAB file of sensors, are like a table's columns."""
    if path.suffix.lower() == ".npy":
        return Values(np.load(path, mmap_mode="r", allow_pickle=False))
    stored = sorted(names_in(path))
    plain = [re.sub(r"\d{3,}", "", name) for name in stored]  # Such a number is the file's.
    names = plain if len(set(plain)) == len(plain) else stored
    found = {name: read_array(path, key) for name, key in zip(names, stored, strict=True)}
    notes = {name: x.item() for name, x in found.items() if x.size == 1 and x.dtype.kind in "iufU"}
    found = {n: x for n, x in found.items() if x.size >= _SHORTEST and x.dtype.kind in "biuf"}
    values = _among_arrays(found, wanted)
    if wanted.reads_as_0_3:
        return values
    rates = [x for name, x in notes.items() if _RATE.fullmatch(name) and not isinstance(x, str)]
    constants = {name: cell_of(value) for name, value in notes.items()}
    spacing = (1 / rates[0],) if any(rates[:1]) else values.spacing
    return values._replace(spacing=spacing, constants={**constants, **values.constants})


def _among_arrays(found: Mapping[str, np.ndarray], wanted: Wanted) -> Values:
    vectors = {name: x.ravel().astype(float) for name, x in found.items() if x.size in x.shape}
    usual = [n for n in found if n not in vectors or role_of(n, vectors[n]) == "sensor"]
    usual = [name for name in usual if name in vectors or not LABEL.match(name)] or [*found][-1:]
    read = matched(wanted.names, list(found), usual)
    sizes = {len(vectors[name]) if name in vectors else name for name in read}
    if len(sizes) != 1:
        held = some(f"{name} {x.shape}" for name, x in found.items()) or "nothing"
        raise ValueError(
            f"it holds {held}. Name one array, or vectors of one length, with `columns`"
        )
    if read[0] in vectors:
        return recording_of({n: x for n, x in vectors.items() if len(x) in sizes}, wanted)
    x = found[read[0]]
    clocks = {name: own for name, own in vectors.items() if len(own) == max(x.shape)}
    if x.ndim > 2 or not clocks or wanted.reads_as_0_3:
        return Values(x, names=wanted.names)
    channels = {f"{read[0]} {i}": own for i, own in enumerate(channels_last(x, "signal").T)}
    channels = {name: own.astype(float) for name, own in channels.items()}
    values = recording_of({**clocks, **channels}, Wanted(tuple(channels)))
    return values._replace(names=wanted.names, roles={})


def _sound(path: Path, wanted: Wanted) -> Values:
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
    return Values(x, (1 / rate,), tolerance=0.001)


def _nifti(path: Path, wanted: Wanted) -> Values:
    """The axes are turned to run to the right, the front and the top, however they are stored."""
    import nibabel

    image = nibabel.load(path)
    require_within(image.shape)
    upright = nibabel.as_closest_canonical(image)
    x = upright.get_fdata(dtype="float32")
    if wanted.reads_as_0_3:
        return Values(x)
    unit = {"meter": 1000, "micron": 0.001}.get(image.header.get_xyzt_units()[0], 1)
    spacing = tuple((np.linalg.norm(upright.affine[:3, :3], axis=0) * unit).tolist())
    x = x.reshape(*x.shape[:3], -1) if x.ndim > 3 else x
    return Values(x, spacing, orientation="RAS", channel_axis=-1)


def _tiff(path: Path, wanted: Wanted) -> Values:
    import tifffile

    with tifffile.TiffFile(path) as file:
        stack = Stack(file, wanted.reads_as_0_3)
        require_within(stack.shape)
        return stack.read()


#: By `ending_of`.
READERS: dict[str, Callable[[Path, Wanted], Values]] = {
    **dict.fromkeys(TEXT, _table),
    **dict.fromkeys(NAMED_ARRAYS, _arrays),
    **dict.fromkeys(TIFF, _tiff),
    ".wav": _sound,
    ".nii": _nifti,
}
