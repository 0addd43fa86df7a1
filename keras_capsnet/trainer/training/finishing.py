"""What a run writes after its last step: the calibrated model, its export, report and metrics."""

import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_capsnet.data.samples import Samples
from keras_capsnet.export.saved_model import export_saved_model
from keras_capsnet.models.calibration import ENOUGH_SAMPLES, FEWEST_SAMPLES
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.models.segmenter import Segmenter
from keras_capsnet.trainer.data.batches import Batches
from keras_capsnet.trainer.evaluation.figures import (
    calibration_error,
    model_figures,
    predict_scores,
    reconstruction_figures,
    split_facts,
)
from keras_capsnet.trainer.evaluation.predictions import write_predictions
from keras_capsnet.trainer.evaluation.reporting import report_run
from keras_capsnet.trainer.runs.checkpoints import Progress
from keras_capsnet.trainer.runs.folder import Run
from keras_capsnet.trainer.training.core import Trained
from keras_capsnet.trainer.training.features import seconds_spent
from keras_capsnet.trainer.training.resolve import Job
from keras_capsnet.trainer.training.transfer import whole

log = logging.getLogger(__name__)


class Tested(NamedTuple):
    """Held-out pictures, the scores that they got, and what else belongs in metrics.json."""

    samples: Samples
    scores: np.ndarray
    figures: dict[str, Any]


def finish(
    run: Run, job: Job, trained: Trained, tested: Tested | None, doubts: list[str], exports: bool
) -> None:
    """Write the results. The metrics come last, and mark the run as finished.

    `tested` is what cross-validation found. Without it, the model is tested on its test split.
    `doubts` are the warnings about the data.
    """
    progress, probabilities = trained.progress, None
    done = {"steps": progress.step, **(tested.figures if tested else {})}
    if run.model_file.exists() and all(run.metrics.get(name) == done[name] for name in done):
        return  # It was resumed, and had nothing left to train.
    calibrated_on = calibrate(trained)
    if tested is None:
        test = trained.splits["test"]
        tested = Tested(job.data.splits()["test"], predict_scores(trained.model, test), {})
        if trained.model.calibration and not trained.model.multi_label:
            probabilities = np.asarray(trained.model.calibration.probabilities(tested.scores))
            tested.figures["calibration_error"] = calibration_error(probabilities, test.labels)

    model, division = whole(job.model, trained.model), job.data.division
    run.write_history(progress.history)
    run.write_model(model)
    write_predictions(run.predictions_file, model, *tested[:2], division.folds, probabilities)
    with ThreadPoolExecutor(1, "export") as exporter:
        # The export is traced and checked on the CPU, which takes seconds. Nothing here needs it.
        export = exporter.submit(_export, model, run) if exports else None
        metrics = _metrics(run, job, model, progress, tested)
        metrics |= {"calibrated_on": calibrated_on, "notes": [*job.data.notes(), *doubts]}
        if not job.recipe.schedule.no_report:
            report_run(run.report_file, run, model, *tested[:2], metrics["test"], metrics=metrics)
    version = export and export.result()
    run.write_metrics(
        metrics | {"saved_model": version and version.relative_to(run.path).as_posix()}
    )


def _metrics(
    run: Run, job: Job, model: Classifier, progress: Progress, tested: Tested
) -> dict[str, Any]:
    facts = split_facts(job.data.division, job.recipe.data)
    # With folds, the model that is kept has been trained on every sample.
    facts |= {} if job.recipe.data.folds else reconstruction_figures(model, tested.samples)
    evaluation = {**model_figures(model, tested.scores, tested.samples), **facts}
    kept = progress.best_epoch() if job.recipe.schedule.keep_best else len(progress.history)
    return {
        "test_accuracy": evaluation["accuracy"],
        "validation_accuracy": progress.history[kept - 1].get("val_accuracy"),
        **facts,
        "train_seconds": round(progress.seconds, 1),
        "total_seconds": round(run.training_seconds + seconds_spent(run.features), 1),
        "epochs": len(progress.history),
        "frozen_epochs": progress.frozen_epochs,
        "kept_epoch": kept,
        "steps": progress.step,
        **tested.figures,
        "test": evaluation,
    }


def _export(model: Classifier, run: Run) -> Path | None:
    """No failure of the export may cost the run its figures."""
    try:
        return export_saved_model(model, run.saved_models)
    except Exception as error:  # TensorFlow, the disk and users' layers have errors of their own.
        log.warning(f"This run has no SavedModel. {error}")
        return None


def calibrate(trained: Trained) -> int:
    """Calibrate on the validation split, if it is large enough. Return the samples used."""
    if isinstance(trained.model, Segmenter):
        return 0
    validation = trained.splits.get("validation")
    count = len(validation) if validation else 0
    if validation is None or count < FEWEST_SAMPLES:
        log.info(
            f"The model is not calibrated: {count} validation samples are too few for "
            f"probabilities. It takes {FEWEST_SAMPLES}, and {ENOUGH_SAMPLES} for reliable ones. "
            "Add samples, or raise `validation_split`."
        )
        return 0
    batches = Batches.for_model(trained.model, validation)
    trained.model.calibrate(batches.in_order(), validation.labels)
    return count
