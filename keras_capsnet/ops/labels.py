"""One form for the ways in which labels are written."""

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
