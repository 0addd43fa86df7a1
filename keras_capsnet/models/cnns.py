"""The plain CNN of the same size as any capsule network."""

import bisect
from collections.abc import Callable, Sequence
from typing import Any

import keras

from keras_capsnet import _compat
from keras_capsnet.layers.depthwise_cap import DepthwiseCap
from keras_capsnet.layers.matrix_capsule import MatrixCapsule, PrimaryMatrixCap
from keras_capsnet.layers.primary_cap import PrimaryCap
from keras_capsnet.layers.routed import Routed
from keras_capsnet.models import sizing
from keras_capsnet.models.capsnet import CapsuleModel
from keras_capsnet.models.classifier import copy_of
from keras_capsnet.models.deepcaps import CapsuleCell
from keras_capsnet.models.stack import Stack

_CAPSULES = PrimaryCap | Routed | PrimaryMatrixCap | MatrixCapsule | CapsuleCell


def without_capsules(model: CapsuleModel) -> keras.Model:
    """Return a CNN with as many parameters as `model` has without its decoder.

    It keeps a copy of the layers below the capsules. Each sliding capsule layer becomes a
    convolution with the same window, and each hidden one a dense layer. Their widths are scaled
    together until the sizes match.
    """
    if model.calibration or (model.compiled and model.optimizer.iterations.numpy()):
        raise ValueError(
            "A baseline starts from the model's own lower layers, so a trained model would give it "
            "a head start. Pass an untrained one."
        )
    copy = copy_of(model)
    capsules = _capsule_layers(copy)
    x = keras.tree.flatten(capsules[0].input)[0]
    if isinstance(capsules[0], Routed):  # The user's own layers have made capsules already.
        *positions, types, dim = x.shape[1:]
        merged = [size or -1 for size in positions] + [types * dim] if positions else [-1, dim]
        x = keras.layers.Reshape(merged, dtype=model.dtype_policy)(x)

    def plain(width: int) -> Stack:
        stack = _in_place_of(capsules, Stack(x.shape[1:], model.dtype_policy), width)
        return stack.classify(model.num_classes, model.task.activation)

    wanted = copy.encoder().count_params() - keras.Model(copy.input, x).count_params()
    width = nearest(lambda width: sizing.parameters(plain(width).layers, x.shape), wanted)
    network = keras.Model(copy.input, plain(width)(x))
    if copy.augmentation is None:
        return network
    images = keras.Input(copy.input_shape[1:], name="images")
    return keras.Model(images, network(copy.augmentation(images)))


def _capsule_layers(model: CapsuleModel) -> list[keras.Layer]:
    """Return a model's capsule layers, or raise unless they are one chain of its own layers."""
    capsules = [layer for layer in model.layers if _holds_capsules(layer)]
    if not capsules or not all(isinstance(each, _CAPSULES) for each in capsules):
        raise ValueError(
            "A baseline replaces the capsule layers, so they must be the encoder's own layers, and "
            "not inside another model or layer."
        )
    if any(isinstance(each, PrimaryCap) for each in capsules[1:]):
        raise ValueError(
            "A baseline replaces one chain of capsule layers, and not several branches."
        )
    return capsules


def _holds_capsules(layer: keras.Layer) -> bool:
    return any(isinstance(each, _CAPSULES) for each in _compat.all_layers(layer))


def _in_place_of(capsules: Sequence[Any], stack: Stack, width: int) -> Stack:
    """Add plain layers for all but the class capsules. The first of them is that wide."""
    # A full convolution in its place would use up the parameters on two or three filters.
    lowest = capsules[0]
    if isinstance(lowest, DepthwiseCap) and capsules[1:]:
        stack.depthwise_block(lowest.kernel_size, lowest.strides, lowest.padding)
        capsules = capsules[1:]
    sliding = [each for each in capsules if getattr(each, "kernel_size", None)]
    listed = [each for each in capsules if each not in sliding]
    dense = listed[:-1] if sliding or listed[:-1] else listed
    first = _values([*sliding, *dense][0])
    for each in sliding:
        filters = max(width * _values(each) // first, 1)
        algorithm = getattr(each, "algorithm", "auto")
        stack.block(
            filters, each.kernel_size, each.strides, padding=each.padding, algorithm=algorithm
        )
        for _ in range(1, getattr(each, "depth", 1)):  # A cell is several layers deep.
            stack.block(filters, each.kernel_size)
    if not listed or listed[0].share_weights:  # Such capsules do not know their positions either.
        stack.average()
    stack.flatten()
    for each in dense:
        stack.dense(max(width * _values(each) // first, 1))
    return stack


def _values(layer: Any) -> int:
    """Return how many numbers a capsule layer has at one position."""
    types = (
        layer.n_channels if isinstance(layer, PrimaryCap | PrimaryMatrixCap) else layer.num_capsule
    )
    return int(types * layer.dim_capsule)


def nearest(count: Callable[[int], int], wanted: int) -> int:
    """Return the width whose `count`, which rises with it, is nearest to `wanted`."""
    above = bisect.bisect_left(range(wanted + 1), wanted, lo=1, key=count)
    return min({max(above - 1, 1), above}, key=lambda width: abs(count(width) - wanted))
