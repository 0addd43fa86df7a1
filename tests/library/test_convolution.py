"""Every way to compute the convolution gives the same values and gradients."""

import math

import numpy as np
import pytest
import reference
import tensorflow as tf
from reference import relative_error

from keras_capsnet.ops.fast import choice, convolution
from keras_capsnet.ops.fast.choice import break_even_batch
from keras_capsnet.ops.fast.convolution import convolve
from keras_capsnet.ops.fast.derived import derived_from
from keras_capsnet.ops.fast.toom_cook import tiling
from keras_capsnet.ops.geometry import Axis

PAPER = ((2, 20, 20, 256), (9, 9, 256, 256), (2, 2), "valid")


def random_case(seed):
    """Return the shapes of x and the kernel, the strides and the padding."""
    rng = np.random.default_rng(seed)
    taps, strides = rng.integers(1, 12, 2), rng.integers(1, 5, 2)
    padding = ("valid", "same")[seed % 2]
    sizes = rng.integers(taps if padding == "valid" else 1, 45, 2)
    if seed % 5 == 0:  # A sequence.
        taps[0] = strides[0] = sizes[0] = 1
    batch, channels, filters = rng.integers(1, 6, 3).tolist()
    x, kernel = (batch, *sizes.tolist(), channels), (*taps.tolist(), channels, filters)
    return x, kernel, tuple(strides.tolist()), padding


def value_and_gradients(function, x, kernel):
    x, kernel = tf.constant(x), tf.constant(kernel)
    with tf.GradientTape() as tape:
        tape.watch([x, kernel])
        y = function(x, kernel)
    upstream = np.random.default_rng(0).normal(size=y.shape).astype("float32")
    gradients = tape.gradient(y, [x, kernel], tf.constant(upstream, y.dtype))
    return [y, *map(tf.convert_to_tensor, gradients)]


def errors(case, algorithm="fast"):
    """Return the relative errors of the value and both gradients, against float64."""
    *shapes, strides, padding = case
    rng = np.random.default_rng(0)
    x, kernel = (rng.normal(size=shape).astype("float32") for shape in shapes)
    actual = value_and_gradients(lambda *a: convolve(*a, strides, padding, algorithm), x, kernel)
    direct = value_and_gradients(
        lambda *a: tf.nn.conv2d(*a, strides, padding.upper()), x.astype(float), kernel.astype(float)
    )
    assert relative_error(direct[0], reference.convolve(x, kernel, strides, padding)) < 1e-12
    return [relative_error(*pair) for pair in zip(actual, direct, strict=True)]


@pytest.mark.parametrize("seed", range(100))
def test_fast_matches_direct_on_random_shapes(seed):
    assert max(errors(random_case(seed))) < 1e-4


def test_the_random_shapes_are_tiled_and_untiled():
    def tiled(x, kernel, strides, padding):
        return tuple(
            tiling(Axis(x[n + 1], kernel[n], strides[n], padding)).tiles > 1 for n in (0, 1)
        )

    assert len({tiled(*random_case(seed)) for seed in range(100)}) == 4


def test_fast_matches_direct_on_the_papers_shape():
    assert max(errors(PAPER)) < 1e-4


@pytest.mark.parametrize("seed", range(20))
def test_patches_match_direct(seed, monkeypatch):
    monkeypatch.setattr(choice, "break_even_batch", lambda *_: math.inf)
    monkeypatch.setattr(choice, "_patches_pay", lambda *_: True)
    assert max(errors(random_case(seed), "auto")) < 1e-5


@pytest.mark.parametrize("seed", range(20))
def test_phases_match_direct(seed, monkeypatch):
    phases = choice.ConvolutionChoice("phases")
    monkeypatch.setattr(convolution, "choose_convolution", lambda *_: phases)
    assert max(errors(random_case(seed), "auto")) < 1e-5


@pytest.mark.parametrize("padding", ["valid", "same"])
@pytest.mark.parametrize(("taps", "stride"), [(13, 1), (14, 1), (15, 2), (27, 3), (41, 1)])
def test_a_wide_kernel_in_parts_matches_the_whole(taps, stride, padding):
    case = ((2, 4, 46, 3), (3, taps, 3, 2), (1, stride), padding)
    assert max(errors(case, "direct")) < 1e-5


@pytest.mark.parametrize(("size", "taps", "stride"), [(1, 3, 1), (2, 3, 2), (4, 6, 1), (5, 15, 2)])
def test_a_kernel_may_be_larger_than_the_image(size, taps, stride):
    case = ((2, size, size, 3), (taps, taps, 3, 2), (stride, stride), "same")
    assert max(errors(case, "direct")) < 1e-5


def test_the_papers_shape_takes_19_products_an_axis():
    axis = Axis(20, 9, 2, "valid")
    assert (tiling(axis).products, tiling(axis).tiles) == (19, 1)
    assert 1 < break_even_batch((axis, axis), 256, 256) <= 32


def test_auto_is_right_on_both_sides_of_its_threshold_in_one_graph(rng, monkeypatch):
    monkeypatch.setattr(choice, "break_even_batch", lambda *_: 3)
    kernel = rng.normal(size=(3, 3, 2, 4)).astype("float32")
    function = tf.function(
        lambda x: convolve(x, tf.constant(kernel), (2, 1), "same"),
        input_signature=[tf.TensorSpec((None, 7, 6, 2))],
    )
    for batch in (1, 2, 3, 4):
        x = rng.normal(size=(batch, 7, 6, 2)).astype("float32")
        assert relative_error(function(x), reference.convolve(x, kernel, (2, 1), "same")) < 1e-4
    assert function(np.zeros((0, 7, 6, 2), "float32")).shape == (0, 4, 6, 4)


@pytest.mark.parametrize(
    ("dtype", "cpu", "fast"),
    [("float32", True, True), ("float32", False, False), ("float16", True, False)],
)
def test_auto_uses_toom_cook_only_in_full_precision_on_a_cpu(dtype, cpu, fast, monkeypatch):
    monkeypatch.setattr(choice, "break_even_batch", lambda *_: 1)
    monkeypatch.setattr(choice, "on_cpu", lambda: cpu)
    transforms = []

    def store(transform, weight):
        transforms.append(transform)
        return transform(weight)

    with derived_from(store):
        convolve(tf.ones((2, 6, 6, 2), dtype), tf.ones((3, 3, 2, 2)), (1, 1), "valid")
    assert len(transforms) == fast


@pytest.mark.parametrize("algorithm", ["direct", "fast"])
def test_filters_are_not_flipped(algorithm):
    image = np.tile(np.array([1, 1, 4, 4], "float32"), (3, 1))[None, :, :, None]
    edge = np.array([[-1, 1], [-1, 1]], "float32")[:, :, None, None]
    y = convolve(tf.constant(image), tf.constant(edge), (1, 1), "valid", algorithm)
    np.testing.assert_allclose(y[0, :, :, 0], [[0, 6, 0]] * 2, atol=1e-5)
