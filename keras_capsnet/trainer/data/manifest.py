"""The manifest: one table with a row for each sample.

A source makes it, and grouping, splitting and leaving out are functions from one manifest to the
next. A run stores the last as samples.csv. `docs/reference/formats.md` describes its columns.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_capsnet.errors import some

SPLITS = ("train", "validation", "test")

#: The columns that every manifest has, and their values where nothing is known.
#: A source may add columns of text, which say how to read the `row` of a file.
COLUMNS: dict[str, Any] = {
    "file": "",  # Relative to the manifest's `root`.
    "label": (),  # The names of the sample's classes.
    "value": (),  # Its numbers to predict. The label then names those.
    "mask": "",
    "group": "",  # A patient, a video or the like.
    "split": "",  # Empty until it has been decided.
    "fold": 0,  # The fold that tests the sample, from 1.
    "left_out": "",  # One of `REASONS`.
    "not_tested": "",  # Why no fold tests a sample that all of them train on.
    "name": "",  # What messages and predictions.csv call the sample.
    "given": "train",  # The split that it came with.
    "cluster": -1,  # A number that it shares with its group and its duplicates.
    "kind": "picture",  # As in `InputContract`.
    "row": -1,  # Its place in a file of many samples.
    "start": (),  # Where it begins on each axis, if it is a window.
    "window": 0,
    "hop": 0,
    "window_rate": "",  # The sampling rate at which those three count.
    "columns": "",  # Those of its file that are the channels, with ";" between them.
    "span": "",  # The steps of a recording that have its label, such as "188 to 871".
    "mask_form": "",  # Masks hold "values", "colours" or "objects", or are "blurred".
    "ignore_value": "",  # A value in the masks that is no class.
}

#: A sample with a file for each channel has them in columns such as `channel_t1`.
CHANNEL_PREFIX = "channel_"

#: A source hands on a table's other columns, such as `other_fsID`, until groups have been found.
OTHER_PREFIX = "other_"

#: Beside those, the place of each sample in the table that gave them.
OTHER_ROW = f"{OTHER_PREFIX}\0row"

#: The columns that hold paths. A mask may go on in more files, as `mask_2`.
PATH_COLUMNS = re.compile(rf"^(file|mask|mask_\d+|{CHANNEL_PREFIX}.*)$")

#: Why a sample is left out, and how messages word that.
REASONS = {
    "masks": "taken for masks",
    "unlisted": "in no class or split",
    "unlabelled": "without a label",
    "missing": "listed but missing",
    "unreadable": "unreadable",
    "other_classes": "of other classes",
    "conflicting_labels": "stored again under another label",
    "copies_of_held_out": "the same as a held-out sample, or of its group",
    "too_short": "shorter than a window",
    "too_near": "too near to a sample of another split",
    "trained_on": "not tested, as they, a duplicate or a group of their name were trained on",
}

_STAND_IN_LABEL = re.compile(r"(?i)un(known|label+ed)|none|null|nan?|n/a|all|dummy|-1|[-?_]")


@dataclass(frozen=True, eq=False)
class Manifest:
    """The `table` of all samples, with the place of their files and the order of their classes.

    `manifest["group"]` is a column of the `samples` in use. Masks and values that methods take
    have an entry for each of those too.
    """

    table: pd.DataFrame
    root: Path
    classes: list[str]
    multi_label: bool
    #: How the data is laid out, in words.
    layout: str = ""
    #: What the groups were found from, in words, if the data did not declare them.
    grouped_by: str = ""
    #: Whether the `given` splits are the data's own folds, as the flags have shared them out.
    holds_out_folds: bool = False
    #: The files, folders and arrays that were found and are not used.
    unused: tuple[str, ...] = ()
    #: What else a user must know about the samples, as sentences.
    notes: tuple[str, ...] = ()
    #: The archive that was unpacked into `root`, if there is one.
    archive: Path | None = None
    #: Which test samples have been trained on: "none", "unknown", or in an old run "all".
    overlap: str = "none"
    #: Arrays in memory by name, which stand in for files.
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
    #: What has been read from the files. The manifests that follow from this one share it.
    cache: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, root: Path, columns: Mapping[str, Any], classes: Iterable[str] = ()) -> "Manifest":
        """Return the manifest of `columns`, each a list, an array or one value for all rows.

        `classes` may name some that have no sample. A held-out split is left out if it has no
        labels, or only a stand-in such as "unknown".
        """
        manifest = cls(table_of(columns), root, [], multi_label=False)
        labels = manifest["label"]
        given = manifest["given"]
        found = {split: set().union(*set(labels[given == split])) for split in SPLITS}
        known = found["train"]
        unlabelled = [
            split
            for split, own in found.items()
            if known and not own & known and all(map(_STAND_IN_LABEL.fullmatch, own))
        ]
        stand_ins = set().union(*(found.pop(split) for split in unlabelled))
        names = (set(classes) - stand_ins).union(*found.values())
        manifest = manifest.leave_out(np.isin(given, unlabelled), "unlabelled")
        are_several = any(len(label) != 1 for label in set(manifest["label"]))
        multi_label = are_several and not manifest.has_values
        return replace(manifest, classes=sorted(names, key=_class_order), multi_label=multi_label)

    @cached_property
    def samples(self) -> pd.DataFrame:
        """The rows that are not left out."""
        return self.table[self.table["left_out"] == ""]

    @cached_property
    def _columns(self) -> dict[str, np.ndarray]:
        """Those that have been asked for. Loops over samples ask again and again."""
        return {}

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, column: str) -> np.ndarray:
        if column not in self._columns:
            self._columns[column] = self.samples[column].to_numpy()
        return self._columns[column]

    def shared(self, column: str) -> Any:
        """Return the value of a column that is the same for all samples, such as `kind`."""
        return self[column][:1].tolist()[0] if len(self) else COLUMNS[column]

    @cached_property
    def labels(self) -> np.ndarray:
        """Class numbers as (n,), or rows of 0 and 1 as (n, classes). A sample has all numbers."""
        if self.has_values:
            return np.ones((len(self), len(self.classes)), "uint8")
        kind_of, kinds = pd.factorize(self["label"])
        number = {name: i for i, name in enumerate(self.classes)}
        if not self.multi_label:
            return np.asarray(np.array([number[name] for (name,) in kinds], "int32")[kind_of])
        rows = np.zeros((len(kinds), len(number)), "uint8")
        for row, names in zip(rows, kinds, strict=True):
            row[[number[name] for name in names if name in number]] = 1
        return np.asarray(rows[kind_of])

    @property
    def has_values(self) -> bool:
        """Whether the targets are numbers."""
        return any(self["value"])

    @cached_property
    def values(self) -> np.ndarray:
        """The numbers to predict, as (n, classes)."""
        named = map(dict, map(zip, self["label"], self["value"]))
        return np.array([[own[name] for name in self.classes] for own in named], float)

    @cached_property
    def groups(self) -> np.ndarray:
        """Each sample's group, in the first of its spellings."""
        first: dict[str, str] = {}
        names = dict.fromkeys(self["group"])
        spelled = {name: first.setdefault(group_key(name), plain_group(name)) for name in names}
        return np.array([spelled[name] for name in self["group"]], object)

    @cached_property
    def recordings(self) -> np.ndarray:
        """Each sample's address. The windows of one recording share theirs."""
        return np.array(addresses(self.samples), object)

    @property
    def clusters(self) -> np.ndarray:
        """Each sample's cluster. Until they have been found, each sample is its own."""
        return np.arange(len(self)) if self.shared("cluster") < 0 else self["cluster"]

    @property
    def folds(self) -> int:
        """The number of folds, or 0."""
        return int(self["fold"].max(initial=0))

    def splits(self, fold: int = 0) -> np.ndarray:
        """Return each sample's split for one fold's model, or for the model that is kept."""
        return self[split_column(fold)]

    def all_splits(self) -> dict[str, np.ndarray]:
        """Return the `splits` of every model, by their columns."""
        return {split_column(fold): self.splits(fold) for fold in range(self.folds + 1)}

    def with_splits(self, splits: np.ndarray) -> "Manifest":
        """Return the manifest with these splits: a row for the kept model, then each fold's."""
        columns = {split_column(fold): each for fold, each in enumerate(splits)}
        return self.assign(fold=(splits == "test").argmax(axis=0), **columns)

    def has_splits_of(self, other: "Manifest") -> bool:
        """Return whether two manifests have the same samples, labels and splits."""
        columns = ["name", "label", *self.all_splits()]
        return self.folds == other.folds and all(np.array_equal(self[x], other[x]) for x in columns)

    @property
    def is_split(self) -> bool:
        """Whether the splits have been decided."""
        return any(self["split"])

    @property
    def is_tested(self) -> np.ndarray:
        """Whether some model is tested on each sample."""
        return np.asarray(self["fold"] > 0 if self.folds else self["split"] == "test")

    @property
    def tested_folds(self) -> np.ndarray | None:
        """The fold of each sample that is tested, if there are folds."""
        return self["fold"][self.is_tested] if self.folds else None

    @property
    def origin(self) -> Path:
        """The folder or the archive that holds the files."""
        return self.archive or self.root

    @property
    def left_out(self) -> dict[str, int]:
        """The number of samples that are left out, by reason."""
        reasons = [*self.table["left_out"], *self.samples["not_tested"]]
        return dict(Counter(filter(None, reasons)))

    def assign(self, **columns: Any) -> "Manifest":
        """Return the manifest with new values for the samples in use."""
        table = self.table.copy()
        in_use = (self.table["left_out"] == "").to_numpy()
        for name, values in columns.items():
            whole = table[name].to_numpy(copy=True) if name in table else _column("", len(table))
            whole[in_use] = _column(values, len(self))
            table[name] = pd.Series(whole, table.index, whole.dtype)
        return replace(self, table=table)

    def leave_out(self, chosen: np.ndarray, reason: str) -> "Manifest":
        """Return the manifest without the `chosen` samples, which keep their rows."""
        return self.assign(left_out=np.where(chosen, reason, "")) if np.any(chosen) else self

    def with_left_out(self, files: Sequence[str], reason: str) -> "Manifest":
        """Return the manifest with a row for each of some more files, which are not used."""
        more = table_of({"file": list(files), "name": list(files), "left_out": reason})
        return replace(self, table=joined([self.table, more])) if files else self

    def only(self, chosen: np.ndarray) -> "Manifest":
        """Return the manifest with no other samples in use than the `chosen`, by mask or place."""
        left_out = self.table[self.table["left_out"] != ""]
        return replace(self, table=pd.concat([self.samples.iloc[chosen], left_out]))

    def with_classes(self, names: Sequence[str]) -> "Manifest":
        """Number the classes as in `names`. A sample whose one class is another is left out."""
        if self.has_values:
            return replace(self, classes=list(names))
        if self.multi_label:
            labels = [tuple(name for name in label if name in names) for label in self["label"]]
            return replace(self.assign(label=labels), classes=list(names))
        is_other = ~np.isin(self.classes, names)[self.labels]
        return replace(self.leave_out(is_other, "other_classes"), classes=list(names))


def table_of(columns: Mapping[str, Any]) -> pd.DataFrame:
    """Return a manifest's table. Columns that are not given get their defaults."""
    count = max(len(x) for x in columns.values() if isinstance(x, list | np.ndarray))
    arrays = {name: _column(values, count) for name, values in {**COLUMNS, **columns}.items()}
    # Left to itself, pandas keeps text as UTF-8, which not every file's name is.
    return pd.DataFrame({name: pd.Series(x, dtype=x.dtype) for name, x in arrays.items()})


def joined(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Return the rows of several tables in one. A column that a table lacks is empty there."""
    names = dict.fromkeys(name for table in tables for name in table)
    parts = {
        name: [
            table[name].to_numpy() if name in table else _column("", len(table)) for table in tables
        ]
        for name in names
    }
    return table_of({name: np.concatenate(each) for name, each in parts.items()})


def addresses(table: pd.DataFrame) -> list[str]:
    """Return for each row a text that says where its values are stored."""
    columns = table.filter(regex=f"^(file|array|row|{CHANNEL_PREFIX}.*)$")
    return list(map(repr, zip(*(columns[name].tolist() for name in sorted(columns)), strict=True)))


def plain_group(name: str) -> str:
    """Return a group's name. A data frame writes 7 as 7.0."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", name)


def group_key(name: str) -> str:
    """Return what the spellings of one group share, such as patient07 and Patient_7."""
    parts = re.findall(r"[^\W\d_]+|\d+", plain_group(name).casefold())
    return " ".join(part.lstrip("0") or "0" for part in parts) or name


def split_column(fold: int) -> str:
    """Return the column with the splits of one fold's model, or for 0 of the model that is kept."""
    return f"split_{fold}" if fold else "split"


def class_counts(labels: np.ndarray, classes: int = 0) -> np.ndarray:
    """Return the number of samples in each class."""
    return np.bincount(labels, minlength=classes) if labels.ndim == 1 else labels.sum(0, "int64")


def describe_left_out(left_out: Mapping[str, int]) -> str:
    """Put the counts of `Manifest.left_out` in words. A user's own reason stands as it is."""
    counts = (f"{count:,} {REASONS.get(reason, reason)}" for reason, count in left_out.items())
    return some(counts, separator="; ")


def place_names(given: Sequence[str]) -> list[str]:
    """Return a name for each sample without a file: its number, and its split if they differ."""
    counts: Counter[str] = Counter()
    has_splits = len(set(given)) > 1
    names = []
    for split in given:
        names.append(f"{split} sample {counts[split]}" if has_splits else f"sample {counts[split]}")
        counts[split] += 1
    return names


def _column(values: Any, count: int) -> np.ndarray:
    """Return whole numbers as such, and anything else as objects. A tuple is one value."""
    if isinstance(values, np.ndarray):
        return values.astype(int if values.dtype.kind in "iu" else object)
    values = values if isinstance(values, list) else [values] * count
    are_numbers = bool(values) and isinstance(values[0], int | np.integer)
    return np.fromiter(values, int if are_numbers else object, count)


def _class_order(name: str) -> tuple[float, str]:
    """Sort whole numbers by value, ahead of other names."""
    return (float(name) if name.removeprefix("-").isdecimal() else np.inf, name)
