"""The paper's routing by agreement."""

import keras

from keras_capsnet.ops.fast.predictions import Predictions, Terms
from keras_capsnet.routers.router import Iterations, Router, Rules


@keras.saving.register_keras_serializable(package="keras_capsnet")
class Dynamic(Router):
    """Procedure 1 of Sabour, Frosst and Hinton (https://arxiv.org/abs/1710.09829).

        c(i) = softmax(b(i))        v(j) = squash(Σi c(ij) û(j|i))        b(ij) += û(j|i) · v(j)

    `ops/routing.py` has it line for line. Here the first couplings are one number, because the
    logits start at zero. The later logits are û(j|i) · Σ v(j), over the earlier iterations.
    """

    def iterate(self, u_hat: Predictions, rules: Rules) -> Iterations:
        v = rules.activate(rules.even * u_hat.total())
        yield v, rules.even
        query = 0.0
        for _ in range(rules.routings - 1):
            query = query + v
            votes = rules.attend(u_hat, Terms(query))
            v = rules.activate(votes.sum)
            yield v, votes.couplings
