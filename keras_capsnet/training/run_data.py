"""The data of a run: what its settings select, for training and for later evaluation."""

import logging
from collections.abc import Sequence

import numpy as np

from keras_capsnet.data.locate import open_source
from keras_capsnet.data.source import Part, Source, class_counts, clean_name, require_trainable
from keras_capsnet.data.splitting import with_all_splits
from keras_capsnet.errors import UserError, some
from keras_capsnet.training.settings import Settings

log = logging.getLogger(__name__)


def select(settings: Settings) -> Source:
    """Return the run's classes and splits. No picture is decoded yet."""
    source = open_source(settings.dataset, settings.data_dir, settings.label_separator)
    counts = sum(class_counts(p.labels, len(source.class_names)) for p in source.parts.values())
    if lone := [repr(source.class_names[i]) for i in np.flatnonzero(counts == 1)]:
        log.warning(f"These classes have a single picture. Are they slips? {some(lone)}")
    return select_from(source, settings)


def select_from(source: Source, settings: Settings) -> Source:
    """Return the classes and splits that `settings` choose from `source`."""
    if settings.classes:
        source = _only(source, [clean_name(name) for name in settings.classes])
    source = with_all_splits(
        source, settings.validation_split, settings.test_split, settings.split_seed
    )
    require_trainable(source.parts["train"].labels, source.class_names)
    return source


def test_part(source: Source, names: Sequence[str]) -> Part:
    """Return the test split of other data, or its only split, numbered like a model's classes."""
    if unknown := [repr(name) for name in source.class_names if name not in names]:
        raise UserError(
            f"The data has classes that the model does not know: {some(unknown)}. "
            f"The model's are: {some(map(repr, names))}."
        )
    split = next(s for s in ("test", "validation", "train") if s in source.parts)
    log.info(f"Evaluating on {f'the {split} split' if len(source.parts) > 1 else 'all samples'}.")
    return source.with_classes(names).parts[split]


def _only(source: Source, names: list[str]) -> Source:
    if len(set(names)) < len(names):
        raise UserError(f"--classes names a class twice: {some(names)}")
    if unknown := [repr(name) for name in names if name not in source.class_names]:
        raise UserError(
            f"--classes names classes that the data does not have: {some(unknown)}. "
            f"It has: {some(map(repr, source.class_names))}."
        )
    if dropped := [name for name in source.class_names if name not in names]:
        log.info(f"Left out by --classes: {some(dropped)}")
    return source.with_classes(names)
