"""Saliency maps. `benchmarks/explaining.py` chose between the methods."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_capsnet import _compat
from keras_capsnet.errors import UserError
from keras_capsnet.models import backbones
from keras_capsnet.models.baseline import last_activation
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.ops.device import on_tensorflow
from keras_capsnet.routers import Router
from keras_capsnet.tasks import Numbers
from keras_capsnet.utils.aliases import Tensor
from keras_capsnet.utils.arguments import one_of

# By the number of axes: the cells along each. Occlusion hides two neighbouring ones at a time.
_CELLS = {1: 16, 2: 7, 3: 5}
_BATCH, _STEPS = 16, 8

#: From a batch's scores to how far each favours the answer over the others, as log odds.
LogOdds = Callable[[Tensor], Tensor]
#: From a model, one input and its log odds to a map, of any sign and scale.
Method = Callable[[keras.Model, np.ndarray, LogOdds], np.ndarray]


def explain(
    model: keras.Model, x: Any, labels: Any = None, method: str | None = None
) -> np.ndarray:
    """Return a saliency map for each sample: which parts of it count most for the answer.

    Args:
        model: Any Keras classifier of signals, images, volumes or token numbers. Unless its last
            layer is a softmax, a sigmoid or a `Length`, it is taken to return logits. Or a
            `Regressor`, whose map shows what moves a number either way.
        x: Inputs, as for `model.predict`.
        labels: The number of the class to explain in each sample. By default, the highest score's.
        method: By default `"integrated_gradients"`. Pretrained backbones and transformers, whose
            gradients are noisy, get `"occlusion"`, as do other back ends than TensorFlow.
            Token numbers get `"masking"`.

    Returns:
        Maps in the inputs' size without channels, from 0 to 1. One of zeros found nothing.

    Example:

    >>> layers = [keras.Input((16, 16, 1)), keras.layers.GlobalMaxPooling2D()]
    >>> brightest = keras.Sequential([*layers, keras.layers.Dense(1, None, False, "ones")])
    >>> x = np.zeros((1, 16, 16, 1), "float32")
    >>> x[0, 4, 10] = 5
    >>> np.argwhere(kc.explain(brightest, x)[0] == 1).tolist()
    [[4, 10]]
    """
    x = _checked_inputs(model, x)
    scores = np.asarray(model.predict(x, verbose=0))
    if scores.ndim != 2:
        raise UserError("Only a model with one score for each class can be explained.")
    are_logits = _gives_logits(model)
    is_single = scores.shape[1] == 1
    are_numbers = getattr(model, "task", None) == Numbers()
    if labels is None and are_numbers:
        labels = np.zeros(len(x), int)
    elif labels is None and is_single:
        labels = scores[:, 0] > (0 if are_logits else 0.5)
    elif labels is None:
        labels = scores.argmax(axis=1)
    labels = _checked_labels(labels, len(x), max(scores.shape[1], 2))

    def log_odds(label: int, found: Tensor) -> Tensor:
        found = ops.cast(found, "float32")
        if are_numbers:
            return found[:, label]
        if is_single or getattr(model, "multi_label", False):  # The class stands by itself.
            own = found[:, 0 if is_single else label]
            odds = own if are_logits else ops.log((own + 1e-7) / (1 - own + 1e-7))
            return -odds if is_single and not label else odds
        logs = found if are_logits else ops.log(found + 1e-30)
        others = ops.concatenate([logs[:, :label], logs[:, label + 1 :]], axis=1)
        return logs[:, label] - ops.logsumexp(others, axis=1)

    attribute = METHODS[one_of("method", method or default_method(model), list(METHODS))]
    maps = []
    for sample, label in zip(x, labels, strict=True):
        credit = attribute(model, sample, partial(log_odds, label))
        credit = np.abs(credit) if are_numbers else credit
        maps.append(credit.clip(0) / max(credit.max(), 1e-30))
    return np.array(maps, "float32")


def _checked_inputs(model: keras.Model, x: Any) -> np.ndarray:
    """Return a batch with its axis of channels, which `predict` lets one leave out."""
    x = np.asarray(x, "float32")
    shape = getattr(model, "input_shape", [None])
    if x.ndim == len(shape) - 1 and shape[-1] == 1:
        x = x[..., None]
    if (x.ndim - 2 not in _CELLS and not _takes_tokens(model)) or not x.size:
        raise UserError(f"Expected a batch of signals, images or volumes. Received: {x.shape}")
    if not np.isfinite(x).all():
        raise UserError("The inputs hold NaN or infinity.")
    return x


def _checked_labels(labels: Any, samples: int, classes: int) -> list[int]:
    labels = np.asarray(labels)
    if labels.shape != (samples,) or not np.isin(labels, range(classes)).all():
        raise UserError(f"`labels` must be {samples} class number(s), from 0 to {classes - 1}.")
    return list(map(int, labels))


def _gives_logits(model: keras.Model) -> bool:
    """The model decides, and not its scores, so that no map depends on the rest of its batch."""
    is_ours = isinstance(model, Classifier)
    return not is_ours and last_activation(model) not in ("softmax", "sigmoid", "length", "readout")


def default_method(model: keras.Model) -> str:
    """Return the name of the method that suits a model."""
    if _takes_tokens(model):
        return "masking"
    layers = _compat.all_layers(model)
    is_noisy = any(x.name == backbones.NAME or _is_transformers(x) for x in layers)
    return "integrated_gradients" if on_tensorflow() and not is_noisy else "occlusion"


def _takes_tokens(model: keras.Model) -> bool:
    has_one_axis = len(getattr(model, "input_shape", ())) == 2
    layers = _compat.all_layers(model)
    return has_one_axis and any(isinstance(x, keras.layers.Embedding) for x in layers)


def _is_transformers(layer: keras.Layer) -> bool:
    return "Attention" in type(layer).__name__ and not isinstance(layer, Router)


def integrated_gradients(model: keras.Model, x: np.ndarray, log_odds: LogOdds) -> np.ndarray:
    """Credit each value with its share of the log odds, on the path from a flat input."""
    import tensorflow as tf
    from scipy import ndimage

    flat = x.mean(axis=tuple(range(x.ndim - 1)))
    shares = (np.arange(_STEPS, dtype="float32") + 0.5) / _STEPS
    path = tf.constant(flat + np.multiply.outer(shares, x - flat))
    with tf.GradientTape() as tape:
        tape.watch(path)
        found = log_odds(model(path, training=False))
    gradients = tape.gradient(found, path)
    if gradients is None:
        return occlusion(model, x, log_odds)
    credit = (gradients.numpy().mean(axis=0) * (x - flat)).sum(axis=-1)
    return np.asarray(ndimage.gaussian_filter(credit, np.divide(credit.shape, 24)))


def occlusion(model: keras.Model, x: np.ndarray, log_odds: LogOdds) -> np.ndarray:
    """Blur one part after another, and credit each with the log odds that are lost."""
    from scipy import ndimage

    size = x.shape[:-1]
    cells = np.minimum(size, _CELLS[len(size)])
    parts = list(itertools.product(*map(_spans, size, cells)))
    blurred = ndimage.gaussian_filter(x, (*np.divide(size, cells), 0))

    def odds_of(batch: np.ndarray) -> np.ndarray:
        return np.asarray(ops.convert_to_numpy(log_odds(model.predict_on_batch(batch))))

    (unhidden,) = odds_of(x[None])
    total = np.zeros(size)
    for start in range(0, len(parts), _BATCH):
        hidden = parts[start : start + _BATCH]
        batch = np.repeat(x[None], len(hidden), axis=0)
        for sample, part in zip(batch, hidden, strict=True):
            sample[part] = blurred[part]
        for part, left in zip(hidden, odds_of(batch), strict=True):
            total[part] += unhidden - left
    return np.asarray(ndimage.gaussian_filter(total, np.divide(size, cells) / 2))


def _spans(size: int, cells: int) -> Iterator[slice]:
    """Yield each pair of neighbouring cells, and each end, so that every cell is hidden twice."""
    edges = np.linspace(0, size, cells + 1).round().astype(int)
    return (slice(edges[max(n - 1, 0)], edges[min(n + 1, cells)]) for n in range(cells + 1))


def masking(model: keras.Model, x: np.ndarray, log_odds: LogOdds) -> np.ndarray:
    """Make one token after another unknown, and credit each with the log odds that are lost."""
    vocabulary = model.contract.vocabulary if isinstance(model, Classifier) else ()
    places = np.flatnonzero(x)
    batch = np.repeat(x[None], 1 + len(places), axis=0)
    batch[1 + np.arange(len(places)), places] = vocabulary.index("[UNK]") if vocabulary else 0
    parts = np.array_split(batch, -(-len(batch) // (4 * _BATCH)))
    odds = ops.convert_to_numpy(log_odds(np.concatenate(list(map(model.predict_on_batch, parts)))))
    credit = np.zeros(len(x))
    credit[places] = odds[0] - odds[1:]
    return credit


#: The ways to make a map.
METHODS: dict[str, Method] = {
    "integrated_gradients": integrated_gradients,
    "occlusion": occlusion,
    "masking": masking,
}
