"""Reading the masks of a manifest's samples."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from keras_capsnet.errors import UserError, refuse_unless_skipped
from keras_capsnet.preprocessing.formats.images import Unreadable
from keras_capsnet.preprocessing.formats.masks import Mask, code_of, name_of
from keras_capsnet.trainer.data.loader import Dataset
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.data.patches import IGNORED, Case, Cases
from keras_capsnet.trainer.data.sources import stored_masks
from keras_capsnet.trainer.data.store import Store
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
    with progress_bar("Checking the masks", len(manifest), "mask") as bar:
        for row, (name, read) in enumerate(stored_masks(manifest)):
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
            palette = max(palette, mask.palette, key=len)
    refuse_unless_skipped(problems, skip_unreadable and bool(labels))

    classes = sorted(set().union(*labels), key=code_of)
    if not 1 <= len(classes) <= MAX_CLASSES:
        raise UserError(f"The masks have {len(classes):,} classes, and may have {MAX_CLASSES}.")
    notes = [f"The value {ignored} is no class (`ignore_value`)."] if ignored else []
    if manifest.shared("mask_form") == "blurred":
        notes.append("The masks' blurred edges are cut at half of white.")
    manifest.cache["palette"] = palette
    manifest = manifest.leave_out(is_unreadable, "unreadable").assign(label=labels)
    return replace(manifest, classes=classes, multi_label=True, notes=(*manifest.notes, *notes))


def with_masks(dataset: Dataset, skip_unreadable: bool) -> Dataset:
    """Return the data set as `Cases`: each input at its own size, with its mask."""
    manifest = dataset.manifest
    inputs = dataset.samples.inputs
    masks = Store()
    problems = []
    is_wrong = np.zeros(len(manifest), bool)
    for row, (name, read) in enumerate(stored_masks(manifest)):
        codes = _as_meant(read(), manifest).codes
        size = inputs.view(row).shape[:-1]
        if codes.shape != size:
            problems.append(
                f"{name} has the size {codes.shape}, and {manifest['name'][row]} has {size}"
            )
            is_wrong[row] = True
        classes = np.full(codes.shape, IGNORED, "int16")
        for number, class_name in enumerate(manifest.classes):
            classes[codes == code_of(class_name)] = number
        masks.append(classes[None])
    refuse_unless_skipped(problems, skip_unreadable and not is_wrong.all())
    cases = [Case(name, inputs.view(i), masks.view(i)) for i, name in enumerate(manifest["name"])]
    samples = Cases(cases, manifest.labels, dataset.samples.groups, dataset.samples.origins)
    return replace(dataset, samples=samples).following(manifest.leave_out(is_wrong, "unreadable"))


def _as_meant(mask: Mask, manifest: Manifest) -> Mask:
    form = manifest.shared("mask_form")
    if form == "objects":
        ignored = manifest.shared("ignore_value")
        is_kept = np.isin(mask.codes, [0, code_of(ignored or "0")])
        return Mask(np.where(is_kept, mask.codes, 1))
    mask = mask if form == "values" else mask.in_colours()
    return Mask(255 * (mask.codes > 127)) if form == "blurred" else mask
