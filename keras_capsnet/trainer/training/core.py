"""The core: train one model on given splits, with checkpoints on the way.

Cross-validation (`folds.py`) and transfer from a backbone (`transfer.py`) call it from outside.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from keras_capsnet import schedules
from keras_capsnet.data.samples import Samples
from keras_capsnet.errors import UserError
from keras_capsnet.models.classifier import Classifier, copy_of, in_float32
from keras_capsnet.models.execution import steps_per_call
from keras_capsnet.recipe import Recipe, ScheduleRecipe
from keras_capsnet.trainer.data.batches import Batches
from keras_capsnet.trainer.runs.checkpoints import (
    Checkpoint,
    Progress,
    set_last_weights,
    validation_metric,
)
from keras_capsnet.trainer.runs.folder import Run
from keras_capsnet.trainer.training.callbacks import (
    Checkpointing,
    ProgressTracker,
    UserCallbacks,
    as_numbers,
)
from keras_capsnet.trainer.training.cluster import Cluster
from keras_capsnet.trainer.training.interruption import Interruption, Stopped
from keras_capsnet.trainer.training.own_compile import Compiled, compile_as

log = logging.getLogger(__name__)

Splits = Mapping[str, Samples]


@dataclass(frozen=True)
class Context:
    """Where a model trains: its checkpoints' folder, its devices, and the user's callbacks."""

    run: Run
    cluster: Cluster
    callbacks: Sequence[Any] = ()
    #: How a user's function compiled the model.
    compiled: Compiled = field(default_factory=dict)

    def last_checkpoint(self) -> Checkpoint:
        """Return the state to go on from. It is empty if training has not begun."""
        checkpoint = self.run.checkpoints.latest() or Checkpoint()
        step = checkpoint.progress.step
        if len(set(self.cluster.gather(step))) > 1:
            raise UserError(
                f"The workers see different checkpoints. They must all share {self.run.path}."
            )
        if step:
            log.info(f"Resuming from step {step:,}.")
        return checkpoint


class Trained(NamedTuple):
    """An uncompiled model with the weights to keep, and the splits as that model reads them."""

    model: Classifier
    splits: Splits
    progress: Progress


def train(
    model: Classifier,
    splits: Splits,
    recipe: Recipe,
    context: Context,
    start: Checkpoint,
    adapt: Callable[[Classifier], None] = lambda model: None,
) -> Trained:
    """Train a copy of `model` from `start` to the schedule's end.

    `adapt` may change that copy first. A signal ends it between two steps, with a checkpoint.
    """
    schedule = recipe.schedule
    progress = start.progress
    keras.utils.set_random_seed(schedule.seed)  # For its dropout.
    with context.cluster.strategy.scope():
        learner = copy_of(model)
        adapt(learner)
        for layer in learner.unadapted_layers():
            layer.adapt(splits["train"].chunks())
        learner.adapt_to_targets(splits["train"].labels)
        batches = compile_for(
            learner, splits["train"], schedule, context.callbacks, context.compiled
        )
    start.restore(learner)
    try:
        weights = _epochs(learner, batches, splits.get("validation"), recipe, context, start)
    except FloatingPointError as error:
        raise UserError(
            f"Training diverged at step {progress.step + 1:,}: {error}. Any checkpoints in "
            f"{context.run.path} are from before that. Start a new run with a lower "
            "`learning_rate`."
        ) from None
    kept = in_float32(model)  # The chief can use this copy without the other workers.
    set_last_weights(kept, weights)
    return Trained(kept, splits, progress)


def compile_for(
    model: Classifier,
    samples: Samples,
    schedule: ScheduleRecipe,
    callbacks: Sequence[Any] = (),
    compiled: Compiled | None = None,
) -> Batches:
    """Give `model` the optimizer of a run on these training `samples`, and return its batches.

    If any of the `callbacks` follows the batches, it will see each of them.
    """
    batches = Batches.for_model(model, samples, schedule.batch_size, schedule.epoch_steps)
    optimizer = schedules.scheduled_optimizer(model, schedule, schedule.epochs * batches.steps)
    steps = steps_per_call(model, callbacks)
    compile_as(model, compiled or {}, optimizer=optimizer, steps_per_execution=steps)
    model.optimizer.build(model.trainable_variables)
    return batches


def _epochs(
    model: Classifier,
    batches: Batches,
    validation: Samples | None,
    recipe: Recipe,
    context: Context,
    start: Checkpoint,
) -> list[np.ndarray]:
    """Call `fit` once an epoch, so that any can start in its middle. Return the weights to keep."""
    schedule = recipe.schedule
    progress = start.progress
    cluster = context.cluster
    epochs = progress.frozen_epochs + schedule.epochs
    held_out = validation and Batches.for_model(model, validation, schedule.batch_size).in_order()
    schedules.callbacks_for(model.optimizer, list(context.callbacks))  # Raises if one cannot work.

    tracker = ProgressTracker(progress, batches, epochs, cluster.replicas)
    user_callbacks = UserCallbacks(
        context.callbacks, model, progress, epochs=epochs, steps=batches.steps
    )
    interruption = Interruption(cluster)
    saving = Checkpointing(
        context.run if cluster.is_chief else None, progress, schedule.checkpoint_minutes
    )
    saving.best = start.best
    callbacks = keras.callbacks.CallbackList(
        [tracker, user_callbacks, interruption, saving], model=model
    )

    user_callbacks.list.on_train_begin()
    with interruption.listening():
        while not (user_callbacks.want_to_stop or _is_done(progress, schedule)):
            epoch = len(progress.history)
            user_callbacks.list.on_epoch_begin(epoch)
            if progress.step_in_epoch < batches.steps:
                data = batches.epoch(recipe, epoch, progress.step_in_epoch)
                model.fit(data, shuffle=False, verbose=0, callbacks=callbacks.callbacks)
            watchers = [user_callbacks, interruption]
            metrics = {} if interruption.number else _validate(model, held_out, watchers)
            if not interruption.number:
                metrics = tracker.close_epoch(metrics)
                if schedule.keep_best and progress.best_epoch() == epoch + 1:
                    saving.best = model.get_weights()
                if schedule.tensorboard and cluster.is_chief:
                    _write_summaries(context.run, progress.step, metrics)
                user_callbacks.close_epoch()
            saving.save()
            if interruption.agree():
                raise Stopped(interruption.number)
    user_callbacks.list.on_train_end(dict(progress.history[-1]))
    return saving.best or list(model.get_weights())


def _is_done(progress: Progress, schedule: ScheduleRecipe) -> bool:
    """Return whether the epochs or the patience are used up, or the accuracy is reached."""
    epoch = len(progress.history)
    first = progress.frozen_epochs
    if epoch >= first + schedule.epochs:
        return True
    if progress.step_in_epoch or epoch == first:
        return False  # An epoch is half done, or this stage has not finished one yet.
    if schedule.stop_at and validation_metric(progress.history[-1]) >= schedule.stop_at:
        return True
    return (
        bool(schedule.patience) and epoch - max(progress.best_epoch(), first) >= schedule.patience
    )


def _validate(model: Classifier, batches: Any, callbacks: Sequence[Any]) -> dict[str, float]:
    if batches is None:
        return {}
    logs = model.evaluate(batches, verbose=0, callbacks=callbacks, return_dict=True)
    return {f"val_{name}": value for name, value in as_numbers(logs).items()}


def _write_summaries(run: Run, step: int, metrics: Mapping[str, float]) -> None:
    writer = tf.summary.create_file_writer(str(run.path / "tensorboard"))
    with writer.as_default(step):
        for name, value in metrics.items():
            tf.summary.scalar(name, value)
    writer.close()
