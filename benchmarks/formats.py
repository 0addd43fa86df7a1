"""Size, accuracy and latency of a trained model in each export format.

    python benchmarks/formats.py RUN MNIST_FOLDER

Accuracy is on the data's test split. The formats take turns, each on two threads.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import keras_capsnet as kc
from keras_capsnet.runs.loading import load_model

Client = Callable[[np.ndarray], np.ndarray]


def saved_model(path: Path) -> Client:
    serve = tf.saved_model.load(str(path)).signatures["serving_default"]
    return lambda images: serve(images=tf.constant(images))["scores"].numpy()


def onnx(path: Path) -> Client:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Others' turns.
    session = onnxruntime.InferenceSession(path, options)
    return lambda images: session.run(["scores"], {"images": images})[0]


def litert(path: Path) -> Client:
    classify = Interpreter(str(path), num_threads=2).get_signature_runner()
    return lambda images: classify(images=images)["scores"]


def exports(model: Any, folder: Path) -> dict[str, tuple[Path, Callable[[Path], Client]]]:
    return {
        "SavedModel": (kc.export_saved_model(model, folder), saved_model),
        "ONNX": (kc.export_onnx(model, folder / "model.onnx"), onnx),
        "LiteRT": (kc.export_litert(model, folder / "model.tflite"), litert),
        "quantized": (kc.export_litert(model, folder / "small.tflite", quantize=True), litert),
    }


def latencies(clients: dict[str, Client], images: np.ndarray, calls: int) -> dict[str, float]:
    """Return each client's median milliseconds, without the first call of a turn."""
    times: dict[str, list[float]] = {name: [] for name in clients}
    for _ in range(5):
        for name, client in clients.items():
            client(images)
            for _ in range(calls):
                start = time.perf_counter()
                client(images)
                times[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(each) for name, each in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path, help="a run folder, a .keras file or compact:mnist")
    parser.add_argument("dataset")
    args = parser.parse_args()
    model, data = load_model(args.run), kc.load_dataset(args.dataset, preset="mnist")
    x, y = (np.concatenate(parts) for parts in zip(*data.test, strict=True))
    expected = model.predict(x, verbose=0)
    print(f"predict: {np.mean(expected.argmax(axis=1) == y):.2%}")

    with tempfile.TemporaryDirectory() as folder:
        files = exports(model, Path(folder))
        clients = {name: load(path) for name, (path, load) in files.items()}
        one, many = latencies(clients, x[:1], 20), latencies(clients, x[:128], 2)
        print("format          MB  accuracy  largest difference  ms for 1  ms for 128")
        for name, (path, _) in files.items():
            size = sum(each.stat().st_size for each in (path, *path.rglob("*"))) / 1e6
            batches = np.split(x, [1, 8, *range(136, len(x), 128)])
            scores = np.concatenate([clients[name](batch) for batch in batches])
            print(
                f"{name:11}{size:7.2f}{np.mean(scores.argmax(axis=1) == y):10.2%}"
                f"{np.abs(scores - expected).max():20.1e}{one[name]:10.2f}{many[name]:12.1f}"
            )


if __name__ == "__main__":
    main()
