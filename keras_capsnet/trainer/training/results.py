"""What a run writes after its last step: the calibrated model, its export, report and metrics."""

import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_capsnet.data.samples import Samples
from keras_capsnet.export.saved_model import export_saved_model
from keras_capsnet.models.capsnet import has_decoder
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.models.head import parameters_learned
from keras_capsnet.recipe import Recipe
from keras_capsnet.trainer.evaluation.predictions import write_predictions
from keras_capsnet.trainer.evaluation.reporting import report_run
from keras_capsnet.trainer.evaluation.scoring import (
    model_metrics,
    predict_scores,
    reconstruction_metrics,
    split_facts,
)
from keras_capsnet.trainer.metrics.classification import calibration_error
from keras_capsnet.trainer.report.card import write_card
from keras_capsnet.trainer.runs.checkpoints import Progress
from keras_capsnet.trainer.runs.folder import Run
from keras_capsnet.trainer.training.core import Trained
from keras_capsnet.trainer.training.features import seconds_spent
from keras_capsnet.trainer.training.resolve import Job
from keras_capsnet.trainer.training.transfer import whole

log = logging.getLogger(__name__)


class Tested(NamedTuple):
    """Held-out images, the scores that they got, and what else belongs in metrics.json."""

    samples: Samples
    scores: np.ndarray
    metrics: dict[str, Any]


def write_results(
    run: Run,
    job: Job,
    trained: Trained,
    tested: Tested | None,
    data_warnings: list[str],
    exports: bool,
) -> None:
    """Write the results. The metrics come last, and mark the run as finished.

    `tested` is what cross-validation found. Without it, the model is tested on its test split.
    `data_warnings` are the warnings about the data.
    """
    progress = trained.progress
    probabilities = None
    done = {"steps": progress.step, **(tested.metrics if tested else {})}
    no_test = job.recipe.schedule.no_test
    is_whole = run.model_file.exists() and (no_test or "test" in run.metrics)
    if is_whole and all(run.metrics.get(name) == done[name] for name in done):
        return  # It was resumed, and had nothing left to train.
    if no_test:
        _write_untested(run, job, trained)
        return
    calibrated_on = job.data.task.calibrate(trained.model, trained.splits.get("validation"))
    if tested is None:
        test = trained.splits["test"]
        tested = Tested(job.data.splits()["test"], predict_scores(trained.model, test), {})
        if trained.model.calibration and not trained.model.multi_label:
            probabilities = np.asarray(trained.model.calibration.probabilities(tested.scores))
            tested.metrics["calibration_error"] = calibration_error(probabilities, test.labels)

    model = whole(job.model, trained.model)
    folds = job.data.manifest.tested_folds
    run.report_file.unlink(missing_ok=True)  # It would be of a model that has trained on since.
    run.write_history(progress.history)
    run.write_model(model)
    write_predictions(run.predictions_file, model, *tested[:2], folds, probabilities)
    with ThreadPoolExecutor(1, "export") as exporter:
        # The export is traced and checked on the CPU, which takes seconds. Nothing here needs it.
        export = exporter.submit(_export, model, run) if exports else None
        metrics = _metrics(run, job, model, progress, tested)
        metrics |= {"calibrated_on": calibrated_on, "notes": [*job.data.notes(), *data_warnings]}
        if not job.recipe.schedule.no_report:
            report_run(run.report_file, run, model, *tested[:2], metrics["test"], metrics=metrics)
    write_card(run, model, job.data.manifest, metrics["test"])
    version = export and export.result()
    run.write_metrics(
        metrics | {"saved_model": version and version.relative_to(run.path).as_posix()}
    )


def _metrics(
    run: Run, job: Job, model: Classifier, progress: Progress, tested: Tested
) -> dict[str, Any]:
    facts = split_facts(job.data.manifest, job.recipe.data)
    # With folds, the model that is kept has been trained on every sample.
    facts |= {} if job.recipe.data.folds else reconstruction_metrics(model, tested.samples)
    evaluation = {**model_metrics(model, tested.scores, tested.samples), **facts}
    return {
        "test_accuracy": evaluation.get("accuracy"),
        **_of_training(run, job, model, progress),
        **facts,
        **tested.metrics,
        "test": evaluation,
    }


def _write_untested(run: Run, job: Job, trained: Trained) -> None:
    model = whole(job.model, trained.model)
    for outdated in (run.report_file, run.predictions_file):
        outdated.unlink(missing_ok=True)
    run.write_history(trained.progress.history)
    run.write_model(model)
    run.write_metrics(_of_training(run, job, model, trained.progress))


def _of_training(run: Run, job: Job, model: Classifier, progress: Progress) -> dict[str, Any]:
    kept = progress.best_epoch() if job.recipe.schedule.keep_best else len(progress.history)
    validated = ("accuracy", job.data.task.headline)
    return {
        **{f"validation_{x}": progress.history[kept - 1].get(f"val_{x}") for x in validated},
        **parameter_counts(model, job.recipe),
        "train_seconds": round(progress.seconds, 1),
        "total_seconds": round(run.training_seconds + seconds_spent(run.features), 1),
        "step_ms": progress.step_ms,
        "epochs": len(progress.history),
        "frozen_epochs": progress.frozen_epochs,
        "kept_epoch": kept,
        "steps": progress.step,
    }


def parameter_counts(model: Classifier, recipe: Recipe) -> dict[str, int]:
    """Count the parameters that a run learns."""
    learned = parameters_learned(model, recipe.schedule.fine_tune)
    return {"parameters": learned - decoder_size(model), "parameters_with_decoder": learned}


def decoder_size(model: Classifier) -> int:
    return int(model.decoder.count_params()) if has_decoder(model) and model.decoder else 0


def _export(model: Classifier, run: Run) -> Path | None:
    """No failure of the export may cost the run its metrics."""
    try:
        return export_saved_model(model, run.saved_models)
    except Exception as error:  # TensorFlow, the disk and users' layers have errors of their own.
        log.warning(f"This run has no SavedModel. {error}")
        return None
