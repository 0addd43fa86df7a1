"""A router of your own, against the built-in ones and a plain CNN:

keras-capsnet compare --vary router=examples/own_router.py:Sharpened,dynamic,cosine,em
"""

import keras

import keras_capsnet as kc


@keras.saving.register_keras_serializable(package="examples")
class Sharpened(kc.routers.Router):
    """The paper's routing, which learns how much an agreement counts."""

    def build(self, kernel_shape):
        self.sharpness = self.add_weight(shape=(), initializer=keras.initializers.Constant(10))

    def iterate(self, u_hat, rules):
        query, v = 0.0, rules.activate(rules.even * u_hat.total())
        yield v, rules.even
        for _ in range(rules.routings - 1):
            query += self.sharpness * v
            votes = rules.attend(u_hat, kc.routers.Terms(query))
            v = rules.activate(votes.sum)
            yield v, votes.couplings


def build(input_shape, num_classes, routings=3):
    """For `--model`. It gets the flags that it names, here `--routings`."""
    sizes = {"input_shape": input_shape, "num_classes": num_classes}
    return kc.CapsNet.from_preset("compact", router=Sharpened(), routings=routings, **sizes)
