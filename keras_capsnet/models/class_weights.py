"""`class_weight` for samples with several labels, of which Keras would weigh only the first."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from keras import ops

from keras_capsnet.models.input_checks import is_tf_dataset
from keras_capsnet.ops.device import as_written
from keras_capsnet.ops.labels import as_multi_hot, labels_of
from keras_capsnet.utils.aliases import Tensor


def with_sample_weights(given: Mapping[str, Any], num_classes: int) -> dict[str, Any]:
    """Return arguments of `fit` in which each sample weighs the mean of its classes' weights."""
    if given.get("sample_weight") is not None:
        raise ValueError("Pass `sample_weight` or `class_weight`, not both.")
    x, by_class = given["x"], [float(given["class_weight"].get(c, 1)) for c in range(num_classes)]

    def weights(y: Any) -> Tensor:
        present = as_multi_hot(labels_of(y, num_classes), num_classes, "float32")
        count = ops.sum(present, axis=-1)
        total = ops.sum(present * np.array(by_class, "float32"), axis=-1)
        return ops.where(count > 0, total / ops.maximum(count, 1), 1)

    def weighed(*batch: Any) -> tuple[Any, Any, Tensor]:
        if len(batch) != 2:
            raise ValueError("With `class_weight`, each batch must be (inputs, labels).")
        return *batch, weights(batch[1])

    if given.get("y") is not None:
        return {"class_weight": None, "sample_weight": ops.convert_to_numpy(weights(given["y"]))}
    if is_tf_dataset(x):
        return {"class_weight": None, "x": x.map(as_written(weighed))}
    if isinstance(x, Iterator):
        return {"class_weight": None, "x": (weighed(*batch) for batch in x)}
    raise ValueError(
        f"With several labels a sample, a {type(x).__name__} cannot take `class_weight`. Have it "
        "return (inputs, labels, sample weights) instead."
    )
