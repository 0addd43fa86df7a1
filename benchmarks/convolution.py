"""Time `algorithm="auto"` against the direct kernel and Toom-Cook, over shapes and batches.

    python benchmarks/convolution.py

The last column is auto's time as a share of the direct kernel's. It should never be much over 1.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from keras_capsnet.ops.fast.convolution import convolve
from keras_capsnet.utils.arguments import ALGORITHMS

# Size, channels, filters, kernel, stride.
SHAPES = (
    (20, 256, 256, 9, 2),
    (32, 256, 256, 9, 2),
    (24, 64, 96, 9, 2),
    (20, 16, 32, 9, 2),
    (14, 128, 128, 5, 1),
    (16, 64, 64, 3, 1),
    (8, 512, 256, 3, 1),
    (14, 256, 256, 3, 2),
    (28, 1, 256, 9, 1),
    (48, 3, 256, 9, 2),
)
BATCHES = (1, 4, 16, 64)


def traced(algorithm: str, stride: int, training: bool) -> Callable[..., Any]:
    def step(x: tf.Tensor, kernel: tf.Tensor) -> Any:
        with tf.GradientTape() as tape:
            tape.watch([x, kernel])
            loss = tf.nn.l2_loss(convolve(x, kernel, (stride, stride), "valid", algorithm))
        # Nothing needs the gradient of a picture.
        wanted = [kernel] if x.shape[-1] <= 3 else [x, kernel]
        return tape.gradient(loss, wanted) if training else loss

    return tf.function(step)


def race(steps: list[Callable[..., Any]], *arguments: tf.Tensor) -> list[float]:
    """Return each step's median milliseconds over five turns, after one to warm up."""
    times: list[list[float]] = [[] for _ in steps]
    for _ in range(6):
        for step, kept in zip(steps, times, strict=True):
            start = time.perf_counter()
            step(*arguments)
            kept.append(1000 * (time.perf_counter() - start))
    return [statistics.median(kept[1:]) for kept in times]


def main() -> None:
    rng = np.random.default_rng(0)
    print(
        f"{'input, filters, kernel/stride':32}{'batch':>6}{'':10}", *(f"{a:>8}" for a in ALGORITHMS)
    )
    for size, channels, filters, taps, stride in SHAPES:
        name = f"{size}×{size}×{channels}, {filters}, {taps}×{taps}/{stride}"
        kernel = tf.constant(rng.random((taps, taps, channels, filters), "float32"))
        for task in ("forward", "training"):
            for batch in BATCHES:
                x = tf.constant(rng.random((batch, size, size, channels), "float32"))
                steps = [traced(a, stride, task == "training") for a in ALGORITHMS]
                ms = race(steps, x, kernel)
                cells = (f"{value:8.1f}" for value in ms)
                print(f"{name:32}{batch:6}{task:>10}", *cells, f"{ms[0] / ms[1]:6.2f}", flush=True)


if __name__ == "__main__":
    main()
