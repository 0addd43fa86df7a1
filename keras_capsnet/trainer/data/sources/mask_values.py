"""Reading a manifest's masks, and telling how their values are meant."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from keras_capsnet.errors import UserError
from keras_capsnet.preprocessing.formats.images import Unreadable
from keras_capsnet.preprocessing.formats.masks import Mask, read_mask, whole_numbers
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.manifest import PATH_COLUMNS, Manifest
from keras_capsnet.trainer.data.sources.place import located
from keras_capsnet.trainer.data.sources.rows import array_at

# So many masks are looked at to tell how all are meant.
_SAMPLE = 100


def stored_masks(manifest: Manifest) -> list[tuple[str, Callable[[], Mask]]]:
    """Return the name of each sample's mask, and a function that reads it."""
    found: list[tuple[str, Callable[[], Mask]]] = []
    for sample in manifest.samples.itertuples():
        path = located(manifest.root, sample.mask or sample.file)
        name = f"{sample.given} mask {sample.row}" if sample.row >= 0 else str(path)
        found.append((name, partial(_read, manifest, sample, name)))
    return found


def _read(manifest: Manifest, sample: Any, name: str) -> Mask:
    axes = 3 if sample.kind == "volume" else 2
    if sample.row >= 0:
        masks = array_at(manifest, sample.mask, getattr(sample, "mask_array", ""))
        if sample.row >= len(masks):
            raise Unreadable(f"{name} is missing")
        return whole_numbers(masks[sample.row], axes, name)
    if not sample.mask:
        raise Unreadable(f"{sample.file} has no mask")
    source = located(manifest.root, sample.file)
    mask = read_mask(Path(name), source, axes)
    for column, file in sample._asdict().items():
        if file and column.startswith("mask_") and PATH_COLUMNS.match(column):
            mask = _joined(mask, read_mask(located(manifest.root, file), source, axes), file)
    return mask


def _joined(mask: Mask, more: Mask, name: str) -> Mask:
    if mask.codes.shape != more.codes.shape:
        raise Unreadable(f"{name} has another size than the first mask of its input")
    return mask._replace(codes=np.where(more.codes != 0, more.codes, mask.codes))


def with_mask_form(manifest: Manifest, flags: DataRecipe) -> Manifest:
    """Look at some masks, and fill in `mask_form` and `ignore_value`."""
    pixels: Counter[int] = Counter()
    objects: set[frozenset[int]] = set()  # The values of each mask, without 0.
    colours: set[tuple[int, ...]] = set()  # Each place in a palette, with a colour that it has.
    outlines: list[bool] = []  # For each mask with 255, whether that only outlines others.
    are_single: list[bool] = []  # For each value of some masks, whether it is in one piece.
    chosen = np.arange(0, len(manifest), len(manifest) // _SAMPLE + 1)
    for _, read in stored_masks(manifest.only(chosen)):
        with suppress(UserError):  # Reading them all will name it.
            mask = read()
            codes, counts = (each.tolist() for each in np.unique(mask.codes, return_counts=True))
            pixels.update(dict(zip(codes, counts, strict=True)))
            marked = frozenset(codes) - {0}
            objects.add(marked)
            if len(marked) > 3 and len(are_single) < _SAMPLE and not flags.mask_values:
                are_single += _are_single(mask.codes)
            if mask.palette:
                colours.update((code, *mask.palette[3 * code :][:3]) for code in codes)
            if 255 in codes:
                outlines.append(len(marked) > 1 and _is_thin(mask.codes == 255))

    if colours:  # Programs that shrink PNG files give each its own palette.
        form = "colours" if len(colours) > len({code for code, *_ in colours}) else "values"
    else:
        form = "blurred" if _are_blurred(pixels) else "values"
    if flags.mask_values == "objects":
        return manifest.assign(
            mask_form="objects", ignore_value=flags.ignore_value.replace("none", "")
        )
    if form != "blurred" and are_single and np.mean(are_single) > 0.9:
        _require_classes(objects)
    ignored = flags.ignore_value
    if not ignored:
        _require_one_marker(objects)
        has_outlines = sum(outlines) > len(outlines) / 2 and max(pixels.keys() - {255}) < 100
        ignored = "255" if form == "values" and has_outlines else "none"
    return manifest.assign(mask_form=form, ignore_value="" if ignored == "none" else ignored)


def _are_single(codes: np.ndarray) -> list[bool]:
    _, numbers = np.unique(codes, return_inverse=True)
    numbers = numbers.reshape(codes.shape)
    boxes = ndimage.find_objects(numbers)[:_SAMPLE]
    touching = np.ones([3] * codes.ndim)
    return [ndimage.label(numbers[box] == n, touching)[1] == 1 for n, box in enumerate(boxes, 1)]


def _require_classes(objects: set[frozenset[int]]) -> None:
    """Raise if each mask counts its objects from 1, or has values that few others have."""
    counts = set(map(len, objects))
    do_count = all(len(each) == max(each, default=0) for each in objects) and len(counts) > 2
    if do_count or len(set().union(*objects)) > max(3 * max(counts), 32):
        raise UserError(
            f"The masks seem to give each object a value of its own, up to {max(counts)} in one "
            "mask. To learn objects against background, pass `mask_values=objects`. If each value "
            "is a class, pass `mask_values=classes`."
        )


def _require_one_marker(objects: set[frozenset[int]]) -> None:
    if set(map(tuple, objects)) - {()} == {(1,), (255,)}:
        raise UserError(
            "Some masks mark their object with 1, and others with 255. Make them alike. If those "
            "are two classes, pass `ignore_value=none`."
        )


def _are_blurred(pixels: Mapping[int, int]) -> bool:
    """Return whether black and white each come with values close by, as after JPEG."""
    ends = (pixels.keys() & range(4), pixels.keys() & range(252, 256))
    if min(map(len, ends)) < 2 or not 0 <= min(pixels) < max(pixels) <= 255:
        return False
    bins = np.bincount(np.array(list(pixels)) // 32, list(pixels.values()), 8)
    if bins[2:6].max() > 0.25 * bins[2:].sum():
        raise UserError("The masks have several greys with blurred edges. Save them again as PNG.")
    return True


def _is_thin(marked: np.ndarray) -> bool:
    """Return whether nearly all of the marked pixels are within a few of an unmarked one."""
    return bool(ndimage.binary_erosion(marked, iterations=3).sum() < 0.25 * marked.sum())
