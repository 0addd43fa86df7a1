"""Recognising image files, and decoding them as a viewer would show them."""

import contextlib
import re
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image, UnidentifiedImageError
from PIL.ImageFile import ImageFile

from keras_capsnet.errors import UserError
from keras_capsnet.models.contract import Depth
from keras_capsnet.preprocessing.depth import Block, bits_for, refuse_depth
from keras_capsnet.preprocessing.pixels import ORIENTATION, opaque, upright

#: Larger images are refused before they are decoded. The largest phone cameras make 200 million.
MAX_PIXELS = 250_000_000

#: Larger files are refused before they are read.
MAX_FILE_BYTES = 1_000_000_000

_FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF"]

with contextlib.suppress(ImportError):
    import pillow_heif

    pillow_heif.register_heif_opener()
    _FORMATS.append("HEIF")

# A file with one of these endings is meant as an image, so failing to read it is an error.
IMAGE_ENDINGS = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".heic", ".heif", ".avif", ".jxl", ".jp2"),
}


_BITS_PER_SAMPLE, _PHOTOMETRIC, _WHITE_IS_ZERO = 258, 262, 0

_COMPRESSED = re.compile(r"(\.nii|\.f[afn][a-z]*)\.gz$")
_NOTES = re.compile(r"(?i)read.?me|licen[cs]e")

_grey_levels = lru_cache(Depth.grey_levels)


class Unreadable(UserError):
    """A file cannot be decoded."""


def ending_of(path: Path | str) -> str:
    """Return a file's ending in lower case. A NIfTI or FASTA file may have .gz after it."""
    return Path(_COMPRESSED.sub(r"\1", str(path).lower())).suffix


def has_ending(path: Path | str, endings: Collection[str]) -> bool:
    """Return whether a file has one of the `endings`, and is no README or licence."""
    return ending_of(path) in endings and not _NOTES.match(Path(path).name)


def is_image(path: Path) -> bool:
    """Return whether a file is an image, by its ending or else by its content."""
    if ending_of(path) in IMAGE_ENDINGS:
        return True
    with contextlib.suppress(Unreadable), opened(path):
        return True
    return False


def read_image(path: Path, depth: Depth) -> Block:
    """Return a file's first image, grey or RGB."""
    with opened(path) as image:
        encoding = f"{image.format} {getattr(image, 'quantization', '')}"
        is_deep = _is_deep(image)
        is_negative = _tag(image, _PHOTOMETRIC) == _WHITE_IS_ZERO
        pixels = np.atleast_3d(_sixteen_bits(path, image) if is_deep else _eight_bits(image))
        pixels = upright_pixels(image, pixels)
    if is_deep:
        colours, alpha = _split_alpha(pixels)
        least, most = depth.peaks
        peak = colours.max()
        if peak and not least <= peak <= most:
            refuse_depth(str(path), peak, depth)
        levels = _grey_levels(depth)[colours]
        pixels = np.dstack([255 - levels if is_negative else levels, np.uint8(alpha >> 8)])
    pixels = pixels if pixels.shape[2] % 2 else opaque(pixels).numpy()
    is_grey = all((x == x[..., :1]).all() for x in (pixels[::16, ::16], pixels))  # A glance first.
    return Block(pixels[None, ..., :1] if is_grey else pixels[None], encoding)


def _split_alpha(pixels: np.ndarray) -> list[np.ndarray]:
    """Return the grey or RGB channels, and the alpha channel if there is one."""
    return np.split(pixels, [1 if pixels.shape[2] < 3 else 3], axis=2)


@contextlib.contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Check a file's size, and turn whatever goes wrong with it into `Unreadable`."""
    try:
        size = path.stat().st_size
        if not size:
            raise ValueError("empty file")
        if size > MAX_FILE_BYTES:
            raise ValueError(f"over the limit of {MAX_FILE_BYTES:,} bytes")
        yield
    except UserError as error:
        raise Unreadable(str(error)) from None
    except UnidentifiedImageError:
        if path.suffix.lower() in (".heic", ".heif") and "HEIF" not in _FORMATS:
            raise Unreadable(f"{path}: HEIC needs a decoder: pip install pillow-heif") from None
        raise Unreadable(f"{path}: damaged, or not one of {', '.join(_FORMATS)}") from None
    except MemoryError:
        raise Unreadable(f"{path}: out of memory. Scale it down, or allow more memory") from None
    except Exception as error:  # The decoders raise errors of many kinds.
        raise Unreadable(f"{path}: {getattr(error, 'strerror', None) or error}") from None


@contextlib.contextmanager
def opened(path: Path) -> Iterator[ImageFile]:
    """Lend an image whose header has been read."""
    # Given a path, Pillow maps an uncompressed TIFF into memory, and scrambles a turned one.
    with decoding(path), path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(
                f"{image.width}×{image.height} is over the limit of {MAX_PIXELS:,} pixels"
            )
        yield image


def _tag(image: ImageFile, number: int) -> Any:
    return getattr(image, "tag_v2", {}).get(number)


def _is_deep(image: ImageFile) -> bool:
    """Return whether an undecoded file has over 8 bits, and does not say which value is white."""
    if image.format == "TIFF":
        return np.max(_tag(image, _BITS_PER_SAMPLE) or 1) > 8 and image.mode not in ("I", "F")
    return image.format in ("PNG", "PPM") and ";16" in str(image.tile[0].args)


def _sixteen_bits(path: Path, image: ImageFile) -> np.ndarray:
    if image.format == "PNG":  # Pillow drops the low byte of colours.
        return np.asarray(tf.io.decode_png(path.read_bytes(), dtype=tf.uint16))
    if image.mode.startswith("I"):
        return np.asarray(image).astype("uint16")
    if image.mode not in ("RGB", "RGBA"):
        raise ValueError(f"16-bit {image.mode} is not read; save it as RGB")
    with opened(path) as again:  # Read in the other byte order, it gives the low bytes.
        tiles: Any = again.tile
        mode = tiles[0].args[0]
        swapped = mode[:-1] + ("L" if mode.endswith("B") else "B")
        again.tile = [tile._replace(args=(swapped, *tile.args[1:])) for tile in tiles]
        return np.asarray(image).astype("uint16") << 8 | np.asarray(again)


def _eight_bits(image: ImageFile) -> np.ndarray:
    if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
        raise ValueError("signed or 32-bit pixels have no fixed range; save it with 8 or 16 bits")
    if image.mode == "I":  # A PGM that names its white, which Pillow has scaled to 16 bits.
        return (np.asarray(image) >> 8).astype("uint8")
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        mode += "A"
    return np.asarray(image if image.mode == mode else image.convert(mode))


def upright_pixels(image: ImageFile, pixels: np.ndarray) -> np.ndarray:
    """Return an image's pixels, with channels, turned as a viewer shows them."""
    image.load()  # In a PNG, the EXIF block may follow the pixels.
    exif = Image.Exif()  # Browsers follow that block alone. Pillow turns a TIFF by itself.
    orientation = 1
    with contextlib.suppress(Exception):  # A damaged block does not spoil the pixels.
        exif.load(image.info["exif"])
        orientation = range(9).index(exif[ORIENTATION])
    return np.asarray(upright(pixels, orientation)) if orientation > 1 else pixels


def depth_of_files(paths: Iterable[Path]) -> Depth:
    """Return the bits that the 16-bit files among `paths` use, if there are any."""
    peaks = []
    for path in paths:
        with contextlib.suppress(Unreadable), opened(path) as image:  # Decoding names those.
            if _is_deep(image):
                colours, _ = _split_alpha(np.atleast_3d(_sixteen_bits(path, image)))
                peaks.append(colours.max())
                if bits_for(peaks[-1]) == 16:
                    break
    return Depth(bits_for(max(peaks)) if peaks else None)
