"""Reading a data set as its `Layout` says. Nothing here guesses."""

from dataclasses import replace
from pathlib import Path

from keras_capsnet.data.dataset import Dataset
from keras_capsnet.data.layout import Layout
from keras_capsnet.data.readers.arrays import read_arrays
from keras_capsnet.data.readers.files import read_files
from keras_capsnet.data.readers.tables import read_pixel_tables
from keras_capsnet.data.readers.unused import with_unused
from keras_capsnet.errors import UserError
from keras_capsnet.settings import Selection


def read(layout: Layout, place: Path | None, selection: Selection) -> Dataset:
    """Read the data at `place`, or without one the catalog's data set of the selected name."""
    if (place is None) != (layout == Layout()):
        raise UserError(f"{selection.dataset} is not laid out as it was: {layout}.")
    if place is None:
        from keras_capsnet.data.readers.catalog import read_catalog  # TFDS is slow to import.

        return read_catalog(selection.dataset, selection.data_dir)
    if layout.arrays:
        dataset = read_arrays(layout.arrays, place)
    elif any(table.pixels for table in layout.tables):
        dataset = read_pixel_tables(layout.tables, place)
    else:
        dataset = read_files(layout, place, selection)
    return with_unused(replace(dataset, layout=layout), place)
