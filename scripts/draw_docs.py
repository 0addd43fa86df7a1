"""Redraw the pictures in docs/images.

    python scripts/draw_docs.py [RUN]

Most are of the digit model that comes with the package. Those of overlapping digits need the
folder of the `overlap` run that docs/routing.md describes.
"""

import sys
from pathlib import Path

import numpy as np
from make_weights import digits

import keras_capsnet as kc
from keras_capsnet import report
from keras_capsnet.values import SAMPLE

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


def overlapping_digits(folder: str) -> dict:
    run = kc.open_run(folder)
    model, data = run.model, kc.load_dataset(run.config.settings.dataset, preset="overlap")
    x, targets = next(data.test.as_numpy_iterator())
    print("The true digits:", targets["classes"][:10].tolist())
    return {
        "separations": report.separations(model, x[:10]),
        "routing": report.coupling_maps(model, x[0], classes=3),
    }


if __name__ == "__main__":
    figures = {**lone_digits(), **(overlapping_digits(sys.argv[1]) if sys.argv[1:] else {})}
    for name, figure in figures.items():
        figure.savefig(IMAGES / f"{name}.png", dpi=110)
