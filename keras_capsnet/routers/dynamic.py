"""The paper's routing by agreement."""

import keras

from keras_capsnet.ops.fast.predictions import Predictions
from keras_capsnet.routers.router import Iterations, Router, Rules


@keras.saving.register_keras_serializable(package="keras_capsnet")
class Dynamic(Router):
    """Procedure 1 of Sabour, Frosst and Hinton (https://arxiv.org/abs/1710.09829).

        c(i) = softmax(b(i))        v(j) = squash(Σi c(ij) û(j|i))        b(ij) += û(j|i) · v(j)

    `ops/routing.py` has it line for line. Here the first couplings are one number, because the
    logits start at zero, and the last agreement is left out, because nothing uses it.
    """

    def iterate(self, u_hat: Predictions, rules: Rules) -> Iterations:
        b, c = 0.0, rules.even
        v = rules.activate(c * u_hat.total())
        yield v, c
        for _ in range(rules.routings - 1):
            b = b + u_hat.agreement(v)
            c = rules.softmax(b)
            v = rules.activate(u_hat.weighted_sum(c))
            yield v, c
