"""Telling images, signals, images of many bands and volumes apart, and finding their channels."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from keras_capsnet.errors import UserError
from keras_capsnet.preprocessing.depth import may_be_pixels
from keras_capsnet.preprocessing.formats.arrays import (
    AXES,
    FEW_CHANNELS,
    READERS,
    TEXT,
    TIFF,
    has_channels_first,
    read_values,
)
from keras_capsnet.preprocessing.formats.fasta import is_sequence
from keras_capsnet.preprocessing.formats.images import IMAGE_ENDINGS, ending_of
from keras_capsnet.preprocessing.formats.text import text_of
from keras_capsnet.preprocessing.formats.tiff import Stack
from keras_capsnet.preprocessing.text import TEXT_KINDS
from keras_capsnet.trainer.data.sources.place import Place, walk
from keras_capsnet.trainer.data.sources.rows import folded

#: A `kind` that no flag has: images with a black and a white, and nothing else.
PLAIN_IMAGES = "plain images"

#: The `shape` and the `axes` for `folded`.
Folding = tuple[list[int], list[int]]

# A row of more pixels than this is a flattened image, and no strip.
_LONGEST_STRIP = 64

_KIND_OF_ENDING = {".nii": "volume", ".wav": "signal", **dict.fromkeys(TIFF, "bands")}


def kind_of_files(paths: Iterable[Path], given: str) -> str:
    """Return what the first readable files hold. `given` is the flag `kind`."""
    if given in (*AXES, *TEXT_KINDS):
        return given
    files = list(paths)
    tried = files[:: len(files) // 8 + 1]
    if not given and (written := _kind_of_writing(tried)):
        return written
    if given == PLAIN_IMAGES or all(map(_is_plain_image, tried)):
        return "picture"
    shapes = []
    if not given and _are_stacks(tried):
        return "volume"
    for path in tried:
        if given or ending_of(path) in _KIND_OF_ENDING:
            return _KIND_OF_ENDING.get(ending_of(path), "bands")
        with suppress(UserError):
            shapes.append(read_values(path).array.shape)
    if len(set(map(len, shapes))) != 1:
        return "signal"  # Reading them will say what is wrong.
    if len(shapes[0]) == 3 and len({shape[2] for shape in shapes}) > 1:
        return "volume"  # The number of bands would not vary.
    return _kind_by_shape(files[0].parent, max(shapes, key=max))


def _kind_of_writing(paths: Sequence[Path]) -> str:
    """Return the kind of .txt files whose lines are letters, where a recording's are numbers."""
    found = []
    for path in paths if all(ending_of(path) == ".txt" for path in paths) else ():
        with suppress(UserError, OSError):
            found.append(text_of(path))
    lines = [line for text in found for line in text.splitlines() if line.strip()]
    written = sum(sum(map(str.isalpha, line)) > sum(map(str.isdigit, line)) for line in lines)
    has_header_only = written <= len(found) < len(lines) / 2
    if written <= len(lines) / 2 or has_header_only:
        return ""
    return "sequence" if all(map(is_sequence, found)) else "text"


def _are_stacks(paths: Sequence[Path]) -> bool:
    """Return whether TIFF files have slices: by their axes, or as their pages differ in number."""
    import tifffile

    pages = set()
    for path in paths if ending_of(paths[0]) in TIFF else ():
        with suppress(Exception), tifffile.TiffFile(path) as file:  # Decoding names damaged files.
            stack = Stack(file)
            if "Z" in stack.plane_axes or (stack.plane_axes and len(stack.axes) > 3):
                return True
            if stack.axes == "IYX" or (stack.axes == "QYX" and stack.shape[2] > FEW_CHANNELS):
                pages.add((stack.axes, stack.shape))
    counts = {shape[0] for _, shape in pages}
    if len(counts) == 1 and min(counts) > FEW_CHANNELS and min(pages)[0] == "IYX":
        raise UserError(
            f"{paths[0]}: its {min(counts)} pages may be bands or slices. Pass `kind=image` or "
            "`kind=volume`."
        )
    return len(counts) > 1 and len({shape[1:] for _, shape in pages}) == 1


def _is_plain_image(path: Path) -> bool:
    """A TIFF file may hold more than a viewer can show."""
    if ending_of(path) not in TIFF:
        return ending_of(path) not in READERS
    import tifffile

    with suppress(Exception), tifffile.TiffFile(path) as file:  # Decoding names damaged files.
        page = file.pages.first
        colours = page.samplesperpixel - sum(each != 0 for each in page.extrasamples)
        is_deep = page.dtype.kind in "if" or page.dtype.itemsize > 2
        stack = Stack(file)
        has_holes = stack.no_data > 255
        has_bands = colours not in (1, 3) and page.photometric < 3
        return not (is_deep or stack.plane_axes or has_holes or has_bands)
    return True


def sample_endings(place: Place) -> list[str]:
    """Return the usual endings of a data set's files of values, if those outnumber its images."""
    counts = _count_endings(place)
    own = Counter({ending: count for ending, count in counts.items() if ending in READERS})
    images = sum(counts[ending] for ending in IMAGE_ENDINGS - READERS.keys())
    if own.total() <= (0 if place.flags.kind else images):
        return []
    # A table or a note beside recordings of another format is none of them.
    ((usual, most),) = own.most_common(1)
    return sorted({usual} | {ending for ending, count in own.items() if count > most / 10 + 1})


def _count_endings(place: Place) -> Counter[str]:
    """Count the endings in a folder, or those that a table names."""
    if place.path.is_dir():
        return Counter(map(ending_of, walk(place.path)))
    if ending_of(place.path) not in (*TEXT, ".jsonl"):
        return Counter()
    named = Counter(re.findall(r"\.[a-z]+", text_of(place.path).lower()))
    if READERS.keys() & named:
        return named
    nearby = walk(Path(place.flags.data_dir or place.root))  # It may leave the endings out.
    return Counter(map(ending_of, islice(nearby, 5000)))


def kind_of_array(where: object, x: np.ndarray, given: str) -> str:
    """Return what each of the samples `x` is. Where they may well be plain images, they are."""
    if given in AXES:
        return given
    if given in TEXT_KINDS:
        raise UserError(f"`kind` is {given}, but {where} holds numbers.")
    if given == PLAIN_IMAGES or x.dtype.kind not in "biuf" or not x.size or x.ndim < 2:
        return "picture"
    shape = x.shape[1:]
    has_few_channels = len(shape) < 3 or shape[-1] <= 4 or shape[0] <= 4
    if given:
        return "picture" if has_few_channels and may_be_pixels(x[:1000]) else "bands"
    sides = sorted(side for side in shape if side > 1)
    if len(sides) < 2:
        return "picture" if are_flat_images(x[:200].reshape(len(x[:200]), -1)) else "signal"
    if len(sides) == 2 and len(shape) < 4:
        return "signal" if _is_long(sides, are_bytes=x.dtype == np.uint8) else "picture"
    return "picture" if len(shape) == 3 and has_few_channels else _kind_by_shape(where, shape)


def _is_long(sides: list[int], are_bytes: bool) -> bool:
    """Return whether two sides are channels and steps. Bytes may also be an image of a word."""
    short, long = sides
    if short <= FEW_CHANNELS:
        return long > 2 * short
    return long >= (8 if are_bytes else 4) * short


def are_flat_images(rows: np.ndarray) -> bool:
    """Return whether rows of numbers are squares of pixels, and no signals.

    Bytes are pixels. In other images, a value is more like the one below it than like those that
    lie far along its row. In a signal, the one below is the furthest in time.
    """
    if not (square_of(rows.shape[1]) and may_be_pixels(rows)):
        return False
    if np.isin(rows, range(256)).all():
        return True
    x = folded(rows, *_folding_of_images("", rows)).astype("float32")
    side = x.shape[2]
    along = [np.abs(x - np.roll(x, lag, 2)).mean() for lag in range(side // 4 + 1, side // 2 + 2)]
    return bool(np.abs(np.diff(x, axis=1)).mean() <= 1.1 * min(along))


def _kind_by_shape(where: object, shape: Sequence[int]) -> str:
    """Return the kind of a sample that is no plain image, or raise if it could be two."""
    if len(shape) == 2 and min(shape) > FEW_CHANNELS and max(shape) < 4 * min(shape):
        raise UserError(
            f"{where}: samples of the shape {tuple(shape)} may be signals of many channels, or "
            "images. Pass `kind=signal` or `kind=image`."
        )
    if len(shape) != 3:
        return "signal" if len(shape) < 3 else "volume"
    if shape[2] <= FEW_CHANNELS and shape[2] < min(shape[:2]):
        return "bands"
    if len(set(shape)) == 2 and shape[1] in (shape[0], shape[2]):
        raise UserError(
            f"{where}: samples of the shape {tuple(shape)} may be images of many bands, or "
            "volumes. Pass `kind=image` or `kind=volume`."
        )
    return "volume"


def square_of(values: int) -> list[int]:
    """Return the shape of the grey or RGB square that has so many values, if there is one."""
    for channels in (1, 3):
        side = math.isqrt(values // channels)
        if side * side * channels == values:
            return [side, side, channels]
    return []


def folding_of(where: str, x: np.ndarray, kind: str) -> Folding:
    """Return how to put the channels last in each of the samples `x`."""
    if kind == "picture":
        return _folding_of_images(where, x)
    shape = x.shape[1:]
    axes = AXES[kind]
    if kind == "signal" and len(shape) > 2:  # It was stored for a network of images.
        shape = tuple(side for side in shape if side > 1)
    if len(shape) not in (axes, axes + 1):
        raise UserError(f"{where} samples have the shape {shape}, which suits no {kind}.")
    return with_channels(shape, axes, are_first=len(shape) > axes and has_channels_first(shape))


def with_channels(shape: Sequence[int], axes: int, are_first: bool) -> Folding:
    """Return the folding of a sample with so many `axes`, and perhaps one more for channels."""
    order = list(range(axes + 1))
    return [*shape, 1][: axes + 1], [*order[1:], 0] if are_first else order


def _folding_of_images(where: str, x: np.ndarray) -> Folding:
    shape = x.shape[1:]
    values = math.prod(x.shape[1:])
    if x.ndim in (2, 3, 4) and x.size and x.dtype.kind in "biuf":
        if x.ndim > 2 and (values not in shape or values <= _LONGEST_STRIP):
            return with_channels(shape, 2, are_first=x.ndim == 4 and shape[0] <= 4 < shape[2])
        if square := square_of(values):  # RGB is laid out in the way that is smoother.
            ways = [with_channels(square, 2, False), with_channels(square[::-1], 2, True)]
            return min(ways, key=lambda way: _roughness(folded(x[:200], *way)))
    raise UserError(
        f"{where} images must be numbers of shape (n, height, width), with or without channels, or "
        f"rows that make a square. Found {x.dtype} of shape {x.shape}."
    )


def _roughness(x: np.ndarray) -> float:
    return float(sum(np.abs(np.diff(x.astype("float32"), axis=axis)).sum() for axis in (1, 2, 3)))
