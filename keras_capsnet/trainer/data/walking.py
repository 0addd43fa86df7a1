"""Listing folders in one order on every system, without what systems hide in them."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from keras_capsnet.utils.text import clean_name

_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}


def visible(folder: Path) -> list[Path]:
    """Return a folder's entries without the hidden ones, in an order that ignores endings."""
    return _in_order(folder.iterdir())


def subfolders(folder: Path) -> list[Path]:
    """Return a folder's visible folders."""
    with os.scandir(folder) as entries:  # It knows the folders without asking for each file.
        found = [folder / entry.name for entry in entries if entry.is_dir()]
    return _in_order(found)


def _in_order(paths: Iterable[Path]) -> list[Path]:
    shown = (path for path in paths if path.name[0] != "." and path.name not in _SYSTEM_FOLDERS)
    return sorted(shown, key=lambda path: (clean_name(path.stem), path.suffix))


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the visible files at any depth. Links are followed, but not in circles."""
    if folder.resolve() not in above:
        for path in visible(folder):
            yield from walk(path, (*above, folder.resolve())) if path.is_dir() else [path]


def relative(path: Path, start: Path) -> str:
    """Return the way from `start`, which may be a file, to `path`."""
    return Path(os.path.relpath(path, start)).as_posix()


def located(start: Path, way: str) -> Path:
    """Return the path to which `relative` gave the `way`."""
    return Path(os.path.normpath(start / way))
