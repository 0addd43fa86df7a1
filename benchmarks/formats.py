"""Size and accuracy of a trained model in each export format.

    python benchmarks/formats.py RUN MNIST_FOLDER

Accuracy is on the data's test split. `speed.py` times the formats.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from exports import FORMATS

import keras_capsnet as kc
from keras_capsnet.trainer.runs.loading import load_model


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
        print("format          MB  accuracy  largest difference")
        for name, (export, load) in FORMATS.items():
            client = load(path := export(model, Path(folder, name)))
            size = sum(each.stat().st_size for each in (path, *path.rglob("*"))) / 1e6
            scores = np.concatenate(
                list(map(client, np.split(x, [1, 8, *range(136, len(x), 128)])))
            )
            accuracy, error = np.mean(scores.argmax(axis=1) == y), np.abs(scores - expected).max()
            print(f"{name:11}{size:7.2f}{accuracy:10.2%}{error:20.1e}")


if __name__ == "__main__":
    main()
