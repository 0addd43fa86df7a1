"""Routing that each input decides alone, in one pass."""

import keras

from keras_capsnet.ops.fast.predictions import Predictions, Terms
from keras_capsnet.routers.router import Iterations, Router, Rules
from keras_capsnet.utils.aliases import Shape


@keras.saving.register_keras_serializable(package="keras_capsnet")
class SelfRouting(Router):
    """Self-routing, after Hahn, Pyeon and Kim, "Self-Routing Capsule Networks" (NeurIPS 2019).

        c(i) = softmax(R(i) u(i))        v(j) = squash(Σi c(ij) û(j|i))

    Each input has a learned matrix R, which gives one logit for each parent. Nothing is iterated.
    Their capsules keep an activation beside the pose. Ours hold it as their length, so we squash.
    Also unlike theirs, R has no bias and starts at random, and the parent is a sum and not a mean.
    """

    def build(self, kernel_shape: Shape) -> None:
        parents, inputs, _, input_dim = kernel_shape
        start = keras.initializers.RandomNormal(stddev=1.0)
        self.r = self.add_weight((parents, inputs, 1, input_dim), start, name="r")

    def iterate(self, u_hat: Predictions, rules: Rules) -> Iterations:
        votes = rules.attend(u_hat, Terms(gate=self.r))
        yield rules.activate(votes.sum), votes.couplings
