"""Cross-validation: each sample is tested once, by a model that never saw it."""

import logging
import statistics
from collections.abc import Callable

import numpy as np

from keras_capsnet.trainer.data.splits import TEST
from keras_capsnet.trainer.evaluation.figures import model_figures, predict_scores
from keras_capsnet.trainer.runs.folder import Run
from keras_capsnet.trainer.training.core import Trained
from keras_capsnet.trainer.training.data import Prepared
from keras_capsnet.trainer.training.finishing import Tested

log = logging.getLogger(__name__)

_FIGURES = ("samples", "accuracy", "macro_f1", "balanced_accuracy", "auc", "dice", "iou")


def cross_validate(train: Callable[[int, Run], Trained], data: Prepared, run: Run) -> Tested:
    """`train` a model for each fold, in its own folder. Return what the folds' tests found."""
    division, roles = data.division, data.division.roles[:-1]
    found, folds, headlines = [], [], []
    for number in range(1, len(roles) + 1):
        log.info(f"Fold {number} of {len(roles)}: {data.sizes(number - 1)}")
        model, splits, progress = train(number - 1, run.fold(number))
        found.append(predict_scores(model, splits["test"]))
        evaluation, headline = model_figures(model, found[-1], splits["test"]), model.task.headline
        figures = {name: evaluation[name] for name in _FIGURES if name in evaluation}
        headlines.append(evaluation[headline] or 0.0)
        figures["test_accuracy"] = figures.pop("accuracy")
        folds.append(
            {"fold": number, "epochs": len(progress.history), "steps": progress.step, **figures}
        )
        log.info(f"Fold {number}: {headline} {headlines[-1]:.2%} of {evaluation['samples']:,}")
    spread = {"fold_mean": statistics.mean(headlines), "fold_std": statistics.stdev(headlines)}
    scores = np.zeros((roles.shape[1], *found[0].shape[1:]), found[0].dtype)
    scores[np.nonzero(roles == TEST)[1]] = np.concatenate(found)
    run.write_fold_scores(scores, division)
    tested = division.test_samples(data.decoded.samples)
    return Tested(tested, scores[division.tested], {"folds": folds, **spread})
