"""From the flags that name a data set to its samples."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_capsnet.errors import UserError, some
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.recipe.kinds import ARRAYS, SAMPLE
from keras_capsnet.trainer.data.checks import check_classes
from keras_capsnet.trainer.data.dataset import Dataset
from keras_capsnet.trainer.data.detect import detect
from keras_capsnet.trainer.data.detect.arrays import in_memory
from keras_capsnet.trainer.data.layout import Layout
from keras_capsnet.trainer.data.readers import archives
from keras_capsnet.trainer.data.reading import read
from keras_capsnet.trainer.request import Request
from keras_capsnet.utils.text import clean_name

log = logging.getLogger(__name__)


def open_dataset(selection: DataRecipe, layout: Layout | None = None) -> Dataset:
    """Read the data as a stored `layout` says, or else find out how it is laid out."""
    place = locate(selection.dataset)
    if layout is None:
        layout = detect(place, selection) if place else Layout()
    return read(layout, place, selection)


def requested(request: Request) -> Dataset:
    """Return the data of a new run, from files or from arrays in memory, selected and checked."""
    selection = request.recipe.data
    dataset = (
        open_dataset(selection) if request.arrays is None else in_memory(request.arrays, selection)
    )
    return _for_training(dataset, selection)


def locate(dataset: str) -> Path | None:
    """Return a data set's file or folder, unpacked, or `None` for a name in the catalog."""
    path = Path(dataset).expanduser()
    if dataset == SAMPLE:
        return Path(__file__).parents[2] / "data" / "mnist_sample.npz"
    if path.is_file() and path.name.lower().endswith(archives.ENDINGS):
        return archives.unpacked(path)
    if path.exists():
        return path.absolute()
    if path.is_absolute() or dataset.startswith(".") or (path.suffix and ":" not in dataset):
        raise UserError(f"The data set {path} does not exist.")
    return None


def require_at_hand(selection: DataRecipe) -> None:
    """Raise if a stored run's data would have to be downloaded, or was never in a file."""
    if selection.dataset == ARRAYS:
        raise UserError("The run was trained on arrays in memory. Give `dataset`.")
    if not Path(selection.dataset).exists() and locate(selection.dataset) is None:
        from keras_capsnet.trainer.data.readers.catalog import (
            require_downloaded,  # TFDS is slow to import.
        )

        require_downloaded(selection.dataset, selection.data_dir)


def select(dataset: Dataset, selection: DataRecipe) -> Dataset:
    """Return the classes that `selection` asks for, with or without the groups."""
    if selection.ignore_groups:
        dataset = replace(dataset, groups=np.full(len(dataset.labels), ""))
    if not (names := [clean_name(name) for name in selection.classes]):
        return dataset
    if len(set(names)) < len(names):
        raise UserError(f"`classes` names a class twice: {some(names)}")
    if unknown := [repr(name) for name in names if name not in dataset.class_names]:
        raise UserError(
            f"`classes` names classes that the data does not have: {some(unknown)}. "
            f"It has: {some(map(repr, dataset.class_names))}."
        )
    return dataset.with_classes(names)


def _for_training(dataset: Dataset, selection: DataRecipe) -> Dataset:
    """Return the selected samples of new data, once their labels have been checked."""
    if (dataset := select(dataset, selection)).masks is None:
        check_classes(dataset, selection)
    elif len(dataset.class_names) < 2:
        raise UserError(f"The masks have only the class {dataset.class_names[0]}. They need two.")
    if dataset.ignored:
        log.info(f"Ignored: {some(dataset.ignored, 5)}")
    return dataset
