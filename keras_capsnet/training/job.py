"""A run from start to end: resolve, restore, train, test and export."""

import importlib.util
import logging
from contextlib import nullcontext
from pathlib import Path

from keras_capsnet.atomic import require_utf8
from keras_capsnet.errors import UserError, some
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.models.classifier import Classifier, copy_of
from keras_capsnet.report.page import write_report
from keras_capsnet.runs.checkpoints import Progress
from keras_capsnet.runs.evaluation import assess_model, predict_scores
from keras_capsnet.runs.folder import Run, RunConfig
from keras_capsnet.serving.saved_model import export_saved_model
from keras_capsnet.settings import Request, Selection
from keras_capsnet.training import memory
from keras_capsnet.training.cluster import Cluster, is_chief
from keras_capsnet.training.loop import Loop, compile_for
from keras_capsnet.training.resolve import Resolved, resolve, resolve_again

log = logging.getLogger(__name__)


def run_for(request: Request, out: Path | None, resume: bool) -> Run:
    """Return the folder `out`, or else one in runs/ that is named after the data."""
    return Run(out) if out else Run.named_after(request.complete(Selection).dataset, resume)


def train(request: Request, run: Run, resume: bool) -> None:
    """Train in the folder `run`. Of several workers, only the chief writes there."""
    require_utf8(run.path)
    is_new = not (resume and run.config_file.exists())
    if is_new and is_chief():
        run.require_free()
    # TensorFlow's devices are fixed by its first computation, so this comes before the data.
    cluster = Cluster(request.get("devices", 1 if is_new else run.config.settings.devices))
    if request.get("tensorboard") and importlib.util.find_spec("tensorboard") is None:
        raise UserError("`tensorboard` needs TensorBoard: pip install tensorboard")

    job = resolve(request) if is_new else resolve_again(request, run)
    _announce(job)
    memory.require_enough(job)
    with cluster.strategy.scope():
        model = copy_of(job.model) if cluster.replicas > 1 else job.model
        compile_for(model, job.settings, len(job.samples["train"]))

    with run.locked() if cluster.is_chief else nullcontext():
        if is_new and cluster.is_chief:
            run.require_free()  # Another trainer may have come and gone while the data was read.
        progress = _restore(run, model, job.settings.epochs, cluster) if resume else Progress()
        if cluster.is_chief:
            run.write_config(RunConfig(job.settings, job.dataset.fingerprint(), model.get_config()))
            run.write_trained_on(job.samples["train"])
        Loop(model, job.samples, job.settings, run, cluster, progress).train()
        if cluster.is_chief:
            _finish(run, job, model, progress)
    cluster.gather(0)  # A worker that left early would bring the chief down.


def _announce(job: Resolved) -> None:
    settings, model, samples = job.settings, job.model, job.samples
    sizes = [f"{len(samples[s]):,} {s}" for s in ("train", "validation", "test") if s in samples]
    kind = "classes, several a picture" if model.multi_label else "classes"
    epochs = "epoch" if settings.epochs == 1 else "epochs"
    log.info(
        f"Data: {', '.join(sizes)}; {'×'.join(map(str, model.input_shape[1:]))}; "
        f"{model.num_classes} {kind}: {some(map(repr, job.dataset.class_names))}\n"
        f"Model: {settings.init_from or settings.preset}, {model.count_params():,} parameters; "
        f"{settings.epochs} {epochs} in batches of {settings.batch_size}, "
        f"at a learning rate of up to {settings.learning_rate:.2g}"
    )
    if not settings.scene:
        shift, warp, flip = settings.shift, settings.warp, settings.flip
        log.info(f"Augmentation: `{shift=}` `{warp=:g}` `{flip=}`")


def _restore(run: Run, model: Classifier, epochs: int, cluster: Cluster) -> Progress:
    """Put the last checkpoint into `model`, and return how far the run had come."""
    checkpoint = run.checkpoints.latest()
    progress = checkpoint.progress if checkpoint else Progress()
    if len(set(cluster.gather(progress.step))) > 1:
        raise UserError(f"The workers see different checkpoints. They must all share {run.path}.")
    begun = len(progress.history) + bool(progress.step_in_epoch)
    if epochs < begun:
        raise UserError(f"`epochs` is {epochs}, but {run.path} has reached epoch {begun}.")
    if checkpoint is None and run.model_file.exists():
        raise UserError(
            f"{run.path} holds a finished model but no checkpoint to continue from. "
            f"To train on from its layers, start a new run with `init_from={str(run.path)!r}`."
        )
    if checkpoint:
        checkpoint.restore(model)
        log.info(f"Resuming from step {progress.step:,}.")
    else:
        log.info("There is no checkpoint yet: starting afresh.")
    return progress


def _finish(run: Run, job: Resolved, trained: Classifier, progress: Progress) -> None:
    """Save, export and test. The metrics are written last, and mark the run as finished."""
    if run.metrics.get("steps") == progress.step and run.model_file.exists():
        return
    model, test = copy_of(trained), job.samples["test"]  # The chief can use this copy alone.
    run.write_history(progress.history)
    run.write_model(model)
    version = export_saved_model(model, run.saved_models) if isinstance(model, CapsNet) else None
    scores = predict_scores(model, test)
    evaluation = assess_model(model, scores, test.labels)
    if not job.settings.no_report:
        title = f"{run.name} on {Path(job.settings.dataset).name}"
        write_report(run.report_file, title, model, test, scores, evaluation, run.history)
    run.write_metrics(
        {
            "test_accuracy": evaluation["accuracy"],
            "validation_accuracy": progress.history[-1].get("val_accuracy"),
            "train_seconds": round(progress.seconds, 1),
            "epochs": len(progress.history),
            "steps": progress.step,
            "saved_model": version and version.relative_to(run.path).as_posix(),
            "test": evaluation,
        }
    )
