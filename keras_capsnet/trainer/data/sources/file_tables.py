"""Tables that name a file in each row, with its label or its mask."""

from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.data.sources import class_folders, class_in_names
from keras_capsnet.trainer.data.sources.files import FileList
from keras_capsnet.trainer.data.sources.masks import folder_of_masks
from keras_capsnet.trainer.data.sources.metadata import add_metadata
from keras_capsnet.trainer.data.sources.place import Place
from keras_capsnet.trainer.data.sources.tables.columns import NoSuchColumn
from keras_capsnet.trainer.data.sources.tables.search import labelled_by_split, main_tables


def read(place: Place) -> Manifest | None:
    """Read the table that the user has named, or a folder's table for each split."""
    tables, finder = main_tables(place)
    if not tables or tables[0].holds_values:
        return None
    try:
        tables = labelled_by_split(tables, finder)
    except NoSuchColumn:
        if class_folders.names_a_column(place) or not class_in_names.split_folders(place):
            raise
        return None  # The table only adds to what the files' names say.
    files = FileList(finder)
    for table in tables:
        files.add_table(table)
    add_metadata(files)
    masks = folder_of_masks(place)
    return files.manifest([masks] if masks else [])
