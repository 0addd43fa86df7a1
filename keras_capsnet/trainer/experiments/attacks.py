"""Adversarial attacks that change no pixel by more than ε.

FGSM (Goodfellow, Shlens and Szegedy, 2015) takes one step along the gradient's sign. PGD (Madry
et al., 2018) takes several shorter ones. Both lower the margin between the classes' log scores.
The cross-entropy or the margin loss would be flat where a capsule is very short or very long, so
an attack on those would find no gradient, and flatter the capsules.
"""

import numpy as np
import tensorflow as tf

from keras_capsnet.models.classifier import Classifier
from keras_capsnet.utils.aliases import Tensor

#: The steps of each attack, and the values of ε, in 255ths of the range of the pixels.
ATTACKS = {"FGSM at ε × 255": 1, "PGD at ε × 255": 10}
STRENGTHS = (2, 8, 16, 32, 64)

_BATCH = 100


class Attacker:
    """Attacks one model."""

    def __init__(self, model: Classifier) -> None:
        self.model = model
        specs = [tf.TensorSpec((None, *model.input_shape[1:])), tf.TensorSpec((None, None), "bool")]
        self._descent = tf.function(self._scores_and_descent, specs, autograph=False)

    def standing(self, x: np.ndarray, truth: np.ndarray, steps: int) -> np.ndarray:
        """Count the right answers without an attack, and then at each of the `STRENGTHS`.

        A stronger attacker could do all that a weaker one does, so what has fallen stays fallen.
        """
        low, high = self.model.value_range or (0, 1)
        standing = np.zeros(1 + len(STRENGTHS))
        for start in range(0, len(x), _BATCH):
            images, true = x[start : start + _BATCH], truth[start : start + _BATCH]
            for number, strength in enumerate((0, *STRENGTHS)):
                epsilon = strength / 255 * (high - low)
                stands = self.withstood(images, true, epsilon, steps if strength else 0)
                images, true = images[stands], true[stands]
                standing[number] += len(images)
        return standing

    def withstood(self, x: np.ndarray, truth: np.ndarray, epsilon: float, steps: int) -> np.ndarray:
        """Return the rows whose answer is right at every step of an attack."""
        low, high = self.model.value_range or (0, 1)
        stride = min(2.5 / max(steps, 1), 1) * epsilon
        rows = np.arange(len(x))
        moved = x
        for _ in range(steps + 1):
            if not len(rows):
                break
            scores, descent = (each.numpy() for each in self._descent(moved, truth[rows]))
            is_right = (np.asarray(self.model.present(scores)) == truth[rows]).all(axis=1)
            rows, moved = rows[is_right], (moved + stride * descent)[is_right]
            moved = moved.clip(x[rows] - epsilon, x[rows] + epsilon).clip(low, high)
        return rows

    def _scores_and_descent(self, x: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(x)
            scores = self.model(x, training=False)
            logs = tf.math.log(scores + 1e-30)
            weakest_true = tf.reduce_min(tf.where(truth, logs, np.inf), axis=1)
            strongest_false = tf.reduce_max(tf.where(truth, -np.inf, logs), axis=1)
            margin = weakest_true - strongest_false
            if self.model.multi_label and self.model.objects == 1:  # Each faces the threshold.
                margin = tf.minimum(weakest_true - np.log(0.5), np.log(0.5) - strongest_false)
        return scores, -tf.sign(tape.gradient(margin, x, unconnected_gradients="zero"))
