"""Run the layers and a short fit on the back end in KERAS_BACKEND. Usage: FOLDER"""

import sys
from pathlib import Path
from unittest import mock

if __name__ == "__main__":
    # Keras imports TensorFlow if it can, on any back end. This makes it look uninstalled.
    sys.modules["tensorflow"] = None

import keras
import numpy as np
import tiny

import keras_capsnet as kc
from keras_capsnet.models.deepcaps import CapsuleCell


def layer_results():
    rng = np.random.default_rng(0)
    image, steps = (rng.normal(size=s).astype("float32") for s in [(2, 15, 8, 3), (2, 6, 2)])
    steps[0, 4:] = 0
    inputs = [keras.Input(image.shape[1:]), keras.Input(steps.shape[1:])]
    masked = keras.layers.Masking()(inputs[1])
    layers = {
        "direct": (kc.PrimaryCap(2, 2, 3, 2, "same", "direct"), inputs[0]),
        "tiled": (kc.PrimaryCap(2, 2, 3, 1, "same", "fast"), inputs[0]),
        "sequence": (kc.PrimaryCap(2, 2, 3, 1), masked),
        "pairs": (kc.CapsuleLayer(3, 4, use_bias=True, leaky=True), inputs[1]),
        "shared": (kc.CapsuleLayer(3, 4, share_weights=True), masked),
        "cosine": (kc.CapsuleLayer(3, 4, router="cosine"), masked),
        "self": (kc.CapsuleLayer(3, 4, router="self", share_weights=True), masked),
        "attention": (kc.CapsuleLayer(3, 4, router="attention"), masked),
        "em": (kc.CapsuleLayer(3, 4, router="em"), masked),
        "vb": (kc.CapsuleLayer(3, 4, router="vb"), masked),
        "inverted": (kc.CapsuleLayer(3, 4, router="inverted"), masked),
        "cell": (CapsuleCell(2, 2, 2, "dynamic"), inputs[0]),
        "grid": (kc.ConvCapsule(2, 3, 3, 2, "same"), keras.ops.expand_dims(inputs[0], 3)),
        "volume": (kc.PrimaryCap(2, 2, 3, flatten=False), keras.ops.expand_dims(inputs[0], 4)),
        "length": (kc.Length(), inputs[1]),
        "mask": (kc.Mask(), inputs[1]),
    }
    model = keras.Model(inputs, {name: layer(x) for name, (layer, x) in layers.items()})
    for layer, _ in layers.values():
        tiny.randomize(layer)
    return model.predict([image, steps], verbose=0).items()


def model_results(folder):
    x, y = tiny.data(8)
    model = tiny.model(algorithm="fast")
    tiny.randomize(model)
    model.compile(keras.optimizers.SGD(0.1))
    model.test_on_batch(x[:4], y[:4])  # Keras first builds the loss, from shapes alone.
    with mock.patch.object(type(model), "encoder", side_effect=AssertionError("second pass")):
        history = model.fit(x, y, batch_size=4, epochs=2, shuffle=False, verbose=0).history
    yield from history.items()
    yield from ((f"weight_{n}", weight) for n, weight in enumerate(model.get_weights()))
    yield "couplings", model.couplings(x)
    yield "reconstruction", model.reconstruct(x, y)
    model.calibrate(x, y)
    yield "probabilities", model.probabilities(x)
    model.save(folder / "model.keras")
    yield "scores", model.predict(x, verbose=0)


def matrix_results():
    x, y = tiny.data(8, shape=(3, 3, 1))
    layers = [kc.PrimaryMatrixCap(2), kc.MatrixCapsule(2, 2, router="vb"), kc.MatrixCapsule(3)]
    model = kc.CapsuleModel(keras.Sequential([keras.Input((3, 3, 1)), *layers]))
    for weight in model.trainable_weights:
        weight.assign(0.3 * np.random.default_rng(0).normal(size=weight.shape))
    model.compile(keras.optimizers.SGD(0.1), kc.SpreadLoss(0.2, 0.9, steps=4))
    history = model.fit(x, y, batch_size=4, epochs=2, shuffle=False, verbose=0).history
    yield "spread_loss", history["loss"]
    yield "matrix_scores", model.predict(x, verbose=0)


def results(folder):
    return dict([*layer_results(), *matrix_results(), *model_results(folder)])


if __name__ == "__main__":
    np.savez(Path(sys.argv[1]) / "results.npz", **results(Path(sys.argv[1])))
    try:
        kc.export_saved_model(tiny.model(decoder=False), sys.argv[1])
    except ValueError as error:
        print(type(error).__name__, error)
    print(keras.backend.backend(), sys.modules["tensorflow"])
