"""What was found in a data set: where its pictures, labels, splits and groups are.

A run stores its layout, so that a better detection in a later release changes no stored run.
Paths are relative to the data set, which may move, and columns count from 0.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from keras_capsnet.errors import some


@dataclass(frozen=True)
class Folder:
    """A folder of class folders."""

    path: str
    #: Empty if tables, lists or `splits` say it for each picture.
    split: str
    #: The split of each subfolder within the classes, as in CLASS/train/PICTURE.
    splits: dict[str, str] = field(default_factory=dict)
    #: Whether it holds pictures such as cat.0.jpg in the place of class folders.
    has_classes_in_names: bool = False
    #: The ending of the masks that share their picture's stem.
    mask_ending: str = ""
    #: How the pictures' paths name their groups, as a key of `GROUPS_IN_PATHS`.
    groups: str = ""
    #: If not, it holds inputs that have masks.
    has_classes: bool = True

    def __str__(self) -> str:
        form = "CLASS.N.PICTURE" if self.has_classes_in_names else "CLASS/PICTURE"
        form = "CLASS/SPLIT/PICTURE" if self.splits else form if self.has_classes else "PICTURE"
        groups = f", with groups in {self.groups}" if self.groups else ""
        return f"{self.path}/{form}".removeprefix("./") + _as(self.split) + groups


@dataclass(frozen=True)
class Table:
    """A table whose rows name pictures or hold them. Without `labels`, folders give the classes."""

    path: str
    #: A space for lines of "path label", and a line break for a plain list.
    delimiter: str
    first_line: int
    #: One for each column. They are empty if the table has no header.
    headings: list[str]
    file: int | None = None
    #: A column for each pixel, or one for all, and how a row of them is folded.
    pixels: list[int] = field(default_factory=list)
    shape: list[int] = field(default_factory=list)
    axes: list[int] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)
    #: "cells" that `separator` divides, "lists" such as [0, 3], a "yes or no" for each class, or
    #: the files of "masks".
    label_form: str = "cells"
    separator: str = ""
    #: The split of all rows, or else their column of splits and what its cells mean.
    split: str = ""
    split_column: int | None = None
    splits: dict[str, str] = field(default_factory=dict)
    group: int | None = None
    #: A list of "number path", if the column of files holds those numbers.
    index: str = ""

    @property
    def holds_signals(self) -> bool:
        """Whether its `pixels` are the values of a signal."""
        return len(self.shape) == 2

    def name_of(self, column: int) -> str:
        return self.headings[column] or str(column + 1)

    def __str__(self) -> str:
        roles: dict[str, list[Any]] = {"files": [self.file], "labels": self.labels}
        roles.update(splits=[self.split_column], groups=[self.group])
        found = (
            f"{role} in column {some(map(repr, map(self.name_of, columns)), 5)}"
            for role, columns in roles.items()
            if columns and None not in columns
        )
        table = "the table" if self.path == "." else self.path
        used = {*self.pixels, *(column for columns in roles.values() for column in columns)}
        unused = [repr(name) for i, name in enumerate(self.headings) if name and i not in used]
        rest = f", and no use for {some(unused, 8)}" if unused else ""
        return f"{table}{_as(self.split)}, with {', '.join(found)}{rest}"


@dataclass(frozen=True)
class Arrays:
    """Arrays of pictures, labels and perhaps groups, each as [file, name]."""

    split: str
    images: list[str]
    #: Empty for a competition's test pictures.
    labels: list[str]
    groups: list[str]
    #: Whether the samples are counted on the last axis, as in MATLAB.
    has_samples_last: bool
    #: A sample is reshaped to this, and then transposed by `axes` to have its channels last.
    shape: list[int]
    axes: list[int]
    #: SVHN writes the digit 0 as 10.
    has_ten_for_zero: bool = False
    #: In the place of `labels`, a mask for each sample.
    masks: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        arrays = (self.images, self.labels, self.masks)
        names = (" ".join(each).removeprefix(". ") for each in arrays if each)
        groups = f", with the groups {self.groups[-1] or self.groups[0]}" if self.groups else ""
        return f"the arrays {' and '.join(map(str.strip, names))}{groups}{_as(self.split)}"


@dataclass(frozen=True)
class Archive:
    """A file of the UCR or UEA archive, with a signal and its label on each line."""

    path: str
    split: str

    def __str__(self) -> str:
        return f"{'the file' if self.path == '.' else self.path}{_as(self.split)}"


@dataclass(frozen=True)
class Scene:
    """One picture of many bands and its map of labels, each as [file, name]."""

    bands: list[str]
    labels: list[str]
    has_bands_first: bool

    def __str__(self) -> str:
        names = (" ".join(each).strip(". ") or "this file" for each in (self.bands, self.labels))
        return "the scene {}, with the labels {}".format(*names)


@dataclass(frozen=True)
class Masks:
    """Each input has a mask: in these `folders`, or else as its table or its arrays say."""

    folders: list[str] = field(default_factory=list)
    #: Their classes are their "values", or their "colours", or black and white that are "blurred".
    form: str = "values"
    #: The values that are no class.
    ignored: list[int] = field(default_factory=list)

    def __str__(self) -> str:
        return f"masks in {some(self.folders)}" if self.folders else "those labels are masks"


_PARTS: dict[str, Any] = {
    **{"folders": Folder, "tables": Table, "arrays": Arrays},
    **{"archives": Archive, "scenes": Scene, "masks": Masks},
}


@dataclass(frozen=True)
class Layout:
    """The parts of a data set. One without parts is a name from TensorFlow Datasets."""

    #: The folder to which the names of pictures, and the paths of `folders`, are relative.
    root: str = "."
    folders: list[Folder] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    arrays: list[Arrays] = field(default_factory=list)
    archives: list[Archive] = field(default_factory=list)
    scenes: list[Scene] = field(default_factory=list)
    masks: list[Masks] = field(default_factory=list)
    #: What each sample is, as in `InputContract`.
    kind: str = "picture"
    #: The endings of the samples' files, if those are not plain pictures.
    endings: list[str] = field(default_factory=list)

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Layout":
        """Return the layout of which `dataclasses.asdict` made `config`."""
        parts = {name: [part(**x) for x in config.get(name, ())] for name, part in _PARTS.items()}
        return cls(**{**config, **parts})

    def splits(self) -> set[str]:
        """Return the splits that the data comes with."""
        parts: list[Any] = [*self.folders, *self.tables]
        named = {split for each in parts for split in (each.split, *each.splits.values())}
        parts = [*self.arrays, *self.archives]
        return (named | {each.split for each in parts}) - {""}

    def files(self) -> list[str]:
        """Return the paths of the tables and the arrays."""
        paths = [path for each in self.tables for path in (each.path, each.index) if path]
        paths += [each.path for each in self.archives]
        arrays = [
            x for each in self.arrays for x in (each.images, each.labels, each.groups, each.masks)
        ]
        arrays += [x for each in self.scenes for x in (each.bands, each.labels)]
        return list(dict.fromkeys(paths + [address[0] for address in arrays if address]))

    def fits(self, place: Path) -> bool:
        """Return whether there are parts, and all of them are found at `place`."""
        files = [Path(os.path.normpath(place / path)).is_file() for path in self.files()]
        found = files + [(place / self.root / each.path).is_dir() for each in self.folders]
        return bool(found) and all(found)

    def __str__(self) -> str:
        found = [part for name in _PARTS for part in getattr(self, name)]
        parts = some(found, 6, "; ") or "TensorFlow Datasets"
        parts = parts.replace("PICTURE", f"*{self.endings[0]}") if self.endings else parts
        return f"in {self.root}, {parts}" if self.folders and self.root != "." else parts


def _as(split: str) -> str:
    return f" ({split})" if split else ""
