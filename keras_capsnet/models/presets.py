"""Named sets of arguments for `CapsNet`."""

from collections.abc import Callable, Mapping
from typing import Any

import keras

from keras_capsnet.arguments import one_of, positive_int
from keras_capsnet.layers.feature_conv import FeatureConv
from keras_capsnet.layers.feature_pool import FeaturePool
from keras_capsnet.layers.shared_norm import SharedNorm


def preset_arguments(name: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of the preset `name`, with `overrides` in their places."""
    return {**_PRESETS[one_of("name", name, list(_PRESETS))](overrides), **overrides}


def _mnist(overrides: Mapping[str, Any]) -> dict[str, Any]:
    return {"input_shape": (28, 28, 1), "num_classes": 10}


def _photos(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A photo's subject may be anywhere, so the primary capsules see features pooled over it all.

    The paper's network has a matrix for each position, and learns a few hundred photos by heart.
    """
    filters = positive_int("conv_filters", overrides.get("conv_filters", 32))
    dtype = overrides.get("dtype")

    def block(width: int, kernel: int, stride: int) -> list[keras.Layer]:
        return [
            FeatureConv(width, kernel, stride, "same", algorithm="direct", dtype=dtype),
            SharedNorm(momentum=0.9, dtype=dtype),
            keras.layers.ReLU(dtype=dtype),
        ]

    pooling = {"data_format": "channels_last", "dtype": dtype}
    stem = [
        *block(filters, 5, 2),
        FeaturePool(padding="same", **pooling),
        *block(2 * filters, 3, 1),
        FeaturePool(padding="same", **pooling),
        *block(3 * filters, 3, 1),
        keras.layers.GlobalAveragePooling2D(keepdims=True, **pooling),
    ]
    return {
        "input_shape": (48, 48, 3),
        "num_classes": 10,
        "conv_filters": filters,
        "backbone": keras.Sequential(stem, name="stem"),
        "decoder": False,
    }


_PRESETS: dict[str, Callable[[Mapping[str, Any]], dict[str, Any]]] = {
    "mnist": _mnist,
    "photos": _photos,
}
