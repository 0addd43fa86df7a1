"""Redraw the images in docs/images.

    python scripts/draw_docs.py

They are of the two models that come with the package, on the bundled test digits.
"""

from pathlib import Path

import numpy as np
from make_weights import digits

import keras_capsnet as kc
from keras_capsnet import report
from keras_capsnet.recipe.kinds import SAMPLE

IMAGES = Path(__file__).parents[1] / "docs" / "images"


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


def overlapping_digits() -> dict:
    model = kc.CapsNet.from_preset("overlap", weights="multimnist")
    x, targets = next(kc.load_dataset(SAMPLE, preset="overlap").test.as_numpy_iterator())
    print("The true digits:", targets["classes"][:10].tolist())
    return {
        "separations": report.separations(model, x[:10]),
        "routing": report.coupling_maps(model, x[0], classes=3),
    }


if __name__ == "__main__":
    figures = {**lone_digits(), **overlapping_digits()}
    for name, figure in figures.items():
        figure.savefig(IMAGES / f"{name}.png", dpi=110)
