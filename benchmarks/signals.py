"""Train the preset `signal` and its rivals on sets of the UCR and UEA archives.

    python benchmarks/signals.py FOLDER... [--seeds 0 1 2] [--out runs/signals] [--varied]

Each folder holds one set in its official split. Finished runs are kept, so it can be continued.
With `--varied`, the rival is aeon's MiniRocket, and only NAME_TRAIN.ts is read. Its signals
are varied in length, amplitude, offset or noise, and each half of them tests the other.
"""

import argparse
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from sklearn.model_selection import StratifiedKFold

from keras_capsnet_launcher import tune_for_speed

tune_for_speed()

import keras_capsnet as kc  # noqa: E402


def faster(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    places = np.linspace(0, len(x) - 1, int(len(x) * rng.uniform(0.4, 1)))
    return np.stack([np.interp(places, range(len(x)), channel) for channel in x.T], axis=-1)


#: Each changes one signal of (steps, channels).
VARIATIONS: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "speed": faster,
    "end cut": lambda x, rng: x[: int(len(x) * rng.uniform(0.5, 1))],
    "amplitude": lambda x, rng: x * 10 ** rng.uniform(-2, 2),
    "offset": lambda x, rng: x + x.std(axis=0) * rng.normal(0, 10, x.shape[1]),
    "noise": lambda x, rng: x + x.std(axis=0) * rng.normal(0, 0.3, x.shape),
}


def accuracy(data: object, out: Path, seed: int, **flags: object) -> float:
    run = kc.train(data, out=f"{out}-{seed}", resume=True, seed=seed, no_report=True, **flags)
    return 100 * run.metrics["test_accuracy"]


def official(folder: Path, out: Path, seeds: list[int]) -> Iterator[str]:
    """Yield the accuracies of the capsules and of their plain CNN."""
    for name in ("capsules", "cnn"):
        path = out / f"{folder.name}-{name}"
        found = [accuracy(folder, path, seed, baseline=name == "cnn") for seed in seeds]
        yield f"{statistics.mean(found):.2f} ({', '.join(f'{each:.1f}' for each in found)})"


def varied(folder: Path, out: Path, seeds: list[int]) -> Iterator[str]:
    """Yield the accuracies of the capsules and of MiniRocket for each variation."""
    from aeon.classification.convolution_based import MiniRocketClassifier
    from aeon.datasets import load_from_ts_file

    signals, labels = load_from_ts_file(str(folder / f"{folder.name}_TRAIN.ts"))
    labels = np.unique(labels, return_inverse=True)[1]
    halves = list(StratifiedKFold(2, shuffle=True, random_state=0).split(labels, labels))
    for name, change in VARIATIONS.items():
        rng = np.random.default_rng(0)
        x = padded([change(each.T, rng) for each in signals])
        zero_padded = np.nan_to_num(x).transpose(0, 2, 1)
        ours, theirs = [], []
        for seed in seeds:
            for half, (train, test) in enumerate(halves):
                data = ((x[train], labels[train]), (x[test], labels[test]))
                ours.append(
                    accuracy(data, out / f"{folder.name}-{name}-{half}", seed, kind="signal")
                )
                rival = MiniRocketClassifier(random_state=seed).fit(
                    zero_padded[train], labels[train]
                )
                theirs.append(100 * rival.score(zero_padded[test], labels[test]))
        yield f"{statistics.mean(ours):.1f} / {statistics.mean(theirs):.1f}"


def padded(signals: list[np.ndarray]) -> np.ndarray:
    """Return one array. Missing values at the end only make a signal shorter."""
    x = np.full((len(signals), max(map(len, signals)), signals[0].shape[1]), np.nan, "float32")
    for row, signal in zip(x, signals, strict=True):
        row[: len(signal)] = signal
    return x


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("runs/signals"))
    parser.add_argument("--varied", action="store_true")
    options = parser.parse_args()
    measure = varied if options.varied else official
    columns = list(VARIATIONS) if options.varied else ["capsules", "plain CNN"]
    print(f"| set | {' | '.join(columns)} |\n|---{'|---' * len(columns)}|")
    for folder in options.folders:
        cells = measure(folder, options.out, options.seeds)
        print(f"| {folder.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
