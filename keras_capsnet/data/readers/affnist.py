"""Reading the MATLAB files of Tijmen Tieleman's affNIST."""

from pathlib import Path

import numpy as np
import scipy.io

from keras_capsnet.data.dataset import Dataset, Split
from keras_capsnet.data.picture_files import visible
from keras_capsnet.data.readers.arrays import PictureArray
from keras_capsnet.errors import UserError

_SIDE, _CLASSES = 40, 10


def is_affnist(path: Path) -> bool:
    """Return whether a file is a MATLAB file with affNIST's structure in it."""
    try:
        return path.suffix.lower() == ".mat" and "affNISTdata" in next(
            zip(*scipy.io.whosmat(path), strict=True)
        )
    except Exception:  # The reader of other MATLAB files names the damage.
        return False


def _mat_files(folder: Path) -> list[Path]:
    """Return the MATLAB files in `folder`, less those whose digits another has too."""
    files = {p.stem.lower(): p for p in visible(folder) if p.suffix.lower() == ".mat"}
    if "training_and_validation" in files:
        files.pop("training_and_validation" if "training" in files else "validation", None)
    return sorted(files.values())


def read_affnist(path: Path) -> Dataset:
    """Read one file, or a folder of batches. Files named `test` or `validation` are that split."""
    batches: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {}
    for file in _mat_files(path) if path.is_dir() else [path]:
        is_split = path.is_dir() and file.stem.lower() in ("test", "validation")
        batches.setdefault(file.stem.lower() if is_split else "train", []).append(_read_file(file))
    if not batches:
        raise UserError(f"{path} holds no .mat file.")
    splits = {}
    for name, pairs in batches.items():
        images, labels = (np.concatenate(column) for column in zip(*pairs, strict=True))
        splits[name] = Split(PictureArray(images), labels)
    return Dataset(splits, [str(digit) for digit in range(_CLASSES)])


def _read_file(path: Path) -> tuple[np.ndarray, np.ndarray]:
    try:
        content = scipy.io.loadmat(path, variable_names=["affNISTdata"], simplify_cells=True)
    except Exception as error:  # Damage shows as errors of zlib, struct, NumPy or SciPy.
        raise UserError(f"{path} is damaged, or is no MATLAB file before 7.3: {error}") from None
    data = content.get("affNISTdata")
    if not isinstance(data, dict) or not {"image", "label_int"} <= data.keys():
        raise UserError(f"{path} is not affNIST: it has no affNISTdata with image and label_int.")
    images, labels = np.asarray(data["image"]), np.ravel(data["label_int"])
    if images.dtype != np.uint8 or images.shape not in ((_SIDE**2, len(labels)), (_SIDE**2,)):
        raise UserError(
            f"{path}: expected uint8 images of shape ({_SIDE**2}, {len(labels)}), with a column "
            f"for each label. Found {images.dtype} of shape {images.shape}."
        )
    if images.size != _SIDE**2 * len(labels) or not np.isin(labels, range(_CLASSES)).all():
        raise UserError(f"{path}: label_int must hold a digit from 0 to 9 for each image.")
    return images.T.reshape(-1, _SIDE, _SIDE, 1), labels.astype("int32")
