"""Measure which kind of map finds a cue that was planted in one of two classes.

    python benchmarks/explaining.py PHOTOS [--backbones NAME...] [--out runs/cues]

PHOTOS is a folder of photos. They get their classes at random, so only the cue tells: a small
chequered square in a photo, or a short ripple in a random walk. A map finds it if its peak lies on
it. A model with fresh weights should not find it.
"""

import argparse
import time
from pathlib import Path
from typing import Any

from keras_capsnet_launcher import tune_for_speed

tune_for_speed()

import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402
from PIL import Image  # noqa: E402
from scipy import ndimage  # noqa: E402

import keras_capsnet as kc  # noqa: E402


def planted(x: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Put a cue with a sixth of the side into every other sample. Return where they are too."""
    x, where, side = x.copy(), np.zeros(x.shape[:-1], bool), x.shape[1] // 6
    for row in range(1, len(x), 2):
        place = (
            row,
            *(slice(at, at + side) for at in rng.integers(x.shape[1] - side, size=x.ndim - 2)),
        )
        if x.ndim == 3:
            x[place] += 0.3 * np.sin(np.arange(side) * 1.2)[:, None]
        else:
            squares = (np.indices((side, side)) * 4 // side).sum(axis=0) % 2
            x[place] = np.where(squares[..., None], 200, 50)
        where[place] = True
    return x, where


def gradients(model: Any, x: np.ndarray) -> np.ndarray:
    with tf.GradientTape() as tape:
        tape.watch(x := tf.constant(x))
        lead = tf.math.log((scores := model(x))[:, 1] + 1e-30) - tf.math.log(scores[:, 0] + 1e-30)
    return tape.gradient(lead, x).numpy()


def smoothed(values: np.ndarray) -> np.ndarray:
    return ndimage.gaussian_filter(values.sum(axis=-1), values.shape[0] / 24)


def saliency(model: Any, x: np.ndarray) -> np.ndarray:
    return smoothed(np.abs(gradients(model, x[None])[0]))


def integrated_gradients(model: Any, x: np.ndarray) -> np.ndarray:
    blank = x.mean(axis=tuple(range(x.ndim - 1)))
    path = np.stack(
        [blank + (x - blank) * share for share in np.linspace(1 / 16, 15 / 16, 8, dtype="f4")]
    )
    return smoothed(gradients(model, path).mean(axis=0) * (x - blank))


METHODS = {
    "`kc.explain`": lambda model, x: kc.explain(model, x[None], [1])[0],
    "gradient's size": saliency,
    "integrated gradients": integrated_gradients,
}


def measure(title: str, x: np.ndarray, out: Path, count: int, **flags: Any) -> None:
    x, where = planted(x, np.random.default_rng(0))
    y, held = np.arange(len(x)) % 2, 2 * count
    data = ((x[held:], y[held:]), (x[:held], y[:held]))
    run = kc.train(data, out=out / title.replace("/", "-"), resume=True, no_report=True, **flags)
    inputs = x[1:held:2] / np.float32(255 if x.dtype == np.uint8 else 1)
    fresh = type(run.model).from_config(run.model.get_config())
    if scale := run.model.channel_scale:
        fresh.channel_scale.set_weights(scale.get_weights())
    cells = [title, f"{run.metrics['test_accuracy']:.0%}"]
    for method in METHODS.values():
        start, found = time.process_time(), []
        for model in (run.model, fresh):
            peaks = [method(model, each).argmax() for each in inputs]
            found.append(sum(own.flat[peak] for own, peak in zip(where[1::2], peaks, strict=False)))
        cells.append(
            "{} and {} of {}, in {:.1f} s".format(
                *found, count, (time.process_time() - start) / held
            )
        )
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--backbones", nargs="+", default=[])
    parser.add_argument("--out", type=Path, default=Path("runs/cues"))
    options, rng = parser.parse_args(), np.random.default_rng(0)
    files = rng.permutation(sorted(options.photos.rglob("*.jpg")))

    def photos(side: int) -> np.ndarray:
        return np.stack([Image.open(file).convert("RGB").resize((side, side)) for file in files])

    print(f"| model | accuracy | {' | '.join(METHODS)} |\n{'|---' * (2 + len(METHODS))}|")
    walks = rng.normal(0, 0.1, (300, 192, 1)).cumsum(axis=1).astype("float32")
    measure("signal", walks, options.out, 40)
    measure("photos", photos(48), options.out, 40, preset="photos")
    for backbone in options.backbones:
        measure(Path(backbone).name, photos(224)[:160], options.out, 10, backbone=backbone)


if __name__ == "__main__":
    main()
