"""Holding samples out for validation and testing."""

import hashlib
from pathlib import PurePosixPath

import numpy as np

from keras_capsnet.data.picture_files import PictureFiles
from keras_capsnet.data.source import Part, Source, clean_name
from keras_capsnet.errors import UserError


def with_all_splits(source: Source, validation: float, test: float, seed: int) -> Source:
    """Take the splits that `source` lacks out of its training split: test, then validation."""
    if "train" not in source.parts:
        raise UserError(f"The data has no training split, only: {', '.join(source.parts)}.")
    parts = {split: part for split, part in source.parts.items() if len(part.labels)}
    parts["train"] = source.parts["train"]
    for split, share in (("test", test), ("validation", validation)):
        if split not in parts and share > 0:
            parts["train"], held_out = _hold_out(parts["train"], share, f"{seed} {split}")
            if len(held_out.labels):
                parts[split] = held_out
    if "test" not in parts:
        raise UserError("Too few pictures to hold some out for testing. Add more to each class.")
    return Source(parts, source.class_names)


def _hold_out(part: Part, share: float, salt: str) -> tuple[Part, Part]:
    """Hold out `share` of each class: at least one sample, and never its last."""
    strata = part.labels if part.labels.ndim == 1 else _rarest_class(part.labels)
    held, lots = np.zeros(len(strata), bool), _lots(part, salt)
    for stratum in np.unique(strata):
        rows = sorted(np.flatnonzero(strata == stratum), key=lots.__getitem__)
        held[rows[: min(max(round(share * len(rows)), 1), len(rows) - 1)]] = True
    if part.labels.ndim == 2:  # A class may also be spread thinly over the strata of others.
        for column in part.labels.T:
            if column.any() and not column[~held].any():
                held[column.argmax()] = False
    return part.take(np.flatnonzero(~held)), part.take(np.flatnonzero(held))


def _lots(part: Part, salt: str) -> list[bytes]:
    """Draw a lot for each sample from its name, or else its position.

    Unlike a shuffle, this leaves most samples in their split when others are added, and is the
    same in every release of NumPy. Stored runs depend on it.
    """
    keys = [str(row) for row in range(len(part.labels))]
    if isinstance(part.pictures, PictureFiles):
        keys = [clean_name(str(PurePosixPath(n).with_suffix(""))) for n in part.pictures.names]
    return [hashlib.sha256(f"{salt} {key!a}".encode()).digest() for key in keys]


def _rarest_class(multi_hot: np.ndarray) -> np.ndarray:
    order = np.argsort(multi_hot.sum(axis=0), kind="stable")
    return np.where(multi_hot.any(axis=1), order[multi_hot[:, order].argmax(axis=1)], -1)
