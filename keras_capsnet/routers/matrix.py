"""The two ways to route matrix capsules. Each fits a Gaussian to each parent's votes.

    M-step  r(ij) = a(i) c(ij)        N(j) = Σi r(ij)
            μ(j) = Σi r(ij) V(ij) / N(j)        σ²(j) = Σi r(ij) (V(ij) − μ(j))² / N(j)
    E-step  c(i) = softmax(prior(j) − Σh precision(jh) (V(ijh) − mean(jh))² / 2)

They differ in how a parent's mean, precision, prior and activation follow from N, μ and σ².
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_capsnet.ops.vectors import digamma
from keras_capsnet.ops.votes import POSE, SIDE, Moments, Votes
from keras_capsnet.utils.aliases import Shape, Tensor

# Without these, a parent of one child would have no variance, and one of none would divide by 0.
_LEAST_VARIANCE = 0.01
_LEAST_MASS = 1e-6


class Gaussians(NamedTuple):
    """The parents after an M-step. The first two are (b, w, j, h), and the others (b, w, j, 1)."""

    mean: Tensor
    precision: Tensor
    prior: Tensor
    #: Its sigmoid is the activation.
    logit: Tensor


class MatrixRouter(keras.layers.Layer):
    """What both share. Each parent learns a cost of being active, and one for each datum."""

    #: The matrices start as this multiple of the identity, plus noise of this deviation.
    start = (0.3, 0.2)

    def first_matrices(self, shape: Shape, dtype: Any = None) -> Tensor:
        """Votes begin near their child's pose, and so do not cancel out in their mean."""
        diagonal, deviation = self.start
        return diagonal * ops.eye(SIDE, dtype=dtype) + keras.random.normal(
            shape, 0, deviation, dtype
        )

    def build(self, kernel_shape: Shape) -> None:
        options: dict[str, Any] = {"initializer": "zeros", "autocast": False}
        self.beta_a = self.add_weight((kernel_shape[0], 1), name="beta_a", **options)
        self.beta_u = self.add_weight((kernel_shape[0], 1), name="beta_u", **options)

    def iterate(self, votes: Votes, routings: int) -> Iterator[tuple[Gaussians, Moments]]:
        """Yield the parents after each M-step, with the pass that they were fitted to."""
        terms = None
        for iteration in range(routings):
            moments = votes.attend(terms)
            mass = moments.mass + _LEAST_MASS
            mean = moments.first * (1 / mass)
            variance = ops.relu(moments.second * (1 / mass) - mean * mean)
            parents = self.fit(mass, mean, variance, votes.usual_mass, iteration)
            yield parents, moments

            pull = parents.precision * parents.mean
            prior = parents.prior - ops.sum(pull * parents.mean, -1, keepdims=True) / 2
            terms = ops.concatenate([pull, parents.precision * -0.5, prior], axis=-1)

    def fit(
        self, mass: Tensor, mean: Tensor, variance: Tensor, usual_mass: float, iteration: int
    ) -> Gaussians:
        raise NotImplementedError

    def finish(self, parents: Gaussians, training: bool | None) -> tuple[Tensor, Tensor]:
        """Return the poses and the activations that the layer passes on."""
        return parents.mean, ops.sigmoid(parents.logit)


class MatrixEM(MatrixRouter):
    """EM routing, of Hinton, Sabour and Frosst, "Matrix Capsules with EM Routing" (ICLR 2018).

        a(j) = sigmoid(λ (10 βa − N / N₀ · Σh (βu + log σ(jh))))        λ = 1 − 0.95^(iteration + 1)
        prior(j) = log a(j) − Σh log σ(jh)

    The floor under σ², and the usual mass N₀ that keeps deep layers from saturating, follow
    Gritzman (https://arxiv.org/abs/1907.00652), as does λ. The 10 only lets βa learn sooner.
    """

    def fit(
        self, mass: Tensor, mean: Tensor, variance: Tensor, usual_mass: float, iteration: int
    ) -> Gaussians:
        variance = variance + _LEAST_VARIANCE
        spread = ops.sum(ops.log(variance), axis=-1, keepdims=True) / 2
        cost = mass / usual_mass * (POSE * self.beta_u + spread)
        logit = (1 - 0.95 ** (iteration + 1)) * (10 * self.beta_a - cost)
        return Gaussians(mean, 1 / variance, ops.log_sigmoid(logit) - spread, logit)


class MatrixVB(MatrixRouter):
    """Variational Bayes routing, of Ribeiro, Leontidis and Kollias (AAAI 2020), with diagonals.

    The priors are worth one vote of 0, and 17 of variance 1/17, so no variance can collapse.

        mean = N μ / (1 + N)        ν = 17 + N        Ψ⁻¹ = 1 + N σ² + N μ² / (1 + N)
        E log π = ψ(1 + N) − ψ(Σj (1 + N))        E log |Λ| = Σh (ψ(ν / 2) + log 2 − log Ψ⁻¹)
        precision = ν Ψ        prior = E log π + (E log |Λ| − 16 / (1 + N)) / 2
        a = sigmoid(βa − βu − exp(E log π) · entropy)

    As in their code, the poses and the logits are then batch-normalised.
    """

    start = (0.1, 0.1)  # With wider votes the entropy is positive, and mass lowers an activation.

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.pose_norm = keras.layers.BatchNormalization(2, 0.9, dtype=self.dtype)
        self.logit_norm = keras.layers.BatchNormalization(2, 0.9, dtype=self.dtype)

    def build(self, kernel_shape: Shape) -> None:
        super().build(kernel_shape)
        self.pose_norm.build((None, None, kernel_shape[0], POSE))
        self.logit_norm.build((None, None, kernel_shape[0], 1))

    def fit(
        self, mass: Tensor, mean: Tensor, variance: Tensor, usual_mass: float, iteration: int
    ) -> Gaussians:
        kappa, nu = 1 + mass, POSE + 1 + mass
        scatter = 1 + mass * (variance + mean * mean * (1 / kappa))
        log_share = digamma(kappa) - digamma(ops.sum(kappa, axis=2, keepdims=True))
        log_precision = POSE * (digamma(nu / 2) + math.log(2))
        log_precision -= ops.sum(ops.log(scatter), axis=-1, keepdims=True)
        entropy = (POSE * math.log(2 * math.pi * math.e) - log_precision) / 2
        logit = self.beta_a - self.beta_u - ops.exp(log_share) * entropy
        prior = log_share + (log_precision - POSE / kappa) / 2
        return Gaussians(mean * (mass / kappa), nu / scatter, prior, logit)

    def finish(self, parents: Gaussians, training: bool | None) -> tuple[Tensor, Tensor]:
        logit = self.logit_norm(parents.logit, training=training)
        return self.pose_norm(parents.mean, training=training), ops.sigmoid(logit)


#: The routers of a `MatrixCapsule`.
MATRIX_ROUTERS: dict[str, type[MatrixRouter]] = {"em": MatrixEM, "vb": MatrixVB}
