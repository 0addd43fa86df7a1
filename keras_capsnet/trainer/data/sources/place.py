"""Where a data set lies, which of its files are samples, and how its folders are listed."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsnet.errors import UserError
from keras_capsnet.preprocessing.formats.images import (
    IMAGE_ENDINGS,
    ending_of,
    has_ending,
    is_image,
)
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.recipe.kinds import SAMPLE
from keras_capsnet.trainer.data.sources import unpacking
from keras_capsnet.trainer.data.sources.names import split_named
from keras_capsnet.utils.outputs import is_output
from keras_capsnet.utils.text import clean_name

# The starts of names that systems make, and that Excel makes beside an open file.
_HIDDEN = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN", "~$")


class WrongRow(UserError):
    """The layout is clear, so no other is tried, but one of its rows is wrong."""


@dataclass(frozen=True)
class Place:
    """A data set's file or folder, and what the user has said about it."""

    path: Path
    flags: DataRecipe
    #: The endings of the samples' files, if those are not images.
    endings: Collection[str] = ()
    #: As in `Manifest`, which takes these over.
    archive: Path | None = None
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
    cache: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, selection: DataRecipe) -> "Place | None":
        """Return the place of the selected data, or `None` for a name in the catalog."""
        path = locate(selection.dataset)
        given = Path(selection.dataset).expanduser()
        if path is None:
            return None
        is_unpacked = given.is_file() and path.is_dir()
        return cls(path, selection, archive=given.absolute() if is_unpacked else None)

    @cached_property
    def root(self) -> Path:
        """The folder to which the manifest's files are relative."""
        return self.path.parent if self.path.is_file() else self.path

    @cached_property
    def nest(self) -> list[Path]:
        """The data set's folder, and each that is all that matters in the one before it."""
        nest = []
        inner = self.path if self.path.is_dir() else None
        while inner:
            nest.append(inner)
            inner = self._wrapped_in(inner)
        return nest

    def _wrapped_in(self, folder: Path) -> Path | None:
        inside = subfolders(folder)
        if len(inside) > 1 and all(map(visible, inside)):  # An empty folder may be a class to come.
            inside = self.with_samples(folder)
        if len(inside) != 1 or folder.resolve().is_relative_to(inside[0].resolve()):
            return None
        (only,) = inside
        is_class = all(path.is_file() and self.is_sample(path) for path in visible(only))
        is_split = split_named(only.name) and subfolders(only)
        return None if is_class or is_split else only

    def lone_folders(self) -> Iterator[Path]:
        """Yield `root`, and each folder that is the only one in the one before it."""
        yield self.root
        inside = subfolders(self.path) if self.path.is_dir() else []
        while len(inside) == 1 and not inside[0].is_symlink():
            yield inside[0]
            inside = subfolders(inside[0])

    def has_sample_ending(self, path: Path | str) -> bool:
        return has_ending(path, self.endings) if self.endings else ending_of(path) in IMAGE_ENDINGS

    def is_sample(self, path: Path) -> bool:
        """Return whether a file is a sample by its ending, or an image by its content."""
        return self.has_sample_ending(path) if self.endings else is_image(path)

    def samples_in(self, folder: Path) -> Iterator[Path]:
        """Yield the files with a sample's ending, at any depth."""
        return filter(self.has_sample_ending, walk(folder))

    def with_samples(self, parent: Path) -> list[Path]:
        """Return the subfolders that have samples."""
        return [each for each in subfolders(parent) if any(map(self.is_sample, walk(each)))]

    def name_of(self, path: Path) -> str:
        return relative(path, self.root)


def locate(dataset: str) -> Path | None:
    """Return a data set's file or folder, unpacked, or `None` for a name in the catalog."""
    path = Path(dataset).expanduser()
    if dataset == SAMPLE:
        return Path(__file__).parents[3] / "data" / "mnist_sample.npz"
    if path.is_file() and path.name.lower().endswith(unpacking.ENDINGS):
        return unpacking.unpacked(path)
    if path.exists():
        return located(Path.cwd(), str(path))
    if path.is_absolute() or dataset.startswith(".") or (path.suffix and ":" not in dataset):
        raise UserError(f"The data set {path} does not exist.")
    return None


def visible(folder: Path) -> list[Path]:
    """Return a folder's entries without the hidden ones, in an order that ignores endings."""
    return _in_order(folder.iterdir())


def files_in(folder: Path, endings: Collection[str]) -> list[Path]:
    """Return a folder's own visible files that have one of the `endings`."""
    return [path for path in visible(folder) if path.suffix.lower() in endings and path.is_file()]


def subfolders(folder: Path) -> list[Path]:
    """Return a folder's visible folders, but for those of our own outputs."""
    with os.scandir(folder) as entries:  # It knows the folders without asking for each file.
        found = [folder / entry.name for entry in entries if entry.is_dir()]
    return _in_order(each for each in found if not is_output(each))


def _in_order(paths: Iterable[Path]) -> list[Path]:
    """The order is the same on every system."""
    shown = (path for path in paths if not path.name.startswith(_HIDDEN))
    return sorted(shown, key=lambda path: (clean_name(path.stem), path.suffix))


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the visible files at any depth. Links are followed, but not in circles."""
    if folder.resolve() not in above:
        for path in visible(folder):
            if not path.is_dir():
                yield path
            elif not is_output(path):
                yield from walk(path, (*above, folder.resolve()))


def relative(path: Path, start: Path) -> str:
    """Return the way from `start` to `path`."""
    return os.path.relpath(path, start).replace(os.sep, "/")


def located(start: Path, way: str) -> Path:
    """Return the path to which `relative` gave the `way`."""
    return Path(os.path.normpath(start / way))


def stem_of(path: Path) -> str:
    """Return a file's name without its ending, which may be like .nii.gz."""
    is_compressed = path.suffix.lower() != ending_of(path)
    return Path(path.stem).stem if is_compressed else path.stem.removesuffix(".nii")
