"""Any files whose paths say what they are, as the flag `pattern` describes them."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import parse

from keras_capsnet.errors import UserError, some
from keras_capsnet.preprocessing.formats.arrays import TEXT
from keras_capsnet.preprocessing.formats.images import IMAGE_ENDINGS, ending_of, has_ending
from keras_capsnet.trainer.data.manifest import CHANNEL_PREFIX, Manifest
from keras_capsnet.trainer.data.manifest_file import is_manifest
from keras_capsnet.trainer.data.sources.files import FileList, Sample, class_name
from keras_capsnet.trainer.data.sources.finder import Finder
from keras_capsnet.trainer.data.sources.masks import (
    ANY_LABEL,
    ANY_MASKS,
    folder_of_masks,
    is_mask_file,
    masks_among,
    may_hold_masks,
)
from keras_capsnet.trainer.data.sources.metadata import add_metadata
from keras_capsnet.trainer.data.sources.names import splits_of_cells
from keras_capsnet.trainer.data.sources.place import Place, relative, walk
from keras_capsnet.utils.text import clean_name, in_natural_order

FIELDS = ("label", "group", "split", "fold", "case", "channel")

_FIELD = re.compile(r"\{([^{}]*)\}")

# Where two fields meet, neither cuts a word or a number in two.
_SEAM = r"(?!(?<=\d)\d|(?<=[^\W\d_])[^\W\d_])"

# Neither a field nor a star spans a slash, and all but a "long" one take as little as they can.
_TYPES = {
    "name": parse.with_pattern(r"[^/]+?")(lambda text: text.strip()),
    "long": parse.with_pattern(r"[^/]+")(lambda text: text.strip()),
    "star": parse.with_pattern(r"[^/]*?")(lambda text: text),
    "seam": parse.with_pattern(_SEAM)(lambda text: text),
}

#: The fields in the path of each file.
Matches = dict[Path, dict[str, str]]


def read(place: Place, detect: Callable[[Place], Manifest]) -> Manifest:
    """Return the files that match. With only {group}, `detect` finds the rest of the layout."""
    flags = place.flags
    fields = list(filter(None, _FIELD.findall(flags.pattern)))
    if set(fields) == {"group"}:
        return _with_groups(detect(place), place)
    root, matches = _matches(place, "pattern")
    if "channel" in fields and "case" not in fields:
        raise UserError("`pattern` has {channel}, so it needs {case} for the files of one sample.")
    if "label" not in fields and not flags.masks:
        raise UserError(
            "`pattern` needs {label}. To segment, say where the masks are with `masks`."
        )
    return manifest_of(place, root, flags.pattern, *_inputs_and_masks(place, root, matches))


def manifest_of(
    place: Place,
    root: Path,
    form: str,
    inputs: Matches,
    masks: Matches,
    mask_folders: Sequence[Path] = (),
) -> Manifest:
    """Return a sample for each input, or for each case if its files are channels."""
    flags = place.flags
    has_channels = "channel" in next(iter(inputs.values()))
    columns = _cases(place, inputs) if has_channels else {path: {} for path in inputs}
    if masks:
        for path, mask in _paired(inputs, masks, columns).items():
            columns[path].update(mask=place.name_of(mask) if mask else "", mask_form="values")

    endings = set(map(ending_of, inputs))
    place = place if endings <= IMAGE_ENDINGS else replace(place, endings=endings)
    files = FileList(Finder(place, root))
    samples = _samples(place, {path: inputs[path] for path in columns})
    for path, sample in samples.items():
        sample.columns.update(columns[path])
    files.add_folder(root, samples, form, "")
    add_metadata(files)
    manifest = files.manifest(mask_folders)
    if masks:
        manifest = replace(manifest, layout=f"{manifest.layout}; masks in {flags.masks}")
    is_stacked = any(name.startswith(CHANNEL_PREFIX) for name in manifest.table)
    if is_stacked and manifest.shared("kind") == "picture":
        return manifest.assign(kind="bands")
    return manifest


def _with_groups(manifest: Manifest, place: Place) -> Manifest:
    parser = _parser(place, "pattern")
    found = [parser.parse(clean_name(name)) for name in manifest["name"]]
    if others := [name for name, each in zip(manifest["name"], found, strict=True) if not each]:
        raise UserError(
            f"`pattern` is {place.flags.pattern!r}, which does not match {some(others, 3)}. It "
            "must match the whole path of each sample."
        )
    groups = [each["group"].casefold() for each in found]
    if len(set(groups)) == len(groups):
        raise UserError(
            f"`pattern` gives each sample a group of its own, such as {groups[0]!r}. A * takes as "
            "little as it can, so write one for each part of the name."
        )
    return manifest.assign(group=groups)


def _parser(place: Place, flag: str) -> parse.Parser:
    pattern = clean_name(getattr(place.flags, flag)).replace("\\", "/").removeprefix("./")
    if set(_FIELD.findall(pattern)) - {*FIELDS, ""} or re.search("[{}]", _FIELD.sub("", pattern)):
        raise UserError(
            f"`{flag}` is {pattern!r}, but it may only have *, {{}} and the fields "
            f"{some(f'{{{name}}}' for name in FIELDS)}."
        )
    typed = re.sub(r"\*+", "{:star}", _FIELD.sub(r"{\1:name}", pattern))
    typed = typed.replace(":name}{", ":name}{:seam}{")
    if "{channel}" in pattern:  # In BRATS_001_0000, the case is BRATS_001.
        typed = typed.replace("{case:name}", "{case:long}")
    return parse.compile(typed, _TYPES)


def _matches(place: Place, flag: str) -> tuple[Path, Matches]:
    """Return the files that a flag's pattern matches, and the folder at which it begins."""
    if not place.path.is_dir():
        raise UserError(f"`{flag}` describes the paths in a folder, and {place.path} is a file.")
    pattern = getattr(place.flags, flag)
    parser = _parser(place, flag)
    paths = [path for path in walk(place.path) if is_mask_file(path) or has_ending(path, TEXT)]
    paths = [path for path in paths if not is_manifest(path)]
    for root in place.lone_folders():
        found = {path: parser.parse(clean_name(relative(path, root))) for path in paths}
        matches = {path: result.named for path, result in found.items() if result}
        if matches:  # Text files beside any others are notes.
            return root, {path: x for path, x in matches.items() if is_mask_file(path)} or matches
    examples = some(map(place.name_of, paths[:: len(paths) // 3 + 1])) or "no samples"
    raise UserError(
        f"`{flag}` is {pattern!r}, which matches no file in {place.path}. It must match a whole "
        f"path, with a / for each folder. There are, for example: {examples}."
    )


def _inputs_and_masks(
    place: Place, root: Path, matches: Matches
) -> tuple[Matches, Matches, list[Path]]:
    """Return the inputs, and their masks or else the folder of those."""
    given = place.flags.masks
    if not given:
        return matches, {}, []
    if _FIELD.search(given):
        if "{case}" not in given or "{case}" not in place.flags.pattern:
            raise UserError("`pattern` and `masks` both need {case}, which pairs their files.")
        _, masks = _matches(place, "masks")
    else:
        is_named = may_hold_masks if given == ANY_MASKS else given.__eq__
        masks = {path: own for path, own in matches.items() if is_named(own.get("channel", ""))}
    folder = root if given == ANY_MASKS else folder_of_masks(place)
    if masks:
        others = set(masks)
        folders = []
    elif folder:
        inside = walk(folder) if root in folder.parents else ()
        others = {*inside, *masks_among(list(matches))}
        folders = [folder]
    else:
        raise UserError(
            f"`masks` is {given!r}, which is no folder, channel or pattern with {{case}}."
        )
    inputs = {path: own for path, own in matches.items() if path not in others}
    if not inputs:
        raise UserError("`pattern` matches only the masks. It must describe the inputs.")
    return inputs, masks, folders


def _cases(place: Place, inputs: Matches) -> dict[Path, dict[str, str]]:
    """Return the first file of each case, with a column for each channel if there are several."""
    channels = in_natural_order(own["channel"] for own in inputs.values())
    cases: dict[tuple[str, ...], dict[str, Path]] = defaultdict(dict)
    for path, own in inputs.items():
        other = cases[_key(own, FIELDS)].setdefault(own["channel"], path)
        if other != path:
            raise UserError(f"{other} and {path} are both the channel {own['channel']} of a case.")
    found = {}
    for files in cases.values():
        if lacking := [name for name in channels if name not in files]:
            raise UserError(
                f"The case of {min(files.values())} lacks the channel {some(lacking)}. Each needs "
                f"all of {some(channels)}."
            )
        columns = {CHANNEL_PREFIX + name: place.name_of(files[name]) for name in channels}
        found[files[channels[0]]] = columns if len(channels) > 1 else {}
    return found


def _paired(inputs: Matches, masks: Matches, paths: Iterable[Path]) -> dict[Path, Path | None]:
    """Return the mask of each of the `paths`, which is the one that agrees in all their fields."""
    shared = next(iter(inputs.values())).keys() & next(iter(masks.values())).keys()
    by_key: dict[tuple[str, ...], Path] = {}
    for path, own in masks.items():
        other = by_key.setdefault(_key(own, shared), path)
        if other != path:
            raise UserError(f"{other} and {path} are both the mask of the case {own['case']}.")
    return {path: by_key.get(_key(inputs[path], shared)) for path in paths}


def _key(own: dict[str, str], fields: Collection[str]) -> tuple[str, ...]:
    """Return what the files of one case share."""
    return tuple(own.get(name, "") for name in FIELDS if name in fields and name != "channel")


def _samples(place: Place, matches: Matches) -> dict[Path, Sample]:
    names = in_natural_order(own.get("split", "train") for own in matches.values())
    splits = splits_of_cells(f"`pattern` in {place.path}", names, place.flags.test_set)
    folds = in_natural_order(own["fold"] for own in matches.values() if "fold" in own)
    if len(folds) == 1:
        raise UserError(f"`pattern` finds only the fold {folds[0]!r}. It needs two or more.")
    samples = {}
    for path, own in matches.items():
        labels = ANY_LABEL if place.flags.masks else [class_name(Path(own["label"]))]
        # Files of one case that are not its channels stay together.
        group = own.get("group", "" if "channel" in own else own.get("case", ""))
        sample = Sample(splits.get(own.get("split", "train"), ""), set(labels), group.casefold())
        if folds:
            sample.columns["fold"] = folds.index(own["fold"]) + 1
        if "channel" in own:
            sample.columns["case"] = own["case"]
        samples[path] = sample
    return samples
