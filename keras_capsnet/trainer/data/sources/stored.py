"""Reading the stored values of a manifest's samples, from its columns alone."""

import contextlib
import hashlib
import importlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from keras_capsnet.errors import UserError
from keras_capsnet.models.contract import Depth, InputContract
from keras_capsnet.preprocessing.depth import Block, at_eight_bits, depth_of_arrays
from keras_capsnet.preprocessing.formats.images import depth_of_files, read_image
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.data.sources import arrays, scenes, ucr, value_tables
from keras_capsnet.trainer.data.sources.rows import Cells, runs_of
from keras_capsnet.utils.text import clean_name

#: By the column `format`: what reads some rows of one file, as arrays of (n, ..., channels).
ROW_READERS: dict[str, Callable[[Manifest, Cells, np.ndarray], list[np.ndarray]]] = {
    "array": arrays.read_rows,
    "table": value_tables.read_rows,
    "ucr": ucr.read_rows,
    "scene": scenes.read_rows,
}

# A file's name, its size and this much of its start tell it from others.
_IDENTIFYING_BYTES = 2**16

_BLOCK_VALUES = 2**18


class Images(Protocol):
    """Images of any size, in a fixed order."""

    @property
    def channels(self) -> int | None:
        """The number of channels, or `None` if only decoding will tell."""

    def depth(self, known: Depth | None) -> Depth:
        """Return how to read the values. They decide it only if no depth is `known` yet."""

    def blocks(self, depth: Depth) -> Iterator[Callable[[], Block]]:
        """Yield functions that decode the images in turn, and may run in other threads.

        One that raises `UserError` stands for one image that cannot be used.
        """

    def identity(self) -> bytes:
        """Return bytes that change when images are added, removed, replaced or reordered."""


def stored_images(manifest: Manifest) -> Images:
    """Return the images of the samples, whether they are files, rows or in the catalog."""
    if "catalog" in manifest.table:
        images: Images = import_catalog().CatalogImages(manifest)
        return images
    if manifest.shared("row") >= 0:
        return ImageArrays(stored_arrays(manifest))
    return ImageFiles([manifest.root / file for file in manifest["file"]], list(manifest["name"]))


def stored_arrays(manifest: Manifest) -> list[np.ndarray]:
    """Return the stored values of samples that are rows, in runs of (n, ..., channels)."""
    found = []
    for cells, rows in runs_of(manifest):
        path = manifest.root / cells["file"]
        try:
            if rows.min() < 0:
                raise ValueError("some of the samples name no row")
            found += ROW_READERS[cells["format"]](manifest, cells, rows)
        except UserError:
            raise
        except (LookupError, OSError, TypeError, ValueError) as error:
            raise UserError(f"{path} lacks rows that the manifest names: {error}") from None
    return found


def signals_in_file(path: Path, contract: InputContract) -> list[np.ndarray]:
    """Return the signals of a new file that has one in each row, and nothing for other files."""
    if path.suffix.lower() in ucr.OWN_ENDINGS:
        return [signal for signal, _ in ucr.signals_in(path)]
    is_recording = contract.window and contract.channel_names
    return [] if is_recording else value_tables.signals_for(path, contract)


def import_catalog() -> Any:
    """Import the module `catalog`, only when it is needed: TensorFlow Datasets is slow to load."""
    return importlib.import_module("keras_capsnet.trainer.data.sources.catalog")


@dataclass(frozen=True)
class ImageFiles:
    """Images that are read one by one."""

    paths: Sequence[Path]
    names: Sequence[str]
    channels: None = None

    def depth(self, known: Depth | None) -> Depth:
        return known or depth_of_files(self.paths)

    def blocks(self, depth: Depth) -> Iterator[Callable[[], Block]]:
        return (partial(read_image, path, depth) for path in self.paths)

    def identity(self) -> bytes:
        digest = hashlib.sha256(ascii([clean_name(name) for name in self.names]).encode())
        for path in self.paths:
            # Decoding names the files that cannot be read.
            with contextlib.suppress(OSError), path.open("rb") as file:
                digest.update(b"%d " % path.stat().st_size + file.read(_IDENTIFYING_BYTES))
        return digest.digest()


@dataclass(frozen=True)
class ImageArrays:
    """Arrays of images with their channels last, one after another, with the values as stored."""

    parts: Sequence[np.ndarray]

    @property
    def channels(self) -> int:
        return int(max((part.shape[-1] for part in self.parts), default=1))

    def depth(self, known: Depth | None) -> Depth:
        return depth_of_arrays(self.parts, known)

    def blocks(self, depth: Depth) -> Iterator[Callable[[], Block]]:
        for x in self.parts:
            count = max(_BLOCK_VALUES // x[0].size, 1)
            for start in range(0, len(x), count):
                yield partial(at_eight_bits, x[start : start + count], depth)

    def identity(self) -> bytes:
        digest = hashlib.sha256()
        for x in self.parts:
            digest.update(np.ascontiguousarray(x).data)
        return digest.digest()
