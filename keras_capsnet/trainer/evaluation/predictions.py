"""predictions.csv: a row for each test sample, from which a run's metrics can be computed again."""

import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from keras_capsnet.data.samples import Samples
from keras_capsnet.errors import UserError
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.trainer.tasks import TASKS, task_of_model
from keras_capsnet.trainer.tasks.task import by_class
from keras_capsnet.utils.atomic import replacing
from keras_capsnet.utils.text import csv_line


class Outcomes(NamedTuple):
    """How one model did on each test sample."""

    #: Each sample's file and truth.
    samples: list[tuple[str, str]]
    groups: np.ndarray
    #: Each sample's value of the metric `headline`, which is 1 at best.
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
    answers = task_of_model(model).answers(model, scores, samples)
    if probabilities is not None:
        answers |= by_class(model, probability=probabilities)
    first = dict(zip(samples.groups[::-1].tolist(), samples.group_names[::-1], strict=True))
    columns = {
        "file": samples.names,
        "group": [first[group] for group in samples.groups.tolist()],
        "fold": [""] * len(samples) if folds is None else list(map(str, folds)),
        **answers,
    }
    rows = itertools.chain([columns], zip(*columns.values(), strict=True))
    with (
        replacing(path) as draft,
        draft.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        file.writelines(f"{csv_line(row)}\n" for row in rows)


def read_outcomes(path: Path) -> Outcomes:
    """Return what a predictions.csv says."""
    try:
        table = pd.read_csv(path, dtype=object, keep_default_na=False)
        found = ((task.headline, task.outcomes(table)) for task in TASKS)
        headline, values = next(each for each in found if each[1] is not None)
        truth = table.filter(regex="^truth").agg(";".join, axis=1)
        samples = list(zip(table["file"], truth, strict=True))
        return Outcomes(samples, table["group"].to_numpy(str), np.asarray(values), headline)
    except (LookupError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged: {error!r}") from None
