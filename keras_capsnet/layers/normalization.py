"""Layers that bring values to one scale: by channel, by sample and by batch."""

from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_capsnet.ops.device import on_tensorflow
from keras_capsnet.ops.vectors import square, widen
from keras_capsnet.utils.aliases import Shape, Tensor


def unit_scaling(value_range: tuple[float, float] | None, dtype: Any) -> list[keras.Layer]:
    """Return a layer that maps `value_range` onto 0 to 1, if one is needed."""
    if value_range is None or value_range == (0, 1):
        return []
    low, high = value_range
    return [keras.layers.Rescaling(1 / (high - low), -low / (high - low), dtype=dtype)]


@keras.saving.register_keras_serializable(package="keras_capsnet")
class ChannelScale(keras.layers.Layer):
    """Centres and scales each channel by two numbers, which `adapt` learns and the model stores.

    Unlike `keras.layers.Normalization`, it takes medians over the samples. One scan that is stored
    on another scale then does not flatten all the others. In one of our models, the first `fit`
    adapts it.

    Example:

    >>> x = np.random.default_rng(0).normal(500, 20, (64, 100, 3))
    >>> scale = kc.ChannelScale()
    >>> scale.adapt([x])
    >>> round(float(np.std(scale(x))), 1)
    1.0
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})

    def build(self, input_shape: Shape) -> None:
        options = {"shape": (input_shape[-1],), "trainable": False, "autocast": False}
        self.centre = self.add_weight(name="centre", initializer="zeros", **options)
        self.spread = self.add_weight(name="spread", initializer="ones", **options)

    @property
    def is_adapted(self) -> bool:
        return bool(ops.any(self.centre != 0) or ops.any(self.spread != 1))

    def adapt(self, batches: Iterable[np.ndarray]) -> None:
        """Learn from batches of training samples."""
        means, variances = [], []
        for batch in batches:
            for sample in batch:
                rows = np.reshape(sample, (-1, sample.shape[-1])).astype("float64")
                means.append(rows.mean(axis=0))
                variances.append(rows.var(axis=0))
        if not self.built:
            self.build((None, len(means[0])))
        centre = np.median(means, axis=0)
        squares = variances + (means - centre) ** 2
        # A channel that is silent in most samples takes its scale from the others.
        usual = np.median(squares, axis=0)
        usual = np.where(usual > 0, usual, squares.mean(axis=0))
        self.centre.assign(centre)
        self.spread.assign(np.sqrt(np.where(usual > 0, usual, 1)))

    def call(self, inputs: Tensor) -> Tensor:
        return ops.cast(self.scaled(inputs), self.compute_dtype)

    def scaled(self, x: Tensor) -> Tensor:
        return (widen(x) - self.centre) / self.spread

    def unscaled(self, x: Tensor) -> Tensor:
        return widen(x) * self.spread + self.centre

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "trainable": self.trainable, "dtype": self.dtype_policy.name}


@keras.saving.register_keras_serializable(package="keras_capsnet")
class Standardize(keras.layers.Layer):
    """Gives each sample a mean of 0 and a variance of 1, over all its positions and channels.

    Args:
        span: The width of the input's range. A deviation under 1/255 of it is not magnified.
    """

    def __init__(self, span: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.span = span

    def call(self, inputs: Tensor) -> Tensor:
        x = widen(inputs)
        axes = tuple(range(1, len(inputs.shape)))
        x = x - ops.mean(x, axes, keepdims=True)
        variance = ops.mean(square(x), axes, keepdims=True)
        x = x * ops.rsqrt(ops.maximum(variance, (self.span / 255) ** 2))
        return ops.cast(x, self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "span": self.span}


@keras.saving.register_keras_serializable(package="keras_capsnet")
class SharedNorm(keras.layers.BatchNormalization):
    """Takes its statistics over all replicas under `tf.distribute`, and loads on any back end.

    Its moving averages start from the first batch. Keras starts them from a variance of 1, which
    hides the far smaller true one for dozens of steps, and so leaves a short run at chance.

    On one device it trains with TensorFlow's one op for it, instead of with a dozen.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "synchronized": on_tensorflow()})

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        if not (training and self.trainable):
            return super().call(inputs, training, mask)
        is_first = ops.all((self.moving_mean == 0) & (self.moving_variance == 1))
        can_fuse = mask is None and self._can_fuse(inputs)
        y = self._fused(inputs) if can_fuse else super().call(inputs, training, mask)
        kept = self.momentum * ops.cast(is_first, self.variable_dtype)
        self.moving_mean.assign(self.moving_mean / (1 - kept))
        self.moving_variance.assign((self.moving_variance - kept) / (1 - kept))
        return y

    def _fused(self, inputs: Tensor) -> Tensor:
        import tensorflow as tf

        # The op takes images, and any other grid has the same statistics as one column.
        column = tf.reshape(inputs, (tf.shape(inputs)[0], -1, 1, inputs.shape[-1]))
        y, mean, unbiased = tf.compat.v1.nn.fused_batch_norm(
            inputs if len(inputs.shape) == 4 else column,
            self.gamma,
            self.beta,
            epsilon=self.epsilon,
        )
        count = ops.cast(ops.prod(ops.shape(inputs)[:-1]), "float32")
        variance = unbiased * (count - 1) / count
        for moving, new in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(self.momentum * moving + (1 - self.momentum) * new)
        return tf.ensure_shape(tf.reshape(y, tf.shape(inputs)), inputs.shape)

    def _can_fuse(self, inputs: Tensor) -> bool:
        if not on_tensorflow():
            return False
        import tensorflow as tf

        is_plain = self.scale and self.center and self.axis == -1 and len(inputs.shape) >= 3
        return bool(
            is_plain
            and self.compute_dtype in ("float32", "bfloat16")
            and tf.distribute.get_strategy().num_replicas_in_sync == 1
        )
