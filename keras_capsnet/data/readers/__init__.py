"""One reader for each format. Each returns a `Dataset`, and `open_dataset` picks among them."""

from pathlib import Path

from keras_capsnet.data.dataset import Dataset
from keras_capsnet.data.readers.affnist import mat_files, read_affnist
from keras_capsnet.data.readers.arrays import idx_files, read_idx, read_npz
from keras_capsnet.data.readers.folders import read_folders
from keras_capsnet.data.readers.labelled_files import read_labelled_files
from keras_capsnet.errors import UserError
from keras_capsnet.values import SAMPLE


def open_dataset(dataset: str, data_dir: str = "", label_separator: str = "") -> Dataset:
    """Read the bundled sample, a path, or else a name from TensorFlow Datasets."""
    if dataset == SAMPLE:
        return read_npz(Path(__file__).parents[1] / "mnist_sample.npz")
    path = Path(dataset).expanduser()
    if path.is_dir():
        if idx_files(path):
            return read_idx(path)
        only_files = not any(p.is_dir() and p.name[0] not in "._" for p in path.iterdir())
        return read_affnist(path) if only_files and mat_files(path) else read_folders(path)
    if path.is_file():
        if path.suffix.lower() == ".npz":
            return read_npz(path)
        if path.suffix.lower() == ".mat":
            return read_affnist(path)
        if path.suffix.lower() in (".csv", ".tsv", ".txt"):
            return read_labelled_files(path, Path(data_dir or path.parent), label_separator)
        raise UserError(
            f"Cannot read {path}: a data set is a folder, a CSV file or an .npz file. Unpack an "
            'archive, and save a spreadsheet as "CSV UTF-8".'
        )
    if path.is_absolute() or dataset.startswith(".") or (path.suffix and ":" not in dataset):
        raise UserError(f"The data set {path} does not exist.")
    from keras_capsnet.data.readers.catalog import read_catalog  # TFDS takes seconds to import.

    return read_catalog(dataset, data_dir)
