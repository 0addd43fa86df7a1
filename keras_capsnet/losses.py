"""The paper's margin loss and reconstruction loss, and the losses of the plain networks."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_capsnet.ops.labels import as_multi_hot, labelled_pixels, like_scores
from keras_capsnet.ops.vectors import widen
from keras_capsnet.utils.aliases import Tensor


@keras.saving.register_keras_serializable(package="keras_capsnet")
def margin_loss(
    y_true: Tensor,
    y_pred: Tensor,
    m_plus: float = 0.9,
    m_minus: float = 0.1,
    down_weight: float = 0.5,
) -> Tensor:
    """Return each sample's margin loss, summed over the classes.

        L = T · max(0, m⁺ - |v|)² + λ · (1 - T) · max(0, |v| - m⁻)²

    Like Keras's own loss functions it returns one value a sample, which `compile` weights and
    averages over the batch.

    Args:
        y_true: Integer, one-hot or multi-hot labels. For a lone capsule, 1 means present.
        y_pred: Capsule lengths, `(batch, classes)`. For a label at each pixel they are
            `(batch, *positions, classes)`, and the result has a value for each pixel.
        m_plus: A present class should be at least this long.
        m_minus: An absent class should be at most this long.
        down_weight: λ, the weight of absent classes.

    Example:

    >>> loss = kc.margin_loss(np.array([0]), np.array([[0.7, 0.3]], "float32"))
    >>> keras.ops.convert_to_numpy(loss).round(3)
    array([0.06], dtype=float32)
    """
    lengths = widen(y_pred)
    present = like_scores(y_true, lengths)
    too_short = ops.square(ops.relu(m_plus - lengths))
    too_long = ops.square(ops.relu(lengths - m_minus))
    return ops.sum(present * too_short + down_weight * (1 - present) * too_long, axis=-1)


@keras.saving.register_keras_serializable(package="keras_capsnet")
class MarginLoss(keras.losses.Loss):
    """`margin_loss` with its settings, averaged over the batch.

    Example:

    >>> loss = kc.MarginLoss(m_plus=0.8)(np.array([0]), np.array([[0.7, 0.3]], "float32"))
    >>> round(float(loss), 3)
    0.03
    """

    def __init__(
        self, m_plus: float = 0.9, m_minus: float = 0.1, down_weight: float = 0.5, **kwargs: Any
    ) -> None:
        super().__init__(**{"name": "margin_loss", **kwargs})
        if not 0 <= m_minus <= m_plus <= 1 or down_weight < 0:
            raise ValueError(
                "Expected 0 <= m_minus <= m_plus <= 1 and down_weight >= 0. Received: "
                f"m_plus={m_plus}, m_minus={m_minus}, down_weight={down_weight}"
            )
        self.m_plus = m_plus
        self.m_minus = m_minus
        self.down_weight = down_weight

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return margin_loss(y_true, y_pred, self.m_plus, self.m_minus, self.down_weight)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "m_plus": self.m_plus,
            "m_minus": self.m_minus,
            "down_weight": self.down_weight,
        }


@keras.saving.register_keras_serializable(package="keras_capsnet")
class SpreadLoss(keras.losses.Loss):
    """The loss of matrix capsules: the true class's activation should lead each other by a margin.

        L = Σ max(0, m − (a(true) − a(i)))², over the other classes i

    Args:
        margin: m, at the start of training.
        final_margin: If given, m rises to this in a straight line. That needs a `CapsuleModel` that
            ends in a `MatrixCapsule`, which counts the steps.
        steps: How many training steps the rise takes.

    Example:

    >>> round(float(kc.SpreadLoss(0.5)(np.array([0]), np.array([[0.7, 0.4]], "float32"))), 3)
    0.04
    """

    def __init__(
        self,
        margin: float = 0.2,
        final_margin: float | None = None,
        steps: int = 1000,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"name": "spread_loss", **kwargs})
        if not 0 <= margin <= (margin if final_margin is None else final_margin) <= 1 or steps < 1:
            raise ValueError(
                "Expected 0 <= margin <= final_margin <= 1 and steps >= 1. Received: "
                f"{margin=}, {final_margin=}, {steps=}"
            )
        self.margin, self.final_margin, self.steps = margin, final_margin, steps
        #: Returns the number of training steps so far. The model sets it.
        self.clock: Callable[[], Tensor] | None = None

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        margin = self.margin
        if self.final_margin is not None:
            if self.clock is None:
                raise ValueError("`final_margin` needs a `CapsuleModel` of matrix capsules.")
            margin += (self.final_margin - margin) * ops.minimum(self.clock() / self.steps, 1.0)
        activations = widen(y_pred)
        is_true = like_scores(y_true, activations)
        leads = activations[..., :, None] - activations[..., None, :]
        is_pair = is_true[..., :, None] * (1 - is_true[..., None, :])
        return ops.sum(is_pair * ops.square(ops.relu(margin - leads)), axis=(-2, -1))

    def get_config(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("margin", "final_margin", "steps")}
        return {**super().get_config(), **own}


class ReconstructionLoss(keras.losses.Loss):
    """The sum of an image's squared pixel errors, averaged over the batch."""

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return ops.sum(ops.square(y_true - y_pred), axis=tuple(range(1, len(y_pred.shape))))


@keras.saving.register_keras_serializable(package="keras_capsnet")
def softmax_entropy(y_true: Tensor, y_pred: Tensor) -> Tensor:
    """The cross-entropy of a plain classifier, for integer or one-hot labels."""
    return ops.categorical_crossentropy(as_multi_hot(y_true, y_pred.shape[-1], "float32"), y_pred)


@keras.saving.register_keras_serializable(package="keras_capsnet")
def sigmoid_entropy(y_true: Tensor, y_pred: Tensor) -> Tensor:
    """The cross-entropy of each class by itself, summed over the classes."""
    present = as_multi_hot(y_true, y_pred.shape[-1], "float32")
    return ops.sum(ops.binary_crossentropy(present, y_pred), axis=-1)


@keras.saving.register_keras_serializable(package="keras_capsnet")
def pixel_loss(y_true: Tensor, y_pred: Tensor) -> Tensor:
    """Return the cross-entropy of the labelled pixels, plus 1 − their soft Dice.

    Dice is over the whole batch, and counts each class alike however few pixels it has.
    """
    truth, scores = labelled_pixels(y_true, y_pred)
    entropy = -ops.sum(truth * ops.log(scores + 1e-7)) / ops.maximum(ops.sum(truth), 1)
    dice = (2 * ops.sum(truth * scores, 0) + 1) / (ops.sum(truth + scores, 0) + 1)
    return entropy + 1 - ops.mean(dice[1:])
