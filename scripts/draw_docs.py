"""Redraw the pictures in docs/images.

    python scripts/draw_docs.py [MNIST]

Most are of the digit model that comes with the package, and take seconds. Given MNIST, as for
`train --dataset`, it also trains a model of overlapping digits for about five minutes.
"""

import sys
from pathlib import Path

import numpy as np
from make_weights import digits

import keras_capsnet as kc
from keras_capsnet import report
from keras_capsnet.data.multimnist import MultiMNIST
from keras_capsnet.values import SAMPLE

IMAGES = Path(__file__).parents[1] / "docs" / "images"
EPOCHS = 3


def lone_digits() -> dict:
    model = kc.CapsNet.from_preset("compact", weights="mnist")
    x, y = digits(SAMPLE, "test")
    x = x[np.unique(y, return_index=True)[1]] / 255  # The first of each class.
    return {
        "reconstructions": report.reconstructions(model, x),
        "perturbations": report.perturbations(model, x[5]),
        "couplings": report.coupling_maps(model, x[5], classes=4),
        "filters": report.feature_maps(model, x[5]),
    }


def overlapping_digits(mnist: str) -> dict:
    pairs = MultiMNIST(*digits(mnist, "train"), batch_size=64)
    model = kc.CapsNet.from_preset(
        "compact",
        input_shape=(36, 36, 1),
        objects=2,
        quick_decoder=True,
        reconstruction_weight=0.01,
    )
    model.compile(kc.preset_optimizer("compact", model, EPOCHS * len(pairs)))
    model.fit(pairs, epochs=EPOCHS, verbose=2)
    test = MultiMNIST(*digits(mnist, "test"), fixed=True)
    print(model.evaluate(test, verbose=0, return_dict=True))
    x, targets = test[0]
    print("The true digits:", targets["classes"][:10].tolist())
    return {"separations": report.separations(model, x[:10])}


if __name__ == "__main__":
    figures = {**lone_digits(), **(overlapping_digits(sys.argv[1]) if sys.argv[1:] else {})}
    for name, figure in figures.items():
        figure.savefig(IMAGES / f"{name}.png", dpi=110)
