"""Reading `.npz`, `.npy` and `.mat` files, whose arrays are told apart by their names."""

import logging
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.io

from keras_capsnet.data.dataset import SPLIT_NAMES, Dataset
from keras_capsnet.data.picture_files import visible
from keras_capsnet.data.readers.arrays import labelled_arrays
from keras_capsnet.data.readers.names import split_within, words
from keras_capsnet.errors import UserError, some

log = logging.getLogger(__name__)

ENDINGS = (".npz", ".npy", ".mat")

_ROLES = {
    **dict.fromkeys(("x", "image", "images", "img", "imgs", "data", "features", "inputs"), "x"),
    **dict.fromkeys(("pixels", "faces", "fea", "digits"), "x"),
    **dict.fromkeys(("y", "label", "labels", "target", "targets", "gnd"), "y"),
}
_SPLITS = "|".join(sorted(SPLIT_NAMES, key=len, reverse=True))


class _Named(NamedTuple):
    name: str
    load: Callable[[], np.ndarray]
    is_matlab: bool = False

    @property
    def words(self) -> list[str]:
        return words(re.sub(f"(?i)^([xy])({_SPLITS})|({_SPLITS})([xy])$", r"\1_\2\3_\4", self.name))

    @property
    def role(self) -> str:
        """ "x" or "y", by the last word that says. Label names are neither."""
        said = [_ROLES[word] for word in self.words if word in _ROLES]
        return said[-1] if said and not {"name", "names"} & set(self.words) else ""

    @property
    def split(self) -> str:
        return split_within(" ".join(self.words)) or ""


def files_in(folder: Path) -> list[Path]:
    return [path for path in visible(folder) if path.suffix.lower() in ENDINGS and path.is_file()]


def read_array_file(path: Path) -> Dataset:
    """Read a file's arrays. A file with only one needs those that lie beside it."""
    arrays = list(_arrays_in(path))
    beside = [each for each in files_in(path.parent) if each.suffix == path.suffix]
    if len(arrays) == 1 and (len(beside) == 2 or arrays[0]._replace(name=path.stem).role):
        return read_array_files(path.parent, beside or [path])
    return _dataset(path, arrays)


def read_array_files(folder: Path, paths: Sequence[Path]) -> Dataset:
    """Read the files together. A file's name counts as part of its arrays' names."""
    if len(paths) == 1:
        return _dataset(paths[0], list(_arrays_in(paths[0])))
    named = [a._replace(name=f"{p.stem} {a.name}".strip()) for p in paths for a in _arrays_in(p)]
    return _dataset(paths[0] if paths[0].name.lower().startswith("emnist") else folder, named)


def _arrays_in(path: Path) -> Iterator[_Named]:
    if path.suffix.lower() == ".npy":
        yield _Named("", partial(_loaded, path, "the array", partial(_from_npy, path)))
    elif path.suffix.lower() == ".mat":
        for key, *_ in _loaded(path, "the arrays", lambda: scipy.io.whosmat(path)):
            yield _Named(key, partial(_loaded, path, key, partial(_from_mat, path, key)), True)
    elif zipfile.is_zipfile(path):
        archive = np.load(path, allow_pickle=False)
        for key in archive.files:
            yield _Named(key, partial(_loaded, path, key, partial(archive.__getitem__, key)))
    else:
        raise UserError(f"{path} is damaged, or was not written by numpy.savez.")


def _from_npy(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        return np.asarray(np.lib.format.read_array(file, allow_pickle=False))


def _from_mat(path: Path, key: str) -> np.ndarray:
    return np.asarray(scipy.io.loadmat(path, variable_names=[key])[key])


def _loaded(path: Path, what: str, load: Callable[[], Any]) -> Any:
    try:
        return load()
    except MemoryError:
        raise
    except Exception as error:  # Damage shows as errors of zlib, struct, NumPy or SciPy.
        raise UserError(f"Cannot read {what} in {path}, which may be damaged: {error}") from None


def _dataset(path: Path, named: list[_Named]) -> Dataset:
    plain = [each for each in named if re.fullmatch(rf"(?i)[xy](_({_SPLITS}))?", each.name)]
    known = plain if {each.role for each in plain} == {"x", "y"} else [e for e in named if e.role]
    if len(named) == 2 and len({each.role for each in known}) < 2:  # The larger is the pictures.
        y, x = sorted((each.load() for each in named), key=np.size)
        return labelled_arrays(path, {("train", "x"): x, ("train", "y"): y})
    if any(each.split == "train" for each in known):  # Then others, such as "extra", are not used.
        known = [each for each in known if each.split]
    places = {(each.split or "train", each.role): each for each in known}
    if len(places) < len(known) or {role for _, role in places} != {"x", "y"}:
        raise UserError(
            f"{path} needs one array of images and one of labels for each split, with names such "
            f"as x_train and y_train. It holds: {some(each.name or 'one array' for each in named)}"
        )
    if ("test", "y") not in places:  # A competition's test pictures have no labels.
        places.pop(("test", "x"), None)
    arrays = {place: each.load() for place, each in places.items()}
    for split in {split for split, role in places if (split, "x") in places and role == "y"}:
        if places[split, "x"].is_matlab:
            arrays[split, "x"], arrays[split, "y"] = _from_matlab(*(arrays[split, r] for r in "xy"))
    if lost := [
        each.name for each in named if each.split and each.role == "y" and each not in known
    ]:
        log.warning(
            f"{path}: {some(lost)} is not used. Name all splits alike, as x_test and y_test."
        )
    unused = (each.name for each in named if each not in places.values())
    return labelled_arrays(path, arrays).ignoring(unused)


def _from_matlab(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Put the samples first, where MATLAB has them last. SVHN also writes the digit 0 as 10."""
    if x.shape[:-1] == (32, 32, 3) and y.dtype.kind in "iuf" and (y.min(), y.max()) == (1, 10):
        y = y % 10
    if x.ndim > 2 and x.shape[-1] == max(y.shape):
        return np.moveaxis(x, -1, 0), y if len(y) == x.shape[-1] else y.T
    return x, y
