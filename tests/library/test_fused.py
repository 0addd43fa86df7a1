"""Fast forms of stock ops against the plain ones, which other tests hold to float64 NumPy."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from reference import relative_error

import keras_capsnet as kc
from keras_capsnet.ops.fast import choice
from keras_capsnet.ops.routing import predictions
from keras_capsnet.optimizers import FusedAdam


@pytest.mark.parametrize("options", [{}, {"weight_decay": 0.1, "clipnorm": 1.0}, {"amsgrad": True}])
def test_fused_adam_takes_the_steps_of_adam(rng, options):
    start, gradients = rng.normal(size=(5, 7)), rng.normal(size=(20, 5, 7)).astype("float32")

    def descend(kind):
        optimizer = kind(keras.optimizers.schedules.ExponentialDecay(0.01, 5, 0.5), **options)
        weight = keras.Variable(start, dtype="float32")
        for gradient in gradients:
            optimizer.apply([tf.constant(gradient)], [weight])
        return [variable.numpy() for variable in (weight, *optimizer.variables)]

    for fused, plain in zip(descend(FusedAdam), descend(keras.optimizers.Adam), strict=True):
        np.testing.assert_allclose(fused, plain, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("on_gpu", [False, True])
def test_every_fast_form_has_the_gradients_of_procedure_1(rng, monkeypatch, shared, on_gpu):
    monkeypatch.setattr(choice, "on_gpu_with_xla", lambda: on_gpu)
    layer = kc.CapsuleLayer(8, 4, share_weights=shared)
    u = tf.constant(rng.normal(0, 0.3, (2, 1024, 3)), "float32")
    upstream = rng.normal(size=(2, 8, 4)).astype("float32")
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(u)
        fast = layer(u, return_couplings=True)[0] * upstream
        printed = kc.dynamic_routing(predictions(u, layer.kernel), 3)[0] * upstream
    for source in (u, layer.kernel):
        assert relative_error(tape.gradient(fast, source), tape.gradient(printed, source)) < 1e-4
