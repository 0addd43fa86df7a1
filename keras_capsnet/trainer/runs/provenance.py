"""Finding what a stored model has learned from."""

from functools import partial
from pathlib import Path

from keras_capsnet.models.pretrained import PRETRAINED
from keras_capsnet.recipe.parts import Recipe
from keras_capsnet.trainer.data.groups import TrainedOn
from keras_capsnet.trainer.opening import data_folders
from keras_capsnet.trainer.runs import hub, legacy
from keras_capsnet.trainer.runs.folder import Run
from keras_capsnet.trainer.runs.record import Record


def record_of(run: Run) -> Record:
    """Return a run's record of its samples, in whichever format it is."""
    config = run.config
    stored = (run.path, config.recipe, config.contract, config.data)
    return legacy.record(*stored, partial(inherited, config.recipe, run)) or Record(*stored)


def data_folders_of(path: Path) -> set[Path]:
    """Return the folders of the data that the model at `path` was trained on, if it says."""
    run = Run.holding(path)
    if run is None:
        return set()
    record = record_of(run)
    return data_folders(run.recipe.data, record.splits() if record.file.exists() else None)


def inherited(recipe: Recipe, heir: Run | None = None) -> TrainedOn:
    """Return what the model that a run starts from has learned. Public backbones are not asked."""
    backbone = recipe.model.backbone
    source = recipe.model.init_from or (backbone if backbone.endswith(".keras") else "")
    if not source:
        return TrainedOn()
    if heir and Path(source).resolve().is_relative_to(heir.path.resolve()):  # It took its place.
        return TrainedOn(is_complete=False)
    return trained_on(Path(source))


def trained_on(path: Path) -> TrainedOn:
    """Return what the model at `path` has learned from, as far as that is recorded."""
    if not path.exists() and str(path) in PRETRAINED:
        return TrainedOn(PRETRAINED[str(path)].digests)
    run = Run.holding(hub.local(path))
    return record_of(run).trained_on() if run else TrainedOn(is_complete=False)
