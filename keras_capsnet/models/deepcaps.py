"""DeepCaps, of Rajasegaran and others, "Going Deeper with Capsule Networks" (CVPR 2019).

    image                                      32×32×3
    a convolution of 3×3, ReLU, normalisation  32×32×128
    a cell of 32 types of 4 values             16×16
    three cells of 32 types of 8 values        8×8, 4×4, and 2×2, which routes
    CapsuleLayer, on the last two cells        10×32 ──→ the true class's capsule ──→ decoder

Only two layers route. With one iteration, a convolutional capsule layer is a convolution and a
squash, so all others are a `PrimaryCap`. As in the authors' code, the routing cell's softmax is
over the parents at one position, where their paper takes it over all positions.
"""

import math
from typing import Any

import keras
from keras import layers, ops

from keras_capsnet.layers.capsule_layer import CapsuleLayer
from keras_capsnet.layers.primary_cap import PrimaryCap
from keras_capsnet.layers.routed import copy_router
from keras_capsnet.models.stack import Stack
from keras_capsnet.ops.grids import Window, as_channels
from keras_capsnet.utils.aliases import Arguments, Shape, Tensor
from keras_capsnet.utils.arguments import image_shape


def deepcaps(
    input_shape: Shape = (32, 32, 3),
    num_classes: int = 10,
    routings: int = 3,
    router: Any = "dynamic",
    conv_filters: int = 128,
    primary_types: int = 32,
    capsule_dim: int = 32,
    decoder: bool = True,
    reconstruction_weight: float | None = None,
    dtype: Any = None,
) -> Arguments:
    """Return the arguments of a `CapsuleModel`."""
    stem = Stack(image_shape(input_shape), dtype).conv(conv_filters, 3, activation="relu").norm()
    images = keras.Input(input_shape, name="images")
    x = stem(images)
    for dim in (4, 8, 8):
        x = CapsuleCell(primary_types, dim, dtype=dtype)(x)
    last = CapsuleCell(primary_types, 8, routings, copy_router(router), dtype=dtype)(x)
    capsules = [layers.Reshape((-1, 8), dtype=dtype)(cell) for cell in (last, x)]
    classes = CapsuleLayer(num_classes, capsule_dim, routings, router=router, dtype=dtype)
    encoder = keras.Model(images, classes(layers.Concatenate(axis=1, dtype=dtype)(capsules)))

    if reconstruction_weight is None:  # Theirs is 0.4 of the mean squared error.
        reconstruction_weight = 0.4 / math.prod(input_shape)
    shared = shared_decoder(input_shape, num_classes, capsule_dim, dtype) if decoder else None
    return {"encoder": encoder, "decoder": shared, "reconstruction_weight": reconstruction_weight}


@keras.saving.register_keras_serializable(package="keras_capsnet")
class CapsuleCell(keras.layers.Layer):
    """A layer that halves the grid, then two more beside a skip layer, and the sum of both paths.

    With `routings`, the skip layer is the paper's 3-D routing. Each type's window of 3×3 then makes
    one prediction for each parent, by matrices that all types share.
    """

    kernel_size, strides, padding, depth = 3, 2, "same", 3

    def __init__(
        self,
        num_capsule: int,
        dim_capsule: int,
        routings: int = 0,
        router: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_capsule, self.dim_capsule = num_capsule, dim_capsule
        self.routings = routings
        shared = {"padding": "same", "algorithm": "direct", "dtype": self.dtype_policy}
        self.main = [
            PrimaryCap(dim_capsule, num_capsule, 3, stride, flatten=False, **shared)
            for stride in (2, 1, 1)
        ]
        if routings:
            router = (
                keras.saving.deserialize_keras_object(router)
                if isinstance(router, dict)
                else router
            )
            options = {"share_weights": True, "use_bias": True, "dtype": self.dtype_policy}
            self.skip = CapsuleLayer(num_capsule, dim_capsule, routings, router=router, **options)
        else:
            self.skip = PrimaryCap(dim_capsule, num_capsule, 3, 1, flatten=False, **shared)

    def build(self, input_shape: Shape) -> None:
        *size, types, dim = self.compute_output_shape(input_shape)
        self.main[0].build((*input_shape[:3], math.prod(input_shape[3:])))
        for layer in self.main[1:]:
            layer.build((*size, types * dim))
        self.skip.build((None, types, 9 * dim) if self.routings else (*size, types * dim))

    def call(self, inputs: Tensor) -> Tensor:
        x = halved = self.main[0](as_channels(inputs) if len(inputs.shape) == 5 else inputs)
        for layer in self.main[1:]:
            x = layer(as_channels(x))
        if not self.routings:
            return x + self.skip(as_channels(halved))
        windows = Window((3, 3), (1, 1), "same").contents(halved)
        by_tap = ops.reshape(windows, (-1, 9, self.num_capsule, self.dim_capsule))
        by_type = ops.reshape(
            ops.swapaxes(by_tap, 1, 2), (-1, self.num_capsule, 9 * self.dim_capsule)
        )
        return x + ops.reshape(self.skip(by_type), (-1, *x.shape[1:]))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        halved = (math.ceil(side / 2) for side in input_shape[1:3])
        return (input_shape[0], *halved, self.num_capsule, self.dim_capsule)

    def get_config(self) -> dict[str, Any]:
        router = keras.saving.serialize_keras_object(self.skip.router) if self.routings else None
        sizes = {name: getattr(self, name) for name in ("num_capsule", "dim_capsule", "routings")}
        return {**super().get_config(), **sizes, "router": router}


def shared_decoder(input_shape: Shape, classes: int, dim: int, dtype: Any) -> keras.Layer:
    """One decoder for all classes: it gets the one capsule that is not masked, but not its class.

    It ends in a sigmoid, where theirs has a ReLU.
    """
    height, width, channels = input_shape
    doublings = 2 if max(height, width) <= 32 else 3
    start = [math.ceil(side / 2**doublings) for side in (height, width)]
    extra = [(0, n * 2**doublings - side) for n, side in zip(start, (height, width), strict=True)]
    stages = [(64, 1), (32, 2), (16, 2), (8, 2)][: 1 + doublings]
    return keras.Sequential(
        [
            layers.Reshape((classes, dim), dtype=dtype),
            layers.GlobalAveragePooling1D("channels_last", dtype=dtype),
            layers.Rescaling(classes, dtype=dtype),
            layers.Dense(math.prod(start) * 16, "relu", dtype=dtype),
            layers.Reshape((*start, 16), dtype=dtype),
            layers.BatchNormalization(momentum=0.8, dtype=dtype),
            *(layers.Conv2DTranspose(n, 3, stride, "same", dtype=dtype) for n, stride in stages),
            layers.Conv2DTranspose(channels, 3, padding="same", activation="sigmoid", dtype=dtype),
            layers.Cropping2D(extra, dtype=dtype),
        ],
        name="decoder",
    )
