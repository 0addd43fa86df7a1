"""Cross-validation: each sample is tested once, by a model that never saw it."""

import logging
import statistics
from dataclasses import replace
from typing import Any

import numpy as np

from keras_capsnet.data.holding_out import ROLES
from keras_capsnet.runs.evaluation import model_figures, predict_scores
from keras_capsnet.runs.folder import Run
from keras_capsnet.training.cluster import Cluster
from keras_capsnet.training.resolve import Resolved
from keras_capsnet.training.stages import Stages

log = logging.getLogger(__name__)

_FIGURES = ("samples", "accuracy", "macro_f1", "balanced_accuracy", "auc")


def with_roles(job: Resolved, roles: np.ndarray) -> Resolved:
    """Return the job with its pooled samples divided into splits, as `roles` say."""
    rows = {name: np.flatnonzero(roles == number) for number, name in enumerate(ROLES)}
    samples, features = (
        {name: each["train"].take(rows[name]) for name in rows if each and len(rows[name])}
        for each in (job.samples, job.features)
    )
    return replace(job, samples=samples, features=features)


def cross_validate(
    job: Resolved, roles: np.ndarray, run: Run, cluster: Cluster
) -> tuple[np.ndarray, dict[str, Any]]:
    """Train a model for each row of `roles`. Return every sample's scores, and the figures."""
    scores, folds = np.zeros((roles.shape[1], job.model.num_classes), "float32"), []
    for number, own in enumerate(roles, 1):
        fold = with_roles(job, own)
        log.info(f"Fold {number} of {len(roles)}: {fold.sizes()}")
        model, samples, progress, _ = Stages(fold, run.fold(number), cluster).train()
        scores[own == ROLES.index("test")] = found = predict_scores(model, samples["test"])
        evaluation = model_figures(model, found, samples["test"].labels)
        figures = {name: evaluation[name] for name in _FIGURES}
        figures["test_accuracy"] = figures.pop("accuracy")
        folds.append(
            {"fold": number, "epochs": len(progress.history), "steps": progress.step, **figures}
        )
        log.info(f"Fold {number}: {evaluation['accuracy']:.2%} of {evaluation['samples']:,}")
    accuracies = [fold["test_accuracy"] for fold in folds]
    spread = {"fold_mean": statistics.mean(accuracies), "fold_std": statistics.stdev(accuracies)}
    return scores, {"folds": folds, **spread}
