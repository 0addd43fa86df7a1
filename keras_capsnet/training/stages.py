"""Training one model: on pictures, or on frozen features and then perhaps on pictures."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import keras

from keras_capsnet.data.samples import Samples
from keras_capsnet.errors import UserError
from keras_capsnet.models import head
from keras_capsnet.models.classifier import Classifier, copy_of
from keras_capsnet.recipe.parts import Settings
from keras_capsnet.runs.checkpoints import Checkpoint, Progress, set_last_weights
from keras_capsnet.runs.folder import Run
from keras_capsnet.training.cluster import Cluster
from keras_capsnet.training.features import moments
from keras_capsnet.training.loop import Loop, compile_for
from keras_capsnet.training.resolve import Resolved

log = logging.getLogger(__name__)


class Trained(NamedTuple):
    """The weights that a run keeps, in an uncompiled model, and the splits as that reads them."""

    model: Classifier
    samples: Mapping[str, Samples]
    progress: Progress
    #: If the backbone stayed frozen, the model is only the head, and the splits are features.
    is_head: bool


class Stages:
    """Trains one model, from its run's last checkpoint if there is one."""

    def __init__(self, job: Resolved, run: Run, cluster: Cluster) -> None:
        self.job, self.run, self.cluster = job, run, cluster
        self.checkpoint = _last_checkpoint(run, cluster)
        self.progress = self.checkpoint.progress if self.checkpoint else Progress()
        #: The weights to keep, as of the last finished epoch or stage.
        self.kept = self.checkpoint.best if self.checkpoint else []

    def train(self) -> Trained:
        job, settings, progress = self.job, self.job.settings, self.progress
        first, samples = job.model, job.samples
        if job.features:
            first, samples = head.head_of(first, *moments(job.features["train"])), job.features
        if not progress.frozen_epochs:  # Or else the checkpoint is from the second stage.
            self._fit(self._copy(first), samples, settings)
        if settings.fine_tune:
            self._fine_tune()

        is_head = bool(job.features) and (
            not settings.fine_tune
            or (settings.keep_best and progress.best_epoch() <= progress.frozen_epochs)
        )
        model = copy_of(first if is_head else job.model)  # The chief can use this copy alone.
        model.set_weights(self.kept)
        return Trained(model, samples if is_head else job.samples, progress, is_head)

    def _fine_tune(self) -> None:
        model, settings = self._copy(self.job.model), _for_fine_tuning(self.job.settings)
        head.unfreeze(model)
        if not self.progress.frozen_epochs:
            set_last_weights(model, self.kept)
            self.progress.frozen_epochs = len(self.progress.history)
        log.info(f"Fine-tuning the backbone, at a rate of up to {settings.learning_rate:.2g}.")
        self._fit(model, self.job.samples, settings)

    def _copy(self, model: Classifier) -> Classifier:
        keras.utils.set_random_seed(self.job.settings.seed)  # For its dropout.
        with self.cluster.strategy.scope():
            return copy_of(model)

    def _fit(self, model: Classifier, samples: Mapping[str, Samples], settings: Settings) -> None:
        with self.cluster.strategy.scope():
            compile_for(model, settings, len(samples["train"]))
        if self.checkpoint:  # It belongs to the first stage that runs.
            self.checkpoint.restore(model)
            self.checkpoint = None
        best = self.kept if settings.keep_best else []
        self.kept = Loop(
            model, samples, settings, self.run, self.cluster, self.progress, best
        ).train(self.job.callbacks)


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
