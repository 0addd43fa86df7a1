"""One reader for each format. Each returns a `Dataset`, and `open_dataset` picks among them."""

import logging
from collections.abc import Sequence
from pathlib import Path

from keras_capsnet.data.dataset import Dataset
from keras_capsnet.data.picture_files import visible
from keras_capsnet.data.readers import archives, array_files, folders, idx, table
from keras_capsnet.data.readers.affnist import is_affnist, read_affnist
from keras_capsnet.data.readers.columns import TableOptions
from keras_capsnet.data.readers.finding import PictureFinder
from keras_capsnet.data.readers.labelled_files import read_labelled_files, warn_of_other_labels
from keras_capsnet.data.readers.names import hold_no_classes
from keras_capsnet.data.readers.pixel_table import read_pixel_tables
from keras_capsnet.data.readers.split_lists import warn_of_unused_splits, with_listed_splits
from keras_capsnet.errors import UserError, some
from keras_capsnet.values import SAMPLE

log = logging.getLogger(__name__)


def open_dataset(dataset: str, data_dir: str = "", **table_options: str) -> Dataset:
    """Read the bundled sample, a path, or else a name from TensorFlow Datasets."""
    path, options = Path(dataset).expanduser(), TableOptions(**table_options)
    if dataset == SAMPLE:
        found = array_files.read_array_file(Path(__file__).parents[1] / "mnist_sample.npz")
    elif path.is_dir():
        found = _read_folder(path, data_dir, options)
    elif path.is_file():
        found = _read_file(path, data_dir, options)
    elif path.is_absolute() or dataset.startswith(".") or (path.suffix and ":" not in dataset):
        raise UserError(f"The data set {path} does not exist.")
    else:
        from keras_capsnet.data.readers.catalog import read_catalog  # TFDS is slow to import.

        found = read_catalog(dataset, data_dir)
    if found.ignored:
        log.info(f"Ignored: {some(found.ignored, 5)}")
    return found


def _read_file(path: Path, data_dir: str, options: TableOptions) -> Dataset:
    if path.name.lower().endswith(archives.ENDINGS):
        return _read_folder(archives.unpacked(path), data_dir, options)
    if is_affnist(path):
        return read_affnist(path)
    if path.suffix.lower() in array_files.ENDINGS:
        return array_files.read_array_file(path)
    if path.suffix.lower() in table.ENDINGS:
        finder = PictureFinder(Path(data_dir or path.parent))
        return _read_tables({"": table.require_table(path, finder)}, finder, options)
    raise UserError(
        f"Cannot read {path}: a data set is a folder, a zip or tar archive, a CSV file, or an "
        '.npz, .npy or .mat file. Save a spreadsheet as "CSV UTF-8", and arrays with numpy.savez.'
    )


def _read_folder(root: Path, data_dir: str, options: TableOptions) -> Dataset:
    """Read the first thing that is data, in the folder or in those that it merely wraps."""
    nest = folders.nest(root)
    classes = [each.name for each in folders.class_folders(nest[-1])]
    tables = [path for folder in nest for path in table.table_files(folder)]
    has_classes = len(classes) > 1 and not hold_no_classes(classes)
    if options.names_a_column or not has_classes or idx.idx_files(root):
        for folder in nest:
            if found := _read_data_files(folder, data_dir, options):
                return found
    if options.names_a_column:
        raise UserError(f"A column is named, but {root} has no table of its pictures.")

    by_name = None if has_classes else folders.read_file_names(nest[-1])
    found = by_name or folders.read_folders(nest[-1])
    lists: list[Path] = []
    if len(nest) > 1:
        log.info(f"Reading the folder {nest[-1].relative_to(root)}.")
        found, lists = with_listed_splits(found, [path for path in tables if path.suffix == ".txt"])
    warn_of_other_labels(found, tables, PictureFinder(root))
    warn_of_unused_splits(found, tables)
    used = {*nest, *lists, *(path.parent for path in lists)}
    beside = (path for outer in nest[:-1] for path in visible(outer) if path not in used)
    return found.ignoring(path.relative_to(root) for path in beside)


def _read_data_files(folder: Path, data_dir: str, options: TableOptions) -> Dataset | None:
    if idx.idx_files(folder):
        return idx.read_idx(folder)
    finder = PictureFinder(Path(data_dir or folder))
    if tables := table.tables_in(folder, finder):
        unused = set(table.table_files(folder)) - {each.path for each in tables.values()}
        names = sorted(path.relative_to(folder) for path in unused)
        return _read_tables(tables, finder, options).ignoring(names)
    arrays: Sequence[Path] = array_files.files_in(folder)
    if any(map(is_affnist, arrays)):
        return read_affnist(folder)
    return array_files.read_array_files(folder, arrays) if arrays else None


def _read_tables(
    tables: dict[str, table.Table], finder: PictureFinder, options: TableOptions
) -> Dataset:
    if all(each.holds_pixels for each in tables.values()):
        return read_pixel_tables(tables, options)
    return read_labelled_files(tables, finder, options)
