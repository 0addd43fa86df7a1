"""Routing by the angle between a prediction and its parent."""

from keras_capsnet.ops.fast.predictions import Predictions
from keras_capsnet.routers.router import Iterations, Router, Rules

# The most that one iteration can add to a logit.
_SHARPNESS = 4.0


class CosineRouter(Router):
    """Dynamic routing in which a short prediction can agree as strongly as a long one.

        b(ij) += 4 · û(j|i) · v(j) / |û(j|i)|

    That is the cosine of their angle, times the parent's length. The rest is Procedure 1 of
    Sabour, Frosst and Hinton (https://arxiv.org/abs/1710.09829). Its own agreement, û · v,
    hardly moves the couplings, because each of many predictions is short.
    """

    def iterate(self, u_hat: Predictions, rules: Rules) -> Iterations:
        b, c, lengths = 0.0, rules.even, u_hat.lengths()
        v = rules.activate(c * u_hat.total())
        yield v, c
        for _ in range(rules.routings - 1):
            b = b + _SHARPNESS * u_hat.agreement(v) / lengths
            c = rules.softmax(b)
            v = rules.activate(u_hat.weighted_sum(c))
            yield v, c
