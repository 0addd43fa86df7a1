"""Primary capsules from one filter for each channel."""

import keras
from keras import ops

from keras_capsnet.layers.primary_cap import PrimaryCap
from keras_capsnet.ops.device import on_two_or_more
from keras_capsnet.utils.aliases import Shape, Tensor


@keras.saving.register_keras_serializable(package="keras_capsnet")
class DepthwiseCap(PrimaryCap):
    """A `PrimaryCap` whose convolution is depthwise, as in Efficient-CapsNet.

    Each value of a capsule comes from one channel of the input, so it needs few weights. The input
    is a sequence or an image of `n_channels × dim_capsule` channels. `algorithm` has no effect.

    Example:

    >>> features = np.ones((2, 9, 9, 128), "float32")
    >>> tuple(kc.DepthwiseCap(dim_capsule=8, n_channels=16, kernel_size=9)(features).shape)
    (2, 16, 8)
    """

    def kernel_shape(self, input_shape: Shape) -> Shape:
        *taps, channels, filters = super().kernel_shape(input_shape)
        if channels != filters or len(taps) > 2:
            raise ValueError(
                f"DepthwiseCap expects a sequence or an image of {self.n_channels} × "
                f"{self.dim_capsule} channels. Received: input shape {tuple(input_shape)}"
            )
        return (*taps, 1, channels)

    def _convolve(self, x: Tensor, strides: Shape) -> Tensor:
        kernel = ops.swapaxes(ops.cast(self.kernel, self.compute_dtype), -1, -2)
        window = (kernel, strides, self.padding, "channels_last")
        return self._add_bias(on_two_or_more(lambda each: ops.depthwise_conv(each, *window), x))
