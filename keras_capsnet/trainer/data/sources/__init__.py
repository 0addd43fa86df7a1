"""From the flags that name a data set to its manifest. All guessing about layouts is here.

A *source* is a function from a `Place` to a manifest, or to `None` if the data is not laid out in
its way. What is ambiguous it refuses, with the flag that settles it. To add a layout, write its
source in a new file and list it in `SOURCES`. If one of its files holds many samples, also list
how to read them again in `ROW_READERS` of `stored.py`.

The sources share `place.py` (listing folders), `files.py` and `metadata.py` (a file for each
sample), `rows.py` (many in one), `tables/`, `names.py`, `kinds.py`, `masks.py` and `unused.py`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from keras_capsnet.errors import UserError
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.data.sources import (
    arrays,
    cases,
    class_folders,
    class_in_names,
    file_tables,
    mask_folders,
    pattern,
    scenes,
    step_tables,
    texts,
    ucr,
    value_tables,
)
from keras_capsnet.trainer.data.sources.arrays import is_affnist
from keras_capsnet.trainer.data.sources.grouping import grouped_like, with_groups
from keras_capsnet.trainer.data.sources.kinds import PLAIN_IMAGES, kind_of_files, sample_endings
from keras_capsnet.trainer.data.sources.mask_values import stored_masks, with_mask_form
from keras_capsnet.trainer.data.sources.masks import ANY_MASKS
from keras_capsnet.trainer.data.sources.names import Unclear
from keras_capsnet.trainer.data.sources.numbers import with_values
from keras_capsnet.trainer.data.sources.place import Place, WrongRow, locate, walk
from keras_capsnet.trainer.data.sources.stored import (
    import_catalog,
    signals_in_file,
    stored_arrays,
    stored_images,
)
from keras_capsnet.trainer.data.sources.subjects import subjects_of

__all__ = [
    "ANY_MASKS",
    "PLAIN_IMAGES",
    "grouped_like",
    "is_affnist",
    "kind_of_files",
    "locate",
    "read_arrays",
    "read_source",
    "require_downloaded",
    "signals_in_file",
    "stored_arrays",
    "stored_images",
    "stored_masks",
    "subjects_of",
    "walk",
    "with_values",
]

Source = Callable[[Place], Manifest | None]

#: Without a `pattern`, the first of these that recognises the data reads it.
SOURCES: tuple[Source, ...] = (
    texts.read,
    ucr.read,
    scenes.read,
    cases.read,
    mask_folders.read,
    arrays.read_idx,
    class_folders.read_if_clear,
    file_tables.read,
    value_tables.read,
    arrays.read,
    class_in_names.read,
    class_folders.read,
)


def read_source(selection: DataRecipe) -> Manifest:
    """Find out how a data set is laid out, and return its samples."""
    place = Place.of(selection)
    if place is None and selection.pattern:
        raise UserError(
            f"`pattern` describes the paths in a folder, and {selection.dataset} is none."
        )
    if place is None:
        return with_values(import_catalog().read(selection.dataset, selection.data_dir), selection)
    manifest = pattern.read(place, _of_any_layout) if selection.pattern else _of_any_layout(place)
    manifest = with_groups(with_values(manifest, selection), selection)
    if manifest.shared("mask_form"):
        return with_mask_form(manifest, selection)
    is_scene = manifest.shared("window") > 0
    if selection.masks or (selection.ignore_value and not is_scene):
        raise UserError(
            f"Found no masks for {place.path}. Name their folder, or column, with `masks`."
        )
    return manifest


def read_arrays(data: tuple[Any, ...], selection: DataRecipe) -> Manifest:
    """Return the samples of `(x, y)`, or of `((x_train, y_train), (x_test, y_test))`."""
    manifest = with_values(arrays.read_memory(data, selection), selection)
    return with_mask_form(manifest, selection) if manifest.shared("mask_form") else manifest


def require_downloaded(name: str, data_dir: str) -> None:
    """Raise if reading a data set of TensorFlow Datasets would download it."""
    import_catalog().require_downloaded(name, data_dir)


def _of_any_layout(place: Place) -> Manifest:
    """A table that nothing else reads, or that was itself taken for samples, may be a recording."""
    try:
        manifest = _of_any_kind(place)
    except UserError as error:
        steps = step_tables.read_if_clear(place)
        if steps is None and not isinstance(error, WrongRow):
            steps = step_tables.read(place)
        if steps is None:
            raise
        return steps
    return step_tables.read_instead(place, manifest) or manifest


def _of_any_kind(place: Place) -> Manifest:
    """Look for images, tables and arrays. Failing that, each file may be a signal or a volume."""
    try:
        manifest = _first_found(place)
    except UserError as error:
        if isinstance(error, WrongRow | Unclear) or place.flags.kind == PLAIN_IMAGES:
            raise
        short_signals = value_tables.read_short_signals(place)
        if short_signals is not None:
            return short_signals
        endings = sample_endings(place)
        if not endings:
            raise
    else:
        if manifest.shared("kind") == "picture" or manifest.shared("row") >= 0:
            return manifest
        endings = sample_endings(place)  # Any plain images beside such files are no samples.
        if not endings:
            raise UserError(f"`kind` is {place.flags.kind}, but {place.path} holds images.")
    return _first_found(replace(place, endings=endings))


def _first_found(place: Place) -> Manifest:
    for source in SOURCES:
        manifest = source(place)
        if manifest is not None:
            return manifest
    raise UserError(
        f"Cannot read {place.path}: a data set is a folder, a zip or tar archive, a CSV file, or "
        "an .xlsx, .parquet, .npz, .npy, .mat, .h5, .ts or .arff file. Save another spreadsheet as "
        '"CSV UTF-8", and other arrays with numpy.savez.'
    )
