"""The report of a stored model, and of those that come with the package."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsnet.data.samples import Samples
from keras_capsnet.data.splits import TEST, TRAIN
from keras_capsnet.errors import UserError
from keras_capsnet.evaluation.held_out import held_out_results
from keras_capsnet.models.classifier import Classifier, copy_of
from keras_capsnet.models.segmenter import Segmenter
from keras_capsnet.models.shipped import SHIPPED
from keras_capsnet.recipe import Request
from keras_capsnet.recipe.kinds import SAMPLE
from keras_capsnet.report.page import Evaluated, Origin, write_mask_report, write_report
from keras_capsnet.runs.checkpoints import set_last_weights
from keras_capsnet.runs.files import read_array
from keras_capsnet.runs.folder import Run
from keras_capsnet.runs.loading import load_model


def report_run(
    path: Path,
    run: Run,
    model: Classifier,
    samples: Samples,
    scores: np.ndarray,
    evaluation: Mapping[str, Any],
    other_data: str | None = None,
) -> None:
    """Write the page of `run`, which may also be a lone model file, tested on `other_data`."""
    origin = Origin(run.name, tested_on=Path(other_data).name if other_data else "")
    if run.config_file.exists():
        recipe = run.recipe
        origin = origin._replace(
            design=Path(recipe.model.source).name + " (plain CNN)" * recipe.model.baseline,
            trained_on=Path(recipe.data.dataset).name,
            samples=_training_samples(run),
            folds=0 if other_data else recipe.data.folds,
            history=run.history,
        )
    elif not run.path.exists():
        origin = _shipped_origin(str(run.path))._replace(tested_on=origin.tested_on)
    evaluated = Evaluated(origin, model, samples, scores, evaluation)
    if not isinstance(model, Segmenter):
        return write_report(path, evaluated)

    def answer(row: int) -> np.ndarray:
        tester = _fold_model(run, model, row) if origin.folds else model
        return tester.segment(samples.pictures[row].values)

    return write_mask_report(path, evaluated, answer)


def _fold_model(run: Run, model: Segmenter, row: int) -> Segmenter:
    """Return the model that was tested on a row of the tested cases. The kept one trained on it."""
    division = run.read_division()
    fold = run.fold(1 + int(np.argmax(division.roles[:, division.tested[row]] == TEST)))
    if (checkpoint := fold.checkpoints.latest()) is None:
        raise UserError(f"The report needs the checkpoint in {fold.path}, which is gone.")
    set_last_weights(copy := copy_of(model), checkpoint.best or checkpoint.weights)
    return copy


def _training_samples(run: Run) -> int:
    if run.splits_file.exists():
        return int(np.sum(run.read_division().roles[-1] == TRAIN))
    return len(read_array(run.trained_on_file, "<u8")) if run.trained_on_file.exists() else 0


def write_demo(path: Path) -> None:
    """Write the page of the package's models, on bundled digits that they have never seen."""
    write_report(path, _on_the_sample("compact:mnist"), _on_the_sample("overlap:multimnist"))


def _on_the_sample(name: str) -> Evaluated:
    model = load_model(Path(name))
    results = held_out_results([Path(name)], [model], Request(dataset=SAMPLE))
    return Evaluated(_shipped_origin(name), model, *results)


def _shipped_origin(name: str) -> Origin:
    shipped = SHIPPED[name]
    title, note = "-".join(shipped), shipped.note
    data = note["data"].partition(",")[0]  # The credit follows.
    return Origin(title, shipped.preset, data, note["training_samples"], history=note["history"])
