"""The trained weights that come with the package. `scripts/make_weights.py` remakes them."""

import json
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import keras
import numpy as np

from keras_capsnet.presets import PRESETS

#: By the name that commands know: the preset, and the name of its weights.
SHIPPED = {"compact:mnist": ("compact", "mnist")}

# The arguments of `CapsNet` that leave the meaning of trained weights alone.
_FREE = {
    "algorithm",
    "class_names",
    "decoder",
    "dtype",
    "name",
    "reconstruction_weight",
    "routings",
    "trainable",
}

_REMEDIES = {
    "num_classes": "Call `with_new_classes` on the trained model.",
    "value_range": "They take pixels from 0 to 1: divide bytes by 255.",
}


def load_into(model: keras.Model, preset: str, name: str, overrides: Mapping[str, Any]) -> None:
    """Give a preset's `model`, which was built with `overrides`, the weights of that `name`."""
    if (preset, name) not in SHIPPED.values():
        known = " and ".join(f"from_preset({p!r}, weights={w!r})" for p, w in SHIPPED.values())
        raise ValueError(
            f"The package has weights only for {known}. Received: {preset!r}, {name!r}"
        )
    fixed = {**PRESETS[preset].network, **note(preset, name)["arguments"]}
    for key in overrides.keys() - _FREE:
        if key not in fixed or not np.array_equal(overrides[key], fixed[key]):
            raise ValueError(
                f"The weights {name!r} do not suit `{key}={overrides[key]!r}`. "
                f"{_REMEDIES.get(key, 'Leave that argument out.')}"
            )
    with _file(preset, name, "npz").open("rb") as file, np.load(file) as archive:
        model.set_weights(list(archive.values())[: len(model.weights)])  # The decoder's are last.


def note(preset: str, name: str) -> dict[str, Any]:
    """Return what the weights were trained on, their history, and their test figures."""
    return dict(json.loads(_file(preset, name, "json").read_bytes()))


def _file(preset: str, name: str, ending: str) -> Any:
    return files("keras_capsnet.models") / "weights" / f"{preset}_{name}.{ending}"
