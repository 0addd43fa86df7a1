"""Which method is fastest, by shape, batch, dtype and device. Nothing here computes a result."""

import math
from typing import NamedTuple

from keras_capsnet.ops.device import (
    for_converter,
    on_cpu,
    on_gpu_with_xla,
    on_tensorflow,
    serves_one,
)
from keras_capsnet.ops.fast.predictions import (
    FormedPredictions,
    LonePredictions,
    MatrixPredictions,
    PairPredictions,
    Predictions,
    SharedPredictions,
    WindowPredictions,
)
from keras_capsnet.ops.fast.toom_cook import tiling
from keras_capsnet.ops.geometry import Axis
from keras_capsnet.ops.vectors import dtype_of
from keras_capsnet.utils.aliases import Tensor

# What it costs to transform one number, in multiply-adds of a large matrix product.
# `benchmarks/speed.py convolutions` shows how well they predict the winner.
_KERNEL_COST = 70
_DATA_COST = 120

# An estimated saving of less than a fifth is lost to transposes.
_WORTHWHILE = 0.8

# Up to this many numbers, the patches of one image are worth laying out as a matrix.
_MAX_PATCH_VALUES = 2**20

# cuDNN is slow with a stride under a kernel as wide as this.
_PHASES_TAPS = 7

# A GPU is faster with û formed, up to this many numbers a sample. The paper's has 184,320.
_MAX_FORMED_VALUES = 2**20
_MAX_LONE_VALUES = 2**15


class ConvolutionChoice(NamedTuple):
    #: "stock", "phases", "patches" or "toom-cook".
    method: str
    #: If the batch's size is not known yet, the size from which Toom-Cook takes over; else 0.
    toom_cook_from: int = 0


def choose_convolution(
    algorithm: str, x: Tensor, axes: tuple[Axis, Axis], filters: int
) -> ConvolutionChoice:
    """Turn a layer's `algorithm` into a method for x, which is (B, H, W, C)."""
    batch, height, width, channels = x.shape
    if for_converter() or height is None or width is None:
        return ConvolutionChoice("stock")
    if serves_one(x) and _patch_values(axes, channels) <= _MAX_PATCH_VALUES:
        return ConvolutionChoice("patches")  # oneDNN's convolution takes longer to start.
    if algorithm == "direct":
        return ConvolutionChoice("stock")
    if algorithm == "fast":
        return ConvolutionChoice("toom-cook")
    if on_gpu_with_xla() and all(axis.stride > 1 and axis.taps >= _PHASES_TAPS for axis in axes):
        return ConvolutionChoice("phases")
    # Half precision and the TF32 of GPUs are too coarse for Toom-Cook.
    if not on_cpu() or dtype_of(x) not in ("float32", "float64"):
        return ConvolutionChoice("stock")

    break_even = break_even_batch(axes, channels, filters)
    if isinstance(batch, int) and batch >= break_even:
        return ConvolutionChoice("toom-cook")
    method = "patches" if _patches_pay(axes, channels, filters) else "stock"
    decide_later = not isinstance(batch, int) and on_tensorflow() and break_even < math.inf
    return ConvolutionChoice(method, int(break_even) if decide_later else 0)


def break_even_batch(axes: tuple[Axis, Axis], channels: int, filters: int) -> float:
    """Return the smallest batch at which Toom-Cook wins on a CPU; infinity if it never does.

    It saves a fixed amount on each image, and pays once for the transformed kernel.
    """
    products = math.prod(tiling(axis).products for axis in axes)
    tiles = math.prod(tiling(axis).tiles for axis in axes)
    direct = math.prod(axis.outputs * axis.taps for axis in axes) * channels * filters
    fast = products * tiles * (channels * filters + _DATA_COST * (channels + filters))
    if fast >= _WORTHWHILE * direct:
        return math.inf
    return math.ceil(_KERNEL_COST * products * channels * filters / (direct - fast))


def _patches_pay(axes: tuple[Axis, Axis], channels: int, filters: int) -> bool:
    """Copying the patches pays if they are few, and each is used by many filters.

    With many channels it pays only on small batches, so Toom-Cook must take over for large ones.
    """
    if channels > 4 and break_even_batch(axes, channels, filters) == math.inf:
        return False
    return _patch_values(axes, channels) <= _MAX_PATCH_VALUES and filters >= 128


def _patch_values(axes: tuple[Axis, Axis], channels: int) -> int:
    return math.prod(axis.outputs * axis.taps for axis in axes) * channels


def choose_predictions(u: Tensor, w: Tensor) -> Predictions:
    """Return the form of the predictions û = W u that routes fastest."""
    parents, inputs, dim, _ = w.shape
    if inputs == 1:
        return SharedPredictions(u, w)
    if serves_one(u) and parents * inputs * dim <= _MAX_LONE_VALUES:
        return LonePredictions(u, w)
    if for_converter() or serves_one(u):
        return MatrixPredictions(u, w)
    if on_gpu_with_xla() and parents * inputs * dim <= _MAX_FORMED_VALUES:
        return FormedPredictions(u, w)
    return PairPredictions(u, w)


def choose_window_predictions(u: Tensor, w: Tensor, compute_dtype: str) -> Predictions:
    """Return the fastest form for the windows of a layer that computes in `compute_dtype`."""
    if not on_gpu_with_xla():
        return choose_predictions(u, w)
    # float16 could overflow.
    return WindowPredictions(u, w, "bfloat16" if compute_dtype == "bfloat16" else dtype_of(u))
