"""What a page's method says of the network and of the command, taken from what really ran."""

import math
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import keras

from keras_capsnet import _compat
from keras_capsnet.layers.capsule_layer import Length
from keras_capsnet.models.head import pretrained_in
from keras_capsnet.recipe import kinds
from keras_capsnet.trainer.request import FLAGS, opposite, spelt
from keras_capsnet.utils.arguments import ROUTERS

# The entries of a layer's config that a reader needs to build it again, each as it is written.
_SETTINGS = {
    "filters": "{} filters",
    "units": "{} units",
    "n_channels": "{} types",
    "num_capsule": "{} capsules",
    "dim_capsule": "of {} values",
    "kernel_size": "kernel {}",
    "pool_size": "window {}",
    "strides": "stride {}",
    "padding": "{} padding",
    "activation": "{}",
    "rate": "rate {}",
    "router": "router {}",
    "routings": "{} iteration(s)",
    "share_weights": "shared matrices",
    "leaky": "leaky",
}


class LayerRow(NamedTuple):
    kind: str
    settings: str
    parameters: int


def layers_of(model: keras.Layer) -> list[LayerRow]:
    """Return the layers in order. A pretrained backbone is one."""
    backbone = pretrained_in(model)
    inside = {id(each) for each in _compat.all_layers(backbone)} if backbone else set()
    rows = [LayerRow("pretrained backbone", "", backbone.count_params())] if backbone else []
    for layer in _in_order(model):
        if id(layer) not in inside and not isinstance(layer, keras.layers.InputLayer):
            weights = sum(math.prod(weight.shape) for weight in layer.weights)
            rows.append(LayerRow(_kind_of(layer), _settings_of(layer), weights))
    return rows


def _in_order(layer: keras.Layer) -> list[keras.Layer]:
    """Return the layers of a model's graph, with those of any models in it."""
    if not isinstance(layer, keras.Model):
        return [layer]
    inside = getattr(layer, "operations", None) or layer.layers
    return [leaf for each in inside if isinstance(each, keras.Layer) for leaf in _in_order(each)]


def _kind_of(layer: keras.Layer) -> str:
    """A faster form of a stock layer goes by that layer's name."""
    stock = (x for x in type(layer).__mro__[:-1] if getattr(keras.layers, x.__name__, None) is x)
    name = next(stock).__name__
    return (
        "Length" if isinstance(layer, Length) else type(layer).__name__ if name == "Layer" else name
    )


def _settings_of(layer: keras.Layer) -> str:
    config = {name: getattr(layer, name, None) for name in _SETTINGS}
    words = []
    for name, value in config.items():
        if isinstance(value, keras.Layer):
            value = kinds.ROUTER(value)
        elif isinstance(value, tuple | list):
            value = "×".join(map(str, value))
        value = getattr(value, "__name__", value)
        if value and value != "linear":
            words.append(_SETTINGS[name].format(value))
    return ", ".join(words).replace(", of ", " of ")


def command_of(flags: Mapping[str, Any] | None) -> str:
    """Return the command with these flags, if one can give them. Paths lose their folders."""
    if flags is None or flags.get("dataset") == kinds.ARRAYS:
        return ""
    words = ["keras-capsnet", "train"]
    for name, value in flags.items():
        kind = FLAGS[name].kind
        if kind in (kinds.FUNCTION, kinds.ROUTER) and value not in ROUTERS and ".py:" not in value:
            return ""  # It was an object in Python.
        if kind is kinds.SWITCH:
            words += (
                []
                if name in ("no_report", "no_test")
                else [spelt(name) if value else opposite(name)]
            )
        elif kind is kinds.NAMES:
            words += [spelt(name), *value]
        elif kind is kinds.SIZE:
            words += [spelt(name), "x".join(map(str, value))]
        else:
            text = str(value)
            words += [spelt(name), Path(text).name if Path(text).is_absolute() else text]
    return shlex.join(words)
