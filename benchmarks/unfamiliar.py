"""Show how many images of each kind a calibrated MNIST model flags as unfamiliar.

    python benchmarks/unfamiliar.py RUN MNIST FASHION_MNIST

The data sets are given as for `train`, and their test splits are used. Digits that the run was not
trained on, because of `--classes`, get a line of their own.
"""

import argparse

import numpy as np

import keras_capsnet as kc


def test_split(dataset: str) -> tuple[np.ndarray, np.ndarray]:
    batches = kc.load_dataset(dataset, validation_split=0).test.as_numpy_iterator()
    pixels, labels = map(np.concatenate, zip(*batches, strict=True))
    return pixels, labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "mnist", "fashion"):
        parser.add_argument(name)
    args = parser.parse_args()
    model, (digits, labels) = kc.open_run(args.run).model, test_split(args.mnist)
    known = np.isin(labels.astype(str), model.class_names)
    for name, images in {
        "known digits": digits[known],
        "other digits": digits[~known],
        "inverted digits": 1 - digits,
        "Fashion-MNIST": test_split(args.fashion)[0],
    }.items():
        if len(images):
            print(f"{name:16}{model.unfamiliar(images).mean():7.1%} of {len(images):,}")


if __name__ == "__main__":
    main()
