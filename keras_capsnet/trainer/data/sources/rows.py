"""What the sources share whose files hold many samples, each in a `row`."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsnet.preprocessing.formats.arrays import TIFF, read_values
from keras_capsnet.preprocessing.formats.images import ending_of
from keras_capsnet.preprocessing.formats.named_arrays import names_in, read_array
from keras_capsnet.trainer.data.manifest import Manifest, joined, place_names, table_of
from keras_capsnet.trainer.data.sources.place import Place

#: One row of a manifest, whose columns say how its file is read.
Cells = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Array:
    """One array of a data set, which is read when its `values` are needed."""

    place: Place
    #: Relative to the root. An array in memory has no file.
    file: str
    #: What its file calls it, if that holds several.
    key: str
    #: What tells its role and its split.
    name: str = ""

    @property
    def path(self) -> Path:
        return self.place.root / self.file

    @property
    def values(self) -> np.ndarray:
        return array_at(self.place, self.file, self.key)

    def __str__(self) -> str:
        """Its file goes without saying if that is the data set."""
        is_own = self.key and self.path == self.place.path
        return self.key if is_own else f"{self.file} {self.key}".strip()


def arrays_in(place: Place, paths: Collection[Path]) -> list[Array]:
    """Return the arrays in some files. Among several, a file's name is part of its arrays'."""
    found = []
    for path in paths:
        stem = path.stem if len(paths) > 1 else ""
        for key in names_in(path):
            found.append(Array(place, place.name_of(path), key, f"{stem} {key}".strip()))
    return found


def manifest_of_rows(
    place: Place, blocks: Iterable[Mapping[str, Any]], classes: Iterable[str] = ()
) -> Manifest:
    """Return the manifest of blocks of columns, split by split. Unnamed samples are numbered."""
    table = joined([table_of(block) for block in blocks]).sort_values("given", kind="stable")
    columns = {name: table[name].to_numpy() for name in table}
    is_named = any(columns["name"])
    columns["name"] = columns["name"] if is_named else place_names(columns["given"])
    manifest = Manifest.of(place.root, columns, classes)
    if (
        len(manifest) < len(table) and not is_named
    ):  # The names mention splits only if several are in use.
        manifest = manifest.assign(name=place_names(manifest["given"].tolist()))
    return replace(manifest, arrays=place.arrays, cache=place.cache)


def array_at(data: Place | Manifest, file: str, name: str) -> np.ndarray:
    """Return an array of a data set. Its file is read once."""
    if not file:
        return data.arrays[name]
    path = data.root / file
    if (path, name) not in data.cache:
        is_tiff = ending_of(path) in TIFF
        data.cache[path, name] = read_values(path).array if is_tiff else read_array(path, name)
    return np.asarray(data.cache[path, name])


def runs_of(manifest: Manifest) -> Iterator[tuple[Cells, np.ndarray]]:
    """Yield the first sample and the rows of each run that shares its array and its split."""
    keys = manifest.samples.filter(["file", "array", "given"]).to_numpy()
    changes = np.flatnonzero((keys[1:] != keys[:-1]).any(axis=1)) + 1
    for places in np.split(np.arange(len(keys)), changes) if len(keys) else ():
        yield manifest.samples.iloc[places[0]], manifest["row"][places]


def folded(x: np.ndarray, shape: Sequence[int], axes: Sequence[int]) -> np.ndarray:
    """Reshape each sample to `shape`, and transpose it by `axes` to have its channels last."""
    return x.reshape(len(x), *shape).transpose(0, *(axis + 1 for axis in axes))


def folded_as(x: np.ndarray, cells: Cells) -> np.ndarray:
    """Fold samples as the columns `shape` and `axes` say."""
    return folded(x, json.loads(cells["shape"]), json.loads(cells["axes"]))
