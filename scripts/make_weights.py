"""Train a model that comes with the package, and write it with a note of its figures.

    python scripts/make_weights.py [MNIST] [--model compact:mnist] [--precision mixed_bfloat16]

MNIST is given as for `train --dataset`. The script continues from --out if it was stopped. The
bundled sample's 1,000 test digits are from MNIST's training set. They are left out, so that
`keras-capsnet demo` shows digits that the models have never seen. They also calibrate them.
"""

import argparse
import dataclasses
import json
from pathlib import Path

import numpy as np

import keras_capsnet as kc
from keras_capsnet.data.samples import Samples, digests_of
from keras_capsnet.models.contract import InputContract
from keras_capsnet.models.pretrained import PRETRAINED
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.recipe.kinds import SAMPLE
from keras_capsnet.trainer.data.batches import Batches
from keras_capsnet.trainer.data.loader import load
from keras_capsnet.trainer.evaluation.held_out import held_out_results
from keras_capsnet.trainer.opening import open_dataset
from keras_capsnet.trainer.request import Request
from keras_capsnet.trainer.tasks.classification import Classification

FOLDER = Path(__file__).parents[1] / "keras_capsnet" / "models" / "weights"

# With these, `evaluate` shows a model other digits in the way that it saw its own.
DATA_FLAGS = ("preset", "image_size", "channels", "batch_size", "shift")

# MNIST's digits were fitted to 20 pixels, and two that overlap take a little more.
INK_SIDES = {"compact": 20, "overlap": 22}

# The defaults of `compact` are for any data, and for a short wait. These are for handwriting.
CHANGES = {"compact": {"warp": 0.25, "cut_out": 6, "epochs": 30}, "overlap": {}}


def digits(source: str, split: str) -> tuple[np.ndarray, np.ndarray]:
    manifest = open_dataset(DataRecipe(dataset=source))
    samples = load(manifest.only(manifest["given"] == split), InputContract((28, 28, 1))).samples
    return samples.read(np.arange(len(samples)))


def write_without_the_demo(mnist: str, path: Path) -> int:
    """Write MNIST without the digits that `demo` shows, and return how many remain to train on."""
    (x, y), (x_test, y_test) = digits(mnist, "train"), digits(mnist, "test")
    shown = {digit.tobytes() for digit in digits(SAMPLE, "test")[0]}
    kept = np.array([digit.tobytes() not in shown for digit in x])
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, x_train=x[kept], y_train=y[kept], x_test=x_test, y_test=y_test)
    np.save(FOLDER / "mnist_digests.npy", np.unique(digests_of(x[kept])))
    return int(kept.sum())


def calibration_of(model: kc.CapsNet, flags: dict) -> dict:
    recipe = Request(**flags).recipe
    shown = Classification().stage("validation", Samples(*digits(SAMPLE, "test")), recipe, 10)
    model.calibrate(Batches.for_model(model, shown).in_order(), shown.labels)
    return dataclasses.asdict(model.calibration)


def rounded(weight: np.ndarray) -> np.ndarray:
    """Return float16 with the 8 significant bits of bfloat16, which compresses better."""
    fraction, exponent = np.frexp(weight)
    return np.ldexp(np.rint(fraction * 256) / 256, exponent).astype("float16")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mnist", nargs="?", default="mnist")
    parser.add_argument("--model", choices=PRETRAINED, default="compact:mnist")
    parser.add_argument("--precision", default="mixed_bfloat16")
    parser.add_argument("--out", type=Path, default=Path("runs/weights"))
    args = parser.parse_args()

    (preset, name), data = PRETRAINED[args.model], args.out / "mnist.npz"
    count = write_without_the_demo(args.mnist, data)
    flags = {
        "preset": preset,
        "precision": args.precision,
        "validation_split": 0,
        **CHANGES[preset],
    }
    run = kc.train(data, out=args.out / preset, resume=True, no_report=True, **flags)

    halves = list(map(rounded, run.model.get_weights()))
    model = kc.CapsNet.from_preset(preset)
    model.set_weights(halves)  # The figures are those of the weights as they are stored.
    *_, figures = held_out_results([run.path], [model], Request())
    note = {
        "data": "MNIST, by Yann LeCun, Corinna Cortes and Christopher Burges",
        "flags": {flag: run.recipe.fields()[flag] for flag in DATA_FLAGS},
        "contract": {"ink_side": INK_SIDES[preset]},
        "training_samples": count,
        "test_samples": figures["samples"],
        "test_accuracy": figures["accuracy"],
        "reconstruction_error": figures["reconstruction_error"],
    }
    note["calibration"] = calibration_of(model, note["flags"])
    print(json.dumps(note, indent=2))
    note["history"] = {key: np.round(each, 5).tolist() for key, each in run.history.items()}
    np.savez_compressed(FOLDER / f"{preset}_{name}.npz", *halves)
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in note.items())
    (FOLDER / f"{preset}_{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
