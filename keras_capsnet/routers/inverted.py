"""Routing in which the parents compete for each input's attention."""

import math
from typing import Any

import keras
from keras import ops

from keras_capsnet.ops.fast.predictions import Predictions, Terms
from keras_capsnet.ops.vectors import direction
from keras_capsnet.routers.router import Iterations, Router, Rules
from keras_capsnet.utils.aliases import Shape


@keras.saving.register_keras_serializable(package="keras_capsnet")
class InvertedAttention(Router):
    """Inverted dot-product attention, after Tsai, Srivastava, Goh and Salakhutdinov (ICLR 2020).

        c(i) = softmax(û(j|i) · p(j) / √D)        p(j) = LayerNorm(Σi c(ij) û(j|i))

    The first couplings are even, and no logits are kept from one iteration to the next. Their
    class scores come from one linear readout of p for all classes. Here its sigmoid is the parent's
    length, in every layer, and p its direction. They also route all layers at once, where ours take
    turns, and their poses are matrices.
    """

    def build(self, kernel_shape: Shape) -> None:
        dim = kernel_shape[2]
        self.gamma = self.add_weight((dim,), "ones", name="gamma")
        self.beta = self.add_weight((dim,), "zeros", name="beta")
        start = keras.initializers.RandomNormal(stddev=1 / math.sqrt(dim))
        self.readout = self.add_weight((dim,), start, name="readout")

    def iterate(self, u_hat: Predictions, rules: Rules) -> Iterations:
        s = rules.even * u_hat.total()
        c: Any = rules.even
        for iteration in range(rules.routings):
            centred = s - ops.mean(s, axis=2, keepdims=True)
            pose = direction(centred) * math.sqrt(u_hat.dim) * self.gamma + self.beta
            logit = ops.sum(pose * self.readout, axis=2, keepdims=True)
            yield rules.with_activation(direction(pose), logit), c
            if iteration + 1 < rules.routings:
                s, _, c = rules.attend(u_hat, Terms(pose / math.sqrt(u_hat.dim)))
