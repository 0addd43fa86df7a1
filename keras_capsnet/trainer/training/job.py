"""A run from start to end: resolve, train, test and export."""

import importlib.util
import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from keras_capsnet.errors import UserError, some
from keras_capsnet.models import replicas
from keras_capsnet.models.capsnet import has_decoder
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.preprocessing import preprocessor_for
from keras_capsnet.recipe import PAPER_WEIGHT, Recipe
from keras_capsnet.trainer.data.loader import split_samples
from keras_capsnet.trainer.data.manifest import Manifest
from keras_capsnet.trainer.opening import data_folders
from keras_capsnet.trainer.request import AUGMENTATIONS, Request
from keras_capsnet.trainer.runs.config import RunConfig
from keras_capsnet.trainer.runs.folder import Run
from keras_capsnet.trainer.runs.provenance import record_of
from keras_capsnet.trainer.runs.record import Record
from keras_capsnet.trainer.training import core, memory, transfer
from keras_capsnet.trainer.training.cluster import Cluster, is_chief
from keras_capsnet.trainer.training.core import Context, Trained
from keras_capsnet.trainer.training.features import frozen_features
from keras_capsnet.trainer.training.folds import cross_validate
from keras_capsnet.trainer.training.resolve import Job, resolve, resolve_again
from keras_capsnet.trainer.training.results import Tested, decoder_size, write_results
from keras_capsnet.utils.atomic import require_utf8
from keras_capsnet.utils.outputs import require_outside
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
    check: Callable[[Job], None] | None = None,
) -> Job:
    """Train in the folder `run`. Of several workers, only the chief writes there.

    Runs on one backbone may share a folder of `features`. `check` may refuse the job.
    """
    run.features = features or run.features
    require_utf8(run.path)
    is_new = not (resume and run.config_file.exists())
    if is_new and is_chief():
        run.require_free()
    # TensorFlow's devices are fixed by its first computation, so this comes before the data.
    asked = request.recipe if is_new else request.resuming(run.recipe)
    cluster = Cluster(asked.schedule.devices)
    _require_possible(asked, cluster)
    with recorded_warnings() as data_warnings:
        job = resolve(request) if is_new else resolve_again(request, run)
    _require_possible(job.recipe, cluster)  # The data may have folds of its own.
    if is_new and cluster.is_chief:
        require_outside(run.path, data_folders(job.recipe.data, job.data.manifest))
    if check:
        check(job)
    _announce(job)
    log.info(cluster.describe())
    memory.require_enough(job)

    with run.locked() if cluster.is_chief else nullcontext():
        if not is_new:
            _require_resumable(run, job.recipe)
        if cluster.is_chief:
            _make_room(run, job.recipe, is_new)
            _record(run, job, request)
        trained, tested = _train_all(job, Context(run, cluster, callbacks, job.compiled))
        if cluster.is_chief:
            write_results(run, job, trained, tested, data_warnings, exports)
    cluster.leave()
    if job.recipe.model.source == "photos":
        log.info(
            "On photos, a pretrained backbone is usually far more accurate. Install the hub extra, "
            "and try `backbone='hf://facebook/dinov2-small'`."
        )
    return job


def fitted(request: Request, folder: Path) -> tuple[Classifier, Manifest]:
    """Return a model without a test or a record, and its data's manifest. `folder` is scratch."""
    job = resolve(request)
    cluster = Cluster(job.recipe.schedule.devices)
    trained, _ = _train_all(job, Context(Run(folder), cluster, compiled=job.compiled))
    if "validation" in trained.splits:
        job.data.task.calibrate(trained.model, trained.splits["validation"])
    return transfer.whole(job.model, trained.model), job.data.manifest


def _require_possible(recipe: Recipe, cluster: Cluster) -> None:
    if cluster.workers > 1 and (recipe.model.backbone or recipe.data.folds):
        raise UserError("`backbone` and `folds` run on one machine. Unset TF_CONFIG.")
    if recipe.schedule.tensorboard and importlib.util.find_spec("tensorboard") is None:
        raise UserError("`tensorboard` needs TensorBoard: pip install tensorboard")
    if recipe.model.precision == "mixed_float16":
        replicas.require_one_for_float16(cluster.replicas)


def _make_room(run: Run, recipe: Recipe, is_new: bool) -> None:
    """See to it that training overwrites no result."""
    if is_new:
        run.require_free()  # Another trainer may have come and gone while the data was read.
    elif run.metrics and _may_go_further(run, recipe):
        log.info(f"The finished run is kept in {run.keep_finished()}.")


def _train_all(job: Job, context: Context) -> tuple[Trained, Tested | None]:
    """Train the model of each fold, if there are folds, and then the model to keep."""
    data = job.data
    recipe = job.recipe
    features = None
    if recipe.model.backbone:
        features = frozen_features(job.model, data.dataset.samples, context.run.features)

    def train_one(fold: int, run: Run) -> Trained:
        splits = data.splits(fold)
        own = replace(context, run=run)
        if features is None:
            return core.train(job.model, splits, recipe, own, own.last_checkpoint())
        on_features = split_samples(features.grouped(data.manifest.clusters), data.manifest, fold)
        return transfer.train(job.model, splits, on_features, recipe, own)

    tested = None
    if recipe.data.folds:
        tested = cross_validate(train_one, data, context.run)
        log.info(f"The model to keep, on the samples of all folds: {data.sizes()}")
    return train_one(0, context.run), tested


def _announce(job: Job) -> None:
    data = job.data
    model = job.model
    recipe = job.recipe
    schedule = recipe.schedule
    folds = recipe.data.folds
    sizes = f"{data.manifest.is_tested.sum():,} in {folds} folds" if folds else data.sizes()
    noun = preprocessor_for(model.contract).noun
    kind = f"classes, several for each {noun}" if model.multi_label else "classes"
    kind = "number(s) to predict" if data.manifest.has_values else kind
    network = (
        f"the plain CNN of {recipe.model.source}" if recipe.model.baseline else recipe.model.source
    )
    sides = zip(model.input_shape[1:], data.splits()["train"].sample_shape, strict=False)
    shape = "×".join(str(taken or stored) for taken, stored in sides)
    epochs = "epoch" if schedule.epochs == 1 else "epochs"
    reach = "that starts at" if "optimizer" in job.compiled else "of up to"
    decoder = f", of which the decoder has {decoder_size(model):,}" if has_decoder(model) else ""
    log.info(data.describe())
    log.info(
        f"Data: {sizes}; {shape}; "
        f"{model.num_classes} {kind}: {some(map(repr, data.manifest.classes))}\n"
        f"Model: {network}, "
        f"{model.count_params():,} parameters{decoder}; {schedule.epochs} {epochs} in batches of "
        f"{schedule.batch_size}, at a learning rate {reach} {schedule.learning_rate:.2g}, "
        f"in {recipe.model.precision}"
    )
    if own := [name for name in ("optimizer", "loss", "metrics") if name in job.compiled]:
        log.info(f"As your function compiled it, with its own {', '.join(own)}.")
    if has_decoder(model) and (weight := model.reconstruction_weight) != PAPER_WEIGHT:
        log.info(f"The reconstruction weight is {weight:.2g}. The paper's is {PAPER_WEIGHT}.")
    if not recipe.data.scene and (schedule.fine_tune or not recipe.model.backbone):
        fields = recipe.fields()
        shown = " ".join(f"`{name}={fields[name]}`" for name in AUGMENTATIONS if fields[name])
        share = 1 - recipe.augment.untouched
        reach = f", on {share:.0%} of the samples" if shown and share < 1 else ""
        log.info(f"Augmentation: {shown or 'none'}{reach}")


def _may_go_further(run: Run, recipe: Recipe) -> bool:
    now = recipe.schedule
    was_called_off = run.metrics["epochs"] < now.epochs and not (now.stop_at or now.patience)
    return was_called_off or _lengths(run.recipe) != _lengths(recipe)


def _lengths(recipe: Recipe) -> tuple[Any, ...]:
    schedule = recipe.schedule
    return schedule.epochs, schedule.stop_at, schedule.fine_tune, schedule.fine_tune_epochs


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


def _record(run: Run, job: Job, request: Request) -> None:
    """Write all that resuming and evaluating need, apart from the data."""
    recipe = job.recipe
    manifest = job.data.manifest
    chosen = job.recipe.model
    if job.past is None:
        before = run.config
        is_unbroken = _lengths(before.recipe) == _lengths(recipe)
        config = replace(before, recipe=recipe, data=record_of(run).updated(manifest))
        config = config if is_unbroken else replace(config, command=None, was_extended=True)
    else:
        is_needed = chosen.baseline or chosen.backbone or chosen.model or manifest.folds
        keeps_start = bool(is_needed or job.data.task.keeps_start)
        config = RunConfig(recipe, job.fingerprint, Record.facts_of(manifest), {}, keeps_start)
        config = replace(config, command=request.command())
    replace(config, model=job.model.get_config(), compiled=job.compiled).write(run.config_file)
    if config.keeps_start and not run.start_file.exists():
        run.write_start(job.model)
    record_of(run).write(job.data.dataset, job.past)
