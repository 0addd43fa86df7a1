"""What the sources share whose samples are files: a list that folders and tables add to."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from keras_capsnet.errors import UserError, some
from keras_capsnet.preprocessing.formats.text import text_of
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.data.sources.finder import Finder
from keras_capsnet.trainer.data.sources.kinds import kind_of_files
from keras_capsnet.trainer.data.sources.masks import with_masks, with_masks_from
from keras_capsnet.trainer.data.sources.names import with_split
from keras_capsnet.trainer.data.sources.place import WrongRow, relative
from keras_capsnet.trainer.data.sources.tables.table import (
    Table,
    require_labels,
    roles_in,
)
from keras_capsnet.trainer.data.sources.unused import with_unused
from keras_capsnet.utils.text import clean_name


@dataclass
class Sample:
    """What is known of one file. It has several labels if it has several rows."""

    split: str
    labels: set[str] = field(default_factory=set)
    group: str = ""
    #: The line of the first row that names it.
    line: int = 0
    #: More columns of the manifest.
    columns: dict[str, Any] = field(default_factory=dict)
    #: The split that tables with labels gave it, and the one that lists without any gave it.
    listed_in: dict[bool, str] = field(default_factory=dict)

    def update(self, row: Any, has_labels: bool, where: str) -> None:
        """Add what one of `Table.rows` says."""
        if row.given and self.listed_in.setdefault(has_labels, row.given) != row.given:
            raise WrongRow(f"{where} is in two splits. Keep it in one.")
        if row.group and self.group not in ("", row.group):
            raise WrongRow(f"{where} is in two groups. Keep it in one.")
        self.split = row.given or self.split
        self.group = row.group or self.group
        self.line = self.line or row.row
        self.labels.update(row.label)


class FileList:
    """The samples' files, by their names relative to the root of the `finder`."""

    def __init__(self, finder: Finder) -> None:
        self.place, self.finder = finder.place, finder
        self.samples: dict[str, Sample] = {}
        #: The folders and the tables that were added, and each folder in words.
        self.folders: dict[Path, str] = {}
        self.tables: list[Table] = []
        #: The splits that they name, even if those have no samples.
        self.splits: set[str] = set()
        self.class_folders: list[Path] = []
        self._missing: list[str] = []
        #: The table of each other column, if that table counts only once the column does.
        self._offers: dict[str, str] = {}

    def add_folder(self, folder: Path, samples: dict[Path, Sample], form: str, split: str) -> None:
        """Add a folder's samples. `form` and `split` describe it."""
        for path, sample in samples.items():
            self.samples[path.relative_to(self.finder.root).as_posix()] = sample
        self.splits |= {split, *(sample.split for sample in samples.values())} - {""}
        if self.place.endings:
            form = form.replace("IMAGE", f"*{min(self.place.endings)}")
        self.folders[folder] = with_split(self.place.name_of(folder / form), split)

    def add_table(self, table: Table) -> None:
        """Add what a table says. Only one with labels adds samples."""
        if table.labels or table.all_splits or table.group is not None:
            self.tables.append(table)
        else:
            self._offers |= dict.fromkeys(table.other_columns(), self.place.name_of(table.path))
        self.splits |= table.all_splits
        index = _numbered_paths(table.index) if table.index else {}
        spellings: dict[str, str] = {}
        lost = {}
        others = table.other_columns()
        for number, row in enumerate(table.rows().itertuples()):
            where = f"{table.path}, line {row.row}: {row.file!r}"
            names = self.finder.matches(index.get(row.file, row.file), row.given)
            is_needed = table.labels or row.given or row.group
            if len(names) > 1 and is_needed:
                raise WrongRow(
                    f"{where} may be any of {some(names, 3)}. Write its path, or give the folder "
                    "of the samples as `data_dir`."
                )
            if len(names) == 1 and (table.labels or names[0] in self.samples):
                first = spellings.setdefault(names[0], row.file)
                if first != row.file and not self.finder.exact(row.file):
                    raise WrongRow(f"{where} and {first!r} are both {names[0]}.")
                sample = self.samples.setdefault(names[0], Sample(row.given))
                sample.update(row, bool(table.labels), where)
                sample.columns.update({name: cells[number] for name, cells in others.items()})
            elif not names and is_needed:
                lost[f"line {row.row}: {row.file!r}"] = row.file
        if lost and not self.place.flags.skip_unreadable:
            raise WrongRow(
                f"{table.path} lists files that are not in {self.finder.root}: "
                f"{some(lost, 10, '; ')}. Correct those lines, or leave them out with "
                "`skip_unreadable`. `data_dir` names another folder for a table's files."
            )
        self._missing += lost.values()

    def forget_splits(self) -> None:
        """Take all samples out of the training split, for lists to say which are in it."""
        for sample in self.samples.values():
            sample.split = ""
        self.folders = {x: words.replace(" (train)", "") for x, words in self.folders.items()}
        for table in self.tables:
            table.split = ""

    def classes(self) -> list[str]:
        """Return the classes that have a folder, which may be empty. One of tables is none."""
        of_tables = {table.path.parent for table in self.tables}
        return [class_name(folder) for folder in self.class_folders if folder not in of_tables]

    def manifest(self, mask_folders: Sequence[Path] = ()) -> Manifest:
        """Return the samples that are in a split, with any masks of theirs."""
        parts: list[object] = [*self.folders.values(), *self.tables]
        manifest = self._labelled()
        if any(table.label_form == "masks" for table in self.tables):
            if manifest.multi_label:
                raise UserError(f"{self.place.path} gives an input several masks. Join them.")
            manifest = with_masks(manifest, self._files([mask for (mask,) in manifest["label"]]))
            parts.append("those labels are masks")
        elif mask_folders:
            manifest = with_masks_from(manifest, mask_folders)
            parts.append(f"masks in {some(map(self.place.name_of, mask_folders))}")
        manifest = manifest.with_left_out(self._files(self._missing), "missing")
        manifest.cache["offers"] = self._offers
        metadata = [path for table in self.tables for path in (table.path, table.index) if path]
        return with_unused(manifest, self.place, parts, metadata, roles_in(self.tables))

    def _labelled(self) -> Manifest:
        names = list(self.samples) if self.folders else sorted(self.samples)
        names = [name for name in names if self.samples[name].split]
        names.sort(key=lambda name: self.samples[name].split)
        if not names:
            raise UserError(f"{self.place.path} has none of the samples that it should.")
        samples = [self.samples[name] for name in names]
        columns = {
            "file": self._files(names),
            "name": names,
            "label": [tuple(sorted(sample.labels)) for sample in samples],
            "given": [sample.split for sample in samples],
            "group": [sample.group for sample in samples],
            "kind": kind_of_files(map(self.finder.root.joinpath, names), self.place.flags.kind),
        }
        for column in dict.fromkeys(name for sample in samples for name in sample.columns):
            columns[column] = [sample.columns.get(column, "") for sample in samples]
        manifest = Manifest.of(self._root, columns, self.classes())
        require_labels(manifest, self.place, [self.samples[name].line for name in manifest["name"]])
        return manifest

    @property
    def _root(self) -> Path:
        is_elsewhere = self.place.flags.data_dir and not self.folders
        return self.finder.root if is_elsewhere else self.place.root

    def _files(self, names: Sequence[str]) -> list[str]:
        """Return the manifest's paths of files that have these names."""
        start = relative(self.finder.root, self._root)
        if not self.folders:  # A table may come from Windows.
            names = [name.replace("\\", "/") for name in names]
        return [posixpath.normpath(posixpath.join(start, name)) for name in names]


def class_name(folder: Path) -> str:
    if any("\ud800" <= letter <= "\udfff" for letter in folder.name):
        raise UserError(f"The name of the class folder {str(folder)!a} is not UTF-8. Rename it.")
    return clean_name(folder.name)


def _numbered_paths(index: Path) -> dict[str, str]:
    lines = (line.strip().partition(" ") for line in text_of(index).splitlines())
    return {number: path for number, _, path in lines}
