"""A network of your own: keras-capsnet train --model examples/own_network.py:build"""

from keras import Input, Sequential, layers

import keras_capsnet as kc


def build(input_shape, num_classes):
    encoder = Sequential([Input(input_shape), layers.Conv2D(32, 5, 2, "same", activation="relu")])
    encoder.add(kc.PrimaryCap(8, 4, 3, strides=2, padding="same", flatten=False))
    encoder.add(kc.ConvCapsule(4, 8, 3, 2, "same", router=kc.routers.Cosine(sharpness=2)))
    encoder.add(kc.CapsuleLayer(num_classes, 16))
    decoder = Sequential([layers.Dense(7 * 7 * 8, "relu"), layers.Reshape((7, 7, 8))])
    decoder.add(layers.Conv2DTranspose(input_shape[-1], 8, 4, "same", activation="sigmoid"))
    decoder.add(layers.Resizing(*input_shape[:2]))
    return kc.CapsuleModel(encoder, decoder, reconstruction_weight=0.01)
