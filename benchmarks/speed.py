"""Time the paper's network against the textbook baseline, on batches of 128.

    python benchmarks/speed.py [--rounds 6]

Each contestant has a process of its own, because oneDNN and the allocator are set for a whole
process. They take turns, so that a machine that speeds up or slows down does so for all of them.
Times are medians over the steps of `fit` and `predict`, input pipeline included.
"""

import argparse
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

BATCH, STEPS = 128, 4

BASELINES = ("baseline, oneDNN off", "baseline, oneDNN on")
CONTESTANTS = (*BASELINES, "library, oneDNN off", "library, oneDNN on", "command line")


def set_up(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Return the contestant's calls to `fit` and `predict`."""
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0" if name.endswith("off") else "1"
    if name == "command line":
        from keras_capsnet_launcher import tune_for_speed

        tune_for_speed()

    import numpy as np
    import textbook

    import keras_capsnet as kc
    from keras_capsnet.data.batches import Batches
    from keras_capsnet.data.opening import open_dataset
    from keras_capsnet.data.samples import Samples
    from keras_capsnet.recipe import DataRecipe, Request

    # As in most real data, the last batch is short, so the batch size is not a constant.
    split = open_dataset(DataRecipe()).splits["train"].take(np.arange(BATCH * (STEPS + 1) + 2))
    (pixels,), y = split.pictures.parts, split.labels  # type: ignore[attr-defined]
    x, one_hot = pixels / np.float32(255), np.eye(10, dtype="float32")[y]

    if name in BASELINES:
        trainer, model = textbook.build()
        data: tuple[Any, ...] = ([x, one_hot], [one_hot, x], BATCH)
    else:
        trainer = model = kc.CapsNet((28, 28, 1), 10)
        trainer.compile()
        data = (x, y, BATCH)
        if name == "command line":
            request = Request(preset="mnist", image_size=28, channels=1, batch_size=BATCH)
            batches = Batches(Samples(pixels, y), BATCH, (0, 1))
            data = (batches.epoch(request.recipe, 0),)
    return (
        lambda **options: trainer.fit(*data, shuffle=False, **options),
        lambda **options: model.predict(x, BATCH, **options),
    )


def step_times(call: Callable[..., Any]) -> list[float]:
    """Return the seconds that each full batch took, without the first."""
    import keras

    ends: list[float] = []

    class Clock(keras.callbacks.Callback):
        def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
            ends.append(time.perf_counter())

        on_predict_batch_end = on_train_batch_end

    call(verbose=0, callbacks=[Clock()])
    return [ends[step + 1] - ends[step] for step in range(STEPS)]


def serve(name: str, connection: Connection) -> None:
    calls = set_up(name)
    while connection.recv():
        connection.send([step_times(call) for call in calls])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=6)
    rounds = parser.parse_args().rounds

    context, connections = multiprocessing.get_context("spawn"), {}
    for name in CONTESTANTS:
        connections[name], theirs = context.Pipe()
        context.Process(target=serve, args=(name, theirs), daemon=True).start()

    times: dict[str, tuple[list[float], list[float]]] = {name: ([], []) for name in CONTESTANTS}
    for turn in range(rounds + 1):  # The first round warms up.
        for name, connection in connections.items():
            connection.send(True)
            for kept, new in zip(times[name], connection.recv(), strict=True):
                kept += new if turn else []

    for connection in connections.values():
        connection.send(False)

    medians = {name: [statistics.median(t) for t in times[name]] for name in CONTESTANTS}
    best = [min(medians[name][task] for name in BASELINES) for task in (0, 1)]
    print(f"{'':22}{'training step':>20}{'predict':>20}")
    for name, (train, predict) in medians.items():
        print(
            f"{name:22}{train * 1000:10.0f} ms {best[0] / train:5.2f}×"
            f"{predict * 1000:10.0f} ms {best[1] / predict:5.2f}×"
        )


if __name__ == "__main__":
    main()
