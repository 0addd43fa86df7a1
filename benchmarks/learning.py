"""How well capsule networks learn from their initial weights, on the bundled digits.

    python benchmarks/learning.py --gain 0.25 0.5 1 --primary-gain 1 2     compare, on validation
    python benchmarks/learning.py --split test --glorot                    report the defaults

The gains multiply the default routing and primary kernels. The validation digits are 800 of the
4,000 training digits, and no run trains on them.
"""

import argparse
import itertools
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

import keras
import numpy as np

import keras_capsnet as kc

Data = tuple[np.ndarray, np.ndarray]

SMALL = {"conv_filters": 32, "conv_kernel_size": 5, "primary_types": 4, "primary_kernel_size": 5}


@dataclass(frozen=True)
class Case:
    classes: int
    epochs: int
    batch_size: int = 64
    settings: dict[str, Any] = field(default_factory=lambda: SMALL)


CASES = {
    "2-classes": Case(2, epochs=5),
    "26-classes": Case(26, epochs=4),
    "100-classes": Case(100, epochs=4),
    "stacked": Case(10, epochs=10, settings={**SMALL, "hidden_capsules": [(32, 8), (16, 8)]}),
    "paper": Case(10, epochs=1, batch_size=128, settings={}),
}


def load(split: str) -> tuple[Data, Data]:
    """Return the digits to train on and the digits to measure on."""
    with np.load(files("keras_capsnet.data") / "mnist_sample.npz") as sample:
        order = np.random.default_rng(0).permutation(len(sample["x_train"]))
        x, y = sample["x_train"][order], sample["y_train"][order]
        held_out = (sample["x_test"], sample["y_test"]) if split == "test" else (x[:800], y[:800])
    return (x[800:], y[800:]), held_out


def prepare(case: Case, digits: Data) -> Data:
    """Return 3 against 5, all ten digits, or 100 images of each two-digit number.

    The small models get digits of 14×14 pixels.
    """
    x, y = digits[0][..., None] / np.float32(255), digits[1].astype("int32")
    if case.settings:
        x = x.reshape(-1, 14, 2, 14, 2, 1).mean(axis=(2, 4))
    if case.classes == 2:
        chosen = np.isin(y, (3, 5))
        return x[chosen], (y[chosen] == 5).astype("int32")
    if case.classes == 10:
        return x, y
    rng = np.random.default_rng(0)
    numbers = np.arange(100 * case.classes) % case.classes
    tens, units = (
        x[[rng.choice(np.flatnonzero(y == digit)) for digit in place]]
        for place in divmod(numbers, 10)
    )
    return np.concatenate([tens, units], axis=2), numbers


def accuracy(case: Case, split: str, seed: int, gains: tuple[float, float] | None) -> float:
    """Train one model and measure it. Without `gains` its kernels start from Glorot's scale."""
    train, held_out = (prepare(case, digits) for digits in load(split))
    keras.utils.set_random_seed(seed)
    model = kc.CapsNet(train[0].shape[1:], case.classes, **case.settings)
    for layer in model.layers:
        if gains is None and hasattr(layer, "kernel"):
            layer.kernel.assign(keras.initializers.GlorotUniform()(layer.kernel.shape))
        elif gains and isinstance(layer, kc.CapsuleLayer | kc.PrimaryCap):
            layer.kernel.assign(layer.kernel * gains[isinstance(layer, kc.PrimaryCap)])
    model.compile()
    model.fit(*train, batch_size=case.batch_size, epochs=case.epochs, verbose=0)
    scores = model.predict(held_out[0], batch_size=200, verbose=0)
    return float(np.mean(scores.argmax(axis=1) == held_out[1]))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--case", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--split", choices=("validation", "test"), default="validation")
    parser.add_argument("--gain", nargs="*", type=float, default=[1.0])
    parser.add_argument("--primary-gain", nargs="+", type=float, default=[1.0])
    parser.add_argument("--glorot", action="store_true", help="also start from Glorot weights")
    parser.add_argument("--seed", nargs="+", type=int, default=[0])
    args = parser.parse_args()

    starts = [*itertools.product(args.gain, args.primary_gain), *([None] if args.glorot else [])]
    for name, gains in itertools.product(args.case, starts):
        results = [accuracy(CASES[name], args.split, seed, gains) for seed in args.seed]
        start = "Glorot" if gains is None else "gain {:g}, primary gain {:g}".format(*gains)
        print(f"{name:12} {start:30}", *(f"{result:6.1%}" for result in results), flush=True)


if __name__ == "__main__":
    main()
