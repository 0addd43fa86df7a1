"""The presets' networks, one function each. `changes` are arguments of `CapsNet`, and win.

All have the paper's shape, which `design.py` builds. A function gives its stem and its sizes:

    input → one convolution, or a stem → PrimaryCap → CapsuleLayer → the lengths, as scores
                                                           └→ a dense decoder → the input again
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import keras

from keras_capsnet.layers.shared_norm import SharedNorm
from keras_capsnet.layers.slopes import Slopes
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.models.sizing import checked_shape
from keras_capsnet.models.stack import Stack
from keras_capsnet.ops.vectors import exponential_squash
from keras_capsnet.recipe import PAPER_WEIGHT, PRESETS
from keras_capsnet.utils.aliases import Shape
from keras_capsnet.utils.arguments import one_of, picture_shape, positive_int

# The paper's networks.


def mnist(input_shape: Shape = (28, 28, 1), num_classes: int = 10, **changes: Any) -> CapsNet:
    """The paper's network. On larger pictures, a stride keeps Conv1's output within 24×24."""
    input_shape = checked_shape(input_shape, has_backbone=False, may_vary=True)
    sides = [side or 28 for side in input_shape[:-1]]
    stride = max(math.ceil((max(sides) - 8) / 24), 1)
    kernel = max(9, stride)
    return _capsnet(
        input_shape,
        num_classes,
        changes,
        conv_kernel_size=kernel,
        conv_strides=stride,
        padding="valid" if min(sides) >= 8 * stride + kernel else "same",
        reconstruction_weight=_fitted(PAPER_WEIGHT, input_shape),
    )


def multimnist(input_shape: Shape = (36, 36, 1), num_classes: int = 10, **changes: Any) -> CapsNet:
    """The same network, with two answers."""
    return _capsnet(input_shape, num_classes, changes, objects=2)


def affnist(input_shape: Shape = (40, 40, 1), num_classes: int = 10, **changes: Any) -> CapsNet:
    """The same network, on a larger canvas."""
    return CapsNet(input_shape, num_classes, **changes)


def cifar10(input_shape: Shape = (24, 24, 3), num_classes: int = 10, **changes: Any) -> CapsNet:
    """Twice the primary capsules, couplings that may go to "none of the above", and no decoder."""
    return _capsnet(
        input_shape,
        num_classes,
        changes,
        standardize=True,
        primary_types=64,
        leaky=True,
        decoder=False,
    )


def cifar10_authors(
    input_shape: Shape = (24, 24, 3), num_classes: int = 10, **changes: Any
) -> CapsNet:
    """That network as the authors' code makes it: padded, scaled and with a bias."""
    theirs = {"padding": "same", "scale_primary": True, "use_bias": True}
    return cifar10(input_shape, num_classes, **(theirs | changes))


def smallnorb(input_shape: Shape = (32, 32, 1), num_classes: int = 5, **changes: Any) -> CapsNet:
    """The paper's network, on standardised patches."""
    return _capsnet(input_shape, num_classes, changes, standardize=True)


def svhn(input_shape: Shape = (32, 32, 3), num_classes: int = 10, **changes: Any) -> CapsNet:
    """The paper's smaller network, for house numbers."""
    return _capsnet(
        input_shape,
        num_classes,
        changes,
        conv_filters=64,
        primary_types=16,
        primary_dim=6,
        capsule_dim=8,
    )


# Mazzia, Salvetti and Chiaberge's, from Scientific Reports 2021.


def efficient(input_shape: Shape = (28, 28, 1), num_classes: int = 10, **changes: Any) -> CapsNet:
    """Efficient-CapsNet: 16 primary capsules that each see the whole picture, and attention."""
    stem, f = _stem(input_shape, changes, filters=32)
    if min(side or 0 for side in stem.shape[:-1]) < 11:
        raise ValueError(f"This preset needs 11×11 pixels or more. Received: {input_shape=}")
    last = changes.get("primary_types", 16) * changes.get("primary_dim", 8)
    start = {"padding": "valid", "kernel_initializer": "he_normal", "algorithm": "direct"}
    for filters, kernel, stride in ((f, 5, 1), (2 * f, 3, 1), (2 * f, 3, 1), (last, 3, 2)):
        stem.conv(filters, kernel, stride, activation="relu", **start).norm()
    return _on_stem(
        input_shape,
        num_classes,
        changes,
        stem,
        depthwise=True,
        primary_types=16,
        primary_kernel_size=list(stem.output_shape[:-1]),
        primary_strides=1,
        router="attention",
        activation=exponential_squash,
    )


# Ours. Most put a stem of a few convolutions in the place of the paper's one.


def digits(input_shape: Shape = (28, 28, 1), num_classes: int = 10, **changes: Any) -> CapsNet:
    """The paper's network, with a decoder that is sharp after a minute."""
    quick = {"reconstruction_weight": _fitted(0.03, input_shape), "quick_decoder": True}
    return mnist(input_shape, num_classes, **(quick | changes))


def compact(input_shape: Shape = (28, 28, 1), num_classes: int = 10, **changes: Any) -> CapsNet:
    """Few primary capsules on good features, for small pictures with the subject in the middle."""
    stem, f = _stem(input_shape, changes, filters=32)
    stem.stages(f, 2 * f, 4 * f)
    return _on_stem(
        input_shape,
        num_classes,
        changes,
        stem,
        primary_types=12,
        primary_kernel_size=1 if 1 in stem.output_shape[:-1] else 2,
        primary_strides=1,
        decoder_widths=(128, 128),
        quick_decoder=True,
        reconstruction_weight=_fitted(0.01, input_shape),
    )


def affine(input_shape: Shape = (40, 40, 1), num_classes: int = 10, **changes: Any) -> CapsNet:
    """One matrix for all positions, for digits in any place and pose.

    The capsules then do not know where the digit is, so the decoder puts it in the middle.
    """
    stem, f = _stem(input_shape, changes, filters=32)
    stem.block(f, kernel=5, stride=2).block(3 * f // 2).pool()
    stem.block(2 * f).block(3 * f)
    return _on_stem(
        input_shape,
        num_classes,
        changes,
        stem,
        primary_types=12,
        primary_strides=1,
        padding="same",
        share_weights=True,
        decoder_widths=(128, 128),
        quick_decoder=True,
        centred_decoder=True,
        reconstruction_weight=0.01,
    )


def overlap(input_shape: Shape = (36, 36, 1), num_classes: int = 10, **changes: Any) -> CapsNet:
    """A grid of 4×4 primary positions and the cosine router, to tell two digits' parts apart."""
    stem, f = _stem(input_shape, changes, filters=64)
    stem.block(f, kernel=5, stride=2).block(f).pooled_block(3 * f // 2)
    stem.block(2 * f).block(2 * f)
    return _on_stem(
        input_shape,
        num_classes,
        changes,
        stem,
        objects=2,
        router="cosine",
        primary_types=12,
        primary_strides=2,
        decoder_widths=(256, 256),
        quick_decoder=True,
        reconstruction_weight=0.01,
    )


def deep(input_shape: Shape = (32, 32, 3), num_classes: int = 10, **changes: Any) -> CapsNet:
    """A wider and deeper `compact`, and each filter's strongest response, for many small photos."""
    stem, f = _stem(input_shape, changes, filters=32)
    stem.block(f).stages(2 * f, 4 * f, 8 * f).strongest()
    return _on_stem(input_shape, num_classes, changes, stem, primary_types=32, decoder=False)


def toys(input_shape: Shape = (48, 48, 1), num_classes: int = 5, **changes: Any) -> CapsNet:
    """Features averaged over all positions, which carry over best to smallNORB's unseen toys."""
    stem, f = _stem(input_shape, changes, filters=16)
    stem.block(f).pooled_block(2 * f).block(2 * f).pooled_block(4 * f).block(4 * f)
    stem.block(6 * f).average()
    return _on_stem(
        input_shape,
        num_classes,
        changes,
        stem,
        standardize=True,
        primary_types=16,
        decoder=False,
    )


def photos(input_shape: Shape = (48, 48, 3), num_classes: int = 10, **changes: Any) -> CapsNet:
    """Features averaged over all positions, for photos whose subject may be anywhere."""
    stem, f = _stem(input_shape, changes, filters=32)
    stem.block(f, kernel=5, stride=2).pool()
    stem.block(2 * f).pool()
    stem.block(3 * f).average()
    return _on_stem(input_shape, num_classes, changes, stem, decoder=False)


# For measurements. Each learns a scale for every channel.


def signal(input_shape: Shape = (128, 1), num_classes: int = 2, **changes: Any) -> CapsNet:
    """Values and slopes, seen more widely the longer the signal is, and averaged over time."""
    stem, f = _stem(input_shape, changes, filters=32, axes=1)
    fold = min(math.ceil((steps := stem.shape[0] or 1) / 256), 8)
    pooling = max(round((steps / fold / 32) ** (1 / 3)), 2)  # Over 2 only beyond 4,000 steps.
    stem.add(Slopes(fold, dtype=stem.dtype), SharedNorm(momentum=0.9, dtype=stem.dtype))
    stem.block(f, kernel=5 if fold > 1 else 7)
    for level, width in enumerate((3 * f // 2, 2 * f, 2 * f)):
        if steps / fold / pooling**level > 23:
            stem.pool(pooling)
        stem.block(width, kernel=7)
    return _measuring(input_shape, num_classes, changes, stem.average(), primary_types=8)


def bands(input_shape: Shape = (9, 9, 200), num_classes: int = 2, **changes: Any) -> CapsNet:
    """Each pixel's spectrum is reduced first, and its neighbours come in after that."""
    stem, f = _stem(input_shape, changes, filters=64)
    stem.block(f, kernel=1).shrink(f).block(f).block(f, stride=2).block(f)
    return _measuring(input_shape, num_classes, changes, stem.average(), primary_types=16)


def volume(input_shape: Shape = (32, 32, 32, 1), num_classes: int = 2, **changes: Any) -> CapsNet:
    """Every layer halves the sides, which keeps three dimensions affordable."""
    stem, f = _stem(input_shape, changes, filters=16, axes=3)
    stem.block(f, kernel=4, stride=2).block(2 * f, stride=2).block(3 * f, stride=2)
    return _measuring(input_shape, num_classes, changes, stem.average(), primary_types=8)


def architecture(preset: str) -> Callable[..., CapsNet]:
    """Return the function that builds a preset's network."""
    return globals()[one_of("name", preset, list(PRESETS)).replace("-", "_")]


def preset_network(preset: str, **changes: Any) -> CapsNet:
    """Return a preset's network. If the preset crops its pictures, the model says from what."""
    build = architecture(preset)
    crop, shape = PRESETS[preset].data.crop, changes.get("input_shape")
    if crop and all(size := picture_shape(shape)[:2] if shape else []):
        frame = [side + crop for side in size] or PRESETS[preset].data.image_size
        changes = {"crop_from": frame, **changes}
    return build(**changes)


def _capsnet(shape: Shape, classes: int, changes: Mapping[str, Any], **own: Any) -> CapsNet:
    """Return a `CapsNet` of an architecture's `own` arguments and the caller's `changes`."""
    return CapsNet(shape, classes, **{**own, **changes})


def _on_stem(
    shape: Shape, classes: int, changes: Mapping[str, Any], stem: Stack, **own: Any
) -> CapsNet:
    """Return a `CapsNet` that has a `stem` in the place of the paper's first convolution."""
    if unused := sorted({"conv_kernel_size", "conv_strides"} & changes.keys()):
        raise ValueError(
            f"`{unused[0]}` is for the paper's first convolution, and this preset has a stem in "
            "its place. Leave it out."
        )
    own.update(backbone=keras.Sequential(stem.layers, name="stem"), conv_filters=stem.first_filters)
    own.setdefault("reconstruction_weight", _fitted(PAPER_WEIGHT, shape))
    return _capsnet(shape, classes, changes, **own)


def _measuring(
    shape: Shape, classes: int, changes: Mapping[str, Any], stem: Stack, **own: Any
) -> CapsNet:
    own.update(value_range=None, scale_channels=True, decoder=False)
    return _on_stem(shape, classes, changes, stem, **own)


def _stem(
    input_shape: Shape, changes: Mapping[str, Any], filters: int, axes: int = 2
) -> tuple[Stack, int]:
    """Return an empty stem, and the filters of its first layer, with which the others scale."""
    if axes != 2 and len(input_shape) != axes + 1:
        raise ValueError(
            f"This preset takes {axes} size(s) and the channels. Received: {input_shape=}"
        )
    stack = Stack(picture_shape(input_shape) if axes == 2 else input_shape, changes.get("dtype"))
    return stack, positive_int("conv_filters", changes.get("conv_filters", filters))


def _fitted(weight: float, shape: Shape) -> float:
    """Lower a reconstruction weight for more values than MNIST's, whose summed error would rule."""
    return weight * min(784 / math.prod(size or 1 for size in shape), 1)
