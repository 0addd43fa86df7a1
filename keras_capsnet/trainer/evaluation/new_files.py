"""Finding the new files that a stored model can take."""

import logging
from collections.abc import Sequence
from pathlib import Path

from keras_capsnet.errors import UserError, some
from keras_capsnet.models.contract import InputContract
from keras_capsnet.preprocessing import preprocessor_for
from keras_capsnet.preprocessing.channel_files import around_channel
from keras_capsnet.trainer.data.sources.masks import is_named_as_mask
from keras_capsnet.trainer.data.sources.place import relative, walk

log = logging.getLogger(__name__)


def find_samples(inputs: Sequence[Path], contract: InputContract) -> list[str]:
    """Return the given files, and the samples in the given folders at any depth.

    A case with a file for each channel is returned once. Files beside such cases are no samples.
    """
    if missing := [path for path in inputs if not path.exists()]:
        raise UserError(f"No such file or folder: {some(missing)}")
    files: list[Path] = []
    ignored: list[Path] = []
    preprocessor = preprocessor_for(contract)
    for given in inputs:
        for path in walk(given) if given.is_dir() else [given]:
            is_mask = contract.channels_in_files and is_named_as_mask(relative(path, given))
            is_wanted = path == given or (preprocessor.is_sample(path) and not is_mask)
            (files if is_wanted else ignored).append(path)
    cases = {path: case for path in files if (case := around_channel(path, contract))}
    if cases:
        ignored += [path for path in files if path not in cases]
        files = sorted({case: path for path, case in reversed(cases.items())}.values())
    if not files:
        raise UserError(f"There are no {preprocessor.noun}s in {some(inputs)}.")
    if ignored:
        log.info(f"Ignored, as not {preprocessor.noun}s: {some(ignored, 5)}")
    return list(map(str, files))
