"""One image of many bands and its map of labels. A sample is the patch around a pixel."""

import hashlib
import json
from dataclasses import replace
from itertools import permutations

import numpy as np

from keras_capsnet.errors import UserError
from keras_capsnet.preprocessing.arrays import fill_missing
from keras_capsnet.preprocessing.formats.arrays import TIFF
from keras_capsnet.preprocessing.formats.named_arrays import ENDINGS, names_in
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.data.sources.place import Place, WrongRow, files_in
from keras_capsnet.trainer.data.sources.rows import Array, Cells, array_at, arrays_in
from keras_capsnet.trainer.data.sources.unused import with_unused

#: The side of the patches, unless `window` says otherwise.
PATCH = 9


def read(place: Place) -> Manifest | None:
    """Read a scene, if its two arrays are all that is there."""
    for folder in place.lone_folders() if place.flags.kind in ("", "picture", "bands") else ():
        files = files_in(folder, (*ENDINGS, *TIFF))
        if place.path.is_file() and place.path not in files:
            return None
        if place.path.is_file() and (len(files) != 2 or len(names_in(place.path)) > 1):
            files = [place.path]
        found = arrays_in(place, files[:3])
        for bands, labels in permutations(found) if len(found) == 2 else ():
            x = bands.values
            y = labels.values
            if x.ndim == 3 and y.shape in (x.shape[:2], x.shape[1:]) and _is_map(place, y):
                return manifest_of(place, bands, labels, has_bands_first=y.shape != x.shape[:2])
    return None


def _is_map(place: Place, y: np.ndarray) -> bool:
    are_whole = y.dtype.kind in "biuf" and min(y.shape) > 1 and not (y % 1).any()
    # Rows of 0 and 1 may also be the labels of as many images.
    return are_whole and bool(place.flags.window or y.max() > 1)


def manifest_of(place: Place, bands: Array, labels: Array, has_bands_first: bool) -> Manifest:
    """Return a patch around each labelled pixel. Square blocks of pixels are the groups."""
    flags = place.flags
    y = labels.values
    window = flags.window or PATCH
    hop = flags.hop or 1
    if window % 2 == 0 or window > min(y.shape):
        raise WrongRow(
            f"A patch needs a middle pixel, and must fit in the scene of {y.shape}. Give an odd "
            "`window` that does."
        )
    classes = y[::hop, ::hop].astype(int)
    is_labelled = (classes > 0) & (classes.astype(str) != flags.ignore_value)
    middles = np.argwhere(is_labelled) * hop

    axes = [1, 2, 0] if has_bands_first else [0, 1, 2]
    name = "scene" if bands.path == place.path else bands.path.name
    digest = _digest(name, bands.values.transpose(axes))
    columns = {
        "file": bands.file,
        "name": [f"{name}{middle}" for middle in middles.tolist()],
        "label": [(str(number),) for number in classes[is_labelled].tolist()],
        "group": [f"scene {digest}, block {each}" for each in (middles // (2 * window)).tolist()],
        "kind": "bands",
        "row": 0,
        "start": list(map(tuple, (middles - window // 2).tolist())),
        "window": window,
        "hop": hop,
        "format": "scene",
        "array": bands.key,
        "axes": str(axes),
    }
    unlabelled = np.sum(~is_labelled)
    notes = (f"{unlabelled:,} pixels of the scene have no label.",) if unlabelled else ()
    manifest = replace(Manifest.of(place.root, columns), cache=place.cache, notes=notes)
    layout = f"the scene {bands}, with the labels {labels}"
    return with_unused(manifest, place, [layout], [labels.path])


def _digest(name: str, bands: np.ndarray) -> str:
    """A scene is named by its values, since new ones often have the names of old ones."""
    try:
        filled, _ = fill_missing(np.asarray(bands, "float32"))
    except ValueError as error:
        raise UserError(f"{name}: {error}") from None
    return hashlib.sha256(np.ascontiguousarray(filled).data).hexdigest()[:12]


def read_rows(manifest: Manifest, cells: Cells, rows: np.ndarray) -> list[np.ndarray]:
    """Each sample is a view of the whole scene, from which its patch is still to be cut."""
    bands = array_at(manifest, cells["file"], cells["array"]).transpose(json.loads(cells["axes"]))
    return [np.broadcast_to(bands, (len(rows), *bands.shape))]
