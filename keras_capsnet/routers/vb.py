"""Routing that fits one cluster of predictions for each parent, under a prior."""

import math

import keras
from keras import ops

from keras_capsnet.ops.fast.predictions import Predictions, Terms
from keras_capsnet.ops.vectors import digamma, direction, length
from keras_capsnet.routers.router import Iterations, Router, Rules
from keras_capsnet.utils.aliases import Shape


@keras.saving.register_keras_serializable(package="keras_capsnet")
class VariationalBayes(Router):
    """Variational Bayes routing, after Ribeiro, Leontidis and Kollias (AAAI 2020).

    A vote t is the direction of a prediction, and an input's activation a(i) is its length. The
    priors are worth one vote of 0 and one of variance 1, so no variance can collapse.

        N(j) = Σi c(ij) a(i)        κ = 1 + N        m(j) = Σi c(ij) a(i) t(ij) / κ
        σ²(j) = 1 − |m|²        E log π = ψ(κ) − ψ(Σj κ)        s = D (log(κ σ² / 2) − ψ(κ / 2)) / 2
        a(j) = sigmoid(βa − parents · exp(E log π) · (βu + s))
        c(i) = softmax(E log π − s − D / 2κ − D |t(ij) − m(j)|² / 2σ²)

    The parent has the direction m and the length a(j). Theirs has a variance for each entry, an
    activation beside its pose, and batch normalisation: a `MatrixCapsule` has that form.
    """

    def build(self, kernel_shape: Shape) -> None:
        parents = kernel_shape[0]
        self.beta_a = self.add_weight((parents, 1, 1), "zeros", name="beta_a")
        self.beta_u = self.add_weight((parents, 1, 1), "zeros", name="beta_u")

    def iterate(self, u_hat: Predictions, rules: Rules) -> Iterations:
        terms = Terms(presence=length, unit_keys=True, unit_values=True)
        for _ in range(rules.routings):
            votes = rules.attend(u_hat, terms)
            kappa = 1 + votes.mass
            mean = votes.sum * (1 / kappa)
            mean_squared = ops.sum(mean * mean, axis=2, keepdims=True)
            variance = 1 - mean_squared
            log_share = digamma(kappa) - digamma(ops.sum(kappa, axis=0, keepdims=True))
            spread = u_hat.dim * (ops.log(kappa * variance) - math.log(2) - digamma(kappa / 2)) / 2
            logit = self.beta_a - rules.parents * ops.exp(log_share) * (self.beta_u + spread)
            yield rules.with_activation(direction(mean), logit), votes.couplings

            precision = u_hat.dim / variance
            prior = log_share - spread - (u_hat.dim / kappa + precision * (1 + mean_squared)) / 2
            terms = terms._replace(query=precision * mean, prior=prior)
