"""Compare the routers, one iteration and a plain CNN, on the same stem and the same batches.

    python benchmarks/routers.py

Finished runs are kept in a file, so the same command goes on after a stop. Each run has one
core, and as many run at once as the machine has cores. docs/reference/results.md has the results.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import statistics
import time
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from keras_capsnet_launcher import tune_for_speed

BATCH = 64

MODELS = {
    "dynamic": {"router": "dynamic"},
    "cosine": {"router": "cosine"},
    "self": {"router": "self"},
    "em": {"router": "em"},
    "one-iteration": {"routings": 1},
    "cnn": {},
}


class Task(NamedTuple):
    #: The data's name in TensorFlow Datasets.
    source: str
    steps: int
    #: Flags of `load_dataset`.
    flags: dict[str, Any]
    objects: int = 1


TASKS = {
    "multimnist": Task("mnist", 3000, {"preset": "multimnist"}, objects=2),
    "smallnorb": Task("smallnorb", 2500, {"preset": "smallnorb"}),
    "fashion": Task(  # 2,000 of its 60,000 images.
        "fashion_mnist",
        1200,
        {"preset": "compact", "warp": 0, "shift": 1, "flip": True, "validation_split": 58 / 60},
    ),
}


class Run(NamedTuple):
    task: str
    model: str
    seed: int
    steps: int
    source: str
    precision: str


def build(name: str, shape: tuple[int, ...], classes: int, objects: int) -> Any:
    """Return the model of that `name`. None has a decoder."""
    import keras

    import keras_capsnet as kc
    from keras_capsnet.models.stack import Stack

    stack = Stack(shape).block(32, 5, 2).block(48).block(64, stride=2).block(96)
    stem = keras.Sequential(stack.layers)
    options = {"primary_types": 12, "primary_strides": 2, "decoder": False, "objects": objects}
    capsules = kc.CapsNet(shape, classes, backbone=stem, **options, **MODELS[name])
    return kc.Baseline(capsules) if name == "cnn" else capsules


def measure(run: Run) -> dict[str, Any]:
    """Train one model, and test it as it is after its last step."""
    import keras
    import numpy as np

    import keras_capsnet as kc

    keras.config.set_dtype_policy(run.precision)
    task = TASKS[run.task]
    flags = {"validation_split": 0, "batch_size": BATCH, "epoch_steps": run.steps, **task.flags}
    data = kc.load_dataset(run.source, seed=run.seed, **flags)
    keras.utils.set_random_seed(run.seed)
    model = build(run.model, data.input_shape, len(data.class_names), task.objects)
    model.compile(kc.preset_optimizer("affine", model, run.steps))
    start = time.process_time()
    model.fit(data.train, shuffle=False, verbose=0)
    result = {"seconds": time.process_time() - start, "parameters": model.count_params()}
    result["accuracy"] = model.evaluate(data.test, verbose=0, return_dict=True)["accuracy"]
    if isinstance(model, kc.CapsNet):
        images = np.concatenate([x for x, _ in data.test.take(16)])
        result["coupling"] = float(model.couplings(images).max(axis=-1).mean())
    return {**run._asdict(), **result}


def print_table(runs: list[Run], done: dict[Run, dict[str, Any]]) -> None:
    print("| data | model | accuracy, % | each seed | seconds | largest coupling | parameters |")
    print("|---|---|---|---|---|---|---|")
    for task, model in dict.fromkeys(run[:2] for run in runs):
        found = [done[run] for run in runs if run[:2] == (task, model)]
        scores = [100 * each["accuracy"] for each in found]
        spread = f" ± {statistics.stdev(scores):.1f}" if len(scores) > 1 else ""
        couplings = [each["coupling"] for each in found if "coupling" in each]
        cells = [
            f"{statistics.mean(scores):.1f}{spread}",
            ", ".join(f"{score:.1f}" for score in scores),
            f"{statistics.mean(each['seconds'] for each in found):.0f}",
            f"{statistics.mean(couplings):.2f}" if couplings else "",
            f"{found[0]['parameters']:,}",
        ]
        print(f"| {' | '.join([task, model, *cells])} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, task in TASKS.items():
        parser.add_argument(f"--{name}", default=task.source, help=f"a copy of {task.source}")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--length", type=float, default=1, help="a factor on the steps")
    parser.add_argument("--precision", default="mixed_bfloat16")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at once")
    parser.add_argument("--out", type=Path, default=Path("runs/routers.jsonl"))
    args = parser.parse_args()

    steps = {name: max(round(args.length * task.steps), 1) for name, task in TASKS.items()}
    runs = [
        Run(task, model, seed, steps[task], getattr(args, task), args.precision)
        for task, model, seed in itertools.product(args.tasks, args.models, args.seeds)
    ]
    args.out.parent.mkdir(parents=True, exist_ok=True)
    args.out.touch()

    def finished() -> dict[Run, dict[str, Any]]:
        rows = map(json.loads, args.out.read_text().splitlines())
        return {Run(*map(row.get, Run._fields)): row for row in rows}

    os.environ.update(TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1", OMP_NUM_THREADS="1")
    left = [run for run in runs if run not in finished()]
    with multiprocessing.get_context("spawn").Pool(args.jobs, tune_for_speed) as pool:
        for result in tqdm(pool.imap_unordered(measure, left), total=len(left), unit="run"):
            with args.out.open("a") as file:
                print(json.dumps(result), file=file)
    print_table(runs, finished())


if __name__ == "__main__":
    main()
