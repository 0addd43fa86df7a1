"""The trained weights that come with the package. `scripts/make_weights.py` trains them."""

import json
from collections.abc import Callable, Mapping
from importlib.resources import files
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_capsnet.models.calibration import Calibration


class Pretrained(NamedTuple):
    """A trained model, as the arguments of `CapsNet.from_preset` name it."""

    preset: str
    weights: str

    @property
    def note(self) -> dict[str, Any]:
        """What it was trained on and with which flags, its contract, and its metrics."""
        return dict(json.loads(self.file("json").read_bytes()))

    @property
    def digests(self) -> np.ndarray:
        """A digest of each digit that it was trained on. All these models share them."""
        with (files("keras_capsnet.models") / "weights" / "mnist_digests.npy").open("rb") as file:
            return np.asarray(np.load(file))

    def file(self, ending: str) -> Any:
        return files("keras_capsnet.models") / "weights" / f"{self.preset}_{self.weights}.{ending}"


#: By the name that commands know.
PRETRAINED = {
    "compact:mnist": Pretrained("compact", "mnist"),
    "overlap:multimnist": Pretrained("overlap", "multimnist"),
}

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


def load_into(
    model: keras.Model,
    preset: str,
    name: str,
    overrides: Mapping[str, Any],
    usual: Callable[[], Any],
) -> None:
    """Give a preset's `model` the weights `name`, if its `overrides` leave it the `usual` one."""
    source = Pretrained(preset, name)
    if source not in PRETRAINED.values():
        known = " and ".join(f"from_preset({p!r}, weights={w!r})" for p, w in PRETRAINED.values())
        raise ValueError(
            f"The package has weights only for {known}. Received: {preset!r}, {name!r}"
        )
    fixed = usual().get_config() if overrides.keys() - _FREE else {}
    for key in overrides.keys() - _FREE:
        if model.get_config().get(key) != fixed.get(key) or key not in fixed:
            raise ValueError(
                f"The weights {name!r} do not suit `{key}={overrides[key]!r}`. "
                f"{_REMEDIES.get(key, 'Leave that argument out.')}"
            )
    with source.file("npz").open("rb") as file, np.load(file) as archive:
        model.set_weights(list(archive.values())[: len(model.weights)])  # The decoder's are last.
    model.contract = model.contract.with_config(source.note["contract"])
    if "routings" not in overrides:  # Other iterations give other scores.
        model.calibration = Calibration(**source.note["calibration"])
