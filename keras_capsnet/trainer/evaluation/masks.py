"""Testing a segmenter case by case, and writing the masks that it predicts for new files."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from keras_capsnet.data.samples import Samples
from keras_capsnet.errors import UserError, refuse_unusable, some
from keras_capsnet.models.classifier import class_names
from keras_capsnet.models.segmenter import Segmenter
from keras_capsnet.preprocessing import preprocessor_for
from keras_capsnet.preprocessing.formats.masks import mask_name, values_of, write_mask
from keras_capsnet.trainer.data.masks.source import IGNORED
from keras_capsnet.utils.progress import progress_bar


def case_counts(model: Segmenter, cases: Samples) -> np.ndarray:
    """Count each case's pixels, as (cases, classes, 3): right, answered, and true."""
    counts = []
    with progress_bar("Testing", len(cases), "case") as bar:
        for case in cases.pictures:
            counts.append(pixel_counts(case.mask, model.segment(case.values), model.num_classes))
            bar.update()
    return np.array(counts, "float64")


def pixel_counts(truth: np.ndarray, answer: np.ndarray, classes: int) -> np.ndarray:
    truth, answer = truth[truth != IGNORED], answer[truth != IGNORED]
    each = (truth[truth == answer], answer, truth)
    return np.stack([np.bincount(x, minlength=classes) for x in each], axis=1)


def write_masks(
    model: Segmenter, files: Sequence[str], given: Sequence[Path], folder: Path
) -> Iterator[tuple[str, Path]]:
    """Write each file's mask into `folder`, below any subfolders of the `given` ones.

    Yield the files and their masks. Unusable files raise an error after the others.
    """
    axes, preprocessor = len(model.contract.shape) - 1, preprocessor_for(model.contract)
    targets: dict[Path, Path] = {}
    for file in map(Path, dict.fromkeys(files)):
        above = next((each for each in given if each in file.parents), file.parent)
        target = folder / file.parent.relative_to(above) / mask_name(file, axes)
        if targets.setdefault(target, file) != file:
            raise UserError(f"{file} and {targets[target]} would both get the mask {target}.")
    if taken := [target for target in targets if target.exists()]:
        raise UserError(f"These files would be overwritten: {some(taken, 5)}. Give another `to`.")
    values, problems = values_of(class_names(model)), []
    for target, file in targets.items():
        try:
            (inputs,) = preprocessor.fit([preprocessor.read(file)])
            classes = model.segment(inputs[0])
        except UserError as error:
            problems.append(str(error))
            continue
        write_mask(target, values[classes], file, model.palette)
        yield str(file), target
    refuse_unusable(problems)
