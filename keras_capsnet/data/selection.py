"""Choosing a data set's classes, and holding samples out for validation and testing."""

import functools
import itertools
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np

from keras_capsnet.data.checks import check_classes
from keras_capsnet.data.dataset import Dataset, Split, clean_name, require_trainable
from keras_capsnet.data.holding_out import to_hold_out
from keras_capsnet.data.picture_files import PictureFiles
from keras_capsnet.data.readers import open_dataset
from keras_capsnet.errors import UserError, some
from keras_capsnet.settings import Selection

log = logging.getLogger(__name__)


def select(selection: Selection) -> Dataset:
    """Return the run's classes and splits. No picture is decoded yet."""
    dataset = open_dataset(selection.dataset, selection.data_dir, **selection.table_options)
    check_classes(dataset.with_classes(selection.classes) if selection.classes else dataset)
    if selection.folds and len(dataset.splits) > 1:
        log.info(f"The folds are drawn from all splits together: {', '.join(dataset.splits)}.")
    selected = select_from(dataset, selection)
    if (groups := selected.splits["train"].groups) is not None:
        log.info(f"Each group stays within one split. {len(set(groups)):,} groups are to train on.")
    return selected


def select_from(dataset: Dataset, selection: Selection) -> Dataset:
    """Return the classes and splits that `selection` chooses from `dataset`."""
    if selection.classes:
        dataset = _only(dataset, [clean_name(name) for name in selection.classes])
    if selection.ignore_groups:
        splits = {name: replace(split, groups=None) for name, split in dataset.splits.items()}
        dataset = replace(dataset, splits=splits)
    if selection.folds:  # They are drawn later, from one pool of all the samples.
        splits_in_order = (split for _, split in sorted(dataset.splits.items()))
        pool = functools.reduce(Split.then, splits_in_order)
        dataset = replace(dataset, splits={"train": pool})
    else:
        _require_whole_groups(dataset)
        shares = (selection.validation_split, selection.test_split)
        dataset = with_all_splits(dataset, *shares, selection.split_seed)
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
            splits["train"], held = _hold_out(splits["train"], share, f"{seed} {name}")
            if len(held.labels):
                splits[name] = held
    if "test" not in splits:
        if splits["train"].groups is not None:
            raise UserError(
                "No group can be held out for testing, because each has the only pictures of some "
                "class. Add groups. If the column means something else, pass `ignore_groups=True`."
            )
        raise UserError("Too few pictures to hold some out for testing. Add more to each class.")
    return replace(dataset, splits=splits)


def _hold_out(split: Split, share: float, salt: str) -> tuple[Split, Split]:
    """Return what stays and what is held out. A file's lot goes by its name, else by position."""
    keys = [str(row) for row in range(len(split.labels))]
    if isinstance(split.pictures, PictureFiles):
        keys = [clean_name(str(PurePosixPath(n).with_suffix(""))) for n in split.pictures.names]
    held = to_hold_out(split.labels, split.groups, keys, share, salt)
    return split.take(np.flatnonzero(~held)), split.take(np.flatnonzero(held))


def _require_whole_groups(dataset: Dataset) -> None:
    groups = [set(s.groups.tolist()) for s in dataset.splits.values() if s.groups is not None]
    if torn := sorted({name for a, b in itertools.combinations(groups, 2) for name in a & b}):
        raise UserError(
            f"These groups have pictures in several splits: {some(map(repr, torn))}. Correct the "
            "split column, or drop it. If the groups may be parted, pass `ignore_groups=True`."
        )
