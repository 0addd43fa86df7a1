"""From scores to probabilities, and to a flag for inputs unlike those that the model knows."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from keras import ops

from keras_capsnet.metrics import THRESHOLD
from keras_capsnet.utils.aliases import Tensor

log = logging.getLogger(__name__)

#: The share of familiar inputs that is flagged as unfamiliar.
FALSE_ALARMS = 0.05

#: With fewer samples, not even one of them could be among that share.
FEWEST_SAMPLES = 20

#: With fewer samples, the probabilities and the share of false alarms are rough.
ENOUGH_SAMPLES = 200

# Keeps the logarithms of scores finite.
_TINY = 1e-6


@dataclass(frozen=True)
class Calibration:
    """A handful of numbers that are fitted on held-out data, and saved in the model's config.

    A score s becomes the logit  a·s + b·log(s) − c·log(1 − s) + d.  With a, b and c positive that
    rises with s, so the most probable class is always the one with the highest score. A softmax
    over the classes follows or, if a sample may have several labels, a sigmoid for each.
    """

    multi_label: bool
    #: a, b, c and d.
    weights: tuple[float, ...]
    #: An input is unfamiliar if the model is less sure of it than this, or reconstructs it worse.
    least_sureness: float
    most_error: float
    #: The summed size of the model's weights when it was fitted. Older files do not have it.
    fitted_to: float | None = None

    def probabilities(self, scores: Tensor) -> Tensor:
        terms = _terms(ops.cast(scores, "float32"), ops)
        logits = sum(weight * term for weight, term in zip(self.weights, terms, strict=True))
        return ops.sigmoid(logits) if self.multi_label else ops.softmax(logits)

    def unfamiliar(self, scores: Tensor, errors: Tensor) -> Tensor:
        unsure = _sureness(ops.cast(scores, "float32"), self.multi_label, ops) < self.least_sureness
        return ops.logical_or(unsure, ops.greater(errors, self.most_error))

    @classmethod
    def fit(
        cls, scores: np.ndarray, errors: np.ndarray, truth: np.ndarray, multi_label: bool
    ) -> "Calibration":
        """Fit to the `scores`, reconstruction `errors` and multi-hot `truth` of held-out data."""
        if len(truth) != len(scores):
            raise ValueError(f"There are {len(scores)} inputs, but {len(truth)} labels.")
        if len(truth) < ENOUGH_SAMPLES:
            log.warning(
                f"Calibrating on only {len(truth)} samples: that is too few for more than rough "
                f"probabilities and flags. Reliable ones take {ENOUGH_SAMPLES} or more."
            )
        scores = scores.astype("float64")
        limits = _limits(_sureness(scores, multi_label, np), errors)
        return cls(multi_label, _logit_weights(scores, truth, multi_label), *limits)


def _terms(scores: Tensor, xp: Any) -> list[Tensor]:
    """`xp` is NumPy while fitting, and `keras.ops` afterwards."""
    s = xp.clip(scores, _TINY, 1 - _TINY)
    return [s, xp.log(s), -xp.log(1 - s), xp.ones_like(s)]


def _sureness(scores: Tensor, multi_label: bool, xp: Any) -> Tensor:
    """Return the longest capsule or, with several labels, how clear the closest call is."""
    return xp.min(xp.abs(scores - THRESHOLD), axis=-1) if multi_label else xp.max(scores, axis=-1)


def _logit_weights(scores: np.ndarray, truth: np.ndarray, multi_label: bool) -> tuple[float, ...]:
    """Minimise the cross-entropy, which is convex in the weights."""
    from scipy import optimize, special

    # As in Platt scaling, one imagined mistake keeps a faultless sample from giving certainty.
    doubt = 1 / (len(truth) + 2)
    targets = truth * (1 - doubt) + (1 - truth) * doubt / max(truth.shape[1] - 1, 1)
    terms = np.stack(_terms(scores, np), axis=-1)

    def entropy(weights: np.ndarray) -> tuple[float, np.ndarray]:
        z = terms @ weights
        if multi_label:
            normaliser = np.logaddexp(0, z).sum()
            p = special.expit(z)
        else:
            normaliser = special.logsumexp(z, axis=1).sum()
            p = special.softmax(z, axis=1)
        return normaliser - (targets * z).sum(), np.einsum("nc,nck->k", p - targets, terms)

    bounds = [(1e-3, None), (0, None), (0, None), (None, None) if multi_label else (0, 0)]
    return tuple(optimize.minimize(entropy, [1, 0, 0, 0], jac=True, bounds=bounds).x.tolist())


def _limits(sureness: np.ndarray, errors: np.ndarray) -> tuple[float, float]:
    """Cut equal shares off both signs, as large as keeps all false alarms within their share."""
    lowest = np.sort(sureness)
    highest = np.sort(errors)[::-1]
    # A new sample is beyond the k-th most extreme of n with a chance of k / (n + 1).
    allowed = max(int(FALSE_ALARMS * (len(errors) + 1)), 1)
    for k in range(allowed, 0, -1):
        if np.sum((sureness < lowest[k - 1]) | (errors > highest[k - 1])) < allowed:
            break
    return float(lowest[k - 1]), float(highest[k - 1])
