"""Telling signals, pictures of many bands and volumes from plain pictures, and finding them."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, permutations
from pathlib import Path

import numpy as np

from keras_capsnet.errors import UserError, some
from keras_capsnet.preprocessing.depth import may_be_pixels
from keras_capsnet.preprocessing.formats.arrays import (
    AXES,
    FEW_CHANNELS,
    READERS,
    TIFF,
    has_channels_first,
    read_values,
)
from keras_capsnet.preprocessing.formats.images import ending_of
from keras_capsnet.preprocessing.formats.named_arrays import names_in
from keras_capsnet.preprocessing.formats.text import NUMBER, as_number, is_missing, text_of
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.layout import Archive, Scene
from keras_capsnet.trainer.data.measured.windows import scene_array
from keras_capsnet.trainer.data.names import split_within
from keras_capsnet.trainer.data.readers import ucr as archives
from keras_capsnet.trainer.data.sample_files import has_sample_ending
from keras_capsnet.trainer.data.walking import relative, subfolders, visible, walk

#: A `kind` that no flag has: pictures with a black and a white, and nothing else.
PLAIN_PICTURES = "plain pictures"


# The archives' own names, such as ECG200_TRAIN.tsv.
_ARCHIVED = re.compile(r".+_(TRAIN|TEST)\.(?i:tsv|txt)|.+\.(?i:ts|arff)")


def kind_of_array(where: str, x: np.ndarray, given: str) -> str:
    """Return what each of the samples `x` is. Where they may well be plain pictures, they are."""
    shape, are_pixels = x.shape[1:], may_be_pixels(x[:1000])
    if given in AXES:
        return given
    if given == PLAIN_PICTURES or x.dtype.kind not in "biuf" or not x.size or x.ndim < 2:
        return "picture"
    is_plain = len(shape) < 3 or shape[-1] <= 4 or shape[0] <= 4 < shape[-1]
    if given or (len(shape) <= 3 and is_plain and not _may_be_signal(shape, are_pixels)):
        return "picture" if is_plain and (are_pixels or not given) else "bands"
    return "signal" if len(shape) < 3 else _kind_by_shape(where, shape)


def _may_be_signal(shape: Sequence[int], are_pixels: bool) -> bool:
    if len(shape) == 1 or (len(shape) == 2 and 1 in shape):  # A row may be a flattened picture.
        size = math.prod(shape)
        return not (are_pixels and any(n * math.isqrt(size // n) ** 2 == size for n in (1, 3)))
    is_long = len(shape) == 2 and max(shape) >= 4 * min(shape)
    return is_long and (min(shape) < 4 or not are_pixels)


def _kind_by_shape(where: object, shape: Sequence[int]) -> str:
    """Return the kind of one array of measurements, or raise if it could be either of two."""
    if len(shape) == 2 and min(shape) > FEW_CHANNELS and max(shape) < 4 * min(shape):
        raise UserError(
            f"{where}: samples of the shape {tuple(shape)} may be signals of many channels, or "
            "pictures. Pass `kind=signal` or `kind=picture`."
        )
    if len(shape) != 3:
        return "signal" if len(shape) < 3 else "volume"
    if shape[2] <= FEW_CHANNELS and shape[2] < min(shape[:2]):
        return "bands"
    if len(set(shape)) == 2 and shape[1] in (shape[0], shape[2]):
        raise UserError(
            f"{where}: samples of the shape {tuple(shape)} may be pictures of many bands, or "
            "volumes. Pass `kind=picture` or `kind=volume`."
        )
    return "volume"


def folding_of_kind(where: str, shape: Sequence[int], kind: str) -> tuple[list[int], list[int]]:
    """Return the `shape` and the `axes` that put a sample's channels last."""
    axes = AXES[kind]
    if len(shape) not in (axes, axes + 1):
        raise UserError(f"{where} samples have the shape {tuple(shape)}, which suits no {kind}.")
    full, order = [*shape, 1][: axes + 1], list(range(axes + 1))
    is_first = len(shape) > axes and has_channels_first(full)
    return full, [*order[1:], 0] if is_first else order


def wrapped(place: Path) -> Iterator[Path]:
    """Yield the folder of `place`, and those that are each the only folder in the one before."""
    yield (folder := place if place.is_dir() else place.parent)
    while place.is_dir() and len(inside := subfolders(folder)) == 1 and not inside[0].is_symlink():
        yield (folder := inside[0])


def sample_endings(place: Path, flags: DataRecipe) -> list[str]:
    """Return the usual endings of the measurements in a folder, or of those that a table names."""
    if place.is_dir():
        counts = Counter(map(ending_of, walk(place)))
    elif ending_of(place) in (".csv", ".tsv", ".txt", ".jsonl"):
        counts = Counter(ending.lower() for ending in re.findall(r"\.[A-Za-z]+", text_of(place)))
        if not READERS.keys() & counts:  # It may leave their endings out.
            counts = Counter(
                map(ending_of, islice(walk(Path(flags.data_dir or place.parent)), 5000))
            )
    else:
        return []
    own = Counter({ending: count for ending, count in counts.items() if ending in READERS})
    pictures = sum(
        n for ending, n in counts.items() if has_sample_ending(f"a{ending}") and ending not in own
    )
    if own.total() <= (0 if flags.kind else pictures):
        return []
    # A table or a note beside recordings of another format is none of them.
    ((usual, most),) = own.most_common(1)
    return sorted({usual} | {ending for ending, count in own.items() if count > most / 10 + 1})


def kind_of_files(found: Iterable[Path], given: str) -> str:
    """Return what the first readable files hold."""
    if given in AXES:
        return given
    shapes, files = [], list(found)
    for path in files[:: len(files) // 8 + 1]:
        if (ending := ending_of(path)) in (".nii", ".wav", *TIFF) or given:
            return {".nii": "volume", ".wav": "signal"}.get(ending, "bands")
        with suppress(UserError):
            shapes.append(read_values(path).array.shape)
    if len({len(shape) for shape in shapes}) > 1 or not shapes:
        return "signal"  # Reading them will say what is wrong.
    if len(shapes[0]) == 3 and len({shape[2] for shape in shapes}) > 1:
        return "volume"  # The number of bands would not vary.
    return _kind_by_shape(files[0].parent, max(shapes, key=max))


def has_many_bands(files: Iterable[Path]) -> bool:
    """Return whether the first file is a TIFF that holds more than a viewer can show."""
    import tifffile

    for path in (each for each in islice(files, 1) if ending_of(each) in TIFF):
        with suppress(Exception), tifffile.TiffFile(path) as file:  # Decoding names damaged files.
            page, series = file.pages.first, file.series[0]
            colours = page.samplesperpixel - sum(each != 0 for each in page.extrasamples)
            is_deep = page.dtype.kind in "if" or page.dtype.itemsize > 2
            is_stack = len(series.shape) == 3 and series.axes[0] in "QC"
            return bool(is_deep or is_stack or (colours not in (1, 3) and page.photometric < 3))
    return False


def archive_in(place: Path, folder: Path) -> list[Archive]:
    """Describe the archive's files in `folder`. If `place` is one, only those of its name."""
    files = [path for path in visible(folder) if _ARCHIVED.fullmatch(path.name) and path.is_file()]
    if place.is_file():
        name = re.sub("(?i)train|test", "", place.name)
        files = [
            p for p in files if place in files and re.sub("(?i)train|test", "", p.name) == name
        ]
    # The UEA archive repeats each channel in a file of its own.
    files = [path for path in files if not re.search(r"Dimension\d+_", path.name)] or files
    for ending in archives.ENDINGS:
        own = [path for path in files if path.suffix.lower() == ending]
        if own and _is_archived(own[0]):
            splits = [split_within(path.stem) or "train" for path in own]
            if len(set(splits)) < len(own):
                names = some(path.name for path in own)
                raise UserError(f"{folder} has several data sets: {names}. Give one of the files.")
            return [Archive(relative(p, place), s) for p, s in zip(own, splits, strict=True)]
    return []


def _is_archived(path: Path) -> bool:
    """Return whether a file has the archives' mark or, without a header, a class in each line."""
    if path.suffix.lower() in (".ts", ".arff"):
        with suppress(UserError):  # A video may end in .ts too.
            return "@data" in text_of(path).lower()
        return False
    cells = re.split(r"[\s,;]+", text_of(path).lstrip().partition("\n")[0].strip().replace('"', ""))
    if not all(NUMBER.fullmatch(cell) or is_missing(cell) for cell in cells[1:]):
        return False
    is_class = not NUMBER.fullmatch(cells[0]) or as_number(cells[0]).is_integer()
    return (
        is_class
        and len(cells) > 2
        and not (np.diff([as_number(cell) for cell in cells[1:]]) == 1).all()
    )


def scene_in(place: Path, folder: Path, flags: DataRecipe) -> list[Scene]:
    """Describe a picture of many bands and its map of labels, if those are all that is there."""
    endings = (".npy", ".npz", ".mat", *TIFF)
    files = [path for path in visible(folder) if path.suffix.lower() in endings]
    if place.is_file() and (place not in files or len(files) != 2 or names_in(place)[1:]):
        files = [place] * (place in files)
    addresses = [[relative(path, place), name] for path in files[:3] for name in names_in(path)]
    if len(addresses) != 2 or flags.kind in ("signal", "volume"):
        return []
    arrays = [(address, scene_array(place, address)) for address in addresses]
    for (bands, x), (labels, y) in permutations(arrays):
        is_map = y.ndim == 2 and y.dtype.kind in "biuf" and min(y.shape) > 1 and not (y % 1).any()
        # Rows of 0 and 1 may also be the labels of as many pictures.
        is_map = is_map and bool(flags.window or y.max() > 1)
        if x.ndim == 3 and is_map and y.shape in (x.shape[:2], x.shape[1:]):
            return [Scene(bands, labels, has_bands_first=y.shape != x.shape[:2])]
    return []
