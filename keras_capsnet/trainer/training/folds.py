"""Cross-validation: each sample is tested once, by a model that never saw it."""

import logging
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_capsnet.trainer.evaluation.scoring import model_metrics, predict_scores
from keras_capsnet.trainer.runs.files import write_array
from keras_capsnet.trainer.runs.folder import Run
from keras_capsnet.trainer.training.core import Trained
from keras_capsnet.trainer.training.data import Prepared
from keras_capsnet.trainer.training.results import Tested

log = logging.getLogger(__name__)


def cross_validate(train: Callable[[int, Run], Trained], data: Prepared, run: Run) -> Tested:
    """`train` a model for each fold, in its own folder. Return what the folds' tests found."""
    manifest = data.manifest
    found, folds, headlines = [], [], []
    for number in range(1, manifest.folds + 1):
        log.info(f"Fold {number} of {manifest.folds}: {data.sizes(number)}")
        model, splits, progress = train(number, run.fold(number))
        found.append(predict_scores(model, splits["test"]))
        evaluation = model_metrics(model, found[-1], splits["test"])
        headline = model.task.headline
        metrics = {name: x for name, x in evaluation.items() if _is_number(name, x)}
        headlines.append(evaluation[headline] or 0.0)
        metrics["test_accuracy"] = metrics.pop("accuracy", None)
        folds.append(
            {"fold": number, "epochs": len(progress.history), "steps": progress.step, **metrics}
        )
        log.info(f"Fold {number}: {headline} {headlines[-1]:.2%} of {evaluation['samples']:,}")
    spread = {"fold_mean": statistics.mean(headlines), "fold_std": statistics.stdev(headlines)}
    scores = np.zeros((len(manifest), *found[0].shape[1:]), found[0].dtype)
    for number, own in enumerate(found, 1):
        scores[manifest["fold"] == number] = own
    write_array(run.fold_scores_file, scores)
    return Tested(data.dataset.tested(), scores[manifest.is_tested], {"folds": folds, **spread})


def _is_number(name: str, value: Any) -> bool:
    """Return whether an entry of a test's metrics is one number, or an undefined one."""
    return not name.endswith(("background", "_interval")) and (
        value is None or type(value) in (int, float)
    )
