"""One filter over one image: what every convolution here does many times over."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from keras_capsnet.ops.grids import zeros_around
from keras_capsnet.utils.arguments import positive_int


def feature_map(
    image: Any, kernel: Any, stride: int = 1, padding: str | int = "valid", flip: bool = False
) -> np.ndarray:
    """Slide a 2-D filter over a 2-D image, and return its responses in float64.

        S(i, j) = Σm Σn I(i·stride + m, j·stride + n) K(m, n)

    Args:
        image: A 2-D array.
        kernel: A 2-D array.
        stride: The step between the filter's positions.
        padding: `"valid"` for none, `"same"` as in Keras, `"full"` for every position at which
            the filter touches the image, or the number of zeros on each side.
        flip: Whether to turn the filter by 180° first, which makes it a true convolution. The
            default is cross-correlation, as in neural networks.

    Example:

    >>> kc.feature_map([[1, 1, 4, 4]] * 3, [[-1, 1], [-1, 1]])
    array([[0., 6., 0.],
           [0., 6., 0.]])
    """
    image = _matrix("image", image)
    kernel = _matrix("kernel", kernel)
    stride = positive_int("stride", stride)
    zeros = [
        _zeros(*sizes, stride, padding) for sizes in zip(image.shape, kernel.shape, strict=True)
    ]
    padded = np.pad(image, zeros)
    if np.less(padded.shape, kernel.shape).any():
        raise ValueError(
            f"A kernel of shape {kernel.shape} does not fit on an image of shape {image.shape} "
            f'with padding={padding!r}. Use a smaller kernel, or `padding="same"`.'
        )
    windows = sliding_window_view(padded, kernel.shape)[::stride, ::stride]
    return np.asarray(np.einsum("ijmn,mn->ij", windows, kernel[::-1, ::-1] if flip else kernel))


def _matrix(name: str, values: Any) -> np.ndarray:
    matrix = np.asarray(values, "float64")
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(f"`{name}` must have rows and columns. Received: shape {matrix.shape}")
    return matrix


def _zeros(size: int, taps: int, stride: int, padding: str | int) -> tuple[int, int]:
    """Return the number of zeros before and after one axis."""
    if isinstance(padding, int | np.integer) and padding >= 0:
        return int(padding), int(padding)
    named = {"valid": (0, 0), "same": zeros_around(size, taps, stride), "full": (taps - 1,) * 2}
    if str(padding) not in named:
        raise ValueError(
            '`padding` must be "valid", "same", "full" or one number of zeros, from 0 up. '
            f"Received: {padding=}"
        )
    return named[str(padding)]
