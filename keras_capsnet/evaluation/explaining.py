"""Maps of what spoke for a model's answer, by hiding parts of the input.

That needs nothing but the model's scores, so it works for any network on any back end.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from keras_capsnet.errors import UserError

# By the number of axes: the cells along each. A hidden part is two cells wide.
_CELLS = {1: 16, 2: 7, 3: 5}
_BATCH = 16

#: From a batch of inputs to how much more each speaks for the answer than against it.
_Lead = Callable[[np.ndarray], np.ndarray]


def explain(model: keras.Model, x: Any, labels: Any = None) -> np.ndarray:
    """Return a map for each sample of what spoke for the answer.

    Parts of the input are hidden in turn. A place is high if the answer loses its lead without it.
    That takes 64 passes through the model for an image, and 216 for a volume.

    Args:
        model: Any Keras classifier of signals, images or volumes. It may return logits.
        x: Inputs, as for `model.predict`.
        labels: The class to explain in each sample. By default, the one with the highest score.

    Returns:
        Maps in the inputs' size without channels, from 0 to 1. One of zeros found nothing.

    Example:

    >>> layers = [keras.Input((16, 16, 1)), keras.layers.GlobalMaxPooling2D()]
    >>> bright = keras.Sequential([*layers, keras.layers.Dense(1, None, False, "ones")])
    >>> x = np.zeros((1, 16, 16, 1), "float32")
    >>> x[0, 4:6, 10:12] = 5
    >>> bool(kc.explain(bright, x)[0, 4:6, 10:12].max() == 1)
    True
    """
    x = np.asarray(x, "float32")
    if x.ndim - 2 not in _CELLS or not x.size:
        raise UserError(
            f"Expected a batch of signals, images or volumes, with channels. Received: {x.shape}"
        )
    scores = np.asarray(model.predict(x, verbose=0))
    if scores.ndim != 2:
        raise UserError("Only a model with one score for each class can be explained.")
    are_logits, is_single = not 0 <= scores.min() <= scores.max() <= 1, scores.shape[1] == 1
    answers = scores[:, 0] > (0 if are_logits else 0.5) if is_single else scores.argmax(axis=1)
    is_alone = is_single or getattr(model, "multi_label", False)

    def lead_of(label: int) -> _Lead:
        def lead(batch: np.ndarray) -> np.ndarray:
            found = np.asarray(model.predict_on_batch(batch), "float64")
            if is_alone:
                own = found[:, 0 if is_single else label]
                odds = own if are_logits else np.log((own + 1e-7) / (1 - own + 1e-7))
                return np.asarray(-odds if is_single and not label else odds)
            logs = found if are_logits else np.log(found + 1e-30)
            return np.asarray(logs[:, label] - np.logaddexp.reduce(np.delete(logs, label, 1), 1))

        return lead

    chosen = np.asarray(answers if labels is None else labels, int)
    return np.stack([_map(each, lead_of(n)) for each, n in zip(x, chosen, strict=True)])


def _map(x: np.ndarray, lead: _Lead) -> np.ndarray:
    from scipy import ndimage

    size = x.shape[:-1]
    cells = np.minimum(size, _CELLS[len(size)])
    parts = list(itertools.product(*map(_spans, size, cells)))
    blank = ndimage.gaussian_filter(x, (*np.divide(size, cells), 0))

    def without(part: tuple[slice, ...]) -> np.ndarray:
        (hidden := x.copy())[part] = blank[part]
        return hidden

    batches = (parts[start : start + _BATCH] for start in range(0, len(parts), _BATCH))
    drops = lead(x[None]) - np.concatenate([lead(np.stack(list(map(without, b)))) for b in batches])
    total, count = np.zeros((2, *size))
    for part, drop in zip(parts, drops, strict=True):
        total[part] += drop
        count[part] += 1
    heat = np.maximum(ndimage.gaussian_filter(total / count, np.divide(size, cells) / 2), 0)
    return np.asarray(heat / (heat.max() or 1), "float32")


def _spans(size: int, cells: int) -> Iterator[slice]:
    """Yield each pair of neighbouring cells, and each end, so that every cell is hidden twice."""
    edges = np.linspace(0, size, cells + 1).round().astype(int)
    return (slice(edges[max(n - 1, 0)], edges[min(n + 1, cells)]) for n in range(cells + 1))
