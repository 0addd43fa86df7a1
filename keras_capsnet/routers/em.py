"""Routing that fits one cluster of predictions for each parent."""

import keras
from keras import ops

from keras_capsnet.ops.fast.predictions import Predictions, Terms
from keras_capsnet.ops.vectors import direction, length
from keras_capsnet.routers.router import Iterations, Router, Rules
from keras_capsnet.utils.aliases import Shape

# Without these, a parent of one input would have no variance, and one of none would divide by 0.
_LEAST_VARIANCE = 0.1
_LEAST_MASS = 1e-6


@keras.saving.register_keras_serializable(package="keras_capsnet")
class EM(Router):
    """EM routing, after Hinton, Sabour and Frosst, "Matrix Capsules with EM Routing" (ICLR 2018).

    A vote t is the direction of a prediction, and an input's activation a(i) is its length.

        M-step  r(ij) = c(ij) a(i) / Σi a(i)        m(j) = Σi r(ij)
                μ(j) = Σi r(ij) t(ij) / m(j)        σ²(j) = 1 − |μ(j)|² + 0.1
                a(j) = sigmoid(βa(j) − parents · m(j) · (βu(j) + D log σ(j)))
        E-step  c(i) = softmax(log a(j) − D log σ(j) − D |t(ij) − μ(j)|² / 2σ²(j))

    The parent has the direction μ and the length a(j). A `MatrixCapsule` has the paper's own form:
    a pose with an activation beside it, and a variance for each of its entries.
    The floor under the variance, and the mass that does
    not grow with the inputs, follow Gritzman (https://arxiv.org/abs/1907.00652).
    """

    def build(self, kernel_shape: Shape) -> None:
        parents = kernel_shape[0]
        self.beta_a = self.add_weight((parents, 1, 1), "zeros", name="beta_a")
        self.beta_u = self.add_weight((parents, 1, 1), "zeros", name="beta_u")

    def iterate(self, u_hat: Predictions, rules: Rules) -> Iterations:
        terms = Terms(presence=length, unit_keys=True, unit_values=True)
        for iteration in range(rules.routings):
            # The M-step. Votes have a length of 1, so their variance follows from their mean.
            votes = rules.attend(u_hat, terms)
            if iteration == 0:  # The couplings are even, so this is Σi a(i).
                present = votes.mass / rules.even + _LEAST_MASS
            mass = votes.mass / present
            mean = votes.sum * (1 / present / (mass + _LEAST_MASS))
            mean_squared = ops.sum(mean * mean, axis=2, keepdims=True)
            variance = 1 - mean_squared + _LEAST_VARIANCE
            spread = u_hat.dim * ops.log(variance) / 2
            logit = self.beta_a - rules.parents * mass * (self.beta_u + spread)
            yield rules.with_activation(direction(mean), logit), votes.couplings

            # The E-step, with |t − μ|² = 1 − 2 t · μ + |μ|².
            precision = u_hat.dim / variance
            prior = ops.log_sigmoid(logit) - spread - precision * (1 + mean_squared) / 2
            terms = terms._replace(query=precision * mean, prior=prior)
