"""The first step of the preset `signal`."""

from typing import Any

import keras
from keras import ops

from keras_capsnet.utils.aliases import Shape, Tensor


@keras.saving.register_keras_serializable(package="keras_capsnet")
class Slopes(keras.layers.Layer):
    """Adds each channel's change since the step before as a channel, which shows fine detail.

    It then lays every `fold` steps side by side. The next convolution so gets a wide view, without
    the wide, strided kernel that is slow on a CPU.
    """

    def __init__(self, fold: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fold = fold

    def call(self, inputs: Tensor) -> Tensor:
        before = ops.concatenate([inputs[:, :1], inputs[:, :-1]], axis=1)
        x = ops.concatenate([inputs, inputs - before], axis=-1)
        if self.fold == 1:
            return x
        x = ops.pad(x, ((0, 0), (0, -x.shape[1] % self.fold), (0, 0)))
        return ops.reshape(x, (-1, *self.compute_output_shape(inputs.shape)[1:]))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, steps, channels = input_shape
        return (batch, steps and -(-steps // self.fold), 2 * channels * self.fold)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "fold": self.fold}
