"""Finding picture files, and decoding them as a viewer would show them."""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image, ImageOps, UnidentifiedImageError

from keras_capsnet.aliases import Tensor
from keras_capsnet.data.dataset import clean_name
from keras_capsnet.data.pictures import MAX_FILE_BYTES, MAX_PIXELS
from keras_capsnet.errors import UserError
from keras_capsnet.ops.device import as_written

_FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF"]

with contextlib.suppress(ImportError):
    import pillow_heif

    pillow_heif.register_heif_opener()
    _FORMATS.append("HEIF")

# A file with one of these endings is meant as a picture, so failing to read it is an error.
_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".heic", ".heif", ".avif", ".jxl", ".jp2"),
}

_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}

# A file's name, its size and this much of its start tell it from others.
_IDENTIFYING_BYTES = 2**16

# Each thread holds one picture at full size.
DECODING_THREADS = min(os.cpu_count() or 1, 8)


def visible(folder: Path) -> list[Path]:
    """Return a folder's entries without the hidden ones, in an order that ignores endings."""
    return _in_order(folder.iterdir())


def subfolders(folder: Path) -> list[Path]:
    """Return a folder's visible folders."""
    with os.scandir(folder) as entries:  # It knows the folders without asking for each file.
        found = [folder / entry.name for entry in entries if entry.is_dir()]
    return _in_order(found)


def _in_order(paths: Iterable[Path]) -> list[Path]:
    shown = (path for path in paths if path.name[0] != "." and path.name not in _SYSTEM_FOLDERS)
    return sorted(shown, key=lambda path: (clean_name(path.stem), path.suffix))


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the visible files at any depth. Links are followed, but not in circles."""
    if folder.resolve() not in above:
        for path in visible(folder):
            yield from walk(path, (*above, folder.resolve())) if path.is_dir() else [path]


def has_picture_ending(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def is_picture(path: Path) -> bool:
    """Return whether a file is a picture by its ending or by its content."""
    if has_picture_ending(path):
        return True
    try:
        with _open(path):
            return True
    except Exception:
        return False


def read_picture(path: Path) -> np.ndarray:
    """Return upright uint8 pixels: grey or RGB, with alpha if the file has transparency."""
    try:
        with _open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(
                    f"{image.width}×{image.height} is over the limit of {MAX_PIXELS:,} pixels"
                )
            ImageOps.exif_transpose(image, in_place=True)
            return np.atleast_3d(_eight_bits(image))
    except UnidentifiedImageError:
        if path.suffix.lower() in (".heic", ".heif") and "HEIF" not in _FORMATS:
            raise UserError(f"{path}: HEIC needs a decoder: pip install pillow-heif") from None
        raise UserError(f"{path}: damaged, or not one of {', '.join(_FORMATS)}") from None
    except MemoryError:
        raise UserError(f"{path}: out of memory. Scale it down, or allow more memory") from None
    except Exception as error:  # Pillow's decoders raise errors of many kinds.
        raise UserError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def _open(path: Path) -> Image.Image:
    size = path.stat().st_size
    if not 0 < size <= MAX_FILE_BYTES:
        raise ValueError(f"over the limit of {MAX_FILE_BYTES:,} bytes" if size else "empty file")
    return Image.open(path, formats=_FORMATS)


def _eight_bits(image: Image.Image) -> np.ndarray:
    if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
        raise ValueError("signed or 32-bit pixels have no fixed range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):  # `convert` would clip 16 bits instead of scaling them.
        return (np.asarray(image) >> 8).astype("uint8")
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    mode += "A" * image.has_transparency_data
    return np.asarray(image if image.mode == mode else image.convert(mode))


@dataclass
class PictureFiles:
    """Pictures that are read one by one. `names` are relative to `root`, or absolute."""

    root: Path
    names: Sequence[str]
    channels: int | None = None

    def take(self, rows: np.ndarray) -> "PictureFiles":
        return PictureFiles(self.root, [self.names[row] for row in rows])

    def then(self, other: "PictureFiles") -> "PictureFiles":
        return PictureFiles(self.root, [*self.names, *other.names])

    def stream(self, problems: dict[int, str]) -> Any:
        def read(row: int) -> np.ndarray:
            try:
                return read_picture(self.root / self.names[row])
            except UserError as error:
                problems[int(row)] = str(error)
                return np.zeros((1, 1, 1), "uint8")

        def read_in_graph(row: Tensor) -> Tensor:
            return tf.ensure_shape(tf.numpy_function(read, [row], tf.uint8), (None, None, None))

        return tf.data.Dataset.range(len(self.names)).map(
            as_written(read_in_graph), DECODING_THREADS
        )

    def identity(self) -> bytes:
        digest = hashlib.sha256(ascii([clean_name(name) for name in self.names]).encode())
        for path in (self.root / name for name in self.names):
            # Decoding names the files that cannot be read.
            with contextlib.suppress(OSError), path.open("rb") as file:
                digest.update(b"%d " % path.stat().st_size + file.read(_IDENTIFYING_BYTES))
        return digest.digest()
