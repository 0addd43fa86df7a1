"""A run's record of its samples: samples.csv, and what its model has been trained on."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsnet.errors import UserError
from keras_capsnet.models.contract import InputContract
from keras_capsnet.recipe.parts import DataRecipe, Recipe
from keras_capsnet.trainer.data import sources
from keras_capsnet.trainer.data.duplicates import Marks
from keras_capsnet.trainer.data.groups import TrainedOn
from keras_capsnet.trainer.data.loader import Dataset
from keras_capsnet.trainer.data.manifest import Manifest, addresses
from keras_capsnet.trainer.data.manifest_file import is_manifest, read_manifest, write_manifest
from keras_capsnet.trainer.data.users_manifest import rooted
from keras_capsnet.trainer.opening import fingerprint, listed, surveyed
from keras_capsnet.trainer.runs.files import read_array, reading, write_array, write_arrays
from keras_capsnet.trainer.tasks import task_of


class Record:
    """The record in the folder `path`, of a run with that `recipe` and `contract`.

    `facts` are what `facts_of` returned, as config.json stores them.
    """

    def __init__(
        self, path: Path, recipe: Recipe, contract: InputContract, facts: Mapping[str, Any]
    ) -> None:
        self.path, self.recipe, self.contract, self.facts = path, recipe, contract, facts
        self.file = path / "samples.csv"
        self.digests_file = path / "trained_on.npy"
        self.marks_file = path / "trained_on.npz"
        #: The bits at which its 16-bit files were read, if its contract does not say.
        self.bit_depth: int | None = None

    def exists(self) -> bool:
        return self.file.exists()

    @staticmethod
    def facts_of(manifest: Manifest) -> dict[str, Any]:
        """Return what config.json stores of a split manifest."""
        return {
            "origin": str(manifest.origin),
            "layout": manifest.layout,
            "classes": manifest.classes,
            "multi_label": manifest.multi_label,
            "notes": manifest.notes,
            "overlap": manifest.overlap,
            "checksum": _checksum(manifest),
        }

    def updated(self, manifest: Manifest) -> Mapping[str, Any]:
        """Return the `facts` of a resumed run, whose data may have moved."""
        return {**self.facts, "origin": str(manifest.origin)}

    def write(self, dataset: Dataset, past: TrainedOn | None) -> None:
        """Store the samples. `past` is what a new run's model has learned from before."""
        self.write_trained_on(dataset, past)
        write_manifest(self.file, dataset.manifest)

    def write_trained_on(self, dataset: Dataset, past: TrainedOn | None) -> None:
        """Validation counts if it picks the epoch."""
        splits = ["train", "validation"] if self.recipe.schedule.needs_validation else ["train"]
        learned = TrainedOn.of(dataset, np.isin(dataset.manifest["split"], splits))
        learned = (past or self.trained_on()).plus(learned)
        write_array(self.digests_file, learned.inputs)
        rest = {"groups": learned.groups, "is_complete": learned.is_complete}
        write_arrays(self.marks_file, {**learned.marks._asdict(), **rest})

    def trained_on(self) -> TrainedOn:
        """Return what the run's model has learned from."""
        inputs = read_array(self.digests_file, "<u8")
        with reading(self.marks_file), np.load(self.marks_file) as stored:
            marks = Marks.joined([Marks(*(stored[name] for name in Marks._fields))])
            return TrainedOn(inputs, marks, stored["groups"], bool(stored["is_complete"]))

    def splits(self) -> Manifest:
        """Return a manifest that has the splits. The data is not needed."""
        if not self.exists():
            raise UserError(f"{self.file} is missing. Restore it from a copy.")
        return read_manifest(self.file)

    def manifest(self, selection: DataRecipe, arrays: Any = None) -> Manifest | None:
        """Return the run's manifest, if the data that `selection` names holds its samples.

        That data may have more by now. It must not give the run's own other labels, because the
        user would think that those count.
        """
        manifest = self._found(selection, arrays)
        if manifest is None:
            return None
        is_same_place = selection.dataset == self.recipe.data.dataset
        try:
            today = listed(selection, arrays)
        except UserError:  # A folder need not be recognised again, but another table must be read.
            return manifest if is_same_place or manifest.origin == Path(selection.dataset) else None
        labels = dict(zip(addresses(today.table), today.table["label"], strict=True))
        own = addresses(manifest.samples)
        is_there = today.origin.resolve() == manifest.origin.resolve() or "catalog" in today.table
        if not is_same_place and not (is_there and labels.keys() >= set(own)):
            return None
        if manifest.shared("span"):  # A recording has many labels, each for a stretch of it.
            before, after = (
                set(zip(x["span"], x["label"], strict=True)) for x in (manifest, today)
            )
            return manifest if before <= after else None
        if not task_of(manifest).has_labels or manifest.shared("start")[1:]:
            return manifest  # Masks are in the checksum, and a scene has many labels.
        if manifest.has_values:
            values = dict(zip(addresses(today.samples), today["value"], strict=True))
            then = dict(zip(own, manifest["value"], strict=True))
            return manifest if all(values.get(at, then[at]) == then[at] for at in own) else None
        classes = set(manifest.classes)
        pairs = (
            (labels.get(at, label), label) for at, label in zip(own, manifest["label"], strict=True)
        )
        return (
            manifest if all(classes.intersection(now) == set(then) for now, then in pairs) else None
        )

    def is_all_of(self, manifest: Manifest, selection: DataRecipe) -> bool:
        """Return whether the data that gave `manifest` has no other samples or splits."""
        today = listed(selection)
        if today.is_split:
            return manifest.has_splits_of(today)
        return set(addresses(today.samples)) <= set(addresses(manifest.table))

    def _found(self, selection: DataRecipe, arrays: Any) -> Manifest | None:
        """Return the stored manifest, at the first place where its samples are unchanged."""
        facts = {name: self.facts[name] for name in ("layout", "multi_label", "overlap", "classes")}
        for manifest in self._at_each_place(self.splits(), selection, arrays):
            with suppress(UserError):
                manifest = surveyed(manifest, selection)
                manifest = replace(manifest, **facts, notes=tuple(self.facts["notes"]))
                if _checksum(manifest) == self.facts["checksum"]:
                    return manifest
        return None

    def load(self, manifest: Manifest) -> Dataset:
        """Decode the run's own samples as its first step saw them."""
        contract = self.contract.with_bit_depth(self.bit_depth)
        return task_of(manifest).load(manifest, contract, self.recipe.data.skip_unreadable)

    def _at_each_place(
        self, manifest: Manifest, selection: DataRecipe, arrays: Any
    ) -> Iterator[Manifest]:
        """Yield the manifest with each root at which its files may be now."""
        if arrays is not None:
            given = sources.read_arrays(arrays, selection)
            yield replace(manifest.assign(file="", mask=""), root=given.root, arrays=given.arrays)
            return
        before = self.recipe.data
        path = Path(selection.dataset)
        if (selection.dataset, selection.data_dir) == (before.dataset, before.data_dir):
            yield rooted(manifest, self.facts["origin"])
            yield rooted(manifest, manifest.root)  # The run may have moved along with its data.
        if selection.data_dir:
            yield rooted(manifest, selection.data_dir)
        place = sources.locate(selection.dataset)
        if place is None:  # A name in the catalog.
            yield from [manifest] if "catalog" in manifest.table else []
        elif place.is_dir():
            archive = path if path.is_file() else None
            yield replace(manifest, root=place, archive=archive, cache={})
        elif is_manifest(place):
            yield rooted(manifest, read_manifest(place).root)
        else:  # A file of all samples may have another name now.
            for column in ("file", "mask"):
                is_it = manifest[column] == Path(before.dataset).name
                manifest = manifest.assign(
                    **{column: np.where(is_it, place.name, manifest[column])}
                )
            yield rooted(manifest, place.parent)


def _checksum(manifest: Manifest) -> str:
    """Return a digest of the samples and their splits."""
    splits = [each.tolist() for each in manifest.all_splits().values()]
    return hashlib.sha256(ascii((fingerprint(manifest), splits)).encode()).hexdigest()
