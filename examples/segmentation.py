"""Outline discs and squares in noisy images: python examples/segmentation.py"""

from pathlib import Path

import numpy as np
from PIL import Image

import keras_capsnet as kc

rng = np.random.default_rng(0)


def scene(side=48):
    """A disc and a square of the same grey, so that only their shapes tell them apart."""
    mask, places = np.zeros((side, side), "uint8"), np.moveaxis(np.indices((side, side)), 0, -1)
    for label, norm in ((1, 2), (2, np.inf)):
        middle = rng.integers(8, side - 8, 2)
        mask[np.linalg.norm(places - middle, norm, axis=-1) < rng.uniform(5, 9)] = label
    return (100 * (mask > 0) + rng.integers(120, size=mask.shape)).astype("uint8"), mask


for number in range(100):
    for folder, values in zip(("images", "masks"), scene(), strict=True):
        Path("shapes", folder).mkdir(parents=True, exist_ok=True)
        Image.fromarray(values).save(f"shapes/{folder}/{number}.png")

# The same as: keras-capsnet train --dataset shapes --epochs 1 --batch-size 8
run = kc.train("shapes", epochs=1, batch_size=8)
print(f"The mean Dice is {run.metrics['test']['dice']:.3f}. See {run.report_file}")

image, truth = scene(side=90)
answer = run.model.segment(image[..., None])
print(f"{np.mean(answer == truth):.1%} of a larger image's pixels are right.")
