"""Finding a stored model's own data again: the samples, their splits, and what it learned from."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from keras_capsnet.errors import UserError
from keras_capsnet.models.shipped import SHIPPED
from keras_capsnet.recipe import DataRecipe, Recipe
from keras_capsnet.trainer.data.dataset import Dataset
from keras_capsnet.trainer.data.groups import TrainedOn
from keras_capsnet.trainer.data.opening import open_dataset, select
from keras_capsnet.trainer.data.preparing import Decoded, decode
from keras_capsnet.trainer.data.splits import TRAIN, VALIDATION, Division
from keras_capsnet.trainer.runs import migrations
from keras_capsnet.trainer.runs.config import RunConfig
from keras_capsnet.trainer.runs.files import read_array
from keras_capsnet.trainer.runs.folder import Run


def own_dataset(config: RunConfig, selection: DataRecipe) -> Dataset | None:
    """Return the data that `selection` names, as the run read it, if it holds the run's samples."""
    if config.layout is None:
        return migrations.old_dataset(selection, config.data_fingerprint)
    dataset = select(open_dataset(selection, config.layout), selection)
    return dataset if dataset.fingerprint() == config.data_fingerprint else None


def decode_own(config: RunConfig, dataset: Dataset) -> Decoded:
    """Decode a run's own pictures as its first step saw them."""
    bits = migrations.OLD_BIT_DEPTH if config.layout is None else None
    return decode(dataset, config.contract.with_bit_depth(bits), config.recipe.data.skip_unreadable)


def own_division(run: Run, dataset: Dataset, decoded: Decoded | None = None) -> Division:
    """Return how a run divided its own data."""
    config = run.config
    if config.layout is not None:
        return run.read_division()
    folds = read_array(run.folds_file) if config.recipe.data.folds else None
    past = inherited(config.recipe.model.init_from, config.recipe.model.backbone, run)
    return migrations.old_division(dataset, decoded or decode_own(config, dataset), folds, past)


def learned(dataset: Dataset, decoded: Decoded, division: Division, recipe: Recipe) -> TrainedOn:
    """Return what a run's model learns from. Validation counts if it picks the epoch."""
    roles = (TRAIN, VALIDATION) if recipe.schedule.needs_validation else (TRAIN,)
    return TrainedOn.of(dataset, decoded, np.flatnonzero(np.isin(division.roles[-1], roles)))


def inherited(init_from: str, backbone: str, heir: Run | None = None) -> TrainedOn:
    """Return what the model that a run starts from has learned. Public backbones are not asked."""
    if not (source := init_from or (backbone if backbone.endswith(".keras") else "")):
        return TrainedOn()
    if heir and Path(source).resolve().is_relative_to(heir.path.resolve()):  # It took its place.
        return TrainedOn(is_complete=False)
    return trained_on(Path(source))


def trained_on(path: Path) -> TrainedOn:
    """Return what the model at `path` has learned from, as far as that is recorded."""
    if not path.exists() and str(path) in SHIPPED:
        return TrainedOn(SHIPPED[str(path)].digests)
    if (run := Run.holding(path)) is None:
        return TrainedOn(is_complete=False)
    if (config := run.config).layout is not None:
        return run.read_trained_on()

    # An old run recorded no more than digests, so the rest comes from its data, if it is there.
    selection, chosen = config.recipe.data, config.recipe.model
    past = inherited(chosen.init_from, chosen.backbone, run)
    if has_digests := run.trained_on_file.exists():
        past = past.plus(TrainedOn(read_array(run.trained_on_file, "<u8")))
    with suppress(UserError):
        if Path(selection.dataset).exists() and (dataset := own_dataset(config, selection)):
            decoded = decode_own(config, dataset)
            rows = np.flatnonzero((dataset.given == "train") & decoded.is_readable)
            return past.plus(TrainedOn.of(dataset, decoded, rows))
    return past.plus(TrainedOn(is_complete=has_digests))
