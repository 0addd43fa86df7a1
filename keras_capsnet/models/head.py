"""A model as the head on a backbone: attaching it, taking it off, and what may learn."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import keras
import numpy as np

from keras_capsnet import _compat
from keras_capsnet.errors import UserError
from keras_capsnet.models.contract import InputContract
from keras_capsnet.utils.aliases import Shape, Tensor

#: The name of the models that `backbones.load_backbone` makes.
NAME = "pretrained"


def attach(backbone: keras.Layer, x: Tensor, dtype: Any) -> tuple[keras.Layer, Tensor]:
    """Return the backbone as the model holds it, and its feature map or sequence of `x`."""
    if not isinstance(backbone, keras.Layer):
        raise UserError(f"`backbone` must be a Keras model or layer. Received: {backbone!r}")
    inputs = getattr(backbone, "inputs", None) or ()
    if len(inputs) > 1:
        raise UserError(
            f"`backbone` must take one input, and this takes {[each.name for each in inputs]}. "
            "Wrap it in a keras.Model that makes them from one, such as a text encoder's padding "
            "mask from its token ids. Or build an encoder on it, and give that to kc.CapsuleModel."
        )
    if len(x.shape) == 2 and isinstance(_compat.leaves(backbone)[0], keras.layers.Embedding):
        backbone = _taking_integers(backbone, x.shape[1:])
        x = keras.ops.cast(x, "int32")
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


def pretrained_in(model: keras.Model) -> keras.Model | None:
    """Return the one of a model's own layers that `load_backbone` made, if it has one."""
    return next((layer for layer in model.layers if layer.name == NAME), None)


def feature_extractor(model: keras.Model) -> keras.Model:
    """Return the backbone of a `from_backbone` model, up to the features before standardising."""
    return keras.Model(model.backbone.input, model.backbone.layers[-2].input)


def head_of(model: Any, *statistics: np.ndarray) -> Any:
    """Return a copy of all that follows `feature_extractor`, with any new mean and variance.

    Its weights are the last ones of the whole model, in the same order.
    """
    standard, dropout = (type(x).from_config(x.get_config()) for x in model.backbone.layers[-2:])
    head = model.on_features(keras.Sequential([standard, dropout]), model.backbone.output_shape[1:])
    head.contract = InputContract(head.contract.shape, None)  # Features are no text or image.
    head.set_weights(model.get_weights()[-len(head.weights) :])
    if statistics:
        _set_statistics(head.weights[:2], *statistics)
    return head


def after_backbone(model: keras.Model, first: keras.Layer, shape: Shape) -> keras.Model:
    """Return an untrained copy of the chain of layers that follows a backbone, behind `first`."""
    after = model.layers[model.layers.index(pretrained_in(model)) + 1 :]
    copies = [type(layer).from_config(layer.get_config()) for layer in after]
    return keras.Sequential([keras.Input(shape), first, *copies])


def parameters_learned(model: Any, is_fine_tuned: bool) -> int:
    """Return a model's parameters, without those of a pretrained backbone that stayed frozen."""
    frozen = None if is_fine_tuned else pretrained_in(model)
    return int(model.count_params() - (frozen.count_params() if frozen else 0))


def lacks_statistics(model: Any) -> bool:
    """Return whether a model is of `from_backbone`, and has no statistics of its features yet."""
    return model.preset == "backbone" and not model.backbone.layers[-2].weights[0].numpy().any()


def standardize_on(model: Any, batches: Iterable[Any]) -> None:
    """Give a model the statistics of its features on these inputs."""
    extractor = feature_extractor(model)
    statistics = model.backbone.layers[-2].weights
    features = np.concatenate([extractor.predict_on_batch(x) for x in batches])
    if features.var(0).any():  # Or else there is nothing to divide by.
        _set_statistics(statistics, features.mean(0, "float64"), features.var(0, "float64"))


def _set_statistics(weights: Any, mean: np.ndarray, variance: np.ndarray) -> None:
    # The floor keeps a feature that hardly varies in training from being magnified later.
    for weight, value in zip(weights, (mean, variance + 0.01 * variance.mean()), strict=True):
        weight.assign(value)


def unfreeze(model: keras.Model) -> None:
    """Let the backbone learn, except its batch normalisation, which small batches would upset."""
    for layer in _compat.all_layers(model.backbone):
        layer.trainable = not isinstance(layer, keras.layers.BatchNormalization)
        # KerasHub resamples DINOv2's as it saves and loads them, so it would lose what they learn.
        positions = getattr(layer, "interpolated_position_embeddings", None)
        if positions is not None:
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
