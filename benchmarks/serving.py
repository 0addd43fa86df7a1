"""Latency, memory and size of the paper's network as a SavedModel, beside the textbook one's.

    python benchmarks/serving.py

Each export is loaded into a TensorFlow session in a process of its own, once with oneDNN and once
without. The four take turns, so that a busy moment of the machine slows all of them. Each ratio
is against the baseline at its better setting.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from multiprocessing.pool import Pool
from pathlib import Path
from typing import Any

import numpy as np

BASELINE, OURS = "textbook", "keras_capsnet"

# The stock convolution never returns on one image with oneDNN on some processors.
HUNG_AFTER_SECONDS = 60


def export_both(folder: Path) -> None:
    import tensorflow as tf
    import textbook

    import keras_capsnet as kc

    kc.export_saved_model(kc.CapsNet((28, 28, 1), 10), folder / OURS)
    _, classifier = textbook.build()
    spec = tf.TensorSpec(classifier.input_shape, name="images")
    function = tf.function(lambda images: {"scores": classifier(images)}, [spec])
    root = tf.Module()
    root.weights = [weight.value for weight in classifier.weights]
    tf.saved_model.save(root, str(folder / BASELINE / "1"), function)


@cache
def load(version: Path) -> Callable[[np.ndarray], Any]:
    import tensorflow as tf

    tf.get_logger().setLevel("ERROR")
    session = tf.compat.v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        graph = tf.compat.v1.saved_model.load(session, ["serve"], str(version))
    signature = graph.signature_def["serving_default"]
    outputs = [output.name for output in signature.outputs.values()]
    return lambda images: session.run(outputs, {signature.inputs["images"].name: images})


def time_requests(version: Path, batch: int, count: int) -> tuple[list[float], float]:
    """Return the milliseconds of each request, and the process's peak memory so far in MB."""
    serve = load(version)
    images = np.random.default_rng(0).random((batch, 28, 28, 1), "float32")
    times = []
    for _ in range(count):
        start = time.perf_counter()
        serve(images)
        times.append(1000 * (time.perf_counter() - start))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return times, peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def set_onednn(setting: str) -> None:
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1" if setting == "on" else "0"


def worker(onednn: str) -> Pool:
    return multiprocessing.get_context("spawn").Pool(1, set_onednn, (onednn,))


def compare(folder: Path, batch: int, rounds: int, requests: int) -> None:
    """Print one row for each model and oneDNN setting."""
    cases = [(name, onednn) for name in (BASELINE, OURS) for onednn in ("on", "off")]
    times: dict[tuple[str, str], list[float]] = {}
    memory = {}
    with ExitStack() as stack:
        workers = {}
        for case in cases:
            workers[case] = stack.enter_context(worker(case[1]))
            warm_up = workers[case].apply_async(time_requests, (folder / case[0] / "1", batch, 2))
            try:
                warm_up.get(HUNG_AFTER_SECONDS)
                times[case] = []
            except multiprocessing.TimeoutError:
                workers[case].terminate()
        for _ in range(rounds):
            for case in times:
                task = (folder / case[0] / "1", batch, requests)
                measured, memory[case] = workers[case].apply(time_requests, task)
                times[case] += measured

    best = min(np.median(times[case]) for case in times if case[0] == BASELINE)
    for case in cases:
        name, onednn = case
        row = f"{batch:5}  {name:13}  {onednn:6}"
        if case not in times:
            print(f"{row}  no answer in {HUNG_AFTER_SECONDS} s")
            continue
        p50, p99 = np.percentile(times[case], (50, 99))
        disk = sum(path.stat().st_size for path in (folder / name).rglob("*")) / 1e6
        print(
            f"{row}  {p50:7.1f}  {p99:7.1f}  {best / p50:4.1f}×  {memory[case]:7.0f}  {disk:7.1f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=25, help="turns that each process gets")
    rounds = parser.parse_args().rounds
    os.environ.update(CUDA_VISIBLE_DEVICES="-1", TF_CPP_MIN_LOG_LEVEL="3")
    with tempfile.TemporaryDirectory() as folder:
        with worker("off") as exporter:
            exporter.apply(export_both, (Path(folder),))
        print("batch  model          oneDNN   p50 ms   p99 ms  ratio  peak MB  disk MB", flush=True)
        compare(Path(folder), 1, rounds, requests=20)
        compare(Path(folder), 128, rounds, requests=4)


if __name__ == "__main__":
    main()
