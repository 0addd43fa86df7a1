"""Show that capsules learn on grids: a deep stack of `ConvCapsule` layers, and volumes.

    python benchmarks/grids.py stack [--dataset MNIST]
    python benchmarks/grids.py volumes [--dataset MNIST]

Each model is tested as it is after its last step.
"""

import argparse
import tempfile
import time
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy import ndimage
from scipy.spatial.transform import Rotation

import keras_capsnet as kc

# A volume's side, a digit's thickness, and the most that it is turned about each axis.
SIDE, THICKNESS, DEGREES = 20, 6, 45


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


def volumes(data: Any) -> None:
    """A `CapsNet` with its decoder on solid digits, tested through its SavedModel."""
    rng = np.random.default_rng(0)
    (x, y), (x_test, y_test) = solids(data.train, 20_000, rng), solids(data.test, 5_000, rng)
    window = {"conv_kernel_size": 5, "conv_strides": 2, "primary_kernel_size": 3}
    widths = {"conv_filters": 32, "primary_types": 8, "decoder_widths": (128, 128)}
    model = kc.CapsNet(x.shape[1:], 10, **window, **widths)
    epochs = 4
    model.compile(kc.preset_optimizer("affine", model, epochs * len(x) // 64))
    fit(model, x, y, batch_size=64, epochs=epochs, validation_split=0.05)
    with tempfile.TemporaryDirectory() as folder:
        served = tf.saved_model.load(str(kc.export_saved_model(model, folder)))
        answers = served.signatures["serving_default"](images=tf.constant(x_test))["class_id"]
    print(f"test accuracy: {np.mean(answers.numpy() == y_test):.2%}")


def solids(batches: Any, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return digits that are extruded into slabs, and turned about all three axes."""
    digits, labels = next(batches.rebatch(count).as_numpy_iterator())
    slab, centre = np.zeros((SIDE, 28, 28), "float32"), np.array([SIDE - 1, 27, 27]) / 2
    x = np.empty((len(digits), SIDE, SIDE, SIDE, 1), "float32")
    for volume, digit in zip(x[..., 0], digits[..., 0], strict=True):
        slab[(SIDE - THICKNESS) // 2 : (SIDE + THICKNESS) // 2] = digit
        turn = Rotation.from_euler("xyz", rng.uniform(-DEGREES, DEGREES, 3), True).as_matrix()
        matrix = 1.2 * turn  # The digit shrinks a little, to stay inside.
        offset = centre - matrix @ np.full(3, (SIDE - 1) / 2)
        ndimage.affine_transform(slab, matrix, offset, volume.shape, volume, order=1)
    return x, labels


def fit(model: keras.Model, *data: Any, **options: Any) -> None:
    start = time.process_time()
    model.fit(*data, verbose=2, **options)
    seconds = time.process_time() - start
    print(f"{model.count_params():,} parameters, trained in {seconds:.0f} CPU seconds")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("case", choices=["stack", "volumes"])
    parser.add_argument("--dataset", default="mnist")
    args = parser.parse_args()
    keras.utils.set_random_seed(0)
    flags = {"preset": "mnist", "shift": 0, "batch_size": 64, "validation_split": 0.05}
    {"stack": stack, "volumes": volumes}[args.case](kc.load_dataset(args.dataset, **flags))
