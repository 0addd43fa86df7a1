"""Reading the arrays of `.npz`, `.npy`, `.mat`, HDF5 and IDX files."""

import gzip
import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import scipy.io

from keras_capsnet.errors import UserError

ENDINGS = (".npz", ".npy", ".mat", ".h5", ".hdf5")


def read_array(path: Path, name: str) -> np.ndarray:
    """Return one of a file's arrays. A field of a MATLAB structure is named as "struct.field"."""
    with _reading(path, name or "the array"), path.open("rb") as file:
        if h5py.is_hdf5(path):
            return _hdf5_array(path, name)
        if path.suffix.lower() == ".mat":
            name, _, field = name.partition(".")
            found = scipy.io.loadmat(file, variable_names=[name])[name]
            return np.asarray(found[field][0, 0] if field else found)
        if path.suffix.lower() in ENDINGS:
            found = np.load(file, allow_pickle=False)
            return np.asarray(found[name] if name else found)
        return _idx(file.read())


def names_in(path: Path) -> list[str]:
    """Return the names of a file's arrays. One that is alone in its file has an empty one."""
    with _reading(path, "the arrays"):
        if h5py.is_hdf5(path):
            return _hdf5_names(path)
        if path.suffix.lower() == ".mat":
            return [name for name, *_ in scipy.io.whosmat(path)]
        if path.suffix.lower() == ".npz":
            return [entry.name.removesuffix(".npy") for entry in zipfile.Path(path).iterdir()]
    return [""]


@contextmanager
def _reading(path: Path, what: str) -> Iterator[None]:
    """Turn whatever goes wrong with a file of arrays into one message."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Damage shows as errors of zlib, struct, NumPy or SciPy.
        raise UserError(f"Cannot read {what} in {path}, which may be damaged: {error}") from None


def _hdf5_names(path: Path) -> list[str]:
    """Visiting follows no links. MATLAB keeps the contents of its cells in #refs#."""
    names: list[str] = []
    with h5py.File(path) as file:
        file.visit(names.append)
        return [name for name in names if isinstance(file[name], h5py.Dataset) and name[0] != "#"]


def _hdf5_array(path: Path, name: str) -> np.ndarray:
    """MATLAB 7.3 writes HDF5 too, with the axes reversed."""
    with h5py.File(path) as file:
        array = file[name] if name in _hdf5_names(path) else None
        if array is None or array.external or array.is_virtual:
            raise ValueError("its values are not in this file, and links are not followed")
        if h5py.check_string_dtype(array.dtype):
            return np.asarray(array.asstr("utf-8")[()], str)
        return np.asarray(array).T if path.suffix.lower() == ".mat" else np.asarray(array)


def _idx(content: bytes) -> np.ndarray:
    if content.startswith(b"\x1f\x8b"):  # Browsers unpack a download and keep its name.
        content = gzip.decompress(content)
    if len(content) < 4 or content[:3] != b"\0\0\x08":
        raise ValueError("it does not start as an IDX file of bytes does")
    shape = np.frombuffer(content, ">u4", content[3], offset=4).tolist()
    values = np.frombuffer(content, "uint8", offset=4 + 4 * len(shape))
    if values.size != math.prod(shape):
        raise ValueError(f"it has {values.size:,} of {math.prod(shape):,} values")
    return values.reshape(shape)
