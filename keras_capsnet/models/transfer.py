"""Fine-tuning a `CapsNet` on new classes."""

from collections.abc import Mapping
from typing import Any

import keras

from keras_capsnet import _compat
from keras_capsnet.layers.routed import copy_router
from keras_capsnet.models.classifier import with_dtype


def config_for_new_classes(
    model: Any, num_classes: int, overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the config of `model`, without all that belongs to its classes or its training."""
    config = model.get_config()
    for name in ("class_names", "name", "frozen", "contract", "preset", "quantized", "calibration"):
        config.pop(name, None)
    config.update(
        num_classes=num_classes,
        decoder=model.decoder is not None,  # One of the user's own fits only the old classes.
        # These two are passed as objects, because they may not be registered.
        activation=model.primary_capsules.activation,
        router=copy_router(model.class_capsules.router),
    )
    if model.objects > 1:
        config.update(objects=1, multi_label=False)
    if overrides.get("dtype", config["dtype"]) != config["dtype"]:
        config["backbone"] = with_dtype(config["backbone"], overrides["dtype"])
    return {**config, **overrides}


def copy_lower_layers(old: Any, new: Any, freeze: bool, overrides: Mapping[str, Any]) -> None:
    """Give `new` the weights that `old` has below its class capsules."""
    sources, targets = _lower_layers(old), _lower_layers(new)
    if _weight_shapes(sources) != _weight_shapes(targets):
        raise ValueError(
            "The trained weights cannot be copied, because the new arguments change their "
            f"shapes. Received: {overrides}"
        )
    for source, target in zip(sources, targets, strict=True):
        target.set_weights(source.get_weights())
        if freeze or not source.trainable:  # A partly frozen layer stays as it is.
            for layer in _compat.all_layers(target):
                layer.trainable = not freeze


def _lower_layers(model: Any) -> list[keras.Layer]:
    below = model.layers[: model.layers.index(model.class_capsules)]
    return [layer for layer in below if layer.weights]


def _weight_shapes(layers: list[keras.Layer]) -> list[tuple[int, ...]]:
    return [tuple(weight.shape) for layer in layers for weight in layer.weights]
