"""Routing by the angle between a prediction and its parent."""

import math
from typing import Any

import keras

from keras_capsnet.ops.fast.predictions import Predictions, Terms
from keras_capsnet.routers.router import Iterations, Router, Rules


@keras.saving.register_keras_serializable(package="keras_capsnet")
class Cosine(Router):
    """Dynamic routing in which a short prediction can agree as strongly as a long one.

        b(ij) += sharpness · û(j|i) · v(j) / |û(j|i)|

    That is the cosine of their angle, times the parent's length. The rest is Procedure 1 of
    Sabour, Frosst and Hinton (https://arxiv.org/abs/1710.09829). Its own agreement, û · v,
    hardly moves the couplings, because each of many predictions is short.

    Args:
        sharpness: The most that one iteration can add to a logit.
    """

    def __init__(self, sharpness: float = 4.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not 0 < sharpness < math.inf:
            raise ValueError(f"`sharpness` must be a number above 0. Received: {sharpness=}")
        self.sharpness = float(sharpness)

    def iterate(self, u_hat: Predictions, rules: Rules) -> Iterations:
        v = rules.activate(rules.even * u_hat.total())
        yield v, rules.even
        query = 0.0
        for _ in range(rules.routings - 1):
            query = query + self.sharpness * v
            votes = rules.attend(u_hat, Terms(query, unit_keys=True))
            v = rules.activate(votes.sum)
            yield v, votes.couplings

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "sharpness": self.sharpness}
