"""Routing by self-attention, in one pass."""

import math

import keras

from keras_capsnet.ops.fast.predictions import Predictions, Terms
from keras_capsnet.routers.router import Iterations, Router, Rules
from keras_capsnet.utils.aliases import Shape


@keras.saving.register_keras_serializable(package="keras_capsnet")
class Attention(Router):
    """The routing of Efficient-CapsNet (Mazzia, Salvetti and Chiaberge, Scientific Reports 2021).

        c(i) = softmax(û(j|i) · Σk û(j|k) / √D) + B(i)        v(j) = squash(Σi c(ij) û(j|i))

    A prediction counts as far as it agrees with all predictions for its parent. The bias B is
    learned, so the couplings need not sum to 1. Their squash is `activation=kc.exponential_squash`.
    """

    def build(self, kernel_shape: Shape) -> None:
        parents, inputs, _, _ = kernel_shape
        self.bias = self.add_weight((parents, 1, inputs), "zeros", name="bias")

    def iterate(self, u_hat: Predictions, rules: Rules) -> Iterations:
        query = u_hat.total() / math.sqrt(u_hat.dim)
        votes = rules.attend(u_hat, Terms(query, offsets=self.bias))
        yield rules.activate(votes.sum), votes.couplings
