"""What `predict` does, for the command and for Python."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_capsnet.errors import UserError
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.models.contract import InputContract
from keras_capsnet.preprocessing import preprocessor_for
from keras_capsnet.trainer.evaluation.new_files import find_samples
from keras_capsnet.trainer.runs.provenance import data_folders_of
from keras_capsnet.trainer.tasks import task_of_model
from keras_capsnet.trainer.tasks.task import PredictOptions
from keras_capsnet.utils.outputs import require_outside


def predicted_rows(
    model: Classifier, origin: Path | None, inputs: Any, to: Path | None, all_scores: bool
) -> Iterator[list[str]]:
    """Yield a header and the answers, for paths, an array or texts. The model is from `origin`."""
    given = _listed(inputs)
    paths = _paths_in(given, model.contract) if given is not None else [Path(inputs).expanduser()]
    if paths is None:
        try:
            new = np.asarray(given, object if model.contract.vocabulary else None)
        except ValueError:
            raise UserError("The samples of one call must have one shape.") from None
        return task_of_model(model).predict(model, new, PredictOptions((), to, all_scores))
    files = find_samples(paths, model.contract)
    if to:
        require_apart(to, paths, origin)
    return task_of_model(model).predict(model, files, PredictOptions(paths, to, all_scores))


def _listed(inputs: Any) -> Any:
    """Return several inputs as a list or an array, and `None` for one path."""
    if isinstance(inputs, str | os.PathLike):
        return None
    if not isinstance(inputs, Iterable):
        raise UserError(f"Expected paths, an array or a list of samples, not {type(inputs)}.")
    return np.asarray(inputs) if hasattr(inputs, "__array__") else list(inputs)


def _paths_in(given: Any, contract: InputContract) -> list[Path] | None:
    """For a model of text, strings are texts, unless each has the ending of a file of texts."""
    if not (len(given) and all(isinstance(each, str | os.PathLike) for each in given)):
        return None
    is_sample = preprocessor_for(contract).is_sample
    if contract.vocabulary and any(isinstance(x, str) and not is_sample(Path(x)) for x in given):
        return None
    return [Path(each).expanduser() for each in given]


def require_apart(to: Path, inputs: Iterable[Path], origin: Path | None) -> None:
    """Keep masks and maps out of the model's data, and from the side of their inputs."""
    folders = set(filter(Path.is_dir, inputs))
    beside = {each.parent.resolve() for each in inputs if each.is_file()}
    folders |= beside & {to.resolve()}
    require_outside(to, folders | (data_folders_of(origin) if origin else set()))


def as_frame(rows: Iterator[list[str]]) -> pd.DataFrame:
    """Return the rows with numbers as numbers. A label stays text, even one such as 007."""
    header = next(rows)
    table = pd.DataFrame(list(rows), columns=header, dtype=object)
    for name in table.filter(regex="^(score|probability|value)"):
        table[name] = pd.to_numeric(table[name]).astype(float)
    if "unfamiliar" in table:
        table["unfamiliar"] = table["unfamiliar"] == "true"
    return table
