"""Time a step of the preset `matrix`, and take its memory, beside the same network in stock ops.

    python benchmarks/matrix.py

The stock ops form every vote by one matrix product, and then broadcast and sum, as the published
implementations do. Each form has a process of its own. Leave the machine idle.
"""

import contextlib
import multiprocessing
import resource
import statistics
import time


def measure(is_fused: bool) -> tuple[float, float]:
    """Return the median seconds of a step of 64, and the megabytes that the steps added."""
    from keras_capsnet_launcher import tune_for_speed

    tune_for_speed()
    import numpy as np

    import keras_capsnet as kc

    rng = np.random.default_rng(0)
    x, y = rng.random((64, 32, 32, 1), "float32"), rng.integers(5, size=64)
    model = kc.CapsNet.from_preset("matrix")
    model.compile()
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    seconds = []
    with contextlib.nullcontext() if is_fused else kc.stock_ops():
        for _ in range(6):
            start = time.perf_counter()
            model.train_on_batch(x, y)
            seconds.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return statistics.median(seconds[1:]), (peak - before) / 1024


if __name__ == "__main__":
    print("| form | ms a step | MB for the steps |\n|---|---|---|")
    for name, is_fused in (("the kernel", True), ("stock ops", False)):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            seconds, megabytes = pool.apply(measure, [is_fused])
        print(f"| {name} | {1000 * seconds:.0f} | {megabytes:.0f} |", flush=True)
