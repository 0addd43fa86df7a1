"""The small network of Hinton, Sabour and Frosst, "Matrix Capsules with EM Routing" (ICLR 2018).

    image                                   32×32×1
    a convolution of 5×5, stride 2          16×16×64
    PrimaryMatrixCap                        16×16, 8 types
    MatrixCapsule of 3×3, stride 2          7×7, 16 types
    MatrixCapsule of 3×3                    5×5, 16 types
    MatrixCapsule, one for each class       5

It trains on the spread loss, and has no decoder. `routers/matrix.py` has the routing.
"""

from typing import Any

import keras

from keras_capsnet.layers.matrix_capsule import MatrixCapsule, PrimaryMatrixCap
from keras_capsnet.layers.normalization import Standardize
from keras_capsnet.models.stack import Stack
from keras_capsnet.utils.aliases import Arguments, Shape
from keras_capsnet.utils.arguments import bounds, image_shape


def matrix(
    input_shape: Shape = (32, 32, 1),
    num_classes: int = 5,
    routings: int = 2,
    router: str = "em",
    conv_filters: int = 64,
    primary_types: int = 8,
    dtype: Any = None,
    value_range: Any = None,
) -> Arguments:
    """Return the arguments of a `CapsuleModel`."""
    low, high = bounds(value_range) or (0, 1)
    routing = {"routings": routings, "router": router, "dtype": dtype}
    stack = Stack(image_shape(input_shape), dtype)
    stack.add(Standardize(high - low, dtype=dtype))
    stack.conv(conv_filters, 5, stride=2, activation="relu")
    stack.add(
        PrimaryMatrixCap(primary_types, dtype=dtype),
        MatrixCapsule(16, kernel_size=3, strides=2, **routing),
        MatrixCapsule(16, kernel_size=3, **routing),
        MatrixCapsule(num_classes, name="class_capsules", **routing),
    )
    images = keras.Input(input_shape, name="images")
    return {"encoder": keras.Model(images, stack(images))}
