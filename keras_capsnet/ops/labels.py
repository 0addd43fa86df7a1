"""One form for the ways in which labels are written."""

from collections.abc import Mapping
from typing import Any

from keras import ops

from keras_capsnet.aliases import Tensor


def as_multi_hot(labels: Tensor, num_classes: int, dtype: str) -> Tensor:
    """Return integer, one-hot or multi-hot labels as `(batch, num_classes)`."""
    labels = ops.convert_to_tensor(labels)
    shape = tuple(labels.shape)
    if len(shape) == 2 and shape[1] in (num_classes, None):
        return ops.cast(labels, dtype)
    if len(shape) == 1 or shape[1:] == (1,):
        ids = ops.cast(ops.reshape(labels, (-1, 1)), "int32")
        return ops.cast(ops.equal(ids, ops.arange(num_classes, dtype="int32")), dtype)
    raise ValueError(
        f"Labels must be integers of shape (batch,), or one-hot or multi-hot rows of shape "
        f"(batch, {num_classes}). Received: labels of shape {shape}"
    )


def has_parts(y: Any) -> bool:
    """Return whether the targets name each object of a sample, and picture it alone.

    Such targets are `{"classes": (batch, objects), "parts": (batch, objects, *input_shape)}`.
    """
    return isinstance(y, Mapping) and set(y) == {"classes", "parts"}


def labels_of(y: Any, num_classes: int) -> Any:
    """Return targets with parts as multi-hot rows, and other targets as they are."""
    if not has_parts(y):
        return y
    each = [as_multi_hot(c, num_classes, "float32") for c in ops.unstack(y["classes"], axis=1)]
    return ops.max(ops.stack(each), axis=0)
