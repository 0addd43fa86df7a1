"""The layers in front of the capsules: scaling, and a backbone."""

from typing import Any

import keras

from keras_capsnet import _compat
from keras_capsnet.errors import UserError
from keras_capsnet.utils.aliases import Shape, Tensor


def unit_scaling(value_range: tuple[float, float] | None, dtype: Any) -> list[keras.Layer]:
    """Return a layer that maps `value_range` onto 0 to 1, if one is needed."""
    if value_range is None or value_range == (0, 1):
        return []
    low, high = value_range
    return [keras.layers.Rescaling(1 / (high - low), -low / (high - low), dtype=dtype)]


def backbone_features(backbone: keras.Layer, x: Tensor, dtype: Any) -> tuple[keras.Layer, Tensor]:
    """Return the backbone as the model holds it, and its feature map or sequence of `x`."""
    if not isinstance(backbone, keras.Layer):
        raise UserError(f"`backbone` must be a Keras model or layer. Received: {backbone!r}")
    if len(inputs := getattr(backbone, "inputs", None) or ()) > 1:
        raise UserError(
            f"`backbone` must take one input, and this takes {[each.name for each in inputs]}. "
            "Wrap it in a keras.Model that makes them from one, such as a text encoder's padding "
            "mask from its token ids. Or build an encoder on it, and give that to kc.CapsuleModel."
        )
    if len(x.shape) == 2 and isinstance(_compat.leaves(backbone)[0], keras.layers.Embedding):
        backbone, x = _taking_integers(backbone, x.shape[1:]), keras.ops.cast(x, "int32")
    try:
        if inputs and len(inputs[0].shape) == len(x.shape):  # A `Sequential` checks only on data.
            sizes = zip(inputs[0].shape[1:], x.shape[1:], strict=True)
            if any(own and given and own != given for own, given in sizes):
                raise ValueError(f"It takes {inputs[0].shape[1:]}.")
        features = backbone(x)
    except Exception as error:  # A user's layer may raise anything.
        raise UserError(
            f"`backbone` cannot be called on samples of the shape {x.shape[1:]}. Check "
            f"`input_shape`, or give an encoder of your own to kc.CapsuleModel. {error}"
        ) from error
    if not keras.backend.is_keras_tensor(features) or len(features.shape) not in (2, 3, 4, 5):
        raise UserError(
            "`backbone` must return one feature map, volume, sequence or vector for each sample. "
            f"Received: a backbone that returns {features}"
        )
    if len(features.shape) == 2:  # A pooled vector is a sequence of one step.
        features = keras.layers.Reshape((1, features.shape[-1]), dtype=dtype)(features)
    return backbone, features


def _taking_integers(layer: keras.Layer, shape: Shape) -> keras.Layer:
    """A `Sequential` casts its input to its first layer's dtype, and half precision rounds ids."""
    if not isinstance(layer, keras.Sequential):
        return layer
    first, *others = layer.layers
    layers = [keras.Input(shape, dtype="int32"), _taking_integers(first, shape), *others]
    return keras.Sequential(layers, layer.trainable, layer.name)


def primary_window(features: Shape) -> tuple[int, int]:
    """Return a primary kernel size and stride that suit a backbone's batch of `features`."""
    shortest = min((size for size in features[1:-1] if size), default=3)
    return min(3, shortest), 2 if shortest > 8 else 1


def with_dtype(config: Any, dtype: Any) -> Any:
    """Return a serialised backbone with every layer in it set to the policy `dtype`."""
    if isinstance(config, list):
        return [with_dtype(item, dtype) for item in config]
    if not isinstance(config, dict):
        return config
    config = {key: with_dtype(value, dtype) for key, value in config.items()}
    policy = keras.dtype_policies.get(dtype)
    if "trainable" in config and "dtype" in config:  # A layer.
        config["dtype"] = policy.name
    elif "batch_shape" in config and keras.backend.is_float_dtype(config["dtype"]):  # An input.
        config["dtype"] = policy.variable_dtype
    return config
