"""Accounting for what lies in a data set's folder and was not read."""

from dataclasses import replace
from pathlib import Path

from keras_capsnet.data.dataset import Dataset
from keras_capsnet.data.picture_files import PictureFiles, has_picture_ending
from keras_capsnet.data.readers.files import MASK
from keras_capsnet.data.readers.finding import OUTLINES
from keras_capsnet.data.walking import located, relative, visible, walk


def with_unused(dataset: Dataset, place: Path) -> Dataset:
    """List the files and folders that are not used, and count the pictures among them."""
    files, used = dataset.pictures, {located(place, path) for path in dataset.layout.files()}
    pictures = (
        {located(files.root, n) for n in files.names} if isinstance(files, PictureFiles) else set()
    )
    folders = {path.parent for path in pictures}
    beside = (
        path for each in sorted(folders) for path in visible(each) if has_picture_ending(path)
    )
    unused = [
        p
        for p in (walk(place) if place.is_dir() else beside)
        if p not in pictures and p not in used
    ]

    endings = {folder.mask_ending for folder in dataset.layout.folders} - {""}
    others = [Path(relative(path, place).lower()) for path in filter(has_picture_ending, unused)]
    masks = sum(
        bool(MASK.search(p.stem) or OUTLINES & set(p.parts) or p.suffix in endings) for p in others
    )
    # The reader has counted the pictures of a split without labels.
    unlisted = len(others) - masks - (dataset.left_out["unlabelled"] if pictures else 0)

    in_use = {
        above for each in folders | {p.parent for p in used} for above in (each, *each.parents)
    }
    tops = (next(p for p in (path, *path.parents) if p.parent in in_use) for path in unused)
    start = place if place.is_dir() else place.parent
    ignored = (*dataset.ignored, *dict.fromkeys(relative(top, start) for top in tops))
    return replace(dataset, ignored=ignored).counting(masks=masks, unlisted=max(unlisted, 0))
