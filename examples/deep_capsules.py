r"""A DeepCaps-like network, after Rajasegaran and others (2019), for small images.

    keras-capsnet train --model examples/deep_capsules.py:build --dataset cifar10 --epochs 14 \
        --optimizer muon --learning-rate 0.01 --weight-decay 0.1 --flip --reflect \
        --precision mixed_bfloat16 --validation-split 0

Like DeepCaps, it has residual cells of convolutional capsules, of which only the last routes, and
one decoder for all classes. Unlike it, it has two narrow cells and not four wide ones, four
ordinary convolutions in front and not one, and our ConvCapsule in the place of its 3-D routing.
"""

import keras
from keras import layers

import keras_capsnet as kc


def cell(x, types, strides, routings):
    """Two capsule layers, of which the second only adds to the first."""
    x = kc.ConvCapsule(types, 8, 3, strides, "same", routings=1)(x)
    return layers.Add()([x, kc.ConvCapsule(types, 8, 3, 1, "same", routings)(x)])


def shared_decoder(input_shape, num_classes):
    """Decodes the one capsule that is not masked, without knowing whose it is."""
    return keras.Sequential(
        [
            layers.Reshape((num_classes, 16)),
            layers.GlobalAveragePooling1D(),
            layers.Dense(4 * 4 * 32, "relu"),
            layers.Reshape((4, 4, 32)),
            layers.Conv2DTranspose(16, 2, 2, activation="relu"),
            layers.Conv2DTranspose(input_shape[-1], 4, 4, activation="sigmoid"),
            layers.Resizing(*input_shape[:2]),
        ]
    )


def build(input_shape, num_classes):
    x = images = keras.Input(input_shape)
    for filters, strides in ((32, 1), (64, 2), (64, 1), (128, 2)):
        x = layers.Conv2D(filters, 3, strides, "same", use_bias=False)(x)
        x = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))
    x = kc.PrimaryCap(8, 8, 3, strides=1, padding="same", flatten=False)(x)
    x = cell(x, types=8, strides=1, routings=1)
    x = cell(x, types=12, strides=2, routings=3)
    encoder = keras.Model(images, kc.CapsuleLayer(num_classes, 16)(x))
    return kc.CapsuleModel(
        encoder, shared_decoder(input_shape, num_classes), reconstruction_weight=0.0001
    )
