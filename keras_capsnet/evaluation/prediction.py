"""Classifying files with a stored model."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from keras_capsnet.data.checks import is_blank
from keras_capsnet.data.measured.formats import ENDINGS
from keras_capsnet.data.picture_files import PictureFiles, is_sample, samples_ending_in
from keras_capsnet.data.preparing import input_batches
from keras_capsnet.data.walking import walk
from keras_capsnet.errors import UserError, some
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.models.contract import InputContract

log = logging.getLogger(__name__)


def find_samples(inputs: Sequence[Path], contract: InputContract) -> list[str]:
    """Return the given files, and the samples in the given folders at any depth."""
    if missing := [path for path in inputs if not path.exists()]:
        raise UserError(f"No such file or folder: {some(missing)}")
    files: list[Path] = []
    ignored: list[Path] = []
    with samples_ending_in(ENDINGS.get(contract.kind, ())):
        for given in inputs:
            for path in walk(given) if given.is_dir() else [given]:
                (files if path == given or is_sample(path) else ignored).append(path)
    if not files:
        raise UserError(f"There are no {contract.noun}s in {some(inputs)}.")
    if ignored:
        log.info(f"Ignored, as not {contract.noun}s: {some(ignored, 5)}")
    return list(map(str, files))


def inputs_of(model: Classifier, files: Sequence[str]) -> Iterator[tuple[list[str], np.ndarray]]:
    """Yield readable `files` and their pixels, as the model takes them.

    Unreadable files raise an error, after all the others.
    """
    low, high = model.value_range or (0, 1)
    for names, inputs in input_batches(PictureFiles(Path(), files), model.contract):
        if (
            model.value_range
            and (are_blank := is_blank((inputs - low) * (255 / (high - low)))).any()
        ):
            blank = itertools.compress(names, are_blank)
            log.warning(f"These pictures are nearly black or white: {some(blank, 5)}.")
        yield names, inputs
