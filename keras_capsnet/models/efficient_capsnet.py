"""Efficient-CapsNet, of Mazzia, Salvetti and Chiaberge (Scientific Reports, 2021).

"Efficient-CapsNet: capsule network with self-attention routing". Four convolutions lead to 16
primary capsules that each see the whole image, and attention routes those in one pass. For MNIST:

>>> encoder = keras.Sequential([keras.Input((28, 28, 1))])
>>> for filters, kernel, stride in [(32, 5, 1), (64, 3, 1), (64, 3, 1), (128, 3, 2)]:
...     encoder.add(keras.layers.Conv2D(filters, kernel, stride, activation="relu"))
...     encoder.add(keras.layers.BatchNormalization())
>>> encoder.add(kc.DepthwiseCap(8, 16, kernel_size=9, activation=kc.exponential_squash))
>>> encoder.add(kc.CapsuleLayer(10, 16, router="attention", activation=kc.exponential_squash))
>>> sum(int(np.prod(weight.shape)) for weight in encoder.trainable_weights)
161824

The lengths, the decoder and the losses are those of `capsnet.py`. The function below has `CapsNet`
build the same network, for images of any size. `routers/attention.py` has the routing.
"""

from typing import Any

from keras_capsnet.models.small_networks import on_stem
from keras_capsnet.models.stack import Stack
from keras_capsnet.ops.vectors import exponential_squash
from keras_capsnet.utils.aliases import Arguments, Shape
from keras_capsnet.utils.arguments import image_shape


def efficient(
    input_shape: Shape = (28, 28, 1),
    conv_filters: int = 32,
    primary_types: int = 16,
    primary_dim: int = 8,
    dtype: Any = None,
    **_: Any,
) -> Arguments:
    """Return the arguments of `CapsNet` for Efficient-CapsNet. The shapes are MNIST's."""
    stem = Stack(image_shape(input_shape), dtype)
    if min(side or 0 for side in stem.shape[:-1]) < 11:
        raise ValueError(f"This preset needs 11×11 pixels or more. Received: {input_shape=}")

    options: Arguments = {
        "padding": "valid",
        "activation": "relu",
        "kernel_initializer": "he_normal",
    }
    stem.conv(conv_filters, 5, **options).norm()  # 24×24×32
    stem.conv(2 * conv_filters, 3, **options).norm()  # 22×22×64
    stem.conv(2 * conv_filters, 3, **options).norm()  # 20×20×64
    stem.conv(primary_types * primary_dim, 3, stride=2, **options).norm()  # 9×9×128
    return on_stem(
        stem,
        # Primary capsules, 16×8: one filter for each channel, as large as the feature map.
        depthwise=True,
        primary_types=primary_types,
        primary_kernel_size=stem.output_shape[:-1],
        primary_strides=1,
        # Class capsules, 10×16.
        router="attention",
        activation=exponential_squash,
    )
