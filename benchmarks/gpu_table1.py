"""Table 1's rows, by default at full length, on a GPU with JAX and without TensorFlow.

    KERAS_BACKEND=jax python benchmarks/gpu_table1.py mnist.npz [--rows routing3]

The file is the one that `keras.datasets.mnist` downloads. The models, the optimizer and the
augmentation are those of `keras-capsnet reproduce table1`. Each model is tested once, after its
last step. With --out, the same command continues where it was stopped.
"""

import argparse
import time
from collections.abc import Mapping
from pathlib import Path

import keras
import numpy as np
from on_device import DeviceLoop

import keras_capsnet as kc
from keras_capsnet.trainer.experiments.table import EXPERIMENTS, FULL_STEPS
from keras_capsnet.trainer.request import FLAGS

ROWS = EXPERIMENTS["table1"].rows
STAGES = 50


def run_row(name: str, mnist: Mapping[str, np.ndarray], args: argparse.Namespace) -> None:
    keras.utils.set_random_seed(args.seed)
    flags = ROWS[name].flags
    if flags.get("baseline"):
        model = kc.Baseline("mnist", dtype=args.precision)
    else:
        arguments = {FLAGS[n].argument: value for n, value in flags.items() if FLAGS[n].argument}
        decoder = not flags.get("no_decoder")
        model = kc.CapsNet((28, 28, 1), 10, decoder=decoder, dtype=args.precision, **arguments)
    model.compile(kc.preset_optimizer("mnist", model, args.steps))

    loop = DeviceLoop(model, mnist["x_train"][..., None], mnist["y_train"], seed=args.seed)
    label = f"{name}-{args.steps}-{args.precision}-{args.seed}"
    checkpoint = args.out and args.out / f"{label}.npz"
    if checkpoint and checkpoint.exists():
        loop.load(checkpoint)
    start, length = time.monotonic(), args.steps // STAGES
    steps = int(model.optimizer.iterations.numpy())
    for stage in range(STAGES):
        if stage < steps // length:
            loop.draw(length)
            continue
        logs = loop.train(length)
        steps, seconds = int(model.optimizer.iterations.numpy()), time.monotonic() - start
        print(f"{name}: step {steps:,}, {seconds:.0f} s, loss {logs['loss']:.5f}", flush=True)
        if checkpoint:
            loop.save(checkpoint)

    scores = model.predict(mnist["x_test"][..., None] / np.float32(255), 500, verbose=0)
    error = np.mean(scores.argmax(axis=1) != mnist["y_test"])
    print(f"{name}: test error {error:.2%} after {steps:,} steps", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mnist")
    capsules = [name for name in ROWS if name.startswith("routing")]
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=capsules)
    parser.add_argument("--steps", type=int, default=FULL_STEPS, help="fewer speed the decay up")
    parser.add_argument("--precision", choices=("float32", "mixed_bfloat16"), default="float32")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="a folder for checkpoints")
    args = parser.parse_args()
    if keras.backend.backend() != "jax":
        parser.error("set KERAS_BACKEND=jax")
    if args.steps < STAGES:
        parser.error(f"--steps must be {STAGES} or more")

    with np.load(args.mnist) as mnist:
        for name in args.rows:
            run_row(name, mnist, args)


if __name__ == "__main__":
    main()
