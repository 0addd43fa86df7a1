"""Checks of users' data on its way into a model.

They run beside the model and not in it, because compiled graphs drop assertions.
"""

import itertools
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from keras_capsnet.errors import UserError
from keras_capsnet.ops.device import as_written
from keras_capsnet.ops.labels import has_parts

#: Interpolation may overshoot a little. This share of the range is let through on either side.
SLACK = 0.01

#: Datasets that were made for their model. Checking them would cost 0.1 s in every epoch.
SUITED: "weakref.WeakSet[Any]" = weakref.WeakSet()

# Up to this share beyond the range, the cause is resampling and not a wrong scale.
_OVERSHOOT = 0.25

# A `value_range` that reaches this high is meant for unscaled pixels.
_WIDE_RANGE = 100

# The batches from which statistics are taken. A stream may never end.
_FIRST_BATCHES = 64


@dataclass(frozen=True)
class InputChecks:
    """Refuses inputs of another shape, pixels outside `value_range`, and labels of no class."""

    shape: tuple[int | None, ...]
    value_range: tuple[float, float] | None
    num_classes: int
    #: −1 if that stands for a pixel without a label.
    lowest_label: int = 0
    #: Whether the targets are classes, and no numbers.
    has_classes: bool = True

    def __call__(self, x: Any, y: Any = None) -> Any:
        """Check anything that `fit` accepts, and return what to use in the place of `x`.

        Arrays are checked whole, streams batch by batch as they are read, and a `PyDataset`
        by its first batch. Nothing is consumed.
        """
        if is_tf_dataset(x):
            return x if x in SUITED else x.map(as_written(self._assert_in_graph))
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
        if pixels is not None:
            self._check_pixels(pixels)
        if labels is not None:
            (self._check_labels if self.has_classes else self._check_numbers)(labels)
        return batch

    def _check_pixels(self, pixels: np.ndarray) -> None:
        self._check_shape(pixels.shape[1:])
        if self.value_range is None:
            return
        lowest, highest = float(pixels.min()), float(pixels.max())
        if not self._within(lowest, highest, SLACK):
            remedy = self._pixel_remedy(self._within(lowest, highest, _OVERSHOOT))
            raise ValueError(f"The input has values from {lowest:g} to {highest:g}. {remedy}")
        if self._expects_bytes() and pixels.dtype.kind == "f" and _is_unit(lowest, highest):
            raise UserError(self._unit_remedy())

    def _check_numbers(self, y: np.ndarray) -> None:
        if y.dtype.kind not in "biuf" or y[:1].size != self.num_classes or not np.isfinite(y).all():
            raise ValueError(
                f"The model takes {self.num_classes} finite number(s) for each sample."
            )

    def _check_labels(self, labels: np.ndarray) -> None:
        remedy = self._label_remedy(labels.dtype.kind == "f")
        if labels.dtype.kind not in "biuf":
            raise ValueError(f"The labels are not numbers. {remedy}")
        lowest = labels.min()
        highest = labels.max()
        if not self.lowest_label <= lowest <= highest <= self._highest_label(labels.shape):
            raise ValueError(f"The labels run from {lowest:g} to {highest:g}. {remedy}")
        if not self._are_rows(labels.shape) and (labels % 1).any():
            raise ValueError(f"The labels are not whole numbers. {remedy}")

    def _assert_in_graph(self, *batch: Any) -> Any:
        import tensorflow as tf

        def ends(values: Any) -> tuple[Any, Any]:
            values = tf.cast(values, "float32")
            return tf.reduce_min(values), tf.reduce_max(values)

        def require(condition: Any, lowest: Any, highest: Any, remedy: Any) -> None:
            tf.debugging.Assert(condition, ["Found values from", lowest, "to", highest, remedy])

        x, y, _ = keras.utils.unpack_x_y_sample_weight(batch)
        if has_parts(y):
            self._assert_in_graph(y["parts"], tf.reshape(y["classes"], [-1]))
        if tf.is_tensor(x) and x.shape.rank:
            self._check_shape(tuple(x.shape[1:]))
        if tf.is_tensor(x) and self.value_range is not None:
            x32 = tf.cast(x, "float32")
            lowest, highest = ends(x)
            is_near = self._within(lowest, highest, _OVERSHOOT)
            remedy = tf.where(is_near, self._pixel_remedy(True), self._pixel_remedy(False))
            require(tf.reduce_all(self._within(x32, x32, SLACK)), lowest, highest, remedy)
            if self._expects_bytes() and x.dtype.is_floating:
                require(~_is_unit(lowest, highest), lowest, highest, self._unit_remedy())
        if tf.is_tensor(y) and y.shape.rank is not None and self.has_classes:
            labels = tf.cast(y, "float32")
            fit = (labels >= self.lowest_label) & (labels <= self._highest_label(y.shape))
            if not self._are_rows(y.shape):
                fit &= labels == tf.floor(labels)
            require(tf.reduce_all(fit), *ends(y), self._label_remedy(y.dtype.is_floating))
        return batch if len(batch) > 1 else batch[0]

    def _check_shape(self, found: tuple[int | None, ...]) -> None:
        """Keras checks the sizes only until TensorFlow retraces its step for a second shape."""
        if len(found) == len(self.shape) and any(
            a != b for a, b in zip(found, self.shape, strict=True) if None not in (a, b)
        ):
            raise ValueError(f"The model takes inputs of shape {self.shape}. Received: {found}")

    def _are_rows(self, shape: Any) -> bool:
        return len(shape) == 2 and shape[1] in (self.num_classes, None)

    def _highest_label(self, shape: Any) -> int:
        return 1 if self._are_rows(shape) else max(self.num_classes - 1, 1)

    def _label_remedy(self, are_real: bool) -> str:
        remedy = (
            f"A model with num_classes={self.num_classes} takes class numbers from 0 to "
            f"{self.num_classes - 1}, or one-hot or multi-hot rows of 0 and 1."
        )
        return remedy + (" For real values, use `kc.Regressor`." if are_real else "")

    def _within(self, lowest: Any, highest: Any, slack: float) -> Any:
        low, high = self.value_range or (0, 1)
        return (lowest >= low - slack * (high - low)) & (highest <= high + slack * (high - low))

    def _built_with(self) -> str:
        return "The model was built with value_range=({:g}, {:g}).".format(*self.value_range or ())

    def _pixel_remedy(self, is_near: bool) -> str:
        if is_near:
            return (
                f"{self._built_with()} Cubic and Lanczos resampling overshoot like this: clip the "
                "input to that range, with np.clip or keras.ops.clip."
            )
        return (
            f"{self._built_with()} Rescale the input (divide 8-bit pixels by 255), or build the "
            "model with the range of your data: value_range=(0, 255), or value_range=None for "
            "unbounded signals."
        )

    def _expects_bytes(self) -> bool:
        """Inputs of one axis whose range is wider still are token numbers."""
        _, high = self.value_range or (0, 0)
        return high >= _WIDE_RANGE and (len(self.shape) > 1 or high == 255)

    def _unit_remedy(self) -> str:
        return (
            f"No input value is over 1. {self._built_with()} It sees such images as black, and "
            "cannot learn from them. Leave the pixels unscaled, or use value_range=(0, 1)."
        )


def _is_unit(lowest: Any, highest: Any) -> Any:
    """Return whether pixels look as if they had been scaled to end at 1. Blank ones do not."""
    return (lowest < highest) & (lowest >= -1 - _OVERSHOOT) & (highest <= 1 + _OVERSHOOT)


def is_tf_dataset(x: Any) -> bool:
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


def first_batches(x: Any, part: int = 0) -> tuple[Any, list[np.ndarray]]:
    """Return what to use in the place of `fit`'s x, and all its inputs, or a stream's first.

    A stream's `part` 1 is its targets.
    """
    if hasattr(x, "shape"):
        return x, [np.asarray(x[start : start + 32]) for start in range(0, len(x), 32)]
    ahead = x
    if isinstance(x, Iterator):  # It must get back what is taken from it.
        whole, ahead = itertools.tee(x)
        x = (batch for batch in whole)
    batches = itertools.islice(ahead, _FIRST_BATCHES)
    return x, [np.asarray(keras.utils.unpack_x_y_sample_weight(each)[part]) for each in batches]
