"""Taking a model apart at its pretrained backbone: the features, the head, and what may learn."""

from functools import partial
from typing import Any

import keras
import numpy as np

from keras_capsnet import _compat


def feature_extractor(model: keras.Model) -> keras.Model:
    """Return the backbone of a `from_backbone` model, up to the features before standardising."""
    return keras.Model(model.backbone.input, model.backbone.layers[-2].input)


def head_of(model: Any, mean: np.ndarray, variance: np.ndarray) -> Any:
    """Return a copy of all that follows `feature_extractor`, for features with these statistics.

    Its weights are the last ones of the whole model, in the same order.
    """
    standard, dropout = (type(x).from_config(x.get_config()) for x in model.backbone.layers[-2:])
    front = keras.Sequential([standard, dropout])
    on_features = {"input_shape": mean.shape, "backbone": front, "value_range": None}
    head = type(model).from_config({**model.get_config(), **on_features})
    head.set_weights(model.get_weights()[-len(head.weights) :])
    # The floor keeps a feature that hardly varies in training from being magnified later.
    standard.set_weights([mean, variance + 0.01 * variance.mean()])
    return head


def unfreeze(model: keras.Model) -> None:
    """Let the backbone learn, except its batch normalisation, which small batches would upset."""
    for layer in _compat.all_layers(model.backbone):
        layer.trainable = not isinstance(layer, keras.layers.BatchNormalization)
        # KerasHub resamples DINOv2's as it saves and loads them, so it would lose what they learn.
        if (positions := getattr(layer, "interpolated_position_embeddings", None)) is not None:
            positions.constraint = partial(_unchanged, positions.numpy())


def _unchanged(start: np.ndarray, _: Any) -> np.ndarray:
    return start


def refreeze(backbone: keras.Layer) -> None:
    """Freeze again the layers of frozen networks that, like KerasHub's, do not save their own."""
    for network in _compat.all_layers(backbone):
        is_frozen = isinstance(network, keras.Model) and not network.trainable
        if is_frozen and "layers" not in network.get_config():
            for layer in _compat.all_layers(network):
                layer.trainable = False
