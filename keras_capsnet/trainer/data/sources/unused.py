"""The last step of every source: saying what it has read, and what it has left unused."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from keras_capsnet.errors import UserError, some
from keras_capsnet.trainer.data.manifest import PATH_COLUMNS, Manifest
from keras_capsnet.trainer.data.manifest_file import is_manifest
from keras_capsnet.trainer.data.sources.masks import is_named_as_mask
from keras_capsnet.trainer.data.sources.place import Place, located, relative, visible, walk

#: The flags that name something in the data.
NAMING_FLAGS = ("label_column", "split_column", "group_column", "test_set")


def with_unused(
    manifest: Manifest,
    place: Place,
    parts: Iterable[object],
    metadata: Iterable[Path] = (),
    roles: Collection[str] = (),
) -> Manifest:
    """Add the layout in words, what is not used, and a row for each unused sample.

    `parts` describe the layout. `metadata` are the files that were read and hold no sample.
    `roles`, such as "label", are those that a column has. The flag of any other is refused.
    """
    _require_flags_used(manifest, place, roles)
    columns = manifest.samples.filter(regex=PATH_COLUMNS.pattern)
    used = {located(manifest.root, name) for name in set(columns.to_numpy().flat) - {""}}
    used.update(metadata)
    folders = {path.parent for path in used}
    if place.path.is_dir():
        found = list(walk(place.path))
    else:  # The folder of a table may hold anything. Only the samples beside its own count.
        beside = filter(Path.is_dir, sorted(folders)) if manifest.shared("row") < 0 else ()
        found = [path for each in beside for path in visible(each) if place.has_sample_ending(path)]
    unused = [path for path in found if path not in used]

    # A folder of which nothing is used is named in the place of its files.
    in_use = folders.union(*(folder.parents for folder in folders))
    tops = (next(p for p in (path, *path.parents) if p.parent in in_use) for path in unused)
    manifest = replace(
        manifest,
        layout=some(parts, 6, "; "),
        unused=(*manifest.unused, *map(place.name_of, dict.fromkeys(tops))),
        archive=place.archive,
    )
    samples = [path for path in unused if place.has_sample_ending(path) and not is_manifest(path)]
    return _with_rows(manifest, samples, used) if samples else manifest


def _with_rows(manifest: Manifest, samples: list[Path], used: set[Path]) -> Manifest:
    """Add a row for each of the unused `samples` that has none yet."""
    known = set(manifest.table["file"])
    stems = {path.with_suffix("") for path in used}
    files: dict[str, list[str]] = {"masks": [], "unlisted": []}
    for path in samples:
        name = relative(path, manifest.root)
        is_mask = is_named_as_mask(name) or path.with_suffix("") in stems
        if name not in known:
            files["masks" if is_mask else "unlisted"].append(name)
    for reason, names in files.items():
        manifest = manifest.with_left_out(names, reason)
    return manifest


def _require_flags_used(manifest: Manifest, place: Place, roles: Collection[str]) -> None:
    found = {*roles, *{"test"}.intersection(manifest.table["given"])}
    for flag in NAMING_FLAGS:
        given = getattr(place.flags, flag)
        if given not in ("", "none") and flag.partition("_")[0] not in found:
            raise UserError(f"`{flag}`: no column or split of {place.path} is called {given!r}.")
