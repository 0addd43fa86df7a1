"""Finding the groups and the folds of samples whose source named none.

Groups that are missed give a false test, and needless ones cost a little precision. So whatever
samples share is kept together, unless it only counts them or has too few values. The structure
decides that, and usual words break ties.
"""

import re
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from keras_capsnet.errors import UserError
from keras_capsnet.preprocessing.formats.text import PERSON, UNIT
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.duplicates import originals
from keras_capsnet.trainer.data.manifest import OTHER_PREFIX, Manifest, group_key
from keras_capsnet.trainer.data.sources.identifiers import Identifier, in_columns, in_paths
from keras_capsnet.utils.text import in_natural_order

_PERSON, _UNIT = re.compile(PERSON), re.compile(f"{UNIT}|s|p")

# These count within a subject, or are what cameras and scripts call any file.
_COUNTER = re.compile(
    r"(trial|take|run|rep|repeat|ses|session|visit|day|date|frame|slice|tile|patch|window|part"
    r"|batch|index|sample|file|img|image|photo|pic|dsc[a-z]?|pxl|cam|camera)s?|[rt]"
)

# With fewer values than this, an identifier is more likely a camera, a breed or a size.
_MANY = 5


def with_groups(manifest: Manifest, flags: DataRecipe) -> Manifest:
    """Return the manifest with any folds and groups that its paths and other columns give."""
    found = list(in_columns(manifest))
    if manifest.shared("row") < 0:
        found += in_paths(manifest)
    others = [name for name in manifest.table if name.startswith(OTHER_PREFIX)]
    manifest = replace(manifest, table=manifest.table.drop(columns=others))
    if flags.ignore_groups:
        return manifest
    folds = [each for each in found if each.word.endswith("fold")]
    if folds and flags.split_column != "none" and not manifest.folds:
        manifest = _using(_with_folds(manifest, folds[0], flags), folds[0])
    if any(manifest["group"]) or flags.group_column:
        return manifest

    is_original = _are_originals(manifest)
    groups = np.full(len(manifest), "", object)
    chosen: list[str] = []
    while len(chosen) < 2 and not all(groups):  # Those that are left may be named in another way.
        every = [
            _Candidate(x, manifest, groups == "", is_original) for x in found if x not in folds
        ]
        best = _subjects_among(every, folds[0] if folds else None)
        if not (chosen or folds) and (best is None or best.identifier.is_last):
            _refuse_a_grid([each for each in every if each.identifier.pattern])
        if best is None:
            break
        groups = np.where(groups == "", best.groups(), groups)
        chosen.append(str(best.identifier))
        manifest = _using(manifest, best.identifier)
    return replace(manifest.assign(group=groups), grouped_by=" or ".join(chosen))


def grouped_like(manifest: Manifest, earlier: Manifest) -> Manifest:
    """Take groups from the same part of the names as `earlier` did, however few they are."""
    if any(manifest["group"]) or manifest.shared("row") >= 0 or not any(earlier["group"]):
        return manifest
    for known in in_paths(earlier):
        if known.pattern and np.array_equal(known.values, earlier["group"]):
            for own in in_paths(manifest):
                if (own.pattern, own.is_numbered) == (known.pattern, known.is_numbered):
                    return replace(manifest.assign(group=own.values), grouped_by=str(own))
    return manifest


def _are_originals(manifest: Manifest) -> np.ndarray:
    """Mark one of each file and its augmented duplicates. What only those share is no subject."""
    if manifest.shared("row") >= 0:
        return np.ones(len(manifest), bool)
    keys = zip(manifest["label"], originals(manifest["name"].tolist()), strict=True)
    return ~pd.Series(list(keys)).duplicated().to_numpy()


def _using(manifest: Manifest, identifier: Identifier) -> Manifest:
    """Return the manifest without the table of an identifier among what is unused."""
    table = manifest.cache.get("offers", {}).get(OTHER_PREFIX + identifier.column)
    unused = tuple(name for name in manifest.unused if name not in (table, identifier.column))
    return replace(manifest, unused=unused)


def _with_folds(manifest: Manifest, folds: Identifier, flags: DataRecipe) -> Manifest:
    """Follow the data's own folds. Without the flag `folds`, whole ones are held out."""
    names = in_natural_order(folds.values)
    count = len(names)
    needs_test = flags.test_split and "test" not in manifest["given"]
    if count < 2 or "" in names or not (flags.folds or needs_test):
        return manifest
    numbers = pd.Index(names).get_indexer(folds.values)
    if flags.folds:
        note = f"The folds are the data's own, from {folds}."
        return replace(manifest.assign(fold=numbers + 1), notes=(*manifest.notes, note))

    tested = min(max(round(flags.test_split * count), 1), count - 1)
    validates = flags.validation_split and count - tested > 2
    splits = ["test"] * tested + ["validation" if validates else "train"] + ["train"] * count
    splits = np.roll(splits[:count][::-1], -flags.split_seed * tested).tolist()
    held_out = ", ".join(
        name.removeprefix("fold")
        for name, split in zip(names, splits, strict=True)
        if split == "test"
    )
    note = (
        f"The data's own {count} folds, from {folds}, stay whole. The test is fold {held_out}, and "
        f"`folds={count}` tests each."
    )
    manifest = manifest.assign(given=np.array(splits, object)[numbers])
    return replace(manifest, notes=(*manifest.notes, note), holds_out_folds=True)


class _Candidate:
    """An identifier, and how it divides the training samples that are `chosen` and `counted`."""

    def __init__(
        self, identifier: Identifier, manifest: Manifest, chosen: np.ndarray, counted: np.ndarray
    ) -> None:
        self.identifier = identifier
        self.manifest = manifest
        numbers, names = pd.factorize(identifier.values)
        #: A number for each sample's value, however that is spelled.
        self.keys = pd.factorize(np.array(list(map(group_key, names)), object))[0][numbers]
        self.has_value = chosen & (identifier.values != "")
        is_trained = manifest["given"] == "train"
        self.rows = self.has_value & counted & (is_trained | ~is_trained.any())
        self._total = max(np.sum(is_trained & counted), self.rows.sum())
        labels, _ = pd.factorize(manifest["label"])
        self.table = pd.DataFrame({"key": self.keys, "label": labels})[self.rows]
        self.count = self.table["key"].nunique()
        word = identifier.word
        self.is_person = bool(_PERSON.fullmatch(word))
        self.is_named = bool(_UNIT.fullmatch(word))
        self.is_counter = bool(_COUNTER.fullmatch(word))

    def _shared(self, *columns: str) -> float:
        """Return the share of all samples that have another with the same `columns`."""
        repeated = self.table.duplicated(list(columns), keep=False)
        return float(repeated.sum() / self._total)

    @cached_property
    def is_tied(self) -> bool:
        """Whether each value has one class, so that a model could learn the value instead."""
        labels = self.table["label"]
        is_pure = labels.groupby(self.table["key"]).transform("nunique") == 1
        is_everywhere = labels.nunique() > 1 and is_pure.groupby(labels).mean().min() > 0.9
        return bool(is_everywhere and self._shared("key") > 0.5)

    @cached_property
    def _largest_share(self) -> float:
        """How much of a usual class its commonest value covers."""
        shares = self.table.groupby("label")["key"].value_counts(normalize=True)
        return float(shares.groupby("label").max().median())

    @property
    def is_weak(self) -> bool:
        """Whether it counts only if nothing else does."""
        is_bare_end = self.identifier.is_last and self.identifier.is_bare_number
        is_usual = self.is_named or (self.count >= _MANY and not is_bare_end)
        return self.is_counter or not (is_usual or self.is_tied)

    @property
    def may_be_a_grade(self) -> bool:
        """Whether it is a later part of the names with a few bare numbers, as a rating is."""
        is_later = self.identifier.pattern and not self.identifier.is_first
        return bool(is_later and self.identifier.is_bare_number and self.count <= 2 * _MANY)

    def numbers_samples(self) -> bool:
        """Return whether it is a part of the names that tells the samples of a class apart."""
        is_in_most = self.identifier.pattern and self.has_value.mean() > 0.5
        return bool(is_in_most and self._shared("key", "label") < 0.1)

    def counts(self) -> bool:
        """Return whether its numbers run from 0 or 1 without a gap, as a counter's do."""
        ends = {group_key(value).split()[-1] for value in set(self.identifier.values[self.rows])}
        return ends <= set(map(str, range(len(ends) + 1)))

    def is_plausible(self) -> bool:
        """Return whether it may name subjects, recordings or the like."""
        # Further on in a name, a few samples share a number by chance.
        is_later = not (self.identifier.is_first or self.identifier.column or self.is_person)
        if self.count < 2 or self._shared("key") < (0.5 if is_later else 0.1) or self._is_label():
            return False
        if self.is_person:
            return True
        if self._largest_share > 0.9 and not self.is_named:
            return False
        is_listed_so = self.identifier.is_in_blocks and self.count >= _MANY and not self.is_counter
        if is_listed_so and self.lies_within(self.manifest["given"]):
            return True
        may_count = self.identifier.is_measure or (self.identifier.is_last and not self.is_named)
        is_id = self.identifier.is_numbered and not may_count
        is_firm = self.is_tied or (is_id and not self.is_weak)
        if not is_firm and not self.lies_within(self.manifest["given"]):
            return False  # The data's own splits did not take it for a group.
        return self._numbers_subjects() if self.identifier.is_numbered else self._names_subjects()

    def _is_label(self) -> bool:
        """Return whether it is the class again, as where a model is to tell people apart."""
        labels = self.manifest["label"]
        if self.manifest.has_values:
            labels = np.fromiter(((f"{own[0]:g}",) for own in self.manifest["value"]), object)
        pairs = zip(self.identifier.values[self.rows], labels[self.rows], strict=True)
        return all(
            group_key(" ".join(label)).split()[-1:] == group_key(value).split()[-1:]
            for value, label in set(pairs)
        )

    def _numbers_subjects(self) -> bool:
        identifier = self.identifier
        is_worded = bool(identifier.word) and not self.is_counter
        recurs = self._shared("key", "label") >= 0.1
        if self.is_named or (self.is_tied and not (self.is_counter or self._counts_a_class())):
            return True
        if identifier.is_last:  # A counter starts again only a few times, as for each breed.
            is_common = self.table.groupby(["key", "label"]).size().mean() >= _MANY
            is_likely = (is_worded and recurs) or (is_common and not self.is_counter)
            return is_likely and self.count >= _MANY and not self._counts_a_class()
        if self.count < _MANY:
            return self.count > 2 and (is_worded or (identifier.is_folder and not self.is_counter))
        return recurs or is_worded

    def _counts_a_class(self) -> bool:
        """Return whether it ends a name as in cat12."""
        classes = {word for name in self.manifest.classes for word in group_key(name).split()}
        return self.identifier.is_last and self.identifier.word in classes

    def _names_subjects(self) -> bool:
        """Words must be many in each class. An age or a size suffix has no class of its own."""
        values = set(self.identifier.values[self.rows])
        is_suffix = self.identifier.is_last and max(map(len, values)) < 2
        if (self.identifier.column or is_suffix) and not self.is_tied:
            return False
        shares = pd.Series(self.identifier.values[self.rows]).value_counts(normalize=True)
        names = shares[[not _COUNTER.fullmatch(value) for value in shares.index]]
        are_many = len(names) >= _MANY and np.square(shares).sum() < 1 / (_MANY - 1)
        return bool(are_many and self._largest_share < 0.4 and self._shared("key") > 0.5)

    def lies_within(self, others: np.ndarray) -> bool:
        """Return whether the samples that share a value here share one of the `others` too."""
        pairs = set(zip(self.keys[self.has_value], others[self.has_value], strict=True))
        return len(pairs) == len(dict(pairs))

    def groups(self) -> np.ndarray:
        """Return each sample's group. A name that each split has again shows a fresh count."""
        values = self.identifier.values
        given = self.manifest["given"]
        files = [name.rpartition("/")[2] for name in self.manifest["name"]]
        samples = list(zip(self.keys, self.manifest["label"], files, strict=True))
        is_again = len(set(samples)) < len(set(zip(samples, given, strict=True)))
        if is_again and not (self.is_person or self.identifier.column):
            return np.where(self.has_value, given + " " + values, "")
        if self.is_person or self.is_named or self.identifier.column or self.lies_within(given):
            return values
        # The splits may part IM-12 from NORMAL2-IM-12, if each prefix counts by itself.
        finer = np.where(self.has_value, self.identifier.prefixes + values, "")
        is_whole = pd.Series(given).groupby(finer).nunique().drop("", errors="ignore").max() == 1
        return finer if is_whole else values


def _subjects_among(every: list[_Candidate], folds: Identifier | None) -> _Candidate | None:
    """Return the candidate that names the subjects, if one does. Ask if that is in doubt."""
    has_ids = any(each.numbers_samples() for each in every)
    grades = [each for each in every if has_ids and each.may_be_a_grade]
    parted = [each for each in grades if not each.lies_within(each.manifest["given"])]
    candidates = [each for each in every if each.is_plausible() and each not in parted]
    if folds:
        candidates = [each for each in candidates if each.lies_within(folds.values)]
    if not candidates:
        return None
    most = max(each.rows.sum() for each in candidates)
    best = _outermost([x for x in candidates if x.is_person or x.rows.sum() > most / 2])
    if best in grades:
        raise _question(best)
    return best


def _refuse_a_grid(parts: list[_Candidate]) -> None:
    """Ask if three or four words each have the same count in each class, as in anna_1 and ben_1.

    Those may be a few people with many takes, or a few views of many objects.
    """
    words = [x for x in parts[:-1] if not x.identifier.is_numbered and 2 < x.count < _MANY]
    if not words:
        return
    number = parts[-1]
    is_subject = number.is_tied or number.is_named or number.is_person
    if is_subject or number.count < _MANY or not number.counts():
        return
    for word in words:
        if any(map(_COUNTER.fullmatch, set(word.identifier.values))):
            continue
        table = number.table.assign(word=word.table["key"])
        is_complete = table.groupby(["key", "label"])["word"].transform("nunique") == word.count
        if is_complete.mean() > 0.9 and word.lies_within(word.manifest["given"]):
            raise _question(word, number)


def _outermost(candidates: list[_Candidate]) -> _Candidate:
    """Return the subject, and not the session. Ask if two may be it."""
    people = [each for each in candidates if each.is_person]
    best, *others = people or [each for each in candidates if not each.is_weak] or candidates
    rivals = []
    for other in others:
        if other.lies_within(best.keys):
            continue
        if best.lies_within(other.keys):
            best = other
        elif not best.is_person and _is_as_likely(other, best):
            rivals = [other]
            break

    # A session that begins the name may have people of its own, where no later word names them.
    first = candidates[0]
    if first.identifier.is_first and first.is_weak and first.count >= _MANY:
        is_bare = best.identifier.is_bare_number and not best.is_tied
        if (rivals or is_bare) and not first.lies_within(best.keys):
            raise _question(first, best, *rivals)
    if rivals:
        raise _question(best, *rivals)
    return best


def _question(*candidates: _Candidate) -> UserError:
    parts = [each.identifier for each in candidates]
    return UserError(
        f"In this data, {' or '.join(map(str, parts))} may name the subjects, whose samples must "
        f"stay together. Pass {' or '.join(each.flag for each in parts)}. Otherwise, pass "
        "`ignore_groups=True`."
    )


def _is_as_likely(later: _Candidate, first: _Candidate) -> bool:
    """A path begins with the subject, unless a later part is numbered so, or has its class."""
    has_word = later.identifier.word and later.identifier.is_numbered
    if later.is_tied and not first.is_tied:
        return bool(has_word or later.count >= min(_MANY, first.count))
    is_settled = (first.is_named and not later.is_named) or first.identifier.is_folder
    if is_settled or later.is_counter:
        return False
    if not has_word:  # In 01_KA, a bare count may number the takes of the people behind it.
        is_bare_count = first.identifier.is_bare_number and first.counts()
        return is_bare_count and not (first.is_tied or later.identifier.is_numbered)
    if not later.identifier.is_last and later.count >= min(_MANY, first.count):
        return True
    return later.count > first.count and not (first.is_weak or first.is_tied) and first.counts()
