"""The samples of a run of format 3, read as its stored layout says. Nothing here guesses.

The layout's paths are relative to the data set, even if that is a file, and those of its
`folders` to its `root`.
"""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsnet.errors import UserError
from keras_capsnet.preprocessing.formats.masks import name_of
from keras_capsnet.preprocessing.formats.text import text_of
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.groups import TrainedOn
from keras_capsnet.trainer.data.loader import Dataset
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.data.sources import (
    arrays,
    class_folders,
    class_in_names,
    mask_folders,
    scenes,
    ucr,
    value_tables,
)
from keras_capsnet.trainer.data.sources.files import FileList
from keras_capsnet.trainer.data.sources.finder import Finder
from keras_capsnet.trainer.data.sources.kinds import PLAIN_IMAGES
from keras_capsnet.trainer.data.sources.place import Place, located
from keras_capsnet.trainer.data.sources.rows import Array
from keras_capsnet.trainer.data.sources.stored import import_catalog
from keras_capsnet.trainer.data.sources.tables.search import finder_in
from keras_capsnet.trainer.data.sources.tables.table import Table
from keras_capsnet.trainer.data.sources.unused import NAMING_FLAGS
from keras_capsnet.trainer.opening import fingerprint, open_dataset, select, surveyed
from keras_capsnet.trainer.runs.files import reading
from keras_capsnet.trainer.runs.legacy.old_record import OldRecord, splits_of_roles

_PARTS = ("folders", "tables", "arrays", "archives", "scenes", "masks")

# The ways in which a path below its class could name a group.
_GROUPS = {
    "names such as patient7": r"(?i)(?<![a-z])(patient|subject|participant|person|individual"
    r"|speaker|writer|driver|donor|animal|specimen|slide|lesion|study|case|video|clip|recording"
    r"|session|subj?)[_ -]?[a-z]?\d+",
    "numbered subfolders": r"(?i)(?<=/)[a-z]{0,3}[_ -]?\d+(?=/)",
    "the folders": r"(?<=^/)[^/]+(?=/)",
}

Config = dict[str, Any]

_ANSWERED: Config = dict.fromkeys(NAMING_FLAGS, "")


class Format3(OldRecord):
    def exists(self) -> bool:
        return (self.path / "splits.npz").exists()

    def write(self, dataset: Dataset, past: TrainedOn | None) -> None:
        self.write_trained_on(dataset, past)

    def splits(self) -> Manifest:
        splits, _, _, _ = self._stored()
        layout = self.facts["old_layout"]
        # It names a test split, or has no parts, as for TensorFlow Datasets.
        parts = [x for each in layout.values() if isinstance(each, list) for x in each]
        named = [(x.get("split"), *x.get("splits", {}).values()) for x in parts if type(x) is dict]
        given = "test" if not named or any("test" in each for each in named) else "train"
        manifest = Manifest.of(Path(), {"label": [("any",)] * splits.shape[1], "given": given})
        return manifest.with_splits(splits)

    def manifest(self, selection: DataRecipe, arrays: Any = None) -> Manifest | None:
        contract = replace(self.contract, reads_as_0_3=True)
        if arrays is None:
            found = read_layout(self.facts["old_layout"], selection)
            found.cache["contract"] = contract
            manifest = select(surveyed(found, selection), selection)
        else:
            manifest = select(open_dataset(selection, arrays, contract), selection)
        if fingerprint(manifest) != self.facts["old_fingerprint"]:
            return None
        splits, clusters, left_out, overlap = self._stored()
        manifest = manifest.with_splits(splits).assign(cluster=clusters)
        manifest = replace(manifest, table=manifest.samples[(splits != "").any(axis=0)])
        for reason, count in left_out.items():  # Only their numbers were stored.
            manifest = manifest.with_left_out([""] * count, reason)
        return replace(manifest, overlap=overlap)

    def _stored(self) -> tuple[np.ndarray, np.ndarray, dict[str, int], str]:
        with reading(path := self.path / "splits.npz"), np.load(path) as stored:
            splits = splits_of_roles(stored["roles"].reshape(-1, len(stored["groups"])))
            left_out = dict(json.loads(str(stored["left_out"])))
            return splits, stored["groups"], left_out, str(stored["overlap"])


def read_layout(config: Config, selection: DataRecipe) -> Manifest:
    """Return the samples of a stored layout. One without parts is a name in the catalog."""
    layout = {"root": ".", "kind": "picture", "endings": [], **dict.fromkeys(_PARTS, ()), **config}
    kind = PLAIN_IMAGES if layout["kind"] == "picture" else layout["kind"]
    place = Place.of(replace(selection, kind=kind, **_ANSWERED))
    has_parts = any(layout[name] for name in _PARTS)
    if not place and not has_parts:
        manifest: Manifest = import_catalog().read(selection.dataset, selection.data_dir)
        return manifest
    try:
        if not place or not has_parts:
            raise FileNotFoundError("It was in the catalog" if place else "It was in files")
        manifest = _samples(replace(place, endings=layout["endings"]), layout)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise UserError(f"{selection.dataset} is not laid out as it was. {error}.") from None
    for masks in layout["masks"]:
        ignored = "".join(map(name_of, masks["ignored"]))
        manifest = manifest.assign(mask_form=masks["form"], ignore_value=ignored)
    return manifest


def _samples(place: Place, layout: Config) -> Manifest:
    for scene in layout["scenes"]:
        bands = _array(place, scene["bands"])
        labels = _array(place, scene["labels"])
        return scenes.manifest_of(place, bands, labels, scene["has_bands_first"])
    if layout["archives"]:
        splits = {each["split"]: _file(place, each["path"]) for each in layout["archives"]}
        return ucr.manifest_of(place, splits)
    if layout["arrays"]:
        parts = [_part(place, each, bool(layout["masks"])) for each in layout["arrays"]]
        return arrays.manifest_of(place, parts, layout["kind"])
    tables = [_table(place, **each) for each in layout["tables"]]
    if any(table.values for table in tables):
        return value_tables.manifest_of(place, tables)

    root = located(place.path, layout["root"])
    masks = [located(place.path, path) for each in layout["masks"] for path in each["folders"]]
    files = FileList(Finder(place, root) if layout["folders"] else finder_in(place, root))
    for each in layout["folders"]:
        folder = root / each["path"]
        split = each["split"]
        before = len(files.samples)
        if not each.get("has_classes", True):
            mask_folders.add(files, folder, split, masks)
        elif each["has_classes_in_names"]:
            class_in_names.add(files, folder, split)
        else:
            class_folders.add(files, folder, split, each["splits"], each["mask_ending"])
        for name in list(files.samples)[before:] if each["groups"] else ():
            below = (root / name).relative_to(folder).parts[each.get("has_classes", True) :]
            group = re.search(_GROUPS[each["groups"]], "/" + "/".join(below))
            files.samples[name].group = group[0].casefold() if group else ""
    for table in tables:
        files.add_table(table)
    return files.manifest(masks)


def _file(place: Place, way: str) -> Path:
    path = located(place.path, way)
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}")
    return path


def _array(place: Place, stored: list[str]) -> Any:
    return Array(place, place.name_of(_file(place, stored[0])), stored[1]) if stored else None


def _part(place: Place, stored: Config, has_masks: bool) -> arrays.Part:
    addresses = (stored["images"], stored["labels"] or stored.get("masks", []), stored["groups"])
    x, y, groups = (_array(place, each) for each in addresses)
    kept = {
        name: stored[name] for name in ("shape", "axes", "has_samples_last", "has_ten_for_zero")
    }
    return arrays.Part(stored["split"], x, y, groups, has_masks=has_masks, **kept)


def _table(place: Place, path: str, index: str, pixels: list[int], **rest: Any) -> Table:
    file = _file(place, path)
    numbers = _file(place, index) if index else None
    return Table(place, file, text_of(file), values=pixels, index=numbers, **rest)
