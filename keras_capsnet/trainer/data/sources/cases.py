"""Cases with a file for each channel, and a mask: as in BraTS, or in nnU-Net's imagesTr."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.data.sources import pattern
from keras_capsnet.trainer.data.sources.mask_folders import has_table_of_classes
from keras_capsnet.trainer.data.sources.masks import (
    ANY_MASKS,
    is_mask_file,
    looks_like_masks,
    may_hold_masks,
    the_only_masks,
)
from keras_capsnet.trainer.data.sources.names import split_within
from keras_capsnet.trainer.data.sources.place import Place, stem_of, subfolders, visible

# A folder with more files than this holds samples, and not channels.
_MOST_FILES = 16

#: The files of one case, by their channels.
Case = dict[str, Path]


def read(place: Place) -> Manifest | None:
    """Read cases that have the same channels, of which one is a mask."""
    cases = _cases_in(place.nest[-1]) if place.nest else {}
    forms = Counter(frozenset(case) for case in cases.values() if len(case) > 1)
    channels, count = forms.most_common(1)[0] if forms else (frozenset(), 0)
    # Numbers are frames or slices, and a mask that adds to one file's name is that file's alone.
    are_words = len({re.sub(r"\d+$", "", name) for name in channels}) > 1
    if count <= max(len(cases) / 2, 2) or not are_words or _has_own_masks(channels):
        return None
    whole = [case for case in cases.values() if case.keys() == channels]
    masks = _mask_channel(place, whole)
    if not masks or (not place.flags.masks and has_table_of_classes(place)):
        return None

    root = place.nest[-1]
    classes = {folder: _class_of(folder, root) for folder in cases}
    has_classes = len(set(classes.values())) > 1 and not place.flags.masks
    inputs, targets = {}, {}
    for folder, case in cases.items():
        split = next(filter(None, map(split_within, folder.relative_to(root).parts)), "train")
        fields = {"case": place.name_of(folder), "split": split}
        if has_classes:
            fields["label"] = classes[folder]
        elif masks in case:
            targets[case[masks]] = fields
        elif split != "train":
            continue  # A competition keeps its held-out masks to itself.
        for name in (channels - {masks}).intersection(case):
            inputs[case[name]] = {**fields, "channel": name}
    form = f"{'CLASS/' if has_classes else ''}CASE/CHANNEL"
    flags = replace(place.flags, masks="" if has_classes else masks)
    return pattern.manifest_of(replace(place, flags=flags), root, form, inputs, targets)


def _cases_in(root: Path) -> dict[Path, Case]:
    """Each case has a folder. Without any folders, its files share all but their last word."""
    cases = {folder: _channels_in(folder) for folder in _innermost(root)}
    for path in filter(is_mask_file, () if cases else visible(root)):
        case, _, channel = stem_of(path).rpartition("_")
        cases.setdefault(root / case, {})[channel.casefold()] = path
    return cases


def _innermost(folder: Path, depth: int = 5) -> list[Path]:
    inside = subfolders(folder) if depth else []
    return [each for inner in inside for each in _innermost(inner, depth - 1) or [inner]]


def _channels_in(folder: Path) -> Case:
    """A channel is called by its file's name, without the words that all begin with."""
    paths = [path for path in visible(folder) if is_mask_file(path)]
    if len(paths) > _MOST_FILES:
        return {}
    stems = [stem_of(path).casefold() for path in paths]
    shared = re.sub(r"[^\W_]*$", "", os.path.commonprefix(stems))
    return {stem.removeprefix(shared): path for stem, path in zip(stems, paths, strict=True)}


def _has_own_masks(channels: frozenset[str]) -> bool:
    endings = (b.removeprefix(a) for a in channels for b in channels if b.startswith(a))
    return any(map(may_hold_masks, endings))


def _mask_channel(place: Place, cases: Sequence[Case]) -> str:
    given = place.flags.masks.casefold()
    if given not in ("", ANY_MASKS):
        return given if given in cases[0] else ""
    files = defaultdict(list)
    for case in cases:
        for name, path in case.items():
            files[name].append(path)
    found = [name for name, own in files.items() if may_hold_masks(name) or looks_like_masks(own)]
    return the_only_masks(place, found) if 0 < len(found) < len(files) else ""


def _class_of(folder: Path, root: Path) -> str:
    above = [name for name in folder.relative_to(root).parts[:-1] if not split_within(name)]
    return above[0] if above else ""
