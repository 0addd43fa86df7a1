"""Measure which kind of map finds a cue that was planted in one of two classes.

    python benchmarks/explaining.py PHOTOS [--backbones NAME...] [--seed 1] [--out runs/cues]

PHOTOS is a folder of photos. They get their classes at random, so only the cue tells: a small
image of a temple in a photo, or a short ripple in a random walk. A map finds the cue if its peak
lies on it. The same model with fresh weights should not.
"""

import argparse
from pathlib import Path
from typing import Any

from keras_capsnet_launcher import tune_for_speed

tune_for_speed()

import numpy as np  # noqa: E402
from PIL import Image  # noqa: E402
from sklearn.datasets import load_sample_image  # noqa: E402

import keras_capsnet as kc  # noqa: E402
from keras_capsnet.saliency import METHODS  # noqa: E402


def planted(x: np.ndarray, side: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Put a cue into every other sample. Return the samples, and where their cues are."""
    x, where = x.copy(), np.zeros(x.shape[:-1], bool)
    temple = Image.fromarray(load_sample_image("china.jpg")[30:330, 50:350]).resize((side, side))
    for row in range(1, len(x), 2):
        starts = rng.integers(x.shape[1] - side, size=x.ndim - 2)
        where[place := (row, *(slice(at, at + side) for at in starts))] = True
        x[place] = (
            temple if x.ndim == 4 else x[place] + 0.3 * np.sin(np.arange(side) * 1.2)[:, None]
        )
    return x, where


def measure(x: np.ndarray, where: np.ndarray, out: Path, count: int, **flags: Any) -> None:
    y, held = np.arange(len(x)) % 2, 2 * count
    data = ((x[held:], y[held:]), (x[:held], y[:held]))
    run = kc.train(data, out=out, resume=True, no_report=True, **flags)
    inputs = x[1:held:2] / np.float32(255 if x.dtype == np.uint8 else 1)
    fresh = type(run.model).from_config(run.model.get_config())
    if scale := run.model.channel_scale:
        fresh.channel_scale.set_weights(scale.get_weights())

    def found(model: Any, method: Any) -> int:
        maps = kc.explain(model, inputs, [1] * count, method)
        return sum(own.flat[each.argmax()] for own, each in zip(where[1::2], maps, strict=False))

    cells = [f"{run.metrics['test_accuracy']:.0%}", str(count), f"{where[1].mean():.0%}"]
    cells += [str(found(run.model, method)) for method in METHODS]
    print(f"| {out.name} | {' | '.join(cells)} | {found(fresh, None)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--backbones", nargs="+", default=[])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("runs/cues"))
    options = parser.parse_args()
    rng, out = np.random.default_rng(options.seed), options.out
    files = rng.permutation(sorted(options.photos.rglob("*.jpg")))

    def photos(side: int) -> np.ndarray:
        return np.stack([Image.open(file).convert("RGB").resize((side, side)) for file in files])

    print("| model | accuracy | cues | their area | integrated gradients | occlusion | fresh |")
    walks = rng.normal(0, 0.1, (300, 192, 1)).cumsum(axis=1).astype("float32")
    measure(*planted(walks, 24, rng), out / "signal", 40)
    measure(*planted(photos(48), 12, rng), out / "photos", 40, preset="photos")
    for name in options.backbones:
        measure(*planted(photos(224)[:160], 74, rng), out / Path(name).name, 10, backbone=name)


if __name__ == "__main__":
    main()
