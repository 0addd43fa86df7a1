"""Keeping batches of one image or none away from TensorFlow's CPU kernels."""

from collections.abc import Callable

from keras import ops

from keras_capsnet.aliases import Tensor
from keras_capsnet.ops.device import on_cpu, on_tensorflow
from keras_capsnet.ops.vectors import dtype_of


def on_two_or_more(kernel: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Return `kernel(x)`, but fill a short batch up with blank images for the call.

    With oneDNN on AVX2, the convolution never returns for some single images, such as
    (1, 20, 20, 256) with a 9×9 filter. On an empty batch, which a replica may get, its result has
    the wrong shape, and the gradient of pooling ends the process.
    """
    if x.shape[0] not in (0, 1, None) or not (on_tensorflow() and on_cpu()):
        return kernel(x)
    batch = ops.shape(x)[0]
    blanks = ops.zeros((ops.maximum(2 - batch, 0), *ops.shape(x)[1:]), dtype_of(x))
    return kernel(ops.concatenate([x, blanks]))[:batch]
