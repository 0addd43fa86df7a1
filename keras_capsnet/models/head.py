"""Taking a model apart at its pretrained backbone: the features, the head, and what may learn."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import keras
import numpy as np

from keras_capsnet import _compat

# The batches of a stream from which its features' statistics are taken.
_BATCHES = 64


def feature_extractor(model: keras.Model) -> keras.Model:
    """Return the backbone of a `from_backbone` model, up to the features before standardising."""
    return keras.Model(model.backbone.input, model.backbone.layers[-2].input)


def head_of(model: Any, mean: np.ndarray, variance: np.ndarray) -> Any:
    """Return a copy of all that follows `feature_extractor`, for features with these statistics.

    Its weights are the last ones of the whole model, in the same order.
    """
    standard, dropout = (type(x).from_config(x.get_config()) for x in model.backbone.layers[-2:])
    head = model.on_features(keras.Sequential([standard, dropout]), mean.shape)
    head.set_weights(model.get_weights()[-len(head.weights) :])
    _set_statistics(head.weights[:2], mean, variance)
    return head


def standardize_on(model: Any, x: Any) -> Any:
    """Give an untrained model the statistics of its features on `fit`'s x, and return that x."""
    statistics = model.backbone.layers[-2].weights
    if model.optimizer.iterations.numpy() or statistics[0].numpy().any():
        return x
    extractor = feature_extractor(model)
    if hasattr(x, "shape"):
        features = extractor.predict(x, verbose=0)
    else:  # A stream may never end, and a generator must get back what was taken from it.
        x, ahead = itertools.tee(x) if isinstance(x, Iterator) else (x, x)
        batches = map(keras.utils.unpack_x_y_sample_weight, itertools.islice(ahead, _BATCHES))
        features = np.concatenate([extractor.predict_on_batch(batch[0]) for batch in batches])
        x = (batch for batch in x) if isinstance(x, Iterator) else x
    if features.var(0).any():  # Or else there is nothing to divide by.
        _set_statistics(statistics, features.mean(0, "float64"), features.var(0, "float64"))
    return x


def _set_statistics(weights: Any, mean: np.ndarray, variance: np.ndarray) -> None:
    # The floor keeps a feature that hardly varies in training from being magnified later.
    for weight, value in zip(weights, (mean, variance + 0.01 * variance.mean()), strict=True):
        weight.assign(value)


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
