"""Test the paper's claim that capsules know objects from viewpoints that they have not seen.

    python benchmarks/viewpoints.py ETH80 [--out runs/viewpoints]

ETH80 is a folder with images and a views.csv of file, label, group, elevation and azimuth. The
models train on the azimuths below 180°, and are tested on the others: first of the same objects,
and then of the objects numbered 8 to 10, which they have not seen at all.
"""

import argparse
import csv
from pathlib import Path

from keras_capsnet_launcher import tune_for_speed

tune_for_speed()

import keras_capsnet as kc  # noqa: E402
from keras_capsnet.trainer.cli.tables import describe_comparison  # noqa: E402


def split_of(view: dict[str, str], are_objects_new: bool) -> str:
    """Return a view's split, or nothing. The view from the top has no azimuth to speak of."""
    is_new_view = float(view["azimuth"]) >= 180
    is_new_object = view["group"].endswith(("8", "9", "10"))
    if view["elevation"] == "90" or (are_objects_new and is_new_view != is_new_object):
        return ""
    return "test" if is_new_view else "train"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("eth80", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/viewpoints"))
    options = parser.parse_args()
    with (options.eth80 / "views.csv").open() as file:
        views = list(csv.DictReader(file))
    options.out.mkdir(parents=True, exist_ok=True)
    for name, are_new in (("same-objects", False), ("new-objects", True)):
        rows = [(x["file"], x["label"], x["group"], split_of(x, are_new)) for x in views]
        lines = ["file,label,group,split", *(",".join(row) for row in rows if row[-1])]
        (table := options.out / f"{name}.csv").write_text("\n".join(lines))
        flags = {"data_dir": options.eth80, "ignore_groups": not are_new, "validation_split": 0}
        print(
            describe_comparison(
                kc.compare(table, out=options.out / name, seeds=1, **flags), options.out / name
            )
        )


if __name__ == "__main__":
    main()
