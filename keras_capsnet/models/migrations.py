"""All knowledge of the models that older releases stored.

A `Baseline` of format 1 stored an experiment's name, and later a list of steps, but no graph.
"""

from collections.abc import Mapping
from typing import Any

import keras

from keras_capsnet.layers.normalization import Standardize, unit_scaling
from keras_capsnet.models.stack import Stack
from keras_capsnet.tasks import task_for
from keras_capsnet.utils import arguments

# The steps that release 0.1 looked up by name. The paper's CNNs are as they were then.
_STEPS = {
    "compact": [
        ("block", 32, 5, 2),
        ("shrink", 32, 3, 1),
        ("block", 48, 3, 1),
        ("block", 64, 3, 1),
        ("block", 96, 3, 2),
        ("block", 96, 3, 2),
        ("flatten", 0, 3, 1),
    ],
    "affine": [
        ("block", 32, 5, 2),
        ("block", 48, 3, 1),
        ("pool", 0, 3, 1),
        ("block", 64, 3, 1),
        ("block", 96, 3, 1),
        ("block", 96, 3, 1),
        ("average", 0, 3, 1),
        ("flatten", 0, 3, 1),
    ],
}


def migrated_baseline(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return a baseline's config in today's format."""
    config = dict(stored)
    name = config.pop("experiment", None)
    if not name:
        return config
    steps = config.pop("steps", None) or _STEPS.get(name)
    config["max_parameters"] = None
    if steps is None:
        return {**config, "network": name}

    dtype = config.get("dtype")
    objects = 2 if name in ("multimnist", "overlap") else 1
    stack = Stack(config.pop("input_shape"), dtype)
    stack.add(*unit_scaling(arguments.bounds(config["value_range"]), dtype))
    for kind, size, kernel, stride in steps:
        match kind:
            case "block":
                stack.block(size, kernel, stride, use_bias=True)
            case "conv":
                stack.conv(size, kernel, stride, activation="relu", algorithm=config["algorithm"])
            case "standardize":
                stack.add(Standardize(dtype=dtype))
            case "shrink":
                stack.shrink(size, use_bias=True)
            case "dense" | "dropout":
                getattr(stack, kind)(size)
            case "pool" | "average" | "flatten":
                getattr(stack, kind)()
            case _:
                raise ValueError(f"A stored baseline has a step of the unknown kind {kind!r}.")
    stack.classify(config.pop("num_classes"), task_for(objects=objects).activation)
    images = keras.Input(stack.shape, name="images")
    return {**config, "network": keras.Model(images, stack(images)), "objects": objects}
