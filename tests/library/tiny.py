"""Models and data small enough to build in every test."""

import keras
import numpy as np

import keras_capsnet as kc

SHAPE = (10, 10, 1)
CLASSES = 3
SETTINGS = {
    "conv_filters": 4,
    "conv_kernel_size": 3,
    "primary_types": 2,
    "primary_dim": 2,
    "primary_kernel_size": 3,
    "capsule_dim": 4,
    "decoder_widths": (16, 32),
}


def model(input_shape=SHAPE, num_classes=CLASSES, **overrides):
    settings = {**SETTINGS, "conv_kernel_size": 9} if overrides.get("backbone") else SETTINGS
    return kc.CapsNet(input_shape, num_classes, **{**settings, **overrides})


def data(samples=8, shape=SHAPE, classes=CLASSES):
    x = np.random.default_rng(1).random((samples, *shape), "float32")
    return x, np.arange(samples, dtype="int32") % classes


def one_hot(labels, classes=CLASSES):
    return np.eye(classes, dtype="float32")[labels]


def randomize(layer, scale=0.5):
    """Give a layer or model weights that are the same on every back end. Return them."""
    rng = np.random.default_rng(2)
    weights = [
        rng.normal(0, w.shape[0] ** -0.5 if len(w.shape) == 2 else scale, w.shape).astype("float32")
        for w in layer.weights
    ]
    layer.set_weights(weights)
    return weights


def array(tensor):
    return np.asarray(keras.ops.convert_to_numpy(tensor))
