"""How a capsule network learns: its compile defaults, its two losses and its input checks."""

from typing import Any

import keras
from keras import ops

from keras_capsnet.aliases import Tensor
from keras_capsnet.losses import MarginLoss, ReconstructionLoss
from keras_capsnet.metrics import THRESHOLD, CapsuleAccuracy
from keras_capsnet.models import replicas
from keras_capsnet.models.input_checks import InputChecks
from keras_capsnet.models.schedule import paper_schedule, starting_rate
from keras_capsnet.optimizers import FusedAdam


class CapsuleTrainer(keras.Model):
    """The training half of `CapsNet`.

    The decoder is not part of the graph from inputs to lengths. `compute_loss` runs it, so that
    `fit(x, y)` needs no second input and `predict` never pays for it. Every back end calls
    `compute_loss`, so there is no custom training step.
    """

    num_classes: int
    value_range: tuple[float, float] | None
    multi_label: bool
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
            loss_weights, *args, **kwargs: As in `keras.Model.compile`.
        """
        if optimizer == "auto":
            optimizer = FusedAdam(paper_schedule(starting_rate(self)))
        if loss == "auto":
            loss = MarginLoss()
        if metrics == "auto":
            metrics = [CapsuleAccuracy(THRESHOLD if self.multi_label else None)]
            if self.multi_label:
                metrics.append(keras.metrics.F1Score("micro", THRESHOLD, name="f1"))
        super().compile(optimizer, loss, loss_weights, metrics, *args, **kwargs)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        if y is None:
            raise ValueError("Training and evaluation need labels: pass (x, y).")
        samples = ops.shape(y_pred)[0]
        loss = super().compute_loss(x, y, y_pred, sample_weight, training)
        penalties = sum(ops.sum(ops.cast(penalty, loss.dtype)) for penalty in self.losses)
        self.margin_tracker.update_state(loss * replicas.count() - penalties, samples)
        if self.decoder is not None:
            target, drawn = self._reconstruction_pair(x, y, y_pred, training)
            error = self.reconstruction_weight * ReconstructionLoss()(target, drawn, sample_weight)
            self.reconstruction_tracker.update_state(error * replicas.count(), samples)
            loss = loss + error
        return replicas.weigh_by_share(loss, samples) if training else loss

    def compute_metrics(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        return replicas.reducible(super().compute_metrics(*args, **kwargs))

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        # Keras would average the replicas' batches to get a sample. That fails on several
        # workers, and whenever the first batch does not divide evenly.
        strategy = getattr(self, "distribute_strategy", None)  # TensorFlow's models have one.
        if iterator is not None and strategy is not None and strategy.num_replicas_in_sync > 1:
            data_batch = replicas.first_local_batch(strategy, iterator)
            iterator = None
        super()._maybe_symbolic_build(iterator=iterator, data_batch=data_batch)

    def _checked(self, x: Any, y: Any = None) -> Any:
        return InputChecks(self.value_range, self.num_classes)(x, y)

    def fit(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Check the data against `value_range` and `num_classes`, then `keras.Model.fit`."""
        validation = kwargs.get("validation_data")
        if isinstance(validation, list | tuple):
            self._checked(*validation[:2])
        elif validation is not None:
            kwargs["validation_data"] = self._checked(validation)
        return super().fit(self._checked(x, y), y, *args, **kwargs)

    def evaluate(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Check the data as `fit` does, then `keras.Model.evaluate`."""
        return super().evaluate(self._checked(x, y), y, *args, **kwargs)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        """Return the length of each class capsule, as `(samples, num_classes)`."""
        return super().predict(self._checked(x), *args, **kwargs)

    def train_on_batch(self, x: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        return super().train_on_batch(self._checked(x, y), y, *args, **kwargs)

    def test_on_batch(self, x: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        return super().test_on_batch(self._checked(x, y), y, *args, **kwargs)

    def predict_on_batch(self, x: Any) -> Any:
        return super().predict_on_batch(self._checked(x))
