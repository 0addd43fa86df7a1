"""The checks of the sizes that `CapsNet` is given."""

from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

import keras
import numpy as np

from keras_capsnet.utils.aliases import Shape
from keras_capsnet.utils.arguments import (
    ALGORITHMS,
    input_sizes,
    listed,
    one_of,
    optional,
    per_axis,
    positive_int,
    positive_ints,
)

_SHAPES = (
    "(height, width, channels), (steps, channels) or (depth, height, width, channels), "
    "without the batch"
)

#: The defaults of `CapsNet` that a backbone has no use for.
CONV1_WINDOW = {"conv_kernel_size": 9, "conv_strides": 1}

# A first size beyond this is taken for a number of samples.
_MAX_DEPTH = 1024


class Design(SimpleNamespace):
    """The sizes and switches among the arguments of `CapsNet`, as plain Python values."""


def _pairs(name: str, pairs: Any) -> tuple[Shape, ...]:
    return tuple(listed(name, pair, "pairs of (number, dimension)", length=2) for pair in pairs)


_SWITCHES = (
    "standardize",
    "scale_channels",
    "depthwise",
    "scale_primary",
    "share_weights",
    "use_bias",
    "leaky",
    "quick_decoder",
    "centred_decoder",
)
_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "num_classes": positive_int,
    "routings": positive_int,
    "conv_filters": positive_int,
    "conv_kernel_size": positive_ints,
    "conv_strides": positive_ints,
    "primary_types": positive_int,
    "primary_dim": positive_int,
    "primary_kernel_size": optional(positive_ints),
    "primary_strides": optional(positive_ints),
    "padding": partial(one_of, choices=("valid", "same")),
    "algorithm": partial(one_of, choices=ALGORITHMS),
    "hidden_capsules": _pairs,
    "capsule_dim": positive_int,
    "decoder_widths": partial(listed, expected="a list"),
    "max_parameters": optional(positive_int),
}


def checked_design(given: Mapping[str, Any]) -> Design:
    """Return the design among the arguments of `CapsNet`, or raise if it cannot be built."""
    if not isinstance(given["decoder"], keras.Layer | int | np.bool_ | None):
        raise ValueError(
            f"`decoder` must be True, False or a Keras layer, not {given['decoder']!r}."
        )
    has_conv1 = given["backbone"] is None
    if has_conv1:
        shape = checked_shape(given["input_shape"], may_vary=given["share_weights"])
    else:
        shape = input_sizes(given["input_shape"], range(1, 6), _SHAPES)
    design = Design(
        input_shape=shape,
        crop_from=_checked_frame(given["crop_from"], shape),
        **{name: bool(given[name]) for name in _SWITCHES},
        **{name: check(name, given[name]) for name, check in _CHECKS.items()},
    )
    for name, usual in CONV1_WINDOW.items():
        if not has_conv1 and given[name] != usual:
            raise ValueError(
                f"`{name}` is for the paper's first convolution, and this model has a backbone or "
                "a preset's stem in its place. Leave it out."
            )
    if design.centred_decoder and len(shape) != 3:
        raise ValueError(f"`centred_decoder` needs images. Received: {shape}")
    if has_conv1 and design.padding == "valid":
        _require_room(design)
    return design


def checked_shape(given: Any, may_vary: bool) -> Shape:
    """Return an `input_shape`, unless it is a batch of images: one, very many, or any number."""
    input_shape = input_sizes(given, (2, 3, 4), _SHAPES)
    depth = input_shape[0]
    is_depth = may_vary if depth is None else 1 < depth <= _MAX_DEPTH
    if len(input_shape) == 4 and not is_depth:
        raise ValueError(
            "`input_shape` must be given without the batch. Four sizes are read as (depth, "
            f"height, width, channels), of 2 to {_MAX_DEPTH:,} slices. Received: {input_shape=}"
        )
    return input_shape


def _checked_frame(crop_from: Any, input_shape: Shape) -> Shape | None:
    if crop_from is None:
        return None
    expected = "None, or a (height, width) no smaller than the input"
    frame = listed("crop_from", crop_from, expected, length=2)
    size = input_shape[:-1]
    if len(size) != 2 or None in size or size[0] > frame[0] or size[1] > frame[1]:
        raise ValueError(f"`crop_from` must be {expected}. Received: {crop_from=}, {input_shape=}")
    return frame


def _require_room(design: Design) -> None:
    """Raise unless the first and the primary convolution both fit on an input without padding."""
    sizes = design.input_shape[:-1]
    first = per_axis("conv_kernel_size", design.conv_kernel_size, len(sizes))
    strides = per_axis("conv_strides", design.conv_strides, len(sizes))
    second = per_axis("primary_kernel_size", design.primary_kernel_size or 9, len(sizes))
    smallest = (np.array(second) - 1) * strides + first
    if any(size and size < least for size, least in zip(sizes, smallest, strict=True)):
        raise ValueError(
            f"An input of shape {design.input_shape} is too small: the smallest that these kernels "
            f"fit is {'×'.join(map(str, smallest))}, with the channels as the last axis. "
            'Resize or pad the input, pass `padding="same"`, or choose a smaller '
            "`conv_kernel_size` and `primary_kernel_size`."
        )
