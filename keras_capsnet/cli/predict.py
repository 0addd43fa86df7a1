"""`keras-capsnet predict`."""

import argparse
import csv
import logging
import re
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from keras_capsnet.aliases import Shape, Tensor
from keras_capsnet.data.feed import in_range
from keras_capsnet.data.picture_files import PictureFiles, is_picture, walk
from keras_capsnet.data.pictures import centre, fit_on_canvas, fit_picture
from keras_capsnet.data.preparing import fitted_batches
from keras_capsnet.errors import UserError, some
from keras_capsnet.models.classifier import class_names
from keras_capsnet.training.run_folder import RunFolder, load_model

log = logging.getLogger(__name__)


def run(options: argparse.Namespace) -> None:
    files = _find(options.inputs)
    model = load_model(options.run)
    names = class_names(model)
    problems: dict[int, str] = {}
    pictures = PictureFiles(Path(), files)
    batches = fitted_batches(pictures, model.picture_shape, problems, _fitting(options.run))

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(("file", "label", "score"))
    for rows, pixels in batches:
        if not len(rows):
            continue
        inputs = in_range(centre(pixels, model.input_shape[1:3]), model.value_range)
        scores = model.predict_on_batch(inputs)
        present = np.asarray(model.present(scores))
        for row, lengths, chosen in zip(rows, scores, present, strict=True):
            ranked = np.argsort(-lengths, kind="stable")
            found = ranked[chosen[ranked]]
            answers = [(as_text(names[i]), f"{lengths[i]:.4f}") for i in found] or [("", "")]
            writer.writerows((as_text(files[row]), *answer) for answer in answers)
    if problems:
        raise UserError(
            "These files cannot be read:\n  " + some(sorted(problems.values()), 20, "\n  ")
        )


def as_text(cell: str) -> str:
    """Put an apostrophe before anything that a spreadsheet would run as a formula."""
    is_formula = re.match(r"\s*[=+\-@＝＋－＠]|[\t\r\n]", cell) and not re.fullmatch(r"-\d+", cell)
    return f"'{cell}" if is_formula else cell


def _fitting(run: Path) -> Callable[[Tensor, Shape], Tensor]:
    """A run that saw digits on a canvas gets them on one, at the size it knows."""
    settings = RunFolder(run).read_config().settings if run.is_dir() else None
    if settings and settings.recipe.scene == "placed":
        return partial(fit_on_canvas, inner=tuple(settings.image_size or ()))
    return fit_picture


def _find(inputs: Sequence[Path]) -> list[str]:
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
