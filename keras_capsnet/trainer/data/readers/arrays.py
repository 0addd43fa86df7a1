"""Reading arrays of pictures and labels from `.npz`, `.npy`, `.mat` and IDX files."""

import math
from collections.abc import Sequence

import numpy as np

from keras_capsnet.errors import UserError
from keras_capsnet.preprocessing.formats.named_arrays import Load
from keras_capsnet.trainer.data.dataset import Dataset
from keras_capsnet.trainer.data.layout import Arrays
from keras_capsnet.trainer.data.pictures import PictureArray

#: The structure in which affNIST's MATLAB files hold their arrays.
AFFNIST = "affNISTdata"


def dataset_of(parts: Sequence[Arrays], load: Load, where: str) -> Dataset:
    """Return the data set of the arrays that `load` gives."""
    pictures, labels, splits, groups, unlabelled = [], [], [], [], 0
    for part in sorted(parts, key=lambda part: part.split):
        x = np.moveaxis(load(part.images), -1 if part.has_samples_last else 0, 0)
        if not (part.labels or part.masks):
            unlabelled += len(x)
            continue
        given = np.zeros(len(load(part.masks))) if part.masks else load(part.labels)
        y = labels_of(f"{where}: the {part.split}", given, len(x))
        own = load(part.groups).ravel() if part.groups else np.full(len(y), "")
        if not len(x) == len(y) == len(own) or x[0].size != math.prod(part.shape):
            raise UserError(
                f"{where}: the {part.split} split has {len(x):,} images but {len(y):,} labels, or "
                "its groups or its pictures differ in size."
            )
        pictures.append(folded(x, part.shape, part.axes))
        labels.append(y % 10 if part.has_ten_for_zero else y)
        splits += [part.split] * len(y)
        groups += [str(group).casefold() for group in own.tolist()]
    if len({y.shape[1:] for y in labels}) > 1:
        raise UserError(f"{where}: the labels of the splits differ in shape.")

    y = np.concatenate(labels)
    if y.ndim == 1:
        names, classes = y.astype(str)[:, None].tolist(), range(0)
    else:
        names, classes = [[*map(str, np.flatnonzero(row))] for row in y], range(y.shape[1])
    dataset = Dataset.from_names(PictureArray(pictures), names, splits, groups, map(str, classes))
    return dataset.counting(unlabelled=unlabelled)


def folded(x: np.ndarray, shape: Sequence[int], axes: Sequence[int]) -> np.ndarray:
    """Return samples with their channels last, such as (n, height, width, channels)."""
    return x.reshape(len(x), *shape).transpose(0, *(axis + 1 for axis in axes))


def labels_of(where: str, y: np.ndarray, count: int = -1) -> np.ndarray:
    """Return names or class numbers as (n,), or rows of 0 and 1, for `count` samples."""
    y = y.ravel() if y.ndim == 0 or (y.ndim == 2 and 1 in y.shape) else y
    y = y.T if y.ndim == 2 and len(y) != count == y.shape[1] else y
    if y.ndim == 1 and y.dtype.kind in "US":
        return np.char.decode(y, "utf-8", "replace") if y.dtype.kind == "S" else y
    if y.ndim not in (1, 2) or not y.size or y.dtype.kind not in "biuf":
        raise UserError(f"{where} labels cannot be {y.dtype} of shape {y.shape}.")
    highest = 1 if y.ndim == 2 else 2**31 - 1
    # -1 alone is how test labels are hidden, and beside 1 it is one of two classes.
    lowest = -1 if y.ndim == 1 and np.isin(y, (-1, 1)).all() else 0
    if (wrong := ~((y >= lowest) & (y <= highest) & (y == np.floor(y.astype("float64"))))).any():
        raise UserError(
            f"{where} labels must be names, class numbers from 0 up, or rows of 0 and 1. "
            f"Sample {np.argwhere(wrong)[0, 0]} has {y[wrong][0]}, which is out of range."
        )
    return y.astype("int32")
