"""Layers without weights, which enlarge, join or fold their input."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_capsnet.ops.grids import as_channels, spread
from keras_capsnet.ops.signals import changes, own_steps, step_numbers
from keras_capsnet.ops.vectors import widen
from keras_capsnet.utils.aliases import Shape, Tensor

# A deviation under this share of the usual one is rounding error, and is not magnified.
_FAINTEST = 1e-5

# Changes of over a thirtieth of a signal's deviation count by their logarithm.
_MAGNIFICATION = 30

# So small a weight keeps batch normalisation, by its epsilon, from magnifying sizes that are all
# alike, as those of standardised signals are. It also lets a shape count for more than an offset.
_SIZE_WEIGHT = 0.01


def resizing_layers(small: Shape, large: Shape, dtype: Any) -> list[keras.Layer]:
    """Return layers that interpolate a signal, an image or a volume. Keras resizes only images."""
    if len(small) == 4:  # A volume is resized twice: with its width as channels, then row by row.
        depth, height, width, channels = small
        rows = large[0] * large[1]
        return [
            *resizing_layers((depth, height, width * channels), (*large[:2], None), dtype),
            *resizing_layers((rows, width, channels), (rows, *large[2:]), dtype),
        ]
    return [
        keras.layers.Reshape((1, *small)[-3:], dtype=dtype),  # A signal is one row.
        keras.layers.Resizing(*(1, *large)[-3:-1], data_format="channels_last", dtype=dtype),
    ]


@keras.saving.register_keras_serializable(package="keras_capsnet")
class Join(keras.layers.Layer):
    """Enlarges the first input by `factor`, cuts it to the size of the second, and adds them."""

    def __init__(self, factor: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.factor = factor

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        x, skip = inputs
        for axis in range(len(x.shape) - 2, 0, -1):
            x = spread(x, axis, self.factor, lambda each: each)
        return skip + x[(slice(None), *map(slice, ops.shape(skip)[1:-1]))]

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return input_shape[1]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "factor": self.factor}


@keras.saving.register_keras_serializable(package="keras_capsnet")
class AsChannels(keras.layers.Layer):
    """Lays the capsules at each place of a grid end to end, for a convolution to read."""

    def call(self, inputs: Tensor) -> Tensor:
        return as_channels(inputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        *others, types, dim = input_shape
        return (*others, types * dim)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "trainable": self.trainable, "dtype": self.dtype_policy.name}


@keras.saving.register_keras_serializable(package="keras_capsnet")
class Slopes(keras.layers.Layer):
    """Adds each channel's change since the step before as a channel. Stored models begin with it.

    It then lays every `fold` steps side by side. The next convolution so gets a wide view, without
    the wide, strided kernel that is slow on a CPU.
    """

    VIEWS = 2

    def __init__(self, fold: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fold = fold

    def views(self, signals: Tensor) -> list[Tensor]:
        return [signals, changes(signals, 1)]

    def call(self, inputs: Tensor) -> Tensor:
        x = ops.concatenate(self.views(inputs), axis=-1)
        if self.fold == 1:
            return x
        x = ops.pad(x, ((0, 0), (0, -x.shape[1] % self.fold), (0, 0)))
        return ops.reshape(x, (-1, *self.compute_output_shape(inputs.shape)[1:]))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, steps, channels = input_shape
        return (batch, steps and -(-steps // self.fold), self.VIEWS * channels * self.fold)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "fold": self.fold}


@keras.saving.register_keras_serializable(package="keras_capsnet")
class ShapeAndSize(Slopes):
    """Shows a signal's shape apart from its size, so that a faint one loses neither.

    Each channel becomes six: its values less their mean, compressed by asinh; its shape, which has
    a mean of 0 and a variance of 1 without any padding; the shape's slope; its change over four
    steps, with small changes magnified; the logarithm of its deviation; and its mean. They are
    folded as in `Slopes`.
    """

    VIEWS = 6

    def views(self, signals: Tensor) -> list[Tensor]:
        x = widen(signals)
        lengths = own_steps(x)
        is_own = ops.cast(step_numbers(x) < lengths, x.dtype)
        from_last = x - x[:, -1:]  # Padding and flat channels are then 0, without rounding error.
        centred = from_last - ops.sum(from_last, axis=1, keepdims=True) / lengths
        variance = ops.sum(ops.square(centred) * is_own, axis=1, keepdims=True) / lengths
        deviation = ops.sqrt(variance + _FAINTEST**2)
        shape = centred / deviation
        views = [
            _asinh(centred),
            shape * is_own,
            changes(shape, 1),
            _asinh(_MAGNIFICATION * changes(shape, 4)),
            _SIZE_WEIGHT * ops.log(deviation) + ops.zeros_like(x),
            _SIZE_WEIGHT * _asinh(x - centred),
        ]
        return [ops.cast(view, self.compute_dtype) for view in views]


def _asinh(x: Tensor) -> Tensor:
    """LiteRT has no op for it."""
    return ops.sign(x) * ops.log(ops.abs(x) + ops.sqrt(ops.square(x) + 1))
