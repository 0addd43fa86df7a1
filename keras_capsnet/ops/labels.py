"""One form for the ways in which labels are written."""

from collections.abc import Mapping
from typing import Any

from keras import ops

from keras_capsnet.ops.vectors import dtype_of
from keras_capsnet.utils.aliases import Tensor


def as_multi_hot(labels: Tensor, num_classes: int, dtype: str, axes: int = 1) -> Tensor:
    """Return integer, one-hot or multi-hot labels as `(batch, num_classes)`.

    With more `axes` than the batch, each position has a label, and the result has those axes too.
    A lone class has no number: its label is 1 where it is present, and 0 where it is not.
    """
    labels = ops.convert_to_tensor(labels)
    shape = tuple(labels.shape)
    if len(shape) == axes + 1 and shape[-1] in (num_classes, None):
        return ops.cast(labels, dtype)
    if len(shape) == axes or shape[axes:] == (1,):
        ids = ops.expand_dims(labels, -1) if len(shape) == axes else labels
        if num_classes == 1:
            return ops.cast(ids, dtype)
        return ops.cast(
            ops.equal(ops.cast(ids, "int32"), ops.arange(num_classes, dtype="int32")), dtype
        )
    sizes = "batch," + " size," * (axes - 1)
    raise ValueError(
        f"Labels must be integers of shape ({sizes}), or one-hot or multi-hot rows of shape "
        f"({sizes} {num_classes}). Received: labels of shape {shape}"
    )


def like_scores(labels: Tensor, scores: Tensor) -> Tensor:
    """Return labels as multi-hot rows with the shape and the dtype of `scores`."""
    rows = as_multi_hot(labels, scores.shape[-1], dtype_of(scores), len(scores.shape) - 1)
    sizes = zip(rows.shape[1:-1], scores.shape[1:-1], strict=True)
    if any(ours and theirs and ours != theirs for ours, theirs in sizes):
        raise ValueError(
            f"Each of the output's positions {tuple(scores.shape[1:-1])} needs one label. "
            f"Received: labels for the positions {tuple(rows.shape[1:-1])}"
        )
    return rows


def labelled_pixels(labels: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """Return the truth and the scores as (pixels, classes). A pixel of no class is 0 in both."""
    scores = ops.reshape(scores, (-1, scores.shape[-1]))
    truth = as_multi_hot(ops.reshape(labels, (-1,)), scores.shape[-1], dtype_of(scores))
    return truth, scores * ops.sum(truth, axis=-1, keepdims=True)


def has_parts(y: Any) -> bool:
    """Return whether the targets name each object of a sample, and show it alone.

    Such targets are `{"classes": (batch, objects), "parts": (batch, objects, *input_shape)}`.
    """
    return isinstance(y, Mapping) and set(y) == {"classes", "parts"}


def labels_of(y: Any, num_classes: int) -> Any:
    """Return targets with parts as multi-hot rows, and other targets as they are."""
    if not has_parts(y):
        return y
    each = [as_multi_hot(c, num_classes, "float32") for c in ops.unstack(y["classes"], axis=1)]
    return ops.max(ops.stack(each), axis=0)


def label_rows(y: Any, num_classes: int) -> Tensor:
    """Return any targets that `fit` takes as multi-hot rows of float32."""
    return as_multi_hot(labels_of(y, num_classes), num_classes, "float32")
