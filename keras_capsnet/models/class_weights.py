"""`class_weight` for samples with several labels, of which Keras would weigh only the first."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from keras import ops

from keras_capsnet.models.input_checks import is_tf_dataset
from keras_capsnet.ops.device import as_written
from keras_capsnet.ops.labels import label_rows
from keras_capsnet.utils.aliases import Tensor


def has_several_labels(y: Any) -> bool:
    """Return whether `y` is an array of rows, of which any names more than one class."""
    return np.ndim(y) == 2 and bool(((np.asarray(y) == 1).sum(axis=1) > 1).any())


def with_sample_weights(
    x: Any, y: Any, class_weight: Mapping[int, float], sample_weight: Any, num_classes: int
) -> tuple[Any, Any]:
    """Return `fit`'s x and `sample_weight`, with which a sample weighs the mean of its classes."""
    if sample_weight is not None:
        raise ValueError("Pass `sample_weight` or `class_weight`, not both.")
    by_class = [float(class_weight.get(c, 1)) for c in range(num_classes)]

    def weights(y: Any) -> Tensor:
        present = label_rows(y, num_classes)
        count = ops.sum(present, axis=-1)
        total = ops.sum(present * np.array(by_class, "float32"), axis=-1)
        return ops.where(count > 0, total / ops.maximum(count, 1), 1)

    def weighed(*batch: Any) -> tuple[Any, Any, Tensor]:
        if len(batch) != 2:
            raise ValueError("With `class_weight`, each batch must be (inputs, labels).")
        return *batch, weights(batch[1])

    if y is not None:
        return x, ops.convert_to_numpy(weights(y))
    if is_tf_dataset(x):
        return x.map(as_written(weighed)), None
    if isinstance(x, Iterator):
        return (weighed(*batch) for batch in x), None
    raise ValueError(
        f"With several labels a sample, a {type(x).__name__} cannot take `class_weight`. Have it "
        "return (inputs, labels, sample weights) instead."
    )
