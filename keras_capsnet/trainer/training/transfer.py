"""Training on a pretrained backbone: first on its frozen features, then perhaps on images."""

import logging
from dataclasses import replace

from keras_capsnet.models import head
from keras_capsnet.models.classifier import Classifier, copy_of, in_float32
from keras_capsnet.recipe import Recipe
from keras_capsnet.trainer.runs.checkpoints import Checkpoint, set_last_weights
from keras_capsnet.trainer.training import core
from keras_capsnet.trainer.training.core import Context, Splits, Trained
from keras_capsnet.trainer.training.features import moments

log = logging.getLogger(__name__)


def train(
    model: Classifier, images: Splits, features: Splits, recipe: Recipe, context: Context
) -> Trained:
    """Train the head of `model`, and return that. With `fine_tune`, go on to the whole model."""
    start = context.last_checkpoint()
    schedule = recipe.schedule
    if not start.progress.frozen_epochs:  # Or else the checkpoint is from fine-tuning.
        first = head.head_of(model, *moments(features["train"]))
        trained = core.train(first, features, recipe, context, start)
        if not schedule.fine_tune:
            return trained
        set_last_weights(model := copy_of(model), trained.model.get_weights())
        progress = replace(trained.progress, frozen_epochs=len(trained.progress.history))
        start = Checkpoint(progress, best=trained.model.get_weights() if schedule.keep_best else [])

    # The schedule starts afresh, and climbs gently to a lower learning rate.
    epochs = schedule.fine_tune_epochs
    rate = schedule.fine_tune_rate
    tuning = recipe.replace(epochs=epochs, learning_rate=rate, warm_up=0.1, decay_steps=0.0)
    log.info(f"Fine-tuning the backbone, at a learning rate of up to {rate:.2g}.")
    return core.train(model, images, tuning, context, start, adapt=head.unfreeze)


def whole(untrained: Classifier, trained: Classifier) -> Classifier:
    """Return a `trained` model, back on the backbone of the `untrained` one if it is a head."""
    if trained.input_shape == untrained.input_shape:
        return trained
    model = in_float32(untrained)
    set_last_weights(model, trained.get_weights())
    model.calibration = trained.calibration
    return model
