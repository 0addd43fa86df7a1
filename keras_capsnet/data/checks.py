"""Checks on what was read, whatever its format.

They raise where training would be meaningless, and warn where it may be.
"""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from keras_capsnet.data.dataset import Dataset, class_counts
from keras_capsnet.data.readers.names import hold_no_classes, is_part_of_a_download
from keras_capsnet.data.samples import Samples, digests_of
from keras_capsnet.errors import UserError, some

log = logging.getLogger(__name__)

BLANK_HINT = "If they are 16-bit files with 12 bits in them, scale them up by 16."

# A picture has no contrast if its darkest and brightest values are no further apart, out of 255.
_FAINT = 16

# A class is a mere copy if this share of its pictures is in other classes too.
_COPIED = 0.9

# With fewer samples, any share may be chance.
_FEW = 10


def check_classes(dataset: Dataset) -> None:
    """Check the labels, before any picture is decoded."""
    names, splits = np.array(dataset.class_names, object), dataset.splits.values()
    counts = np.sum([class_counts(split.labels, len(names)) for split in splits], axis=0)
    total = sum(len(split.labels) for split in splits)

    def listed(chosen: np.ndarray) -> str:
        return some(map(repr, names[chosen]))

    if np.any(parts := np.array([is_part_of_a_download(name) for name in names], bool)):
        log.warning(
            f"These are read as classes, but sound like parts of a download: {listed(parts)}"
        )
    elif len(names) > 1 and hold_no_classes(dataset.class_names):
        log.warning(
            f"The classes are named like splits or parts of the data: {listed(counts >= 0)}"
        )
    if np.sum(counts == 1) > max(0.9 * total, _FEW):
        raise UserError(
            f"Nearly every picture has a class of its own: {listed(counts == 1)}. Are these ids or "
            "measurements? In a table, `label_column` names the column of classes."
        )
    if np.any(counts == 1):
        log.warning(f"These classes have a single picture. Are they slips? {listed(counts == 1)}")
    if dataset.multi_label and np.any(everywhere := counts == total):
        if np.all(everywhere | (counts == 0)):
            raise UserError(f"Every picture has the same labels: {listed(everywhere)}.")
        log.warning(f"Every picture has these labels, so they teach nothing: {listed(everywhere)}")


def is_blank(pictures: np.ndarray) -> np.ndarray:
    """Return which of (n, height, width, channels) are nearly all black, or nearly all white."""
    axes = (1, 2, 3)
    return np.asarray((pictures.max(axes) <= _FAINT) | (pictures.min(axes) >= 255 - _FAINT))


def check_pictures(splits: Mapping[str, Samples], class_names: Sequence[str]) -> None:
    """Check the pictures as the model will get them."""
    height, width, channels = splits["train"].picture_shape
    if min(height, width) < 4 or channels > 4:
        log.warning(
            f"The pictures are {height} high and {width} wide, with {channels} channel(s). If that "
            "is wrong, store them as (n, height, width, channels)."
        )
    chunks = (chunk for samples in splits.values() for chunk in samples.chunks())
    found = [(digests_of(x), np.ptp(x, axis=(1, 2, 3)), is_blank(x)) for x in chunks]
    digests, contrasts, blank = map(np.concatenate, zip(*found, strict=True))
    where = np.repeat(list(splits), [len(samples) for samples in splits.values()])
    names = np.array([name for split in splits for name in _names(split, splits[split])], object)
    labels = np.concatenate([samples.labels for samples in splits.values()])

    if len(digests) >= _FEW and len(set(digests)) == 1:
        raise UserError(f"All {len(digests):,} pictures are the same, once they are read.")
    # A few faint pictures are natural, as of the sea. Black or white ones are not.
    faint = contrasts <= _FAINT if np.mean(contrasts <= _FAINT) > 0.5 else blank
    if faint.any():
        log.warning(
            f"{faint.sum():,} of {len(faint):,} pictures have no contrast, or are nearly black or "
            f"white: {some(names[faint], 3)}. {BLANK_HINT}"
        )
    _check_copies(digests[~blank], labels[~blank], where[~blank], names[~blank], class_names)


def _names(split: str, samples: Samples) -> Sequence[str]:
    return samples.files or [f"{split} sample {row}" for row in range(len(samples))]


def _check_copies(
    digests: np.ndarray,
    labels: np.ndarray,
    where: np.ndarray,
    names: np.ndarray,
    class_names: Sequence[str],
) -> None:
    """Look for one picture under two labels, or both in training and held out."""
    _, first, picture = np.unique(digests, return_index=True, return_inverse=True)

    def pairs(rows: np.ndarray, others: np.ndarray) -> str:
        return some(
            (f"{names[a]} = {names[b]}" for a, b in zip(others, rows, strict=True)), 3, "; "
        )

    differs = labels != labels[first[picture]]
    if len(torn := np.flatnonzero(differs.any(axis=1) if labels.ndim == 2 else differs)):
        examples, is_torn = pairs(torn, first[picture[torn]]), np.isin(picture, picture[torn])
        shared, counts = (class_counts(y, len(class_names)) for y in (labels[is_torn], labels))
        if len(copied := np.flatnonzero((shared >= _COPIED * counts) & (counts >= _FEW // 2))):
            listed = some(repr(class_names[i]) for i in copied.tolist())
            raise UserError(
                f"The pictures of {listed} are in other classes too: {examples}. Is a folder a "
                "copy of others? Remove it, or list the classes that you want with `classes`. "
                "Several labels a picture need a table."
            )
        log.warning(f"{len(torn):,} picture(s) are there twice, in different classes: {examples}")

    trained = np.full(len(first), -1)
    trained[picture[where == "train"]] = np.flatnonzero(where == "train")
    for split in ("validation", "test"):
        if len(seen := np.flatnonzero((where == split) & (trained[picture] >= 0))):
            examples = pairs(seen, trained[picture[seen]])
            log.warning(
                f"{len(seen):,} of the {np.sum(where == split):,} {split} pictures are among the "
                f"training pictures too, which flatters the model: {examples}"
            )
