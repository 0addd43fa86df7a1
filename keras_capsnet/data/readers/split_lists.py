"""Text files that list the pictures of each split, beside one folder of class folders."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_capsnet.data.dataset import Dataset
from keras_capsnet.data.picture_files import PictureFiles
from keras_capsnet.data.readers.finding import PictureFinder
from keras_capsnet.data.readers.names import split_within, words
from keras_capsnet.errors import some

log = logging.getLogger(__name__)


def with_listed_splits(dataset: Dataset, paths: Sequence[Path]) -> tuple[Dataset, list[Path]]:
    """Divide a data set of one split as the lists among `paths` say. Also return those lists."""
    lists = {path: split for path in paths if (split := split_within(path.stem))}
    whole, splits = dataset.splits.get("train"), list(lists.values())
    is_one_each = len(splits) > 1 and "train" in splits and len(set(splits)) == len(splits)
    if not whole or len(dataset.splits) > 1 or not is_one_each:
        return dataset, []
    assert isinstance(files := whole.pictures, PictureFiles)
    finder, row_of = PictureFinder(files.root), {name: i for i, name in enumerate(files.names)}
    rows = {}
    for path, split in lists.items():
        lines = filter(None, map(str.strip, path.read_text("utf-8-sig", "replace").splitlines()))
        found = [finder.matches(line) for line in lines]
        if not found or any(len(names) != 1 or names[0] not in row_of for names in found):
            return dataset, []
        rows[split] = np.unique([row_of[name] for (name,) in found])
    log.info(f"The splits are those that {some(path.name for path in lists)} list.")
    listed = np.concatenate(list(rows.values()))
    divided = replace(dataset, splits={split: whole.take(own) for split, own in rows.items()})
    return divided.ignoring(np.delete(files.names, listed)), list(lists)


def warn_of_unused_splits(dataset: Dataset, paths: Sequence[Path]) -> None:
    """Warn of files that seem to define a split which `dataset` does not have."""
    lacking = {"validation", "test"} - set(dataset.splits)
    unused = [
        path.name
        for path in paths
        if split_within(path.stem) in lacking or ("split" in words(path.stem) and len(lacking) > 1)
    ]
    if unused:
        log.warning(
            f"{some(unused)} may define a split, and is not used. To read the tables in place of "
            "the folders, pass `label_column`."
        )
