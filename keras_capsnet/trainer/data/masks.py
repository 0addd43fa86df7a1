"""Reading the masks of a manifest's samples."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from keras_capsnet.errors import UserError, refuse_unless_skipped
from keras_capsnet.preprocessing.formats.images import Unreadable
from keras_capsnet.preprocessing.formats.masks import Mask, code_of, name_of
from keras_capsnet.preprocessing.resampling import resampled_classes
from keras_capsnet.trainer.data.loader import Dataset
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.data.patches import IGNORED, Case, Cases
from keras_capsnet.trainer.data.sources import stored_masks
from keras_capsnet.trainer.data.store import Store
from keras_capsnet.utils.aliases import Shape
from keras_capsnet.utils.progress import progress_bar

MAX_CLASSES = 256


def labelled_by_masks(manifest: Manifest, skip_unreadable: bool) -> Manifest:
    """Read each mask once. A sample's labels are the classes in it."""
    ignored = manifest.shared("ignore_value")
    labels = []
    problems = []
    is_unreadable = np.zeros(len(manifest), bool)
    digests = manifest.cache.setdefault("mask digests", {})
    palette: Sequence[int] = ()
    shares = []
    with progress_bar("Checking the masks", len(manifest), "mask") as bar:
        for row, (name, read) in enumerate(_masks(manifest)):
            bar.update()
            try:
                mask = _as_meant(read(), manifest)
            except Unreadable as error:
                problems.append(str(error))
                is_unreadable[row] = True
                continue
            codes = np.unique(mask.codes).tolist()
            if len(codes) > MAX_CLASSES + bool(ignored):
                raise UserError(
                    f"{name} has {len(codes):,} values, over the limit of {MAX_CLASSES}. "
                    "Is it a mask? Save masks as PNG, with no smoothing of their edges."
                )
            labels.append(tuple(each for each in map(name_of, codes) if each != ignored))
            digest = hashlib.sha256(np.ascontiguousarray(mask.codes, "<i4").data).digest()
            digests[manifest.samples.index[row]] = digest
            if manifest["given"][row] == "train":
                shares.append(_shares(mask.codes))
            palette = max(palette, mask.palette, key=len)
    refuse_unless_skipped(problems, skip_unreadable and bool(labels))

    classes = sorted(set().union(*labels), key=code_of)
    if not 1 <= len(classes) <= MAX_CLASSES:
        raise UserError(f"The masks have {len(classes):,} classes, and may have {MAX_CLASSES}.")
    if shares and not _reads_as_0_3(manifest):
        classes = _background_first(classes, shares)
    notes = [f"The value {ignored} is no class (`ignore_value`)."] if ignored else []
    if manifest.shared("mask_form") == "blurred":
        notes.append("The masks' blurred edges are cut at half of white.")
    manifest.cache["palette"] = palette
    manifest = manifest.leave_out(is_unreadable, "unreadable").assign(label=labels)
    return replace(manifest, classes=classes, multi_label=True, notes=(*manifest.notes, *notes))


def _shares(codes: np.ndarray) -> dict[int, tuple[float, float]]:
    """Return each value's share of a mask, and of its border."""
    border = np.concatenate([codes.take([0, -1], axis) for axis in range(codes.ndim)], None)
    found = zip(*np.unique(codes, return_counts=True), strict=True)
    return {int(code): (count / codes.size, np.mean(border == code)) for code, count in found}


def _background_first(classes: list[str], shares: list[dict]) -> list[str]:
    """The first class is the background, unless another fills most of the masks and their edges."""
    means = {x: np.mean([own.get(code_of(x), (0, 0)) for own in shares], axis=0) for x in classes}
    most = max(classes, key=lambda name: means[name][0])
    whole, border = means[most]
    is_background = border > 0.9 or (len(classes) == 2 and min(whole, border) > 0.7)
    return sorted(classes, key=lambda name: name != most) if is_background else classes


def with_masks(dataset: Dataset, sizes: Sequence[Shape], skip_unreadable: bool) -> Dataset:
    """Return the data set as `Cases`: each whole input with its mask. Their files have `sizes`."""
    manifest = dataset.manifest
    inputs = dataset.samples.inputs
    masks = Store()
    places = []
    problems = []
    is_wrong = np.zeros(len(manifest), bool)
    for row, (name, read) in enumerate(_masks(manifest)):
        codes = _as_meant(read(), manifest).codes
        size = inputs.view(row).shape[:-1]
        own_size = sizes[row] if sizes else size
        if codes.shape != own_size:
            problems.append(
                f"{name} has the size {codes.shape}, and {manifest['name'][row]} has {own_size}"
            )
            is_wrong[row] = True
        classes = np.full(codes.shape, IGNORED, "int16")
        for number, class_name in enumerate(manifest.classes):
            classes[codes == code_of(class_name)] = number
        first = len(masks)
        masks.append(classes[None])
        if not is_wrong[row] and own_size != size:
            weights = 1 + 0.01 * (classes > 0)  # Ties would else wear the structures away.
            masks.append(resampled_classes(classes, weights, size)[None])
        places.append((len(masks) - 1, first))
    refuse_unless_skipped(problems, skip_unreadable and not is_wrong.all())
    cases = [
        Case(name, inputs.view(row), *map(masks.view, places[row]))
        for row, name in enumerate(manifest["name"])
    ]
    samples = Cases(cases, manifest.labels, dataset.samples.groups, dataset.samples.origins)
    return replace(dataset, samples=samples).following(manifest.leave_out(is_wrong, "unreadable"))


def lies_to_one_side(cases: Sequence[Case]) -> bool:
    """Return whether the structure in some masks keeps to the left or to the right."""
    offsets = []
    for case in cases:
        axis = 1 if case.mask.ndim == 2 else 0
        places = np.nonzero(case.mask > 0)[axis]
        if len(places):
            offsets.append((places.mean() + 0.5) / case.mask.shape[axis] - 0.5)
    if not offsets:
        return False
    return bool(abs(np.mean(offsets)) > max(0.05, 2.5 * np.std(offsets) / np.sqrt(len(offsets))))


def _reads_as_0_3(manifest: Manifest) -> bool:
    contract = manifest.cache.get("contract")
    return bool(contract and contract.reads_as_0_3)


def _masks(manifest: Manifest) -> list[tuple[str, Callable[[], Mask]]]:
    """Release 0.3 turned a mask without regard to its input."""
    is_alone = _reads_as_0_3(manifest) and manifest.shared("row") < 0
    return stored_masks(manifest.assign(file=manifest["mask"]) if is_alone else manifest)


def _as_meant(mask: Mask, manifest: Manifest) -> Mask:
    form = manifest.shared("mask_form")
    if form == "objects":
        ignored = manifest.shared("ignore_value")
        is_kept = np.isin(mask.codes, [0, code_of(ignored or "0")])
        return Mask(np.where(is_kept, mask.codes, 1))
    mask = mask if form == "values" else mask.in_colours()
    return Mask(255 * (mask.codes > 127)) if form == "blurred" else mask
