"""Files that are named after their class and numbered, as cat.0.jpg and dog_12.jpg are."""

import math
import re
from collections import Counter
from pathlib import Path

from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.data.sources.class_folders import unwrapped
from keras_capsnet.trainer.data.sources.files import FileList, Sample
from keras_capsnet.trainer.data.sources.finder import Finder
from keras_capsnet.trainer.data.sources.metadata import add_metadata
from keras_capsnet.trainer.data.sources.names import Unclear, split_named, split_within
from keras_capsnet.trainer.data.sources.place import Place, stem_of, subfolders, visible
from keras_capsnet.utils.text import clean_name

_NUMBER = re.compile(r"[\W_]*\d+\)?$")
_GAP = re.compile(r"[_. -]")

# What cameras put in the place of a class.
_NO_CLASS = re.compile(
    r"(?i)|(img|image|dsc|pic|photo|frame|pxl|train|test)(?![a-z]{2}).*|[\W\d_]+"
)


def read(place: Place) -> Manifest | None:
    """Read such files in the data set's folder, or in the folders of its splits."""
    folders = split_folders(place)
    if not folders:
        return None
    _require_one_meaning(place, next(iter(folders)))
    files = FileList(Finder(place, place.nest[-1]))
    for folder, split in folders.items():
        add(files, folder, split)
    add_metadata(files)
    return files.manifest()


def _require_one_meaning(place: Place, folder: Path) -> None:
    """Raise if two parts of the names vary freely, as a digit and its speaker do."""
    labels = _labels_in(place, folder)
    names = [_GAP.split(label) for label in set(labels.values())]
    counts = [len(set(parts)) for parts in zip(*names, strict=False)]
    varied = [place for place, count in enumerate(counts) if count > 1]
    if place.flags.classes or len(varied) < 2 or len(names) < 0.8 * math.prod(counts):
        return
    path, label = next(iter(labels.items()))
    fields = [
        "{label}" if i == varied[0] else "{group}" if i == varied[1] else "*"
        for i in range(len(counts))
    ]
    gap = _GAP.findall(label)[0]
    folders = "*/" * len(path.parent.relative_to(place.nest[-1]).parts)
    raise Unclear(
        f"Names such as {path.name} have several parts that may be the class. Say which is, and "
        f"which is a group, as with `pattern={folders}{gap.join(fields)}{gap}*`."
    )


def split_folders(place: Place) -> dict[Path, str]:
    """Return the split of each folder whose files are named after the training classes."""
    if not place.nest:
        return {}
    root = place.nest[-1]
    train = next((each for each in subfolders(root) if split_named(each.name) == "train"), root)
    counts = Counter(_labels_in(place, unwrapped(train)).values())
    if len(counts) < 2 or min(counts.values()) < 2 or any(map(_NO_CLASS.fullmatch, counts)):
        return {}
    found = {unwrapped(train): "train"}
    for other in subfolders(root) if train != root else []:
        split = split_within(other.name)
        labels = set(_labels_in(place, unwrapped(other)).values())
        if split and split != "train" and labels and labels <= counts.keys():
            found[unwrapped(other)] = split
    return found


def add(files: FileList, folder: Path, split: str) -> None:
    labels = _labels_in(files.place, folder)
    samples = {path: Sample(split, {label}) for path, label in labels.items()}
    files.add_folder(folder, samples, "CLASS.N.IMAGE", split)


def _labels_in(place: Place, folder: Path) -> dict[Path, str]:
    paths = filter(place.has_sample_ending, visible(folder))
    return {path: clean_name(_NUMBER.sub("", stem_of(path))) for path in paths}
