"""Checks of users' data on its way into a model.

They run beside the model and not in it, because compiled graphs drop assertions.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from keras_capsnet.ops.labels import has_parts

#: Interpolation may overshoot a little. This share of the range is let through on either side.
SLACK = 0.01


@dataclass(frozen=True)
class InputChecks:
    """Refuses pixels outside `value_range`, and labels that name no class."""

    value_range: tuple[float, float] | None
    num_classes: int

    def __call__(self, x: Any, y: Any = None) -> Any:
        """Check anything that `fit` accepts, and return what to use in the place of `x`.

        Arrays are checked whole, streams batch by batch as they are read, and a `PyDataset`
        by its first batch. Nothing is consumed.
        """
        if _is_tf_dataset(x):
            return x.map(self._assert_in_graph)
        if isinstance(x, Iterator):
            return (self._check_batch(batch) for batch in x)
        if isinstance(x, keras.utils.PyDataset):
            self._check_batch(x[0])
        else:
            self._check_batch((x, y))
        return x

    def _check_batch(self, batch: Any) -> Any:
        x, y, _ = keras.utils.unpack_x_y_sample_weight(batch)
        if has_parts(y):
            classes = _as_array(y["classes"])
            self._check_batch((y["parts"], None if classes is None else classes.ravel()))
        pixels, labels = _as_array(x), _as_array(y)
        if pixels is not None and self.value_range is not None:
            low, high = self._bounds(self.value_range)
            if not low <= pixels.min() <= pixels.max() <= high:
                found = f"The input has values from {pixels.min():g} to {pixels.max():g}."
                raise ValueError(f"{found} {self._pixel_remedy(self.value_range)}")
        if labels is not None:
            if labels.dtype.kind not in "biuf":
                raise ValueError(f"The labels are not numbers. {self._label_remedy()}")
            if not 0 <= labels.min() <= labels.max() <= self._highest_label(labels.shape):
                found = f"The labels run from {labels.min():g} to {labels.max():g}."
                raise ValueError(f"{found} {self._label_remedy()}")
            if not self._are_rows(labels.shape) and (labels % 1).any():
                raise ValueError(f"The labels are not whole numbers. {self._label_remedy()}")
        return batch

    def _assert_in_graph(self, *batch: Any) -> Any:
        import tensorflow as tf

        def require(values: Any, low: float, high: float, remedy: str) -> None:
            values = tf.cast(values, "float32")
            within = tf.reduce_all((values >= low) & (values <= high))
            found = ["Found values from", tf.reduce_min(values), "to", tf.reduce_max(values)]
            tf.debugging.Assert(within, [*found, remedy])

        x, y, _ = keras.utils.unpack_x_y_sample_weight(batch)
        if has_parts(y):
            self._assert_in_graph(y["parts"], tf.reshape(y["classes"], [-1]))
        if tf.is_tensor(x) and self.value_range is not None:
            require(x, *self._bounds(self.value_range), self._pixel_remedy(self.value_range))
        if tf.is_tensor(y) and y.shape.rank is not None:
            require(y, 0, self._highest_label(y.shape), self._label_remedy())
            if y.dtype.is_floating and not self._are_rows(y.shape):
                tf.debugging.Assert(tf.reduce_all(y == tf.floor(y)), [self._label_remedy()])
        return batch if len(batch) > 1 else batch[0]

    def _are_rows(self, shape: Any) -> bool:
        return len(shape) == 2 and shape[1] in (self.num_classes, None)

    def _highest_label(self, shape: Any) -> int:
        return 1 if self._are_rows(shape) else self.num_classes - 1

    def _label_remedy(self) -> str:
        return (
            f"A model with num_classes={self.num_classes} takes class numbers from 0 to "
            f"{self.num_classes - 1}, or one-hot or multi-hot rows of 0 and 1."
        )

    @staticmethod
    def _bounds(value_range: tuple[float, float]) -> tuple[float, float]:
        low, high = value_range
        return low - SLACK * (high - low), high + SLACK * (high - low)

    @staticmethod
    def _pixel_remedy(value_range: tuple[float, float]) -> str:
        return (
            f"The model was built with value_range=({value_range[0]:g}, {value_range[1]:g}). "
            "Rescale the input (divide 8-bit pixels by 255), or build the model with the range "
            "of your data: value_range=(0, 255), or value_range=None for unbounded signals."
        )


def _is_tf_dataset(x: Any) -> bool:
    """Recognise `tf.data.Dataset` without importing TensorFlow."""
    return any(cls.__name__ == "DatasetV2" for cls in type(x).__mro__)


def _as_array(value: Any) -> np.ndarray | None:
    """Return the one non-empty array that `value` holds, if that is what it is."""
    leaves = keras.tree.flatten(value)
    if len(leaves) != 1:
        return None
    if keras.ops.is_tensor(leaves[0]):
        array = keras.ops.convert_to_numpy(leaves[0])
    elif hasattr(leaves[0], "__array__"):
        array = np.asarray(leaves[0])
    else:
        return None
    return array if array.size else None
