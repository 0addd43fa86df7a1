"""predictions.csv: a row for each test sample, from which a run's metrics can be computed again."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_capsnet.data.samples import Samples
from keras_capsnet.errors import UserError
from keras_capsnet.models.classifier import Classifier, class_names
from keras_capsnet.trainer.metrics.segmentation import case_dice
from keras_capsnet.trainer.tasks import task_of_model
from keras_capsnet.utils.atomic import replacing
from keras_capsnet.utils.text import csv_line


class Outcomes(NamedTuple):
    """How one model did on each test sample."""

    #: Each sample's file and truth.
    samples: list[tuple[str, str]]
    groups: np.ndarray
    #: 1 if it was right, and else 0. For masks, the mean Dice of its foreground, or NaN.
    values: np.ndarray
    are_masks: bool


def write_predictions(
    path: Path,
    model: Classifier,
    samples: Samples,
    scores: np.ndarray,
    folds: np.ndarray | None = None,
    probabilities: np.ndarray | None = None,
) -> None:
    """`folds` has the number of the fold that tested each sample."""
    names, files, groups = class_names(model), samples.names, samples.groups
    truth, answers, columns = task_of_model(model).answers(model, scores, samples)
    if probabilities is not None:
        columns["probability"] = probabilities
    first = dict(zip(groups[::-1].tolist(), samples.group_names[::-1], strict=True))

    def rows() -> Iterator[Sequence[str]]:
        headings = (f"{figure}_{name}" for figure in columns for name in names)
        yield ["file", "group", "fold", "truth", "label", *headings]
        for row, file in enumerate(files):
            classes = (";".join(names[i] for i in np.flatnonzero(x[row])) for x in (truth, answers))
            values = (
                "" if np.isnan(x) else f"{x:.9g}" for own in columns.values() for x in own[row]
            )
            fold = "" if folds is None else str(folds[row])
            yield [file, first[groups[row]], fold, *classes, *values]

    with (
        replacing(path) as draft,
        draft.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        file.writelines(f"{csv_line(row)}\n" for row in rows())


def read_outcomes(path: Path) -> Outcomes:
    """Return what a predictions.csv says."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        values = np.array([row["truth"] == row["label"] for row in rows], float)
        if classes := [name.removeprefix("dice_") for name in rows[0] if name.startswith("dice_")]:
            dice = [[float(row[f"dice_{name}"] or "nan") for name in classes] for row in rows]
            values = case_dice(np.array(dice), classes)
        groups = np.array([row["group"] for row in rows])
        return Outcomes(
            [(row["file"], row["truth"]) for row in rows], groups, values, bool(classes)
        )
    except (LookupError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged: {error!r}") from None
