"""Finding out how a data set is laid out. All guessing is here, and happens once for a run.

What is clear becomes a `Layout`. What is ambiguous is refused, with the flag that settles it.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from keras_capsnet.errors import UserError
from keras_capsnet.preprocessing.formats.arrays import AXES
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.detect import arrays, folders, masks, measurements, tables
from keras_capsnet.trainer.data.detect.beside import with_tables_beside
from keras_capsnet.trainer.data.detect.columns import NoSuchColumn, Sheet, Source, has_labels
from keras_capsnet.trainer.data.layout import Layout, Masks
from keras_capsnet.trainer.data.masks.source import masks_of
from keras_capsnet.trainer.data.names import hold_no_classes
from keras_capsnet.trainer.data.readers.finding import PictureFinder
from keras_capsnet.trainer.data.readers.tables import rows_of
from keras_capsnet.trainer.data.reading import as_stored
from keras_capsnet.trainer.data.sample_files import has_sample_ending, samples_ending_in
from keras_capsnet.trainer.data.walking import located, relative, visible, walk

#: A value of `masks` that no user gives: wherever they are found.
ANY_MASKS = "*"


def detect(place: Path, flags: DataRecipe) -> Layout:
    """Return the layout of a file or a folder."""
    layout = _with_masks(_of_any_kind(place, flags), place, flags)
    found = {
        "label_column": any(table.labels for table in layout.tables),
        "split_column": any(table.splits for table in layout.tables),
        "group_column": any(table.group is not None for table in layout.tables)
        or any(part.groups for part in layout.arrays),
        "test_set": "test" in layout.splits(),
    }
    for flag, is_found in found.items():
        if (given := getattr(flags, flag)) not in ("", "none") and not is_found:
            raise UserError(f"`{flag}`: no column or split of {place} is called {given!r}.")
    return layout


def _with_masks(layout: Layout, place: Path, flags: DataRecipe) -> Layout:
    """Add where any masks are, and how their values are meant."""
    if any(table.label_form == "masks" for table in layout.tables):
        found = Masks()
    elif given := masks.folder_named(flags.masks, [place, located(place, layout.root)]):
        found = Masks([relative(given, place)])
    elif layout.masks and (flags.masks in ("", ANY_MASKS) or layout.arrays):
        (found,) = layout.masks
    elif (flags.ignore_value and not layout.scenes) or flags.masks:
        raise UserError(f"Found no masks for {place}. Name their folder, or column, with `masks`.")
    else:
        return layout
    with samples_ending_in(layout.endings):
        loads = masks_of(as_stored(layout, place, flags), replace(layout, masks=[found]), place)
    return replace(layout, masks=[masks.meant(found, loads, flags)])


def _of_any_kind(place: Path, flags: DataRecipe) -> Layout:
    """Look for pictures, tables and arrays. Failing that, each file may be one measurement."""
    if flags.kind == measurements.PLAIN_PICTURES:
        return _of_place(place, flags)
    for folder in measurements.wrapped(place):
        if flags.kind in ("", "signal") and (archives := measurements.archive_in(place, folder)):
            return Layout(archives=archives, kind="signal")
        if scenes := measurements.scene_in(place, folder, flags):
            return Layout(scenes=scenes, kind="bands")
    try:
        layout = _of_place(place, flags)
    except UserError:
        with suppress(UserError):  # A table's rows may be signals too short for a picture.
            layout = _of_place(place, replace(flags, kind=flags.kind or "signal"))
            if layout.tables and 0 < len(layout.tables[0].pixels) < tables.FEWEST_PIXELS - 1:
                return layout
        if endings := measurements.sample_endings(place, flags):
            return _of_measurements(place, flags, endings)
        raise
    if layout.arrays or any(table.pixels for table in layout.tables):
        return layout
    if flags.kind in AXES or measurements.has_many_bands(_files(layout, place, flags)):
        if not (endings := measurements.sample_endings(place, flags)):
            raise UserError(f"`kind` is {flags.kind}, but {place} holds pictures.")
        return _of_measurements(place, flags, endings)
    return layout


def _of_measurements(place: Path, flags: DataRecipe, endings: list[str]) -> Layout:
    with samples_ending_in(endings):
        layout = _of_place(place, flags)
        if layout.arrays or any(table.pixels for table in layout.tables):
            return layout
        kind = measurements.kind_of_files(_files(layout, place, flags), flags.kind)
    return replace(layout, kind=kind, endings=endings)


def _files(layout: Layout, place: Path, flags: DataRecipe) -> Iterator[Path]:
    """Yield the samples' files, for a first look at them."""
    root = located(place, layout.root)
    for folder in layout.folders:
        yield from filter(has_sample_ending, walk(root / folder.path))
    finder = PictureFinder(Path(flags.data_dir or root))
    for table in () if layout.folders else layout.tables[:1]:
        for row in rows_of(located(place, table.path), table):
            yield from (finder.root / name for name in finder.matches(row.file, row.split)[:1])


def _of_place(place: Path, flags: DataRecipe) -> Layout:
    layout = _of_folder(place, flags) if place.is_dir() else _of_file(place, flags)
    return replace(layout, kind="signal") if any(x.holds_signals for x in layout.tables) else layout


def _of_file(path: Path, flags: DataRecipe) -> Layout:
    if path.suffix.lower() in arrays.ENDINGS:
        return arrays.in_file(path, flags)
    if path.suffix.lower() in tables.ENDINGS:
        source = Source(path, PictureFinder(Path(flags.data_dir or path.parent)), flags)
        sheet = Sheet(tables.required(source), source, flags.file_column)
        return Layout("..", tables=[sheet.labelled()])
    raise UserError(
        f"Cannot read {path}: a data set is a folder, a zip or tar archive, a CSV file, or an "
        '.npz, .npy, .mat, .ts or .arff file. Save a spreadsheet as "CSV UTF-8", and arrays with '
        "numpy.savez."
    )


def _of_folder(place: Path, flags: DataRecipe) -> Layout:
    """Take the first thing that is data, in the folder or in those that it merely wraps."""
    nest = folders.nest(place)
    paired = masks.in_folders(place, nest, flags)
    if paired and (flags.masks or not _has_table_of_classes(place, nest, flags)):
        source = Source(place, PictureFinder(located(place, paired.root)), flags)
        return paired if flags.file_column == "none" else _with_beside(paired, nest, source)
    classes = [each.name for each in folders.class_folders(nest[-1])]
    has_classes = len(classes) > 1 and not hold_no_classes(classes)
    wants_table = {flags.file_column, flags.label_column} - {"", "none"}
    by_name = [] if has_classes else folders.of_file_names(nest[-1])
    for folder in nest if wants_table or not has_classes or arrays.idx_files(place) else ():
        source = Source(place, PictureFinder(Path(flags.data_dir or folder)), flags)
        has_tables = flags.file_column != "none" and not arrays.idx_files(folder)
        try:
            if found := tables.in_folder(folder, source) if has_tables else []:
                sheets = (Sheet(table, source, flags.file_column) for table in found)
                layout = Layout(relative(folder, place), tables=[x.labelled() for x in sheets])
                return layout if found[0].pixels else _with_beside(layout, nest, source)
        except NoSuchColumn:
            if wants_table or not by_name:  # Otherwise the table only adds to the files' names.
                raise
        is_class = flags.kind and folder != place and any(map(has_sample_ending, visible(folder)))
        if found_arrays := not is_class and arrays.in_folder(folder, place, flags):
            return found_arrays

    layout = Layout(relative(nest[-1], place), by_name or folders.of_classes(nest[-1], flags))
    source = Source(place, PictureFinder(nest[-1]), flags)
    return layout if flags.file_column == "none" else _with_beside(layout, nest, source)


def _has_table_of_classes(place: Path, nest: Sequence[Path], flags: DataRecipe) -> bool:
    """Data that has classes as well as masks is classified, unless the masks are asked for."""
    for folder in nest if flags.file_column != "none" else ():
        source = Source(place, PictureFinder(folder), flags)
        for table in filter(None, (tables.find(x, source) for x in tables.table_files(folder))):
            if has_labels(table, source) and not Sheet(table, source).mask_column():
                return True
    return False


def _with_beside(layout: Layout, nest: Sequence[Path], source: Source) -> Layout:
    paths = [path for folder in nest for path in tables.table_files(folder)]
    paths += [path for folder in nest for path in sorted(folder.glob("*split*.json"))]
    paths += sorted(nest[-1].glob("ImageSets/Segmentation/*.txt")) if layout.masks else []
    unused = [p for p in dict.fromkeys(paths) if relative(p, source.place) not in layout.files()]
    return with_tables_beside(layout, unused, source)
