"""Reading IDX files, in which MNIST comes."""

import gzip
import math
import re
import zlib
from pathlib import Path

import numpy as np

from keras_capsnet.data.dataset import Dataset
from keras_capsnet.data.readers.arrays import labelled_arrays
from keras_capsnet.errors import UserError

_NAME = re.compile(r"(train|t10k|test)-(images|labels)[-.]idx\d-ubyte(\.gz)?$", re.IGNORECASE)


def idx_files(folder: Path) -> list[Path]:
    """Return the files in `folder` that are named like MNIST's."""
    named = (p for p in folder.iterdir() if _NAME.search(p.name) and p.name[0] != ".")
    return sorted(filter(Path.is_file, named))


def read_idx(folder: Path) -> Dataset:
    """Read MNIST's four files, or others named like them, compressed or not."""
    files: dict[tuple[str, str], Path] = {}
    for path in idx_files(folder):
        split, kind, _ = (word.lower() for word in _NAME.findall(path.name)[0])
        key = ("train" if split == "train" else "test", "x" if kind == "images" else "y")
        other = files.setdefault(key, path)
        if other.name.removesuffix(".gz") != path.name.removesuffix(".gz"):
            raise UserError(f"{folder} has both {other.name} and {path.name}. Keep one of them.")
    return labelled_arrays(min(files.values()), {key: _array(path) for key, path in files.items()})


def _array(path: Path) -> np.ndarray:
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
    except (ValueError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{path} is damaged: {error}") from None
    return values.reshape(shape)
