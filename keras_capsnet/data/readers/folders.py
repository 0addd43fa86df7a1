"""Reading a folder with one subfolder for each class."""

import logging
import re
from pathlib import Path

from keras_capsnet.data.dataset import SPLIT_NAMES, Dataset, clean_name
from keras_capsnet.data.picture_files import PictureFiles, is_picture, visible, walk
from keras_capsnet.errors import UserError, some

log = logging.getLogger(__name__)

_FILLER = re.compile(r"[\W_\d]|set|data|images?|imgs?|photos?|pictures?")


def read_folders(root: Path) -> Dataset:
    """Read `root/class/picture`, or `root/split/class/picture`."""
    splits, classes = {}, set()
    ignored: list[Path] = []
    for split, folder in _split_folders(root, ignored).items():
        names: list[str] = []
        labels: list[tuple[str]] = []
        for entry in visible(folder):
            if not entry.is_dir():
                ignored.append(entry)
                continue
            label = (_class_name(entry),)
            classes.add(label[0])
            for path in walk(entry):
                if is_picture(path):
                    names.append(path.relative_to(root).as_posix())
                    labels.append(label)
                else:
                    ignored.append(path)
        if names:
            splits[split] = (PictureFiles(root, names), labels)
    if not splits:
        raise UserError(
            f"{root} has no pictures in class folders. Expected {root / 'CLASS' / 'PICTURE'}, or "
            f"{root / 'train' / 'CLASS' / 'PICTURE'}. If the labels are in a CSV file, give that "
            "file as the data set."
        )
    if all(map(_split_in, classes)):
        raise UserError(
            f"The folders in {root} are named like splits ({some(sorted(classes))}), but have no "
            "class folders inside. If the labels are in a CSV file, give that file as the data "
            "set, and the folder of its pictures as `data_dir`."
        )
    if ignored:
        listed = some((path.relative_to(root) for path in ignored), 5)
        log.info(f"Ignored, as not pictures in a class folder: {listed}")
    return Dataset.from_names(splits, classes)


def _split_folders(root: Path, ignored: list[Path]) -> dict[str, Path]:
    splits: dict[str, Path] = {}
    others = []
    for entry in visible(root):
        split = _split_in(entry.name)
        # A class may be called "train" too, but it holds pictures and no folders.
        if split is None or not entry.is_dir() or not any(map(Path.is_dir, visible(entry))):
            others.append(entry)
        elif splits.setdefault(split, entry) != entry:
            raise UserError(f"{splits[split]} and {entry} are both the {split} split. Keep one.")
    if not splits:
        return {"train": root}
    beside = [e.name for e in others if e.is_dir() and not _split_in(e.name) and _has_pictures(e)]
    if len(splits) == 1 and beside:
        (folder,) = splits.values()
        raise UserError(
            f"{folder} may be a split, or one class beside {some(beside)}. If it is a split, give "
            "it as the data set. If it is a class, move its pictures out of their subfolders."
        )
    ignored += others
    return splits


def _split_in(name: str) -> str | None:
    """Return the split that a name such as "Train" or "test_set" stands for."""
    return SPLIT_NAMES.get(_FILLER.sub("", name.lower()))


def _has_pictures(folder: Path) -> bool:
    return any(map(is_picture, walk(folder)))


def _class_name(folder: Path) -> str:
    if any("\ud800" <= letter <= "\udfff" for letter in folder.name):
        raise UserError(f"The name of the class folder {str(folder)!a} is not UTF-8. Rename it.")
    return clean_name(folder.name)
