"""Show that capsules learn in a deep stack of `ConvCapsule` layers.

    python benchmarks/grids.py [--dataset MNIST]

The model is tested as it is after its last step.
"""

import argparse
import time
from typing import Any

import keras

import keras_capsnet as kc


def stack(data: Any) -> None:
    """Four `ConvCapsule` layers with their default settings, on plain digits."""
    model = keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            keras.layers.Conv2D(32, 5, activation="relu"),
            kc.PrimaryCap(8, 4, kernel_size=5, strides=2, flatten=False),
            kc.ConvCapsule(4, 8, 3, strides=2, padding="same"),
            kc.ConvCapsule(4, 8, 3, padding="same"),
            kc.ConvCapsule(4, 8, 3, strides=2, padding="same"),
            kc.ConvCapsule(4, 8, 3, padding="same"),
            kc.CapsuleLayer(10, 16),
            kc.Length(),
        ]
    )
    epochs = 4
    rate = keras.optimizers.schedules.CosineDecay(0.002, epochs * len(data.train))
    model.compile(keras.optimizers.Adam(rate), kc.MarginLoss(), metrics=["accuracy"])
    fit(model, data.train, epochs=epochs, validation_data=data.validation, shuffle=False)
    print(f"test accuracy: {model.evaluate(data.test, verbose=0)[1]:.2%}")


def fit(model: keras.Model, *data: Any, **options: Any) -> None:
    start = time.process_time()
    model.fit(*data, verbose=2, **options)
    seconds = time.process_time() - start
    print(f"{model.count_params():,} parameters, trained in {seconds:.0f} CPU seconds")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dataset", default="mnist")
    args = parser.parse_args()
    keras.utils.set_random_seed(0)
    flags = {"preset": "mnist", "shift": 0, "batch_size": 64, "validation_split": 0.05}
    stack(kc.load_dataset(args.dataset, **flags))
