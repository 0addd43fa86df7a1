"""Time a training step of the paper's network against the textbook baseline, on a GPU with JAX.

    KERAS_BACKEND=jax python benchmarks/gpu_speed.py [--precision mixed_bfloat16]

The batches are 128 random pictures, and stay on the device. The contestants take turns.
"""

import argparse
import statistics
import time
from typing import Any
from unittest import mock

import keras
import numpy as np
import textbook
from on_device import BATCH, DeviceLoop, shifted

import keras_capsnet as kc
from keras_capsnet.ops.fast import choice
from keras_capsnet.utils.aliases import Tensor

ROUNDS = 3

# Limits of `choice.py` at which it never takes one of its methods for GPUs.
WITHOUT = {"without phases": {"_PHASES_TAPS": 99}, "without forming û": {"_MAX_FORMED_VALUES": 0}}


def for_textbook(x: Tensor, y: Tensor, key: Tensor) -> Any:
    x, one_hot = shifted(x, keras.ops.one_hot(y, 10), key)
    return [x, one_hot], [one_hot, x]


def contestants(tune: bool, steps: int) -> dict[str, DeviceLoop]:
    """Return the loops, each compiled for turns of `steps`."""
    rng = np.random.default_rng(0)
    data = rng.integers(0, 256, (BATCH, 28, 28, 1), "uint8"), rng.integers(0, 10, BATCH)
    loops = {"textbook": DeviceLoop(textbook.build()[0], *data, seed=0, prepare=for_textbook)}
    loops["textbook"].train(steps)
    for name, limits in {"library": {}, **(WITHOUT if tune else {})}.items():
        with mock.patch.dict(vars(choice), limits):
            model = kc.CapsNet((28, 28, 1), 10)
            model.compile()
            loops[name] = DeviceLoop(model, *data, seed=0)
            loops[name].train(steps)
    return loops


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--precision", choices=("float32", "mixed_bfloat16"), default="float32")
    parser.add_argument("--steps", type=int, default=200, help="in each turn")
    parser.add_argument("--tune", action="store_true", help="also time it without each GPU method")
    args = parser.parse_args()
    if keras.backend.backend() != "jax":
        parser.error("set KERAS_BACKEND=jax")
    keras.config.set_dtype_policy(args.precision)

    loops = contestants(args.tune, args.steps)
    times: dict[str, list[float]] = {name: [] for name in loops}
    for _ in range(ROUNDS):
        for name, loop in loops.items():
            start = time.perf_counter()
            loop.train(args.steps)
            times[name].append((time.perf_counter() - start) / args.steps)

    medians = {name: statistics.median(each) for name, each in times.items()}
    for name, median in medians.items():
        print(f"{name:18}{median * 1000:8.2f} ms {medians['textbook'] / median:5.2f}×")


if __name__ == "__main__":
    main()
