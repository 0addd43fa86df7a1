"""Reading pictures that are stored as arrays: `.npz` and IDX files, or in memory."""

import gzip
import hashlib
import math
import re
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_capsnet.data.dataset import SPLIT_NAMES, Dataset, Split
from keras_capsnet.errors import UserError, some

_IDX_NAME = re.compile(r"(train|t10k|test)-(images|labels)[-.]idx\d-ubyte(\.gz)?$", re.IGNORECASE)
_DAMAGE = (ValueError, EOFError, zlib.error, zipfile.BadZipFile, gzip.BadGzipFile)


@dataclass
class PictureArray:
    """Pictures of one size, held in memory as uint8 (n, height, width, channels)."""

    pixels: np.ndarray

    def __post_init__(self) -> None:
        self.channels: int | None = self.pixels.shape[-1]

    def take(self, rows: np.ndarray) -> "PictureArray":
        return self if len(rows) == len(self.pixels) else PictureArray(self.pixels[rows])

    def then(self, other: "PictureArray") -> "PictureArray":
        if self.pixels.shape[1:] != other.pixels.shape[1:]:
            raise UserError("The splits cannot be pooled, because their arrays differ in shape.")
        return PictureArray(np.concatenate([self.pixels, other.pixels]))

    def stream(self, problems: dict[int, str]) -> Any:
        signature = tf.TensorSpec(self.pixels.shape[1:], tf.uint8)
        return tf.data.Dataset.from_generator(self.pixels.__iter__, output_signature=signature)

    def identity(self) -> bytes:
        return hashlib.sha256(np.ascontiguousarray(self.pixels).data).digest()


def read_npz(path: Path) -> Dataset:
    """Read `x_train` and `y_train`, and likewise `_val` and `_test`; or just `x` and `y`."""
    if not zipfile.is_zipfile(path):
        raise UserError(f"{path} is damaged, or was not written by numpy.savez.")
    arrays = {}
    with np.load(path, allow_pickle=False) as archive:
        for key in archive.files:
            role, _, split = key.lower().partition("_")
            if role in ("x", "y") and (split or "train") in SPLIT_NAMES:
                try:
                    arrays[SPLIT_NAMES[split or "train"], role] = archive[key]
                except _DAMAGE as error:
                    raise UserError(f"Cannot read {key} in {path}: {error}") from None
        if not arrays:
            raise UserError(f"{path} needs x_train and y_train. It holds: {some(archive.files)}")
    return _dataset(path, arrays)


def read_memory(data: tuple[Any, ...]) -> Dataset:
    """Read `(x, y)`, or `((x_train, y_train), (x_test, y_test))`."""
    pairs = data if data and isinstance(data[0], tuple) else (data,)
    if len(pairs) > 2 or any(len(pair) != 2 for pair in pairs):
        raise UserError("Arrays must be (x, y), or ((x_train, y_train), (x_test, y_test)).")
    arrays = {
        (split, role): np.asarray(array)
        for split, pair in zip(("train", "test"), pairs, strict=False)
        for role, array in zip("xy", pair, strict=True)
    }
    return _dataset("The arrays", arrays)


def idx_files(folder: Path) -> list[Path]:
    """Return the files in `folder` that are named like MNIST's."""
    return sorted(p for p in folder.iterdir() if _IDX_NAME.search(p.name) and p.name[0] != ".")


def read_idx(folder: Path) -> Dataset:
    """Read MNIST's four files, or others named like them, compressed or not."""
    files: dict[tuple[str, str], Path] = {}
    for path in filter(Path.is_file, idx_files(folder)):
        split, kind, _ = (word.lower() for word in _IDX_NAME.findall(path.name)[0])
        key = ("train" if split == "train" else "test", "x" if kind == "images" else "y")
        other = files.setdefault(key, path)
        if other.name.removesuffix(".gz") != path.name.removesuffix(".gz"):
            raise UserError(f"{folder} has both {other.name} and {path.name}. Keep one of them.")
    return _dataset(folder, {key: _idx_array(path) for key, path in files.items()})


def _idx_array(path: Path) -> np.ndarray:
    content = path.read_bytes()
    try:
        if content.startswith(b"\x1f\x8b"):  # Browsers unpack a download and keep its name.
            content = gzip.decompress(content)
        if len(content) < 4 or content[:3] != b"\0\0\x08":
            raise ValueError("it does not start as an IDX file of bytes does")
        shape = np.frombuffer(content, ">u4", content[3], offset=4).tolist()
        values = np.frombuffer(content, "uint8", offset=4 + 4 * len(shape))
        if values.size != math.prod(shape):
            raise ValueError(f"it has {values.size:,} of {math.prod(shape):,} values")
    except _DAMAGE as error:
        raise UserError(f"{path} is damaged: {error}") from None
    return values.reshape(shape)


def _dataset(path: Path | str, arrays: Mapping[tuple[str, str], np.ndarray]) -> Dataset:
    if not arrays:
        raise UserError(f"{path} holds no data files.")
    images, labels = {}, {}
    for split in sorted({split for split, _ in arrays}):
        where = f"{path}: the {split}"
        for role, kind in (("x", "images"), ("y", "labels")):
            if (split, role) not in arrays:
                raise UserError(f"{where} {kind} are missing.")
        x, y = _pixels(where, arrays[split, "x"]), _labels(where, arrays[split, "y"])
        if len(x) != len(y):
            raise UserError(f"{where} split has {len(x):,} images but {len(y):,} labels.")
        images[split], labels[split] = x, y
    pictures = _as_bytes(path, images)

    if len({y.shape[1:] for y in labels.values()}) > 1:
        raise UserError(f"{path}: the labels of the splits differ in shape.")
    example = next(iter(labels.values()))
    if example.ndim == 1:
        return Dataset.from_names(
            {s: (pictures[s], [(str(v),) for v in labels[s]]) for s in labels}
        )
    if all((y.sum(axis=1) == 1).all() for y in labels.values()):
        labels = {split: y.argmax(axis=1).astype("int32") for split, y in labels.items()}
    splits = {split: Split(pictures[split], labels[split]) for split in labels}
    return Dataset(splits, [str(i) for i in range(example.shape[1])])


def _pixels(where: str, x: np.ndarray) -> np.ndarray:
    channels_first = x.ndim == 4 and x.shape[1] in (1, 3) and x.shape[3] > 4
    if x.ndim not in (3, 4) or channels_first or x.size == 0 or x.dtype.kind not in "biuf":
        raise UserError(
            f"{where} images must be numbers of shape (n, height, width) or (n, height, width, "
            f"channels). Found {x.dtype} of shape {x.shape}."
        )
    return x if x.ndim == 4 else x[..., None]


def _as_bytes(path: Path | str, images: Mapping[str, np.ndarray]) -> dict[str, PictureArray]:
    """Scale all splits alike, to the range 0 to 255."""
    highs = {split: x.max() for split, x in images.items()}
    low, high = np.min([x.min() for x in images.values()]), np.max(list(highs.values()))
    # sklearn's digits end at 16, and standardised pixels below that.
    if not 0 <= low <= high <= 255 or 1 < high <= 16:
        raise UserError(
            f"{path}: the images run from {low:g} to {high:g}. Scale them to the range 0 to 1, "
            "or 0 to 255."
        )
    if high > 1 and (dark := [split for split, value in highs.items() if value <= 1]):
        raise UserError(f"{path}: the {dark[0]} images end at 1, but others at {high:g}.")

    def scaled(x: np.ndarray) -> np.ndarray:
        x = x * np.uint8(255) if high <= 1 else x
        return (np.rint(x) if x.dtype.kind == "f" else x).astype("uint8", copy=False)

    return {split: PictureArray(scaled(x)) for split, x in images.items()}


def _labels(where: str, y: np.ndarray) -> np.ndarray:
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.ndim == 1 and y.dtype.kind in "US":
        return np.char.decode(y, "utf-8", "replace") if y.dtype.kind == "S" else y
    if y.ndim not in (1, 2) or y.dtype.kind not in "biuf":
        raise UserError(f"{where} labels cannot be {y.dtype} of shape {y.shape}.")
    highest = 1 if y.ndim == 2 else 2**31 - 1
    if (wrong := ~((y >= 0) & (y <= highest) & (y == np.floor(y.astype("float64"))))).any():
        raise UserError(
            f"{where} labels must be names, class numbers from 0 up, or rows of 0 and 1. "
            f"Sample {np.argwhere(wrong)[0, 0]} has {y[wrong][0]}, which is out of range."
        )
    return y.astype("int32")
