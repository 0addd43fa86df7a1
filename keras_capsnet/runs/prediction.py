"""Classifying picture files with a stored model."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from keras_capsnet.data.checks import BLANK_HINT, is_blank
from keras_capsnet.data.picture_files import PictureFiles, is_picture, walk
from keras_capsnet.data.pictures import centre, fit_on_canvas, fit_picture, in_range
from keras_capsnet.data.preparing import fitted_batches
from keras_capsnet.errors import UserError, some
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.runs.folder import Run

log = logging.getLogger(__name__)


def find_pictures(inputs: Sequence[Path]) -> list[str]:
    """Return the given files, and the pictures in the given folders at any depth."""
    if missing := [path for path in inputs if not path.exists()]:
        raise UserError(f"No such file or folder: {some(missing)}")
    files: list[Path] = []
    ignored: list[Path] = []
    for given in inputs:
        for path in walk(given) if given.is_dir() else [given]:
            (files if path == given or is_picture(path) else ignored).append(path)
    if not files:
        raise UserError(f"There are no pictures in {some(inputs)}.")
    if ignored:
        log.info(f"Ignored, as not pictures: {some(ignored, 5)}")
    return list(map(str, files))


def input_batches(
    path: Path, model: Classifier, files: Sequence[str]
) -> Iterator[tuple[list[str], np.ndarray]]:
    """Yield readable `files` and their pixels, as the model stored at `path` takes them.

    Unreadable files raise an error, after all the others.
    """
    fit = fit_picture
    if path.is_dir() and (settings := Run(path).config.settings).scene == "placed":
        fit = partial(fit_on_canvas, inner=tuple(settings.image_size))
    problems: dict[int, str] = {}
    blank: list[str] = []
    pictures = PictureFiles(Path(), files)
    for rows, pixels in fitted_batches(pictures, model.picture_shape, problems, fit):
        blank += [files[row] for row in rows[is_blank(pixels)]]
        if len(rows):
            inputs = in_range(centre(pixels, model.input_shape[1:3]), model.value_range)
            yield [files[row] for row in rows], np.asarray(inputs)
    if blank:
        log.warning(f"These pictures are nearly black or white: {some(blank, 5)}. {BLANK_HINT}")
    if problems:
        listed = some(sorted(problems.values()), 20, "\n  ")
        raise UserError(f"These files cannot be read:\n  {listed}")
