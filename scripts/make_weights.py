"""Train the digit model that comes with the package, and write it with a note of its figures.

    python scripts/make_weights.py [MNIST] [--out runs/weights]

MNIST is given as for `train --dataset`. It takes about 15 minutes on two cores, and continues
from --out if it was stopped. The bundled sample's 1,000 test digits are from MNIST's training set.
They are left out, so that `keras-capsnet demo` shows digits that the model has never seen.
"""

import argparse
import json
from pathlib import Path

import numpy as np

import keras_capsnet as kc
from keras_capsnet.data.preparing import prepare
from keras_capsnet.data.readers import open_dataset
from keras_capsnet.values import SAMPLE

TARGET = Path(__file__).parents[1] / "keras_capsnet" / "models" / "weights" / "compact_mnist"


def digits(source: str, split: str) -> tuple[np.ndarray, np.ndarray]:
    samples = prepare({split: open_dataset(source).splits[split]}, (28, 28), 1)[split]
    return samples.read(np.arange(len(samples)))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mnist", nargs="?", default="mnist")
    parser.add_argument("--out", type=Path, default=Path("runs/weights"))
    args = parser.parse_args()

    (x, y), (x_test, y_test) = digits(args.mnist, "train"), digits(args.mnist, "test")
    shown = {digit.tobytes() for digit in digits(SAMPLE, "test")[0]}
    kept = np.array([digit.tobytes() not in shown for digit in x])
    args.out.mkdir(parents=True, exist_ok=True)
    data = args.out / "mnist.npz"
    np.savez(data, x_train=x[kept], y_train=y[kept], x_test=x_test, y_test=y_test)
    run = kc.train(data, out=args.out / "run", resume=True, preset="compact", validation_split=0)

    model, pixels = run.model, x_test / np.float32(255)
    halves = [weight.astype("float16") for weight in model.get_weights()]
    model.set_weights(halves)  # The figures are those of the weights as they are stored.
    note = {
        "data": "MNIST, by Yann LeCun, Corinna Cortes and Christopher Burges",
        "arguments": {"input_shape": [28, 28, 1], "num_classes": 10, "value_range": [0, 1]},
        "training_samples": int(kept.sum()),
        "test_samples": len(y_test),
        "test_accuracy": float(np.mean(model.predict(pixels, verbose=0).argmax(1) == y_test)),
        "reconstruction_error": float(
            np.square(model.reconstruct(pixels, y_test) - pixels).sum(axis=(1, 2, 3)).mean()
        ),
    }
    print(json.dumps(note, indent=2))
    note["history"] = {name: np.round(each, 5).tolist() for name, each in run.history.items()}
    np.savez_compressed(TARGET.with_suffix(".npz"), *halves)
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in note.items())
    TARGET.with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
