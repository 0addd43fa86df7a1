"""Reading and writing the kinds of file that a run holds. Each is replaced whole, or not at all."""

import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_capsnet.errors import UserError
from keras_capsnet.models.backbones import loading_problem
from keras_capsnet.utils.atomic import replacing

_DAMAGE = (OSError, zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Return a block in which any trouble with `path` becomes one message."""
    try:
        yield
    except _DAMAGE as error:
        raise UserError(f"{path} is missing or damaged: {error}. Restore it from a copy.") from None


def read_model(path: Path) -> keras.Model:
    """Read a `.keras` file, without running any code of its own."""
    try:
        return keras.saving.load_model(path, compile=False)
    except Exception as error:  # Damage shows as errors of zipfile, h5py, json or Keras.
        raise UserError(loading_problem(path, error)) from None


def read_array(path: Path, dtype: str = "uint8") -> np.ndarray:
    """Read an `.npy` file of a run."""
    with reading(path):
        return np.asarray(np.load(path).astype(dtype, casting="safe"))


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """Replace an `.npz` file whole."""
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)


def write_array(path: Path, array: np.ndarray) -> None:
    """Replace an `.npy` file whole."""
    with replacing(path) as draft, draft.open("wb") as file:
        np.save(file, array)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Replace a JSON file whole."""
    with replacing(path) as draft:
        draft.write_text(json.dumps(content, indent=2) + "\n")
