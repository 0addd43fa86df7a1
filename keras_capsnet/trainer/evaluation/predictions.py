"""predictions.csv: a row for each test sample, from which a run's metrics can be computed again."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from keras_capsnet.data.samples import Samples
from keras_capsnet.errors import UserError
from keras_capsnet.models.classifier import Classifier, class_names
from keras_capsnet.trainer.tasks import TASKS, task_of_model
from keras_capsnet.utils.atomic import replacing
from keras_capsnet.utils.text import csv_line


class Outcomes(NamedTuple):
    """How one model did on each test sample."""

    #: Each sample's file and truth.
    samples: list[tuple[str, str]]
    groups: np.ndarray
    #: Each sample's value of the metric `headline`, which may be NaN.
    values: np.ndarray
    headline: str


def write_predictions(
    path: Path,
    model: Classifier,
    samples: Samples,
    scores: np.ndarray,
    folds: np.ndarray | None = None,
    probabilities: np.ndarray | None = None,
) -> None:
    """`folds` has the number of the fold that tested each sample."""
    names = class_names(model)
    # Only where a cell may list several classes does a semicolon divide them.
    cells = [re.sub(r"([;\\])", r"\\\1", name) for name in names] if model.multi_label else names
    files = samples.names
    groups = samples.groups
    truth, answers, columns = task_of_model(model).answers(model, scores, samples)
    if probabilities is not None:
        columns["probability"] = probabilities
    first = dict(zip(groups[::-1].tolist(), samples.group_names[::-1], strict=True))

    def rows() -> Iterator[Sequence[str]]:
        headings = (f"{figure}_{name}" for figure in columns for name in names)
        yield ["file", "group", "fold", "truth", "label", *headings]
        for row, file in enumerate(files):
            classes = (";".join(cells[i] for i in np.flatnonzero(x[row])) for x in (truth, answers))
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
        table = pd.read_csv(path, dtype=object, keep_default_na=False)
        found = {task.headline: task.outcomes(table) for task in TASKS}
        headline, values = next(each for each in found.items() if each[1] is not None)
        samples = list(zip(table["file"], table["truth"], strict=True))
        return Outcomes(samples, table["group"].to_numpy(str), np.asarray(values), headline)
    except (LookupError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged: {error!r}") from None
