"""Reading a data set as its `Layout` says. Nothing here guesses."""

from dataclasses import replace
from pathlib import Path

from keras_capsnet.errors import UserError
from keras_capsnet.preprocessing.formats.named_arrays import loader, names_in
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.dataset import Dataset
from keras_capsnet.trainer.data.layout import Layout
from keras_capsnet.trainer.data.masks.source import with_masks
from keras_capsnet.trainer.data.measured.windows import measured, read_scene
from keras_capsnet.trainer.data.pictures import PictureFiles
from keras_capsnet.trainer.data.readers.arrays import AFFNIST, dataset_of
from keras_capsnet.trainer.data.readers.files import MASK, read_files
from keras_capsnet.trainer.data.readers.finding import OUTLINES
from keras_capsnet.trainer.data.readers.tables import read_pixel_tables
from keras_capsnet.trainer.data.readers.ucr import read_archives
from keras_capsnet.trainer.data.sample_files import has_sample_ending, samples_ending_in
from keras_capsnet.trainer.data.walking import located, relative, visible, walk


def read(layout: Layout, place: Path | None, selection: DataRecipe) -> Dataset:
    """Read the data at `place`, or without one the catalog's data set of the selected name."""
    if place is None and layout == Layout():
        from keras_capsnet.trainer.data.readers.catalog import (
            read_catalog,  # TFDS is slow to import.
        )

        return measured(read_catalog(selection.dataset, selection.data_dir), selection)
    if place is None or not layout.fits(place):
        raise UserError(f"{selection.dataset} is not laid out as it was: {layout}.")
    with samples_ending_in(layout.endings):
        dataset = replace(as_stored(layout, place, selection), layout=layout)
        dataset = with_masks(dataset, place, selection) if layout.masks else dataset
        dataset = _with_unused_files(dataset, place)
    return dataset if layout.scenes else measured(dataset, selection)


def as_stored(layout: Layout, place: Path, selection: DataRecipe) -> Dataset:
    """Return the samples as they are listed, before any of their files is opened."""
    if layout.scenes:
        return read_scene(layout.scenes[0], place, selection)
    if layout.archives:
        return read_archives(layout.archives, place)
    if layout.arrays:
        dataset = dataset_of(layout.arrays, loader(place), str(place))
        used = [
            each
            for part in layout.arrays
            for each in (part.images, part.labels, part.groups, part.masks)
        ]
        stored = (
            [file, name] for file in layout.files() for name in names_in(located(place, file))
        )
        others = (
            name for file, name in stored if name not in ("", AFFNIST) and [file, name] not in used
        )
        return replace(dataset, ignored=tuple(others))
    if any(table.pixels for table in layout.tables):
        return read_pixel_tables(layout.tables, place)
    return read_files(layout, place, selection)


def _with_unused_files(dataset: Dataset, place: Path) -> Dataset:
    """List the files and folders that are not used, and count the pictures among them."""
    files, used = dataset.pictures, {located(place, path) for path in dataset.layout.files()}
    if isinstance(files, PictureFiles):
        used |= {located(files.root, name) for name in files.names}
    used |= {located(place, name) for name, _ in (dataset.masks.loads if dataset.masks else ())}
    folders = {path.parent for path in used}
    beside = filter(has_sample_ending, (p for each in sorted(folders) for p in visible(each)))
    found = walk(place) if place.is_dir() else beside if files.names else ()
    unused = [path for path in found if path not in used]

    endings = {folder.mask_ending for folder in dataset.layout.folders}
    pictures = [Path(relative(path, place).lower()) for path in filter(has_sample_ending, unused)]
    masks = [
        p for p in pictures if MASK.search(p.stem) or OUTLINES & {*p.parts} or p.suffix in endings
    ]
    # The readers have counted the pictures of a split without labels, and those without a mask.
    counted = dataset.left_out["unlabelled"] + dataset.left_out["unreadable"]
    unlisted = max(len(pictures) - len(masks) - counted, 0)

    in_use = folders.union(*(folder.parents for folder in folders))
    tops = (next(p for p in (path, *path.parents) if p.parent in in_use) for path in unused)
    names = dict.fromkeys(relative(top, place if place.is_dir() else place.parent) for top in tops)
    dataset = replace(dataset, ignored=(*dataset.ignored, *names))
    return dataset.counting(masks=len(masks), unlisted=unlisted)
