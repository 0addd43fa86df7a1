"""Named sets of arguments for `CapsNet`."""

from collections.abc import Callable, Mapping
from typing import Any

import keras

from keras_capsnet.aliases import Shape
from keras_capsnet.arguments import one_of, picture_shape, positive_int
from keras_capsnet.models import stems


def preset_arguments(name: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of the preset `name`, with `overrides` in their places."""
    return {**_PRESETS[one_of("name", name, list(_PRESETS))](overrides), **overrides}


def _paper(
    input_shape: Shape, num_classes: int = 10, margin: int = 0, **arguments: Any
) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
    """Return one of the paper's presets. With a `margin`, its input is a patch of a picture."""

    def preset(overrides: Mapping[str, Any]) -> dict[str, Any]:
        size = overrides.get("input_shape", input_shape)[:-1] if margin else ()
        frame = [side + margin for side in size] if len(size) == 2 and all(size) else None
        return {
            "input_shape": input_shape,
            "num_classes": num_classes,
            "crop_from": frame,
            **arguments,
        }

    return preset


def _photos(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A photo's subject may be anywhere, so the primary capsules see features pooled over it all.

    The paper's network has a matrix for each position, and learns a few hundred photos by heart.
    """
    return {**_on_stem(stems.photos, (48, 48, 3), overrides), "decoder": False}


def _compact(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Few primary capsules on good features learn more in a minute than many on one convolution."""
    arguments = _on_stem(stems.compact, (28, 28, 1), overrides)
    return {**arguments, "primary_types": 12, "primary_strides": 2, "decoder_widths": (128, 128)}


def _affine(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """With one matrix for all positions, what is learned in one place holds in every other."""
    return {
        **_on_stem(stems.affine, (40, 40, 1), overrides),
        "primary_types": 12,
        "primary_strides": 1,
        "padding": "same",
        "share_weights": True,
        "decoder_widths": (128, 128),
    }


def _on_stem(stem: stems.Stem, input_shape: Shape, overrides: Mapping[str, Any]) -> dict[str, Any]:
    shape = picture_shape(overrides.get("input_shape", input_shape))
    filters = positive_int("conv_filters", overrides.get("conv_filters", stems.FILTERS))
    layers = stem(shape, filters, overrides.get("dtype"))
    return {
        "input_shape": input_shape,
        "num_classes": 10,
        "conv_filters": filters,
        "backbone": keras.Sequential(layers, name="stem"),
    }


_PRESETS: dict[str, Callable[[Mapping[str, Any]], dict[str, Any]]] = {
    "mnist": _paper((28, 28, 1)),
    "multimnist": _paper((36, 36, 1), objects=2),
    "affnist": _paper((40, 40, 1)),
    "cifar10": _paper(
        (24, 24, 3), margin=8, standardize=True, primary_types=64, leaky=True, decoder=False
    ),
    "smallnorb": _paper((32, 32, 1), 5, margin=16, standardize=True),
    "svhn": _paper((32, 32, 3), conv_filters=64, primary_types=16, primary_dim=6, capsule_dim=8),
    "photos": _photos,
    "compact": _compact,
    "affine": _affine,
}
