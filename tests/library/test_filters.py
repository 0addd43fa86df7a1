"""One filter over one image."""

import numpy as np
import pytest
import scipy.signal
import tensorflow as tf
import tiny

import keras_capsnet as kc
from keras_capsnet.ops.fast.convolution import convolve

EDGE = np.array([[1, 1, 4, 4]] * 3, "float32")
WORKED = [
    ([[-1, 1], [-1, 1]], 1, False, [[0, 6, 0]] * 2),
    ([[-1, 1], [-1, 1]], 2, False, [[0, 0]]),
    ([[-1, 1], [-1, 1]], 1, True, [[0, -6, 0]] * 2),
    ([[1, 1], [-1, -1]], 1, False, [[0, 0, 0]] * 2),
]


@pytest.mark.parametrize(("kernel", "stride", "flip", "expected"), WORKED)
def test_the_worked_example(kernel, stride, flip, expected):
    np.testing.assert_array_equal(kc.feature_map(EDGE, kernel, stride, flip=flip), expected)
    weights = tf.constant(np.flip(kernel) if flip else kernel, "float32")[..., None, None]
    for algorithm in ("direct", "fast"):
        image = tf.constant(EDGE[None, ..., None])
        found = convolve(image, weights, (stride, stride), "valid", algorithm)
        np.testing.assert_allclose(tiny.array(found)[0, ..., 0], expected, atol=1e-5)


def test_against_scipy_and_tensorflow(rng):
    for _ in range(30):
        image, kernel = rng.normal(size=rng.integers(5, 12, 2)), rng.random(rng.integers(1, 6, 2))
        stride = int(rng.integers(1, 4))
        for flip, truth in ((False, scipy.signal.correlate2d), (True, scipy.signal.convolve2d)):
            for mode in ("valid", "full"):
                found = kc.feature_map(image, kernel, stride, mode, flip)
                np.testing.assert_allclose(found, truth(image, kernel, mode)[::stride, ::stride])
        for ours, theirs in (("same", "SAME"), (2, [[0, 0], [2, 2], [2, 2], [0, 0]])):
            stock = tf.nn.conv2d(image[None, ..., None], kernel[..., None, None], stride, theirs)
            found = kc.feature_map(image, kernel, stride, ours)
            np.testing.assert_allclose(found, stock[0, ..., 0], atol=1e-12)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((EDGE[None], EDGE), "`image`"),
        ((EDGE, [1, 2]), "`kernel`"),
        ((EDGE, EDGE.T), "does not fit"),
        ((EDGE, EDGE, 0), "stride"),
        ((EDGE, EDGE, 1, -1), "padding"),
        ((EDGE, EDGE, 1, "reflect"), "padding"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        kc.feature_map(*arguments)
