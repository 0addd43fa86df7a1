"""What can be known of a model from its unbuilt layers, before any weight is allocated."""

import math
from collections.abc import Sequence
from typing import Any

import keras

from keras_capsnet.initializers import TYPICAL_INPUTS
from keras_capsnet.layers.capsule_layer import CapsuleLayer
from keras_capsnet.layers.primary_cap import PrimaryCap
from keras_capsnet.utils.aliases import Shape, Sizes
from keras_capsnet.utils.arguments import input_sizes, per_axis

#: The default limit of a model's parameters.
MAX_PARAMETERS = 250_000_000

# Each parameter needs a weight, a gradient and Adam's two averages, in float32.
_BYTES_A_PARAMETER = 16

# A first size beyond this is taken for a number of samples.
_MAX_DEPTH = 1024


def checked_shape(given: Any, has_backbone: bool, may_vary: bool) -> Shape:
    """Return an `input_shape`, unless it is a batch of pictures: one, very many, or any number."""
    expected = "(height, width, channels), (steps, channels) or (depth, height, width, channels)"
    ranks = range(1, 6) if has_backbone else (2, 3, 4)
    input_shape = input_sizes(given, ranks, f"{expected}, without the batch")
    is_batch = not may_vary if (depth := input_shape[0]) is None else not 1 < depth <= _MAX_DEPTH
    if len(input_shape) == 4 and is_batch and not has_backbone:
        raise ValueError(
            "`input_shape` must be given without the batch. Four sizes are read as (depth, "
            f"height, width, channels), of 2 to {_MAX_DEPTH:,} slices. Received: {input_shape=}"
        )
    return input_shape


def require_room(input_shape: Shape, kernel: Sizes, stride: Sizes, primary_kernel: Sizes) -> None:
    """Raise unless the first and the primary convolution both fit on an input without padding."""
    sizes = input_shape[:-1]
    given = {
        "conv_kernel_size": kernel,
        "conv_strides": stride,
        "primary_kernel_size": primary_kernel,
    }
    axes = zip(*(per_axis(name, value, len(sizes)) for name, value in given.items()), strict=True)
    smallest = [(second - 1) * step + first for first, step, second in axes]
    if any(size and size < least for size, least in zip(sizes, smallest, strict=True)):
        raise ValueError(
            f"An input of shape {input_shape} is too small: the smallest that these kernels fit "
            f"is {'×'.join(map(str, smallest))}, with the channels as the last axis. "
            'Resize or pad the input, pass `padding="same"`, or choose a smaller '
            "`conv_kernel_size` and `primary_kernel_size`."
        )


def require_within(limit: int | None, layers: Sequence[keras.Layer], shape: Shape) -> None:
    """Raise if a chain of unbuilt `layers` on a batch of `shape` would exceed `limit` weights."""
    total, cause, remedy = parameters(layers, shape), "", "Use smaller images"
    for layer in layers:
        shape = layer.compute_output_shape(shape)
        if isinstance(layer, PrimaryCap):
            cause = f"The input gives {shape[1] or layer.n_channels:,} primary capsules. "
            remedy += (
                ", larger `conv_strides` or `primary_strides`, fewer `primary_types`, a "
                "`backbone` that downsamples, or `share_weights=True`"
            )
    if limit is not None and total > limit:
        raise ValueError(
            f"{cause}The model would have {total:,} parameters, and need "
            f"{_BYTES_A_PARAMETER * total / 1e9:.1f} GB for weights, gradients and Adam alone. "
            f"The limit is max_parameters={limit:,}. {remedy}; or raise `max_parameters`."
        )


def parameters(layers: Sequence[keras.Layer], shape: Shape) -> int:
    """Return how many weights a chain of unbuilt `layers` will have, on a batch of `shape`."""
    total = 0
    for layer in layers:
        total, shape = total + _parameters(layer, shape), layer.compute_output_shape(shape)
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
