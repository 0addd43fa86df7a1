"""What the sources share whose files hold many samples, each in a `row`."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from keras_capsnet.preprocessing.formats.arrays import TIFF, read_values
from keras_capsnet.preprocessing.formats.images import ending_of
from keras_capsnet.preprocessing.formats.named_arrays import loader
from keras_capsnet.trainer.data.manifest import Manifest, joined, place_names, table_of
from keras_capsnet.trainer.data.sources.place import Place

#: A file, relative to the root, and the name of an array in it. One in memory has no file.
Address = tuple[str, str]

#: One row of a manifest, whose columns say how its file is read.
Cells = Mapping[str, Any]


def manifest_of_rows(
    place: Place, blocks: Iterable[Mapping[str, Any]], classes: Iterable[str] = ()
) -> Manifest:
    """Return the manifest of blocks of columns, split by split. Its samples are numbered."""
    table = joined([table_of(block) for block in blocks]).sort_values("given", kind="stable")
    columns = {name: table[name].to_numpy() for name in table}
    columns["name"] = place_names(columns["given"])
    manifest = Manifest.of(place.root, columns, classes)
    if len(manifest) < len(table):  # The names mention splits only if several are in use.
        manifest = manifest.assign(name=place_names(manifest["given"].tolist()))
    return replace(manifest, arrays=place.arrays, cache=place.cache)


def array_at(data: Place | Manifest, file: str, name: str) -> np.ndarray:
    """Return an array of a data set. Its file is read once."""
    if not file:
        return data.arrays[name]
    path = data.root / file
    if (path, name) not in data.cache:
        is_tiff = ending_of(path) in TIFF
        data.cache[path, name] = read_values(path).array if is_tiff else loader(path)([".", name])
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


def describe(place: Place, address: Address) -> str:
    """Name an array. Its file goes without saying if that is the data set."""
    file, name = address
    return name if name and place.root / file == place.path else f"{file} {name}".strip()
