"""Maps of what spoke for a model's answer. `benchmarks/explaining.py` chose between the methods."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_capsnet import _compat
from keras_capsnet.errors import UserError
from keras_capsnet.models import backbones
from keras_capsnet.ops.device import on_tensorflow
from keras_capsnet.utils.aliases import Tensor

# By the number of axes: the cells along each. Occlusion hides two neighbouring ones at a time.
_CELLS = {1: 16, 2: 7, 3: 5}
_BATCH, _STEPS = 16, 8

#: From a batch's scores to how far each favours the answer over the others, as log odds.
Lead = Callable[[Tensor], Tensor]
#: From a model, one input and its lead to a map, of any sign and scale.
Method = Callable[[keras.Model, np.ndarray, Lead], np.ndarray]


def explain(
    model: keras.Model, x: Any, labels: Any = None, method: Method | None = None
) -> np.ndarray:
    """Return a map for each sample of what spoke for the answer.

    Args:
        model: Any Keras classifier of signals, images or volumes. It may return logits.
        x: Inputs, as for `model.predict`.
        labels: The class to explain in each sample. By default, the one with the highest score.
        method: By default integrated gradients. Pretrained backbones and transformers, whose
            gradients are noisy, get occlusion, as do other back ends than TensorFlow.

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
    x = np.asarray(x, "float32")
    if x.ndim - 2 not in _CELLS or not x.size:
        raise UserError(f"Expected a batch of signals, images or volumes. Received: {x.shape}")
    scores = np.asarray(model.predict(x, verbose=0))
    if scores.ndim != 2:
        raise UserError("Only a model with one score for each class can be explained.")
    are_logits, is_single = not 0 <= scores.min() <= scores.max() <= 1, scores.shape[1] == 1
    answers = scores[:, 0] > (0 if are_logits else 0.5) if is_single else scores.argmax(axis=1)

    def lead_of(label: int) -> Lead:
        def lead(found: Tensor) -> Tensor:
            found = ops.cast(found, "float32")
            if is_single or getattr(model, "multi_label", False):  # The class stands by itself.
                own = found[:, 0 if is_single else label]
                odds = own if are_logits else ops.log((own + 1e-7) / (1 - own + 1e-7))
                return -odds if is_single and not label else odds
            logs = found if are_logits else ops.log(found + 1e-30)
            others = ops.concatenate([logs[:, :label], logs[:, label + 1 :]], axis=1)
            return logs[:, label] - ops.logsumexp(others, axis=1)

        return lead

    method = method or (integrated_gradients if _has_smooth_gradients(model) else occlusion)
    chosen = np.asarray(answers if labels is None else labels, int).tolist()
    maps = (
        np.maximum(method(model, each, lead_of(n)), 0) for each, n in zip(x, chosen, strict=True)
    )
    return np.array([each / (each.max() or 1) for each in maps], "float32")


def _has_smooth_gradients(model: keras.Model) -> bool:
    layers = _compat.all_layers(model)
    is_noisy = any(x.name == backbones.NAME or "Attention" in type(x).__name__ for x in layers)
    return on_tensorflow() and not is_noisy


def integrated_gradients(model: keras.Model, x: np.ndarray, lead: Lead) -> np.ndarray:
    """Credit each value with its share of the lead, on the way from a flat input to this one."""
    import tensorflow as tf
    from scipy import ndimage

    flat = x.mean(axis=tuple(range(x.ndim - 1)))
    shares = (np.arange(_STEPS, dtype="float32") + 0.5) / _STEPS
    with tf.GradientTape() as tape:
        tape.watch(path := tf.constant(flat + np.multiply.outer(shares, x - flat)))
        found = lead(model(path, training=False))
    if (gradients := tape.gradient(found, path)) is None:
        return occlusion(model, x, lead)
    credit = (gradients.numpy().mean(axis=0) * (x - flat)).sum(axis=-1)
    return np.asarray(ndimage.gaussian_filter(credit, np.divide(credit.shape, 24)))


def occlusion(model: keras.Model, x: np.ndarray, lead: Lead) -> np.ndarray:
    """Blur one part after another, and credit each with the lead that is lost."""
    from scipy import ndimage

    size = x.shape[:-1]
    cells = np.minimum(size, _CELLS[len(size)])
    parts = list(itertools.product(*map(_spans, size, cells)))
    blurred = ndimage.gaussian_filter(x, (*np.divide(size, cells), 0))

    def without(part: tuple[slice, ...]) -> np.ndarray:
        (hidden := x.copy())[part] = blurred[part]
        return hidden

    def leads(batch: Any) -> np.ndarray:
        return np.asarray(ops.convert_to_numpy(lead(model.predict_on_batch(np.stack(list(batch))))))

    batches = (
        map(without, parts[start : start + _BATCH]) for start in range(0, len(parts), _BATCH)
    )
    total = np.zeros(size)
    for part, lost in zip(
        parts, leads([x]) - np.concatenate(list(map(leads, batches))), strict=True
    ):
        total[part] += lost
    return np.asarray(ndimage.gaussian_filter(total, np.divide(size, cells) / 2))


def _spans(size: int, cells: int) -> Iterator[slice]:
    """Yield each pair of neighbouring cells, and each end, so that every cell is hidden twice."""
    edges = np.linspace(0, size, cells + 1).round().astype(int)
    return (slice(edges[max(n - 1, 0)], edges[min(n + 1, cells)]) for n in range(cells + 1))
