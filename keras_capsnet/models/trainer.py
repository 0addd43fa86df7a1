"""How a capsule network learns: its compile defaults and its two losses."""

from typing import Any

import keras
from keras import ops

from keras_capsnet.aliases import Tensor
from keras_capsnet.losses import MarginLoss, ReconstructionLoss
from keras_capsnet.models import replicas
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.models.schedule import paper_period, paper_schedule, starting_rate
from keras_capsnet.optimizers import FusedAdam


class CapsuleTrainer(Classifier):
    """The training half of `CapsNet`.

    The decoder is not part of the graph from inputs to lengths. `compute_loss` runs it, so that
    `fit(x, y)` needs no second input and `predict` never pays for it. Every back end calls
    `compute_loss`, so there is no custom training step.
    """

    reconstruction_weight: float
    decoder: keras.Model | None

    def __init__(self, *args: Any, with_decoder: bool, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.margin_tracker = keras.metrics.Mean(name="margin_loss")
        if with_decoder:
            self.reconstruction_tracker = keras.metrics.Mean(name="reconstruction_loss")

    def _reconstruction_pair(
        self, x: Tensor, y: Tensor, lengths: Tensor, training: bool
    ) -> tuple[Tensor, Tensor]:
        """Return the decoder's target, and what it draws from the capsules labelled in `y`."""
        raise NotImplementedError

    def compile(
        self,
        optimizer: Any = "auto",
        loss: Any = "auto",
        loss_weights: Any = None,
        metrics: Any = "auto",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        """Configure the model for training. Without arguments, as in the paper.

        Args:
            optimizer: By default Adam, with a rate that decays exponentially from 0.001, or from
                less if more values are routed to each capsule than in the paper's network.
            loss: The loss on the capsule lengths; by default `MarginLoss()`. The reconstruction
                loss is added to it.
            metrics: By default accuracy, and for a multi-label model also the micro-averaged F1.
                With several `objects`, the share of samples and of objects that are right.
            loss_weights, *args, **kwargs: As in `keras.Model.compile`.
        """
        if optimizer == "auto":
            optimizer = FusedAdam(paper_schedule(starting_rate(self), paper_period(self.objects)))
        if loss == "auto":
            loss = MarginLoss()
        if metrics == "auto":
            metrics = self._default_metrics()
        super().compile(optimizer, loss, loss_weights, metrics, *args, **kwargs)

    def _complete_loss(self, loss: Tensor, *step: Any) -> Tensor:
        x, y, lengths, sample_weight, training = step
        samples = ops.shape(lengths)[0]
        penalties = sum(ops.sum(ops.cast(penalty, loss.dtype)) for penalty in self.losses)
        self.margin_tracker.update_state(loss * replicas.count() - penalties, samples)
        if self.decoder is None:
            return loss
        target, drawn = self._reconstruction_pair(x, y, lengths, training)
        error = self.reconstruction_weight * ReconstructionLoss()(target, drawn, sample_weight)
        self.reconstruction_tracker.update_state(error * replicas.count(), samples)
        return loss + error
