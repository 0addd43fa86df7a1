"""Train the preset `signal` and its plain CNN on sets of the UCR and UEA archives.

    python benchmarks/signals.py FOLDER... [--seeds 0 1 2] [--out runs/signals]

Each folder holds one set in its official split. Finished runs are kept, so it can be continued.
"""

import argparse
import statistics
from pathlib import Path

from keras_capsnet_launcher import tune_for_speed

tune_for_speed()

import keras_capsnet as kc  # noqa: E402


def accuracy(folder: Path, out: Path, seed: int, baseline: bool) -> float:
    out = out / f"{folder.name}-{'cnn' if baseline else 'capsules'}-{seed}"
    run = kc.train(folder, out=out, resume=True, seed=seed, baseline=baseline, no_report=True)
    return 100 * run.metrics["test_accuracy"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("runs/signals"))
    options = parser.parse_args()
    print("| set | capsules | plain CNN |\n|---|---|---|")
    for folder in options.folders:
        found = [
            [accuracy(folder, options.out, s, cnn) for s in options.seeds] for cnn in (False, True)
        ]
        cells = (f"{statistics.mean(x):.2f} ({', '.join(f'{a:.1f}' for a in x)})" for x in found)
        print(f"| {folder.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
