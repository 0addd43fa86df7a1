"""Finding the new files that a stored model can take."""

import logging
from collections.abc import Sequence
from pathlib import Path

from keras_capsnet.errors import UserError, some
from keras_capsnet.models.contract import InputContract
from keras_capsnet.preprocessing import preprocessor_for
from keras_capsnet.trainer.data.sources import walk

log = logging.getLogger(__name__)


def find_samples(inputs: Sequence[Path], contract: InputContract) -> list[str]:
    """Return the given files, and the samples in the given folders at any depth."""
    if missing := [path for path in inputs if not path.exists()]:
        raise UserError(f"No such file or folder: {some(missing)}")
    files: list[Path] = []
    ignored: list[Path] = []
    preprocessor = preprocessor_for(contract)
    for given in inputs:
        for path in walk(given) if given.is_dir() else [given]:
            is_wanted = path == given or preprocessor.is_sample(path)
            (files if is_wanted else ignored).append(path)
    if not files:
        raise UserError(f"There are no {preprocessor.noun}s in {some(inputs)}.")
    if ignored:
        log.info(f"Ignored, as not {preprocessor.noun}s: {some(ignored, 5)}")
    return list(map(str, files))
