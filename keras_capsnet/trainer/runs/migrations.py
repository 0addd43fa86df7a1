"""All knowledge of what older releases stored: their config.json, and their rule for splits.

A run of format 1 or 2 stored no layout and no splits, only a fingerprint of them. So its data is
read in each way that it may have been read then, and divided by the old rule, until one fits.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from keras_capsnet.errors import UserError
from keras_capsnet.recipe import DataRecipe
from keras_capsnet.trainer.data.dataset import ROLES, Dataset, class_counts
from keras_capsnet.trainer.data.detect.measurements import PLAIN_PICTURES
from keras_capsnet.trainer.data.groups import TrainedOn, find_groups
from keras_capsnet.trainer.data.opening import open_dataset, select
from keras_capsnet.trainer.data.pictures import PictureArray
from keras_capsnet.trainer.data.preparing import Decoded
from keras_capsnet.trainer.data.splits import LEFT_OUT, TRAIN, Division, without
from keras_capsnet.utils.text import clean_name
from keras_capsnet.version import RUN_FORMAT

#: Formats 1 and 2 read every 16-bit file at full scale.
OLD_BIT_DEPTH = 16

# Format 1 stored a preset's name, and looked these up in the table of its day.
_SCENES_OF_1 = {"multimnist": "pairs", "affnist": "placed", "affine": "placed"}
_WARM_UPS_OF_COSINES_OF_1 = {"photos": 0.0, "compact": 0.1, "affine": 0.1}

# What a run did in the releases that did not store a field, or stored null for it.
_UNSTORED = {
    **dict.fromkeys(("data_dir", "label_separator", "file_column", "label_column"), ""),
    **dict.fromkeys(("split_column", "group_column", "test_set"), ""),
    **dict.fromkeys(("model", "backbone", "init_from", "kind", "masks", "ignore_value"), ""),
    **dict.fromkeys(("window", "hop"), 0),
    **dict.fromkeys(("bit_depth", "folds", "cut_out", "epoch_steps", "patience", "min_steps"), 0),
    **dict.fromkeys(("routings", "reconstruction_weight", "conv_filters", "primary_types"), 0),
    **dict.fromkeys(("warp", "contrast", "brightness", "stop_at"), 0.0),
    **dict.fromkeys(("decay_steps", "weight_decay"), 0.0),
    **dict.fromkeys(("ignore_groups", "flip", "reflect", "scale_primary", "class_bias"), False),
    **dict.fromkeys(("keep_best", "fine_tune", "no_report"), False),
    **{"classes": [], "test_pairs": 1, "router": "dynamic", "backbone_pixels": "auto"},
    **{"fine_tune_epochs": 3, "fine_tune_rate": 2e-5, "optimizer": "adam", "rate_factor": 1.0},
}
_CROPS = {"cifar10": 8, "cifar10-authors": 8, "smallnorb": 16}

# The flags that pass over what formats 1 and 2 did not read.
_OLD_READINGS: list[dict[str, Any]] = [
    {},
    {"split_column": "none"},
    {"test_set": "none"},
    {"group_column": "none"},
    {"file_column": "none"},
    {"label_separator": ";"},
    {"classes": ["any"]},  # The folders are then taken for classes, whatever is in them.
]


def migrated(config: dict[str, Any]) -> dict[str, Any]:
    """Return a parsed config.json, of any format up to today's, in today's."""
    if (version := config["format_version"]) > RUN_FORMAT:
        return config
    settings = {name: value for name, value in config["settings"].items() if value is not None}
    preset = settings["preset"].removesuffix("-cnn")  # A baseline was a preset of its own.
    unstored = {
        **_UNSTORED,
        "baseline": preset != settings["preset"],
        "crop": _CROPS.get(preset, 0),
    }
    if version == 1:
        unstored["scene"] = _SCENES_OF_1.get(preset, "")
        unstored["decay"] = "cosine" if preset in _WARM_UPS_OF_COSINES_OF_1 else "paper"
        unstored["warm_up"] = _WARM_UPS_OF_COSINES_OF_1.get(preset, 0.0)
    settings = {**unstored, **settings, "preset": preset}
    if version <= 2:
        contract = {"object_size": settings["image_size"]} if settings["scene"] == "placed" else {}
        config = {**config, "layout": None, "model": {**config["model"], "contract": contract}}
    return {**config, "settings": settings}


def old_dataset(selection: DataRecipe, fingerprint: str) -> Dataset | None:
    """Return an old run's data, with the run's splits as the `given` ones, if it is that data."""
    for dataset in _readings(selection):
        # A column of groups may have gone unnoticed, and one such as "is_valid" meant validation.
        for groups in [None] + [_groups_as_named(dataset)] * bool((dataset.groups != "").any()):
            for given in (
                dataset.given,
                np.where(dataset.given == "test", "validation", dataset.given),
            ):
                found = replace(dataset, given=_drawn(dataset, given, groups, selection))
                if _fingerprint(found, groups) == fingerprint:
                    return found
    return None


def old_division(
    dataset: Dataset, decoded: Decoded, folds: np.ndarray | None, past: TrainedOn
) -> Division:
    """Return an old run's splits, less the test samples whose group or copy it trains on."""
    is_read, groups = decoded.is_readable, find_groups(dataset, decoded)
    roles = np.full((1 if folds is None else len(folds), len(groups)), LEFT_OUT, "uint8")
    roles[:, is_read] = [*map(ROLES.index, dataset.given[is_read])] if folds is None else folds
    left_out = dict(dataset.counting(unreadable=int(np.sum(~is_read))).left_out)
    is_seen = np.array([np.isin(groups, groups[own == TRAIN]) for own in roles])
    is_seen |= past.among(dataset, decoded, groups)
    try:
        return without(Division(roles, groups, left_out, past.overlap), is_seen)
    except UserError:  # It can still train on, but has no test that says anything.
        return Division(roles, groups, left_out, "all")


def _readings(selection: DataRecipe) -> Iterator[Dataset]:
    for flags in _OLD_READINGS:
        with suppress(UserError):
            dataset = open_dataset(replace(selection, kind=PLAIN_PICTURES, **flags))
            if isinstance(dataset.pictures, PictureArray):
                dataset = replace(dataset, pictures=_at_eight_bits(dataset.pictures))
            yield select(dataset, selection)


def _at_eight_bits(pictures: PictureArray) -> PictureArray:
    depth = pictures.depth(None)
    black, white = depth.array_range or (0, depth.white if depth.bits else 255)

    def scaled(x: np.ndarray) -> np.ndarray:
        if (black, white) == (0, 1):
            x = x * np.uint8(255)
        elif (black, white) != (0, 255):
            x = (x.astype("float32") - black) * (255 / (white - black))
        return np.asarray(np.rint(x).clip(0, 255) if x.dtype.kind == "f" else x, "uint8")

    return PictureArray(list(map(scaled, pictures.parts)))


def _groups_as_named(dataset: Dataset) -> np.ndarray:
    """A blank cell made a group of its own."""
    names = (f"file {name}" for name in dataset.pictures.names or range(len(dataset.groups)))
    return np.array([str(group or name) for group, name in zip(dataset.groups, names, strict=True)])


def _fingerprint(dataset: Dataset, groups: np.ndarray | None) -> str:
    digest = hashlib.sha256(ascii(dataset.class_names).encode())
    for name, split in dataset.splits.items():
        digest.update(name.encode() + split.labels.astype("<i4").tobytes())
        digest.update(split.pictures.identity())
        if groups is not None:
            digest.update(ascii(groups[dataset.given == name].tolist()).encode())
    return digest.hexdigest()


def _drawn(
    dataset: Dataset, given: np.ndarray, groups: np.ndarray | None, selection: DataRecipe
) -> np.ndarray:
    """Return each sample's split. Those that the data lacked were drawn from its training split."""
    if selection.folds:
        return np.full(len(given), "train")
    given = given.astype("U10")
    for name, share in (("test", selection.test_split), ("validation", selection.validation_split)):
        if name in given or not share or not len(rows := np.flatnonzero(given == "train")):
            continue
        labels, salt = dataset.labels[rows], f"{selection.split_seed} {name}"
        keys = list(map(str, range(len(rows))))
        if files := dataset.pictures.names:
            keys = [clean_name(str(PurePosixPath(files[i]).with_suffix(""))) for i in rows.tolist()]
        if groups is None:
            given[rows[_held_samples(labels, _lots(keys, salt), share)]] = name
        else:
            given[rows[_held_groups(labels, groups[rows], share, salt)]] = name
    return given


def _held_samples(labels: np.ndarray, lots: Sequence[bytes], share: float) -> np.ndarray:
    strata, held = labels, np.zeros(len(labels), bool)
    if labels.ndim == 2:
        order = np.argsort(labels.sum(axis=0), kind="stable")
        strata = np.where(labels.any(axis=1), order[labels[:, order].argmax(axis=1)], -1)
    for stratum in np.unique(strata):
        rows = sorted(np.flatnonzero(strata == stratum).tolist(), key=lots.__getitem__)
        held[rows[: min(max(round(share * len(rows)), 1), len(rows) - 1)]] = True
    for column in labels.T if labels.ndim == 2 else ():
        if column.any() and not column[~held].any():
            held[column.argmax()] = False
    return held


def _held_groups(labels: np.ndarray, groups: np.ndarray, share: float, salt: str) -> np.ndarray:
    names, member_of = np.unique(groups, return_inverse=True)
    members = np.split(np.argsort(member_of), np.cumsum(np.bincount(member_of))[:-1])
    total = class_counts(labels, 0)
    taken, held = np.zeros_like(total), np.zeros(len(labels), bool)
    for _, group in sorted(zip(_lots(names.tolist(), salt), range(len(names)), strict=True)):
        own = class_counts(labels[members[group]], len(total))
        after, before = (np.sum((each - share * total) ** 2) for each in (taken + own, taken))
        is_first = ((own > 0) & (taken == 0)).any() and (own <= 3 * share * total).all()
        if (after < before or is_first) and (taken + own < total)[own > 0].all():
            taken, held[members[group]] = taken + own, True
    return held


def _lots(keys: Sequence[str], salt: str) -> list[bytes]:
    return [hashlib.sha256(f"{salt} {key!a}".encode()).digest() for key in keys]
