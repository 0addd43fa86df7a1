"""Classifying and explaining files with a stored model."""

import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from keras_capsnet.errors import UserError, some
from keras_capsnet.models.classifier import Classifier, class_names
from keras_capsnet.models.contract import InputContract
from keras_capsnet.preprocessing.formats.arrays import ENDINGS
from keras_capsnet.report.drawing import as_image
from keras_capsnet.report.views import heated
from keras_capsnet.saliency import explain
from keras_capsnet.trainer.data.checks import is_blank
from keras_capsnet.trainer.data.pictures import PictureFiles
from keras_capsnet.trainer.data.preparing import input_batches
from keras_capsnet.trainer.data.sample_files import is_sample, samples_ending_in
from keras_capsnet.trainer.data.walking import walk
from keras_capsnet.utils.atomic import replacing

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
        are_blank = is_blank((inputs - low) * (255 / (high - low))) if model.value_range else ()
        if blank := list(itertools.compress(names, are_blank)):
            log.warning(f"These pictures are nearly black or white: {some(blank, 5)}.")
        yield names, inputs


def write_maps(model: Classifier, files: Sequence[str], folder: Path) -> Iterator[list[str]]:
    """Write a map for each sample in `files`. Yield its name, its answer and the map's picture."""
    for names, inputs in inputs_of(model, files):
        answers = model.predict(inputs, verbose=0).argmax(axis=1)
        for name, x, answer in zip(names, inputs, answers, strict=True):
            (heat,) = explain(model, x[None], [answer])
            stem = _free_stem(name, folder)
            with replacing(folder / f"{stem}.npy") as draft:
                np.save(draft, heat)
            with replacing(folder / f"{stem}.png") as draft:
                as_image(heated(model.contract, x, heat), side=4096).save(draft, "PNG")
            yield [name, class_names(model)[answer], str(folder / f"{stem}.png")]


def _free_stem(name: str, folder: Path) -> str:
    """Files in different folders may share a name, and no map is overwritten."""
    plain = re.sub(r"[^\w.-]+", "_", Path(name).name).rstrip("_")
    stems = (f"{plain}.map{n if n > 1 else ''}" for n in itertools.count(1))
    return next(s for s in stems if not any((folder / f"{s}.{e}").exists() for e in ("png", "npy")))
