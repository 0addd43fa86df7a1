"""The report of a stored model, and of those that come with the package."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsnet.data.samples import Samples
from keras_capsnet.errors import UserError
from keras_capsnet.models.classifier import Classifier, in_float32
from keras_capsnet.models.segmenter import Segmenter
from keras_capsnet.models.shipped import SHIPPED
from keras_capsnet.recipe.kinds import SAMPLE
from keras_capsnet.trainer.data.layout import Layout
from keras_capsnet.trainer.data.splits import TRAIN, VALIDATION
from keras_capsnet.trainer.evaluation.held_out import held_out_results
from keras_capsnet.trainer.evaluation.predictions import write_predictions
from keras_capsnet.trainer.report.page import Evaluated, Origin, write_mask_report, write_report
from keras_capsnet.trainer.request import Request
from keras_capsnet.trainer.runs.checkpoints import set_last_weights
from keras_capsnet.trainer.runs.files import read_array
from keras_capsnet.trainer.runs.folder import Run
from keras_capsnet.trainer.runs.loading import load_model


def report_run(
    path: Path,
    run: Run,
    model: Classifier,
    samples: Samples,
    scores: np.ndarray,
    evaluation: Mapping[str, Any],
    other_data: str | None = None,
    metrics: Mapping[str, Any] | None = None,
) -> None:
    """Write the page of `run`, which may also be a lone model file, tested on `other_data`."""
    origin, folds = Origin(run.name, tested_on=Path(other_data).name if other_data else ""), None
    if run.config_file.exists():
        recipe, layout = run.recipe, run.config.layout
        origin = origin._replace(
            design=Path(recipe.model.source).name,
            trained_on=recipe.data.title,
            sizes=_sizes(run),
            folds=0 if other_data else recipe.data.folds,
            history=run.history,
            has_given_test=bool(layout and ("test" in layout.splits() or layout == Layout())),
            recipe=recipe,
            metrics=metrics or run.metrics,
            versions=run.config.versions,
        )
        folds = run.read_division().folds if origin.folds and run.splits_file.exists() else None
    elif not run.path.exists():
        origin = _shipped_origin(str(run.path))._replace(tested_on=origin.tested_on)
    evaluated = Evaluated(origin, model, samples, scores, evaluation)
    if folds is None or len(folds) != len(samples):
        folds = np.zeros(len(samples), int)

    def tester(row: int) -> Any:
        return tested_model(run, model, folds[row]) if folds[row] else model

    if isinstance(model, Segmenter):
        write_mask_report(path, evaluated, lambda n: tester(n).segment(samples.pictures[n].values))
        return
    with suppress(UserError):  # Without its checkpoint, the page says that it shows the kept model.
        rows = np.flatnonzero(folds == 1)
        evaluated = evaluated._replace(model=tester(rows[0]), rows=rows) if len(rows) else evaluated
    write_report(path, evaluated)


def tested_model(run: Run, untrained: Any, fold: int = 1) -> Any:
    """Return a model like `untrained` with the weights that a run tested: with folds, one's."""
    own = run.fold(fold) if run.recipe.data.folds else run
    if (checkpoint := own.checkpoints.latest()) is None:
        raise UserError(f"This needs the checkpoint in {own.path}, which is gone.")
    set_last_weights(model := in_float32(untrained), checkpoint.best or checkpoint.weights)
    return model


def with_predictions(run: Run) -> Path:
    """Return a finished run's predictions.csv. One of an earlier release gets it now."""
    if not run.predictions_file.exists():
        samples, scores, _ = held_out_results([run.path], [run.model], Request())
        write_predictions(run.predictions_file, run.model, samples, scores)
    return run.predictions_file


def _sizes(run: Run) -> tuple[int, int]:
    """Return how many samples the kept model was trained and validated on."""
    if run.splits_file.exists():
        roles = run.read_division().roles[-1]
        return int(np.sum(roles == TRAIN)), int(np.sum(roles == VALIDATION))
    return len(read_array(run.trained_on_file, "<u8")) if run.trained_on_file.exists() else 0, 0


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
    return Origin(
        title, shipped.preset, data, (note["training_samples"], 0), history=note["history"]
    )
