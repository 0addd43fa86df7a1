"""Cross-validation: each sample is tested once, by a model that never saw it."""

import logging
import statistics
from dataclasses import replace

import numpy as np

from keras_capsnet.data.splits import TEST
from keras_capsnet.evaluation.figures import model_figures, predict_scores
from keras_capsnet.runs.folder import Run
from keras_capsnet.training.cluster import Cluster
from keras_capsnet.training.finishing import Tested
from keras_capsnet.training.resolve import Resolved
from keras_capsnet.training.stages import Stages

log = logging.getLogger(__name__)

_FIGURES = ("samples", "accuracy", "macro_f1", "balanced_accuracy", "auc")


def cross_validate(job: Resolved, run: Run, cluster: Cluster) -> Tested:
    """Train a model for each fold. Return the tested samples, their scores, and the figures."""
    division, roles = job.data.division, job.data.division.roles[:-1]
    scores, folds = np.zeros((roles.shape[1], job.model.num_classes), "float32"), []
    for number, own in enumerate(roles, 1):
        fold = replace(job, fold=number - 1)
        log.info(f"Fold {number} of {len(roles)}: {fold.sizes()}")
        model, samples, progress, _ = Stages(fold, run.fold(number), cluster).train()
        scores[own == TEST] = found = predict_scores(model, samples["test"])
        evaluation = model_figures(model, found, samples["test"])
        figures = {name: evaluation[name] for name in _FIGURES}
        figures["test_accuracy"] = figures.pop("accuracy")
        folds.append(
            {"fold": number, "epochs": len(progress.history), "steps": progress.step, **figures}
        )
        log.info(f"Fold {number}: {evaluation['accuracy']:.2%} of {evaluation['samples']:,}")
    accuracies = [fold["test_accuracy"] for fold in folds]
    spread = {"fold_mean": statistics.mean(accuracies), "fold_std": statistics.stdev(accuracies)}
    run.write_fold_scores(scores, division)
    tested = division.test_samples(job.data.decoded.samples)
    return Tested(tested, scores[division.tested], {"folds": folds, **spread})
