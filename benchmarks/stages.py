"""Show where a training step of the paper's network goes, and how it grows.

    python benchmarks/stages.py [--presets mnist multimnist affnist] [--batches 32 128 256]

TensorFlow's profiler times every op of whole steps, with the command line's settings. Ops run one
at a time, each on all cores, so that their times add up to the step's. "Of peak" is the arithmetic
in a stage's matrix products, over what a large square product would do in the stage's time.
"""

import argparse
import itertools
import math
import re
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from keras_capsnet_launcher import tune_for_speed

tune_for_speed()

import keras  # noqa: E402
import tensorflow as tf  # noqa: E402
from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace  # noqa: E402

import keras_capsnet as kc  # noqa: E402
from keras_capsnet.trainer.cli.tables import table  # noqa: E402

STEPS = 5

#: An op belongs to the first stage whose mark is in its name.
STAGES = {
    "conv1": "first convolution",
    "kernel_transform": "kernel transform",
    "data_transform": "data transform",
    "products": "Toom-Cook products",
    "output_transform": "output transform",
    "primary_capsules": "primary bias and squashing",
    "class_capsules": "routing, forward",
    "PyFunc": "routing and the transforms, backward",
    "decoder": "decoder",
    "adam": "optimizer",
    "": "losses and the rest",
}


def stage_of(op_name: str) -> str:
    return next(stage for mark, stage in STAGES.items() if mark in op_name)


def seconds(call: Callable[[], Any]) -> float:
    """Return the median time of a few calls."""
    times = []
    for _ in range(STEPS):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def peak_rate(side: int = 2048) -> float:
    """Return the floating-point operations a second of a large matrix product."""
    square = tf.random.uniform((side, side))
    return 2 * side**3 / seconds(lambda: tf.matmul(square, square))


def training_step(preset: str, batch: int) -> Any:
    """Return one step on random data, as a function without arguments that has run before."""
    model = kc.CapsNet.from_preset(preset)
    model.compile()
    x = tf.random.uniform((batch, *model.input_shape[1:]))
    y = (tf.range(batch)[:, None] + tf.range(model.objects)) % model.num_classes
    if model.objects > 1:
        y = {"classes": y, "parts": tf.stack([x] * model.objects, axis=1)}
    model.train_on_batch(x, y)
    data = keras.tree.map_structure(tf.Variable, (x, y))  # Constants would be folded.

    def one_step_on_data() -> Any:  # Keras's name for it, by which the layers know a step of `fit`.
        return model.train_step(keras.tree.map_structure(tf.identity, data))

    step = tf.function(one_step_on_data, autograph=False)
    step()
    return step.get_concrete_function()


def stage_seconds(step: Any) -> Counter[str]:
    with tempfile.TemporaryDirectory() as folder:
        with tf.profiler.experimental.Profile(folder, tf.profiler.experimental.ProfilerOptions(3)):
            for _ in range(STEPS):
                step()
        trace = XSpace.FromString(next(Path(folder).rglob("*.xplane.pb")).read_bytes())
    times: Counter[str] = Counter()
    for plane in trace.planes:
        for event in itertools.chain.from_iterable(line.events for line in plane.lines):
            name = plane.event_metadata[event.metadata_id].name
            if re.fullmatch(r"[^: ]+:\w+", name):  # An op's event is "name:type".
                times[stage_of(name)] += event.duration_ps / 1e12 / STEPS
    return times


def stage_operations(step: Any) -> Counter[str]:
    counts: Counter[str] = Counter()
    for op in step.graph.get_operations():
        if turned := {"MatMul": "transpose_a", "BatchMatMulV2": "adj_x"}.get(op.type):
            inner = op.inputs[0].shape[-2 if op.get_attr(turned) else -1]
            counts[stage_of(op.name)] += 2 * inner * math.prod(op.outputs[0].shape)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--presets", nargs="+", default=["mnist", "multimnist", "affnist"])
    parser.add_argument("--batches", nargs="+", type=int, default=[32, 128, 256])
    options = parser.parse_args()
    tf.config.threading.set_inter_op_parallelism_threads(1)

    growth = []
    for preset, batch in itertools.product(options.presets, options.batches):
        step = training_step(preset, batch)
        peak, whole = peak_rate(), seconds(step)
        times, counts = stage_seconds(step), stage_operations(step)
        rows = [
            [
                stage,
                f"{1000 * times[stage]:.0f}",
                f"{times[stage] / times.total():.0%}",
                f"{counts[stage] / times[stage] / peak:.0%}" if counts[stage] else "-",
            ]
            for stage in STAGES.values()
            if times[stage]
        ]
        print(f"{preset}, batches of {batch}; the peak is {peak / 1e9:.0f} GFLOP/s")
        print(table(["stage", "ms", "of the step", "of peak"], rows), end="\n\n")
        cells = [f"{1000 * whole:.0f}", f"{1000 * whole / batch:.2f}"]
        growth.append([preset, str(batch), *cells, f"{counts.total() / whole / peak:.0%}"])
    print(table(["preset", "batch", "ms a step", "ms an image", "of peak"], growth))


if __name__ == "__main__":
    main()
