"""From arrays of pictures and labels, in the shapes and ranges that people use, to a data set."""

import hashlib
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_capsnet.data.dataset import Dataset, Split
from keras_capsnet.errors import UserError

log = logging.getLogger(__name__)

# How far rounding may carry pixels out of their range, as a share of it.
_SLACK = 0.002

# A row of more pixels than this is a flattened picture, and no strip.
_LONGEST_STRIP = 64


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
    return labelled_arrays("The arrays", arrays)


def labelled_arrays(path: Path | str, arrays: Mapping[tuple[str, str], np.ndarray]) -> Dataset:
    """Return the data set of an array "x" and an array "y" for each split."""
    images, labels = {}, {}
    for split in sorted({split for split, _ in arrays}):
        where = f"{path}: the {split}"
        for role, kind in (("x", "images"), ("y", "labels")):
            if (split, role) not in arrays:
                raise UserError(f"{where} {kind} are missing.")
        x, y = arrays[split, "x"], _labels(where, arrays[split, "y"])
        if x.ndim and len(x) != len(y) == x.shape[-1]:  # MATLAB counts the samples last.
            x = np.moveaxis(x, -1, 0)
        if x.ndim and len(x) != len(y):
            raise UserError(f"{where} split has {len(x):,} images but {len(y):,} labels.")
        images[split], labels[split] = x, y
    pictures = as_pictures(path, images)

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


def as_pictures(path: Path | str, images: Mapping[str, np.ndarray]) -> dict[str, PictureArray]:
    """Bring every split to (n, height, width, channels), and scale them alike to 0 to 255."""
    images = {split: _shaped(f"{path}: the {split}", x) for split, x in images.items()}
    if Path(path).name.lower().startswith("emnist"):
        log.info("Turning the pictures upright: EMNIST stores them transposed.")
        images = {split: x.swapaxes(1, 2) for split, x in images.items()}
    black, white = _range(path, images)
    if (black, white) not in ((0, 1), (0, 255)):
        log.info(f"Taking {black:g} as black, and {white:g} as white.")

    def scaled(x: np.ndarray) -> np.ndarray:
        if (black, white) == (0, 1):
            x = x * np.uint8(255)
        elif (black, white) != (0, 255):
            x = (x.astype("float32") - black) * (255 / (white - black))
        x = np.rint(x).clip(0, 255) if x.dtype.kind == "f" else x
        return np.ascontiguousarray(x, "uint8")

    return {split: PictureArray(scaled(x)) for split, x in images.items()}


def _shaped(where: str, x: np.ndarray) -> np.ndarray:
    values = math.prod(x.shape[1:])
    if x.ndim in (2, 3, 4) and x.size and x.dtype.kind in "biuf":
        if x.ndim == 2 or (values in x.shape[1:] and values > _LONGEST_STRIP):
            if (pictures := _unflattened(x.reshape(len(x), values))) is not None:
                return pictures
        elif x.ndim == 3:
            return x[..., None]
        else:
            return np.moveaxis(x, 1, -1) if x.shape[1] <= 4 < x.shape[3] else x
    raise UserError(
        f"{where} images must be numbers of shape (n, height, width), with or without channels, or "
        f"rows that make a square. Found {x.dtype} of shape {x.shape}."
    )


def _unflattened(rows: np.ndarray) -> np.ndarray | None:
    """Fold rows into grey or RGB squares. RGB is laid out in the way that is the smoother."""
    for channels in (1, 3):
        side = math.isqrt(rows.shape[1] // channels)
        if channels * side**2 == rows.shape[1]:
            planar = np.moveaxis(rows.reshape(-1, channels, side, side), 1, -1)
            return min(rows.reshape(planar.shape), planar, key=_roughness)
    return None


def _roughness(x: np.ndarray) -> float:
    sample = x[:200].astype("float32")
    return float(sum(np.abs(np.diff(sample, axis=axis)).sum() for axis in (1, 2, 3)))


def _range(path: Path | str, images: Mapping[str, np.ndarray]) -> tuple[float, float]:
    """Return the values of black and white."""
    highs = {split: float(x.max()) for split, x in images.items()}
    low, high = np.min([float(x.min()) for x in images.values()]), np.max(list(highs.values()))
    if high > 1 + _SLACK and (dark := [s for s, value in highs.items() if value <= 1 + _SLACK]):
        raise UserError(f"{path}: the {dark[0]} images end at 1, but others at {high:g}.")
    if low >= 0 and 0 < high <= (1 + _SLACK) / 255:
        log.warning(f"{path}: the images end at {high:g}, as if they were divided by 255 twice.")
        return 0, 1 / 255

    ranges = [(0, 1), (-1, 1), *([(0, 255)] if high > 16 else [])]
    if low >= 0 and all(x.dtype.kind != "f" or not (x[:1000] % 1).any() for x in images.values()):
        # Whole numbers: a few grey levels, as in scikit-learn's digits, or 10 to 16 bits.
        ranges += [(0, high)] if high <= 16 else [(0, 2**bits - 1) for bits in (10, 12, 14, 16)]
    for black, white in ranges:
        slack = _SLACK * (white - black)
        if black - slack <= low and high <= white + slack:
            return black, white
    raise UserError(
        f"{path}: the images run from {low:g} to {high:g}. Scale them to the range 0 to 1, "
        "or 0 to 255."
    )


def _labels(where: str, y: np.ndarray) -> np.ndarray:
    if y.ndim == 2 and 1 in y.shape:
        y = y.ravel()
    if y.ndim == 1 and y.dtype.kind in "US":
        return np.char.decode(y, "utf-8", "replace") if y.dtype.kind == "S" else y
    if y.ndim not in (1, 2) or y.dtype.kind not in "biuf":
        raise UserError(f"{where} labels cannot be {y.dtype} of shape {y.shape}.")
    highest = 1 if y.ndim == 2 else 2**31 - 1
    lowest = -1 if y.ndim == 1 and (y == -1).all() else 0  # That is how test labels are hidden.
    if (wrong := ~((y >= lowest) & (y <= highest) & (y == np.floor(y.astype("float64"))))).any():
        raise UserError(
            f"{where} labels must be names, class numbers from 0 up, or rows of 0 and 1. "
            f"Sample {np.argwhere(wrong)[0, 0]} has {y[wrong][0]}, which is out of range."
        )
    return y.astype("int32")
