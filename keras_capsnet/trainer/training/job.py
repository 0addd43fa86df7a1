"""A run from start to end: resolve, train, test and export."""

import importlib.util
import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from keras_capsnet.errors import UserError, some
from keras_capsnet.models import replicas
from keras_capsnet.models.capsule_model import has_decoder
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.recipe import PAPER_WEIGHT, Recipe
from keras_capsnet.trainer.data.layout import Layout
from keras_capsnet.trainer.request import Request
from keras_capsnet.trainer.runs.config import RunConfig
from keras_capsnet.trainer.runs.folder import Run
from keras_capsnet.trainer.runs.own_data import learned
from keras_capsnet.trainer.training import core, memory, transfer
from keras_capsnet.trainer.training.cluster import Cluster, is_chief
from keras_capsnet.trainer.training.core import Site, Trained
from keras_capsnet.trainer.training.features import frozen_features
from keras_capsnet.trainer.training.finishing import Tested, calibrate, finish
from keras_capsnet.trainer.training.folds import cross_validate
from keras_capsnet.trainer.training.resolve import Job, resolve, resolve_again
from keras_capsnet.utils.atomic import require_utf8
from keras_capsnet.utils.recording import recorded_warnings

log = logging.getLogger(__name__)


def run_for(request: Request, out: Path | None, resume: bool) -> Run:
    """Return the folder `out`, or else one in runs/ that is named after the data."""
    return Run(out.expanduser()) if out else Run.named_after(request.recipe.data.dataset, resume)


def train(
    request: Request,
    run: Run,
    resume: bool,
    callbacks: Sequence[Any] = (),
    features: Path | None = None,
    exports: bool = True,
) -> Job:
    """Train in the folder `run`. Of several workers, only the chief writes there.

    Runs on one backbone may share a folder of `features`.
    """
    run.features = features or run.features
    require_utf8(run.path)
    is_new = not (resume and run.config_file.exists())
    if is_new and is_chief():
        run.require_free()
    # TensorFlow's devices are fixed by its first computation, so this comes before the data.
    asked = request.recipe if is_new else request.resuming(run.recipe)
    cluster = Cluster(asked.schedule.devices)
    if cluster.workers > 1 and (asked.model.backbone or asked.data.folds):
        raise UserError("`backbone` and `folds` run on one machine. Unset TF_CONFIG.")
    if asked.schedule.tensorboard and importlib.util.find_spec("tensorboard") is None:
        raise UserError("`tensorboard` needs TensorBoard: pip install tensorboard")

    with recorded_warnings() as doubts:
        job = resolve(request) if is_new else resolve_again(request, run)
    if job.recipe.model.precision == "mixed_float16":
        replicas.require_one_for_float16(cluster.replicas)
    _announce(job)
    log.info(cluster.describe())
    memory.require_enough(job)

    with run.locked() if cluster.is_chief else nullcontext():
        if not is_new:
            _require_resumable(run, job.recipe)
            if cluster.is_chief and run.metrics and _may_go_further(run, job.recipe):
                log.info(f"The finished run is kept in {run.keep_finished()}.")
        elif cluster.is_chief:
            run.require_free()  # Another trainer may have come and gone while the data was read.
        if cluster.is_chief:
            _record(run, job)
        trained, tested = _train_all(job, Site(run, cluster, callbacks))
        if cluster.is_chief:
            finish(run, job, trained, tested, doubts, exports)
    cluster.leave()

    if job.recipe.model.source == "photos":
        log.info(
            "On photos, a pretrained backbone is usually far more accurate. Install the hub extra, "
            "and try `backbone='hf://facebook/dinov2-small'`."
        )
    return job


def fitted(request: Request, folder: Path) -> tuple[Classifier, Layout]:
    """Return a model without a test or a record, and its data's layout. `folder` is scratch."""
    job = resolve(request)
    trained, _ = _train_all(job, Site(Run(folder), Cluster(job.recipe.schedule.devices)))
    if "validation" in trained.splits:
        calibrate(trained)
    return transfer.whole(job.model, trained.model), job.data.dataset.layout


def _train_all(job: Job, site: Site) -> tuple[Trained, Tested | None]:
    """Train the model of each fold, if there are folds, and then the model to keep."""
    data, recipe, features = job.data, job.recipe, None
    if recipe.model.backbone:
        features = frozen_features(job.model, data.decoded.samples, site.run.features)

    def train_one(fold: int, run: Run) -> Trained:
        splits, own = data.splits(fold), replace(site, run=run)
        if features is None:
            return core.train(job.model, splits, recipe, own, own.last_checkpoint())
        return transfer.train(job.model, splits, data.division.splits(features, fold), recipe, own)

    tested = None
    if recipe.data.folds:
        tested = cross_validate(train_one, data, site.run)
        log.info(f"The model to keep, on the samples of all folds: {data.sizes()}")
    return train_one(-1, site.run), tested


def _announce(job: Job) -> None:
    data, model, recipe = job.data, job.model, job.recipe
    schedule, folds = recipe.schedule, recipe.data.folds
    sizes = f"{len(data.division.tested):,} in {folds} folds" if folds else data.sizes()
    kind = f"classes, several a {model.contract.noun}" if model.multi_label else "classes"
    taken = data.splits()["train"].picture_shape if data.dataset.masks else model.input_shape[1:]
    shape = "×".join(map(str, taken))
    epochs = "epoch" if schedule.epochs == 1 else "epochs"
    log.info(data.describe())
    log.info(
        f"Data: {sizes}; {shape}; "
        f"{model.num_classes} {kind}: {some(map(repr, data.dataset.class_names))}\n"
        f"Model: {'the plain CNN of ' * recipe.model.baseline}{recipe.model.source}, "
        f"{model.count_params():,} parameters; {schedule.epochs} {epochs} in batches of "
        f"{schedule.batch_size}, at a learning rate of up to {schedule.learning_rate:.2g}, "
        f"in {recipe.model.precision}"
    )
    if has_decoder(model) and (weight := model.reconstruction_weight) != PAPER_WEIGHT:
        log.info(f"The reconstruction weight is {weight:.2g}. The paper's is {PAPER_WEIGHT}.")
    if not recipe.data.scene and (schedule.fine_tune or not recipe.model.backbone):
        shown = (f"`{name}={value}`" for name, value in vars(recipe.augment).items() if value)
        log.info(f"Augmentation: {' '.join(shown) or 'none'}")


def _may_go_further(run: Run, recipe: Recipe) -> bool:
    before, now = run.recipe.schedule, recipe.schedule
    lengths = ("epochs", "stop_at", "fine_tune", "fine_tune_epochs")
    was_called_off = run.metrics["epochs"] < now.epochs and not (now.stop_at or now.patience)
    return was_called_off or any(getattr(before, name) != getattr(now, name) for name in lengths)


def _require_resumable(run: Run, recipe: Recipe) -> None:
    """Raise unless the run can go on to the lengths in `recipe`."""
    schedule = recipe.schedule
    if not run.checkpoints.paths() and run.model_file.exists():
        raise UserError(
            f"{run.path} holds a finished model but no checkpoint to continue from. "
            f"To train on from its layers, start a new run with `init_from={str(run.path)!r}`."
        )
    for each in (*map(run.fold, range(1, recipe.data.folds + 1)), run):
        progress = each.checkpoints.progress()
        begun = len(progress.history) + bool(progress.step_in_epoch) - progress.frozen_epochs
        name = "fine_tune_epochs" if progress.frozen_epochs else "epochs"
        if (wanted := getattr(schedule, name)) < begun:
            raise UserError(f"`{name}` is {wanted}, but {each.path} has reached epoch {begun}.")
        is_changed = schedule.epochs != run.recipe.schedule.epochs or not schedule.fine_tune
        if progress.frozen_epochs and is_changed:
            raise UserError(f"{each.path} has begun fine-tuning. Raise `fine_tune_epochs` instead.")


def _record(run: Run, job: Job) -> None:
    """Write all that resuming and evaluating need, apart from the data."""
    recipe, model, data = job.recipe, job.model, job.data
    before = run.config if run.config_file.exists() else None
    source = (
        (before.layout, before.data_fingerprint)
        if before
        else (data.dataset.layout, data.dataset.fingerprint())
    )
    config = RunConfig(recipe, *source, model.get_config())
    config.write(run.config_file)
    if config.keeps_start and not run.start_file.exists():
        run.write_start(model)
    if config.layout is not None:  # An older run's are worked out by its migration.
        past = job.past or run.read_trained_on()
        run.write_trained_on(past.plus(learned(data.dataset, data.decoded, data.division, recipe)))
        run.write_division(data.division)
