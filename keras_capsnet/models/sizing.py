"""What can be known of a model from its unbuilt layers, before any weight is allocated."""

import math
from collections.abc import Sequence

import keras

from keras_capsnet.initializers import TYPICAL_INPUTS
from keras_capsnet.layers.capsule_layer import CapsuleLayer
from keras_capsnet.layers.primary_cap import PrimaryCap
from keras_capsnet.utils.aliases import Shape

#: The default limit of a model's parameters.
MAX_PARAMETERS = 250_000_000

# Each parameter needs a weight, a gradient and Adam's two averages, in float32.
_BYTES_A_PARAMETER = 16

# The paper's decoder has 1,024 weights for each value that it reconstructs. This limit caps that
# layer at 8.4 million weights.
_MAX_DECODED_VALUES = 8192


def decoded_shape(input_shape: Shape) -> Shape:
    """Return the shape at which an input is reconstructed. A large one is then interpolated."""
    if None in input_shape:
        raise ValueError(
            "The decoder reconstructs inputs of one size. Pass `decoder=False` for inputs of "
            f"varying size. Received: input_shape={input_shape}"
        )
    *sizes, channels = input_shape
    while math.prod(sizes) * channels > _MAX_DECODED_VALUES and max(sizes, default=1) > 1:
        sizes = [math.ceil(size / 2) for size in sizes]
    return (*sizes, channels)


def require_within(limit: int | None, layers: Sequence[keras.Layer], shape: Shape) -> None:
    """Raise if a chain of unbuilt `layers` on a batch of `shape` would exceed `limit` weights."""
    total = parameters(layers, shape)
    if limit is None or total <= limit:
        return
    cause = ""
    remedy = "Use smaller images"
    for layer in layers:
        shape = layer.compute_output_shape(shape)
        if isinstance(layer, PrimaryCap):
            cause = f"The input gives {shape[1] or layer.n_channels:,} primary capsules. "
            remedy += (
                ", larger `conv_strides` or `primary_strides`, fewer `primary_types`, a "
                "`backbone` that downsamples, or `share_weights=True`"
            )
    raise ValueError(
        f"{cause}The model would have {total:,} parameters, and need "
        f"{_BYTES_A_PARAMETER * total / 1e9:.1f} GB for weights, gradients and Adam alone. "
        f"The limit is max_parameters={limit:,}. {remedy}; or raise `max_parameters`."
    )


def parameters(layers: Sequence[keras.Layer], shape: Shape) -> int:
    """Return how many weights a chain of unbuilt `layers` will have, on a batch of `shape`."""
    total = 0
    for layer in layers:
        total += _parameters(layer, shape)
        shape = layer.compute_output_shape(shape)
    return total


def capsules_after(layers: Sequence[keras.Layer], shape: Shape) -> int:
    """Return how many capsules a chain of `layers` ends in, or a typical number if that varies."""
    return int(shape_after(layers, shape)[1] or TYPICAL_INPUTS)


def shape_after(layers: Sequence[keras.Layer], shape: Shape) -> Shape:
    """Return what a chain of `layers` makes of a batch of `shape`."""
    for layer in layers:
        shape = layer.compute_output_shape(shape)
    return tuple(shape)


def _parameters(layer: keras.Layer, shape: Shape) -> int:
    """Return how many weights `layer` will have, once it is built for an input of `shape`."""
    if isinstance(layer, keras.layers.Dense):
        return int((shape[-1] + 1) * layer.units)
    if isinstance(layer, keras.layers.Conv1D | keras.layers.Conv2D | keras.layers.Conv3D):
        return int((math.prod(layer.kernel_size) * shape[-1] + layer.use_bias) * layer.filters)
    if isinstance(layer, keras.layers.DepthwiseConv1D | keras.layers.DepthwiseConv2D):
        filters = shape[-1] * layer.depth_multiplier
        return int((math.prod(layer.kernel_size) + layer.use_bias) * filters)
    if isinstance(layer, keras.layers.BatchNormalization):
        return int(4 * shape[-1])
    if isinstance(layer, PrimaryCap):
        *window, filters = layer.kernel_shape(shape)
        return int((math.prod(window) + 1) * filters)
    if isinstance(layer, CapsuleLayer):
        matrices = 1 if layer.share_weights else shape[1] or 1
        return int(layer.num_capsule * layer.dim_capsule * (matrices * shape[2] + layer.use_bias))
    return 0
