"""Choosing a data set's classes, and holding samples out for validation and testing."""

import hashlib
import logging
from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np

from keras_capsnet.data.dataset import Dataset, Split, class_counts, clean_name, require_trainable
from keras_capsnet.data.picture_files import PictureFiles
from keras_capsnet.data.readers import open_dataset
from keras_capsnet.errors import UserError, some
from keras_capsnet.settings import Selection

log = logging.getLogger(__name__)


def select(selection: Selection) -> Dataset:
    """Return the run's classes and splits. No picture is decoded yet."""
    dataset = open_dataset(selection.dataset, selection.data_dir, selection.label_separator)
    counts = sum(class_counts(s.labels, len(dataset.class_names)) for s in dataset.splits.values())
    if lone := [repr(dataset.class_names[i]) for i in np.flatnonzero(counts == 1)]:
        log.warning(f"These classes have a single picture. Are they slips? {some(lone)}")
    return select_from(dataset, selection)


def select_from(dataset: Dataset, selection: Selection) -> Dataset:
    """Return the classes and splits that `selection` chooses from `dataset`."""
    if selection.classes:
        dataset = _only(dataset, [clean_name(name) for name in selection.classes])
    dataset = with_all_splits(
        dataset, selection.validation_split, selection.test_split, selection.split_seed
    )
    require_trainable(dataset.splits["train"].labels, dataset.class_names)
    return dataset


def test_split(dataset: Dataset, names: Sequence[str]) -> Split:
    """Return the test split of other data, or its only split, numbered like a model's classes."""
    if unknown := [repr(name) for name in dataset.class_names if name not in names]:
        raise UserError(
            f"The data has classes that the model does not know: {some(unknown)}. "
            f"The model's are: {some(map(repr, names))}."
        )
    split = next(s for s in ("test", "validation", "train") if s in dataset.splits)
    log.info(f"Evaluating on {f'the {split} split' if len(dataset.splits) > 1 else 'all samples'}.")
    return dataset.with_classes(names).splits[split]


def _only(dataset: Dataset, names: list[str]) -> Dataset:
    if len(set(names)) < len(names):
        raise UserError(f"`classes` names a class twice: {some(names)}")
    if unknown := [repr(name) for name in names if name not in dataset.class_names]:
        raise UserError(
            f"`classes` names classes that the data does not have: {some(unknown)}. "
            f"It has: {some(map(repr, dataset.class_names))}."
        )
    if dropped := [name for name in dataset.class_names if name not in names]:
        log.info(f"Left out by `classes`: {some(dropped)}")
    return dataset.with_classes(names)


def with_all_splits(dataset: Dataset, validation: float, test: float, seed: int) -> Dataset:
    """Take the splits that `dataset` lacks out of its training split: test, then validation."""
    if "train" not in dataset.splits:
        raise UserError(f"The data has no training split, only: {', '.join(dataset.splits)}.")
    splits = {name: split for name, split in dataset.splits.items() if len(split.labels)}
    splits["train"] = dataset.splits["train"]
    for name, share in (("test", test), ("validation", validation)):
        if name not in splits and share > 0:
            splits["train"], held_out = _hold_out(splits["train"], share, f"{seed} {name}")
            if len(held_out.labels):
                splits[name] = held_out
    if "test" not in splits:
        raise UserError("Too few pictures to hold some out for testing. Add more to each class.")
    return Dataset(splits, dataset.class_names)


def _hold_out(split: Split, share: float, salt: str) -> tuple[Split, Split]:
    """Hold out `share` of each class: at least one sample, and never its last."""
    strata = split.labels if split.labels.ndim == 1 else _rarest_class(split.labels)
    held, lots = np.zeros(len(strata), bool), _lots(split, salt)
    for stratum in np.unique(strata):
        rows = sorted(np.flatnonzero(strata == stratum), key=lots.__getitem__)
        held[rows[: min(max(round(share * len(rows)), 1), len(rows) - 1)]] = True
    if split.labels.ndim == 2:  # A class may also be spread thinly over the strata of others.
        for column in split.labels.T:
            if column.any() and not column[~held].any():
                held[column.argmax()] = False
    return split.take(np.flatnonzero(~held)), split.take(np.flatnonzero(held))


def _lots(split: Split, salt: str) -> list[bytes]:
    """Draw a lot for each sample from its name, or else its position.

    Unlike a shuffle, this leaves most samples in their split when others are added, and is the
    same in every release of NumPy. Stored runs depend on it.
    """
    keys = [str(row) for row in range(len(split.labels))]
    if isinstance(split.pictures, PictureFiles):
        keys = [clean_name(str(PurePosixPath(n).with_suffix(""))) for n in split.pictures.names]
    return [hashlib.sha256(f"{salt} {key!a}".encode()).digest() for key in keys]


def _rarest_class(multi_hot: np.ndarray) -> np.ndarray:
    order = np.argsort(multi_hot.sum(axis=0), kind="stable")
    return np.where(multi_hot.any(axis=1), order[multi_hot[:, order].argmax(axis=1)], -1)
