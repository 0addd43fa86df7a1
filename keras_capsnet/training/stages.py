"""Training one model: on pictures, or on frozen features and then perhaps on pictures."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import keras
import numpy as np

from keras_capsnet.data.samples import Samples
from keras_capsnet.errors import UserError
from keras_capsnet.models import frozen
from keras_capsnet.models.classifier import Classifier, copy_of
from keras_capsnet.runs.checkpoints import Checkpoint, Progress, set_last_weights
from keras_capsnet.runs.folder import Run
from keras_capsnet.settings import Settings
from keras_capsnet.training.cluster import Cluster
from keras_capsnet.training.features import moments
from keras_capsnet.training.loop import Loop, compile_for
from keras_capsnet.training.resolve import Resolved

log = logging.getLogger(__name__)


class Trained(NamedTuple):
    """The weights that a run keeps, in an uncompiled model, and the splits as that reads them.

    If the backbone stayed frozen, the model is the head alone, and the splits are features.
    """

    model: Classifier
    samples: Mapping[str, Samples]
    progress: Progress


def train_model(job: Resolved, run: Run, cluster: Cluster) -> Trained:
    """Train from the run's last checkpoint, if it has one, to the end."""
    settings, checkpoint = job.settings, _last_checkpoint(run, cluster)
    progress = checkpoint.progress if checkpoint else Progress()
    best = checkpoint.best if checkpoint else []
    head = frozen.head_of(job.model, *moments(job.features["train"])) if job.features else None

    def fresh(model: Classifier) -> Classifier:
        keras.utils.set_random_seed(settings.seed)  # For its dropout.
        with cluster.strategy.scope():
            return copy_of(model)

    def run_stage(
        model: Classifier, samples: Mapping[str, Samples], settings: Settings, resumes: bool
    ) -> list[np.ndarray]:
        """Train, and return the weights to keep."""
        with cluster.strategy.scope():
            compile_for(model, settings, len(samples["train"]))
        if checkpoint and resumes:
            checkpoint.restore(model)
        Loop(model, samples, settings, run, cluster, progress, best).train()
        return best or model.get_weights()

    was_fine_tuning = bool(progress.frozen_epochs)
    if not was_fine_tuning:
        kept = run_stage(fresh(head or job.model), job.features or job.samples, settings, True)
    if settings.fine_tune:
        model = fresh(job.model)
        frozen.unfreeze(model)
        if not was_fine_tuning:
            set_last_weights(model, kept)
            progress.frozen_epochs = len(progress.history)
        log.info(f"Fine-tuning the backbone, at a rate of up to {settings.fine_tune_rate:.2g}.")
        kept = run_stage(model, job.samples, _for_fine_tuning(settings), was_fine_tuning)

    if head is not None and len(kept) == len(head.weights):
        head.set_weights(kept)
        return Trained(head, job.features, progress)
    model = copy_of(job.model)  # It belongs to no strategy, so the chief can use it alone.
    model.set_weights(kept)
    return Trained(model, job.samples, progress)


def _for_fine_tuning(settings: Settings) -> Settings:
    """Return settings whose schedule starts afresh, and climbs gently to the lower rate."""
    epochs, rate = settings.fine_tune_epochs, settings.fine_tune_rate
    return replace(settings, epochs=epochs, learning_rate=rate, warm_up=0.1, decay_steps=0.0)


def _last_checkpoint(run: Run, cluster: Cluster) -> Checkpoint | None:
    checkpoint = run.checkpoints.latest()
    step = checkpoint.progress.step if checkpoint else 0
    if len(set(cluster.gather(step))) > 1:
        raise UserError(f"The workers see different checkpoints. They must all share {run.path}.")
    if checkpoint:
        log.info(f"Resuming from step {step:,}.")
    return checkpoint
