"""Taking a model apart at its pretrained backbone: the features, the head, and what may learn."""

import itertools
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import keras
import numpy as np

from keras_capsnet import _compat
from keras_capsnet.models import backbones

# The batches of a stream from which its features' statistics are taken.
_BATCHES = 64


def feature_extractor(model: keras.Model) -> keras.Model:
    """Return the backbone of a `from_backbone` model, up to the features before standardising."""
    return keras.Model(model.backbone.input, model.backbone.layers[-2].input)


def head_of(model: Any, *statistics: np.ndarray) -> Any:
    """Return a copy of all that follows `feature_extractor`, with any new mean and variance.

    Its weights are the last ones of the whole model, in the same order.
    """
    standard, dropout = (type(x).from_config(x.get_config()) for x in model.backbone.layers[-2:])
    head = model.on_features(keras.Sequential([standard, dropout]), model.backbone.output_shape[1:])
    head.set_weights(model.get_weights()[-len(head.weights) :])
    if statistics:
        _set_statistics(head.weights[:2], *statistics)
    return head


def parameters_learned(model: Any, is_fine_tuned: bool) -> int:
    """Return a model's parameters, without those of a pretrained backbone that stayed frozen."""
    frozen = None if is_fine_tuned else backbones.pretrained_in(model)
    return int(model.count_params() - (frozen.count_params() if frozen else 0))


def is_blank(model: Any) -> bool:
    """Return whether a model on a backbone has no statistics of its features yet."""
    return not model.backbone.layers[-2].weights[0].numpy().any()


def standardize_on(model: Any, batches: Iterable[Any]) -> None:
    """Give a model the statistics of its features on these inputs."""
    extractor, statistics = feature_extractor(model), model.backbone.layers[-2].weights
    features = np.concatenate([extractor.predict_on_batch(x) for x in batches])
    if features.var(0).any():  # Or else there is nothing to divide by.
        _set_statistics(statistics, features.mean(0, "float64"), features.var(0, "float64"))


def first_batches(x: Any) -> tuple[Any, list[np.ndarray]]:
    """Return what to use in the place of `fit`'s x, and all its inputs, or a stream's first."""
    if hasattr(x, "shape"):
        return x, [np.asarray(x[start : start + 32]) for start in range(0, len(x), 32)]
    # A stream may never end, and a generator must get back what was taken from it.
    x, ahead = itertools.tee(x) if isinstance(x, Iterator) else (x, x)
    batches = map(keras.utils.unpack_x_y_sample_weight, itertools.islice(ahead, _BATCHES))
    inputs = [np.asarray(batch[0]) for batch in batches]
    return (batch for batch in x) if isinstance(x, Iterator) else x, inputs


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
