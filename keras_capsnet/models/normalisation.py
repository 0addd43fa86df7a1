"""What a pretrained network expects of its pixels."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np


class Normalisation(NamedTuple):
    """What a network expects in the place of pixels from 0 to 1: scale × pixel + offset."""

    scale: Any
    offset: Any = 0.0
    is_bgr: bool = False


_MEAN = np.array([0.485, 0.456, 0.406])
_DEVIATION = np.array([0.229, 0.224, 0.225])

NORMALISATIONS = {
    "unit": Normalisation(1.0),
    "bytes": Normalisation(255.0),
    "signed": Normalisation(2.0, -1.0),
    "imagenet": Normalisation(1 / _DEVIATION, -_MEAN / _DEVIATION),
    "caffe": Normalisation(255.0, -np.array([103.939, 116.779, 123.68]), is_bgr=True),
}


def of_application(build: Callable[..., keras.Model]) -> Normalisation:
    """Each family's `preprocess_input` is linear, so three colours tell what it does."""
    preprocess = sys.modules[build.__module__].preprocess_input
    colours = np.array([[0, 0, 0], [255, 255, 255], [255, 0, 0]], "float32")
    black, white, red = preprocess(colours[None, None])[0, 0]
    return Normalisation(white - black, black, is_bgr=bool(red[0] == black[0]))


def of_transformers(config: dict[str, Any]) -> Normalisation | None:
    """Return what a `preprocessor_config.json` says, if it says enough."""
    scale = 255 * config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 255
    if not config.get("do_normalize", True):
        return Normalisation(scale)
    mean = config.get("image_mean")
    deviation = config.get("image_std")
    if mean is None or deviation is None:  # Each family has defaults of its own.
        return None
    return Normalisation(scale / np.array(deviation), -np.array(mean) / deviation)
