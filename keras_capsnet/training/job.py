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
from keras_capsnet.recipe.parts import AUGMENTATIONS, Request, Selection, Settings
from keras_capsnet.recipe.presets import PAPER_WEIGHT
from keras_capsnet.runs.folder import Run, RunConfig
from keras_capsnet.runs.own_data import learned
from keras_capsnet.training import memory
from keras_capsnet.training.cluster import Cluster, is_chief
from keras_capsnet.training.features import frozen_features
from keras_capsnet.training.finishing import finish
from keras_capsnet.training.folds import cross_validate
from keras_capsnet.training.resolve import Resolved, resolve, resolve_again
from keras_capsnet.training.stages import Stages
from keras_capsnet.utils.atomic import require_utf8

log = logging.getLogger(__name__)


def run_for(request: Request, out: Path | None, resume: bool) -> Run:
    """Return the folder `out`, or else one in runs/ that is named after the data."""
    return (
        Run(out.expanduser())
        if out
        else Run.named_after(request.complete(Selection).dataset, resume)
    )


def train(request: Request, run: Run, resume: bool, callbacks: Sequence[Any] = ()) -> None:
    """Train in the folder `run`. Of several workers, only the chief writes there."""
    require_utf8(run.path)
    is_new = not (resume and run.config_file.exists())
    if is_new and is_chief():
        run.require_free()
    # TensorFlow's devices are fixed by its first computation, so this comes before the data.
    cluster = Cluster(request.get("devices", 1 if is_new else run.config.settings.devices))
    if cluster.workers > 1 and (request.get("backbone") or request.get("folds")):
        raise UserError("`backbone` and `folds` run on one machine. Unset TF_CONFIG.")
    if request.get("tensorboard") and importlib.util.find_spec("tensorboard") is None:
        raise UserError("`tensorboard` needs TensorBoard: pip install tensorboard")

    job = resolve(request) if is_new else resolve_again(request, run)
    job = replace(job, callbacks=callbacks)
    if job.settings.precision == "mixed_float16":
        replicas.require_one_for_float16(cluster.replicas)
    _announce(job)
    log.info(cluster.describe())
    memory.require_enough(job)

    with run.locked() if cluster.is_chief else nullcontext():
        if not is_new:
            _require_resumable(run, job.settings)
            if cluster.is_chief and run.metrics and _may_go_further(run, job.settings):
                log.info(f"The finished run is kept in {run.keep_finished()}.")
        elif cluster.is_chief:
            run.require_free()  # Another trainer may have come and gone while the data was read.
        if cluster.is_chief:
            _record(run, job)
        if job.settings.backbone:
            features = frozen_features(job.model, job.data.decoded.samples, run.features)
            job = replace(job, all_features=features)

        tested = None
        if job.settings.folds:
            tested = cross_validate(job, run, cluster)
            log.info(f"The model to keep, on the samples of all folds: {job.sizes()}")
        trained = Stages(job, run, cluster).train()
        if cluster.is_chief:
            finish(run, job, trained, tested)
    cluster.gather(0)  # A worker that left early would bring the chief down.

    if job.settings.design == "photos":
        log.info(
            "On photos, a pretrained backbone is usually far more accurate. Install the hub extra, "
            "and try `backbone='hf://facebook/dinov2-small'`."
        )


def _announce(job: Resolved) -> None:
    settings, model = job.settings, job.model
    sizes = (
        f"{len(job.data.division.tested):,} in {settings.folds} folds"
        if settings.folds
        else job.sizes()
    )
    kind = "classes, several a picture" if model.multi_label else "classes"
    epochs = "epoch" if settings.epochs == 1 else "epochs"
    log.info(job.data.describe())
    log.info(
        f"Data: {sizes}; {'×'.join(map(str, model.input_shape[1:]))}; "
        f"{model.num_classes} {kind}: {some(map(repr, job.data.dataset.class_names))}\n"
        f"Model: {settings.design}, "
        f"{model.count_params():,} parameters; {settings.epochs} {epochs} in batches of "
        f"{settings.batch_size}, at a learning rate of up to {settings.learning_rate:.2g}"
    )
    if has_decoder(model) and settings.reconstruction_weight != PAPER_WEIGHT:
        weight = settings.reconstruction_weight
        log.info(f"The reconstruction weight is {weight:.2g}. The paper's is {PAPER_WEIGHT}.")
    if not settings.scene and (settings.fine_tune or not settings.backbone):
        used = [name for name in AUGMENTATIONS if getattr(settings, name)]
        shown = " ".join(f"`{name}={getattr(settings, name)}`" for name in used)
        log.info(f"Augmentation: {shown or 'none'}")


def _may_go_further(run: Run, now: Settings) -> bool:
    before, lengths = run.config.settings, ("epochs", "stop_at", "fine_tune", "fine_tune_epochs")
    was_called_off = run.metrics["epochs"] < now.epochs and not (now.stop_at or now.patience)
    return was_called_off or any(getattr(before, name) != getattr(now, name) for name in lengths)


def _require_resumable(run: Run, settings: Settings) -> None:
    """Raise unless the run can go on to the lengths in `settings`."""
    if not run.checkpoints.paths() and run.model_file.exists():
        raise UserError(
            f"{run.path} holds a finished model but no checkpoint to continue from. "
            f"To train on from its layers, start a new run with `init_from={str(run.path)!r}`."
        )
    for each in (*map(run.fold, range(1, settings.folds + 1)), run):
        progress = each.checkpoints.progress()
        begun = len(progress.history) + bool(progress.step_in_epoch) - progress.frozen_epochs
        name = "fine_tune_epochs" if progress.frozen_epochs else "epochs"
        if (wanted := getattr(settings, name)) < begun:
            raise UserError(f"`{name}` is {wanted}, but {each.path} has reached epoch {begun}.")
        is_changed = settings.epochs != run.config.settings.epochs or not settings.fine_tune
        if progress.frozen_epochs and is_changed:
            raise UserError(f"{each.path} has begun fine-tuning. Raise `fine_tune_epochs` instead.")


def _record(run: Run, job: Resolved) -> None:
    """Write all that resuming and evaluating need, apart from the data."""
    settings, model, data = job.settings, job.model, job.data
    before = run.config if run.config_file.exists() else None
    source = (
        (before.layout, before.data_fingerprint)
        if before
        else (data.dataset.layout, data.dataset.fingerprint())
    )
    run.write_config(config := RunConfig(settings, *source, model.get_config()))
    if settings.keeps_start and not run.start_file.exists():
        run.write_start(model)
    if config.layout is not None:  # An older run's are worked out by its migration.
        past = job.past or run.read_trained_on()
        run.write_trained_on(
            past.plus(learned(data.dataset, data.decoded, data.division, settings))
        )
        run.write_division(data.division)
