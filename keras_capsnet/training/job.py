"""A training run from start to end: data, model, epochs, test and export."""

import importlib.util
import logging
import time
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_capsnet.data.samples import Readable
from keras_capsnet.data.source import Source
from keras_capsnet.errors import UserError, some
from keras_capsnet.models.capsnet import CapsNet
from keras_capsnet.models.classifier import Classifier
from keras_capsnet.optimizers import FusedAdam
from keras_capsnet.report.page import write_report
from keras_capsnet.serving.saved_model import export_saved_model
from keras_capsnet.training import run_data
from keras_capsnet.training.checkpoints import Progress
from keras_capsnet.training.cluster import Cluster, is_chief
from keras_capsnet.training.evaluation import assess_model, predict_scores
from keras_capsnet.training.loop import Loop, feed_for
from keras_capsnet.training.rates import schedule
from keras_capsnet.training.recipe import prepare_run
from keras_capsnet.training.run_folder import RunConfig, RunFolder, load_model
from keras_capsnet.training.run_model import copy_of, filled_from, new_model, require_compatible
from keras_capsnet.training.settings import Settings

log = logging.getLogger(__name__)

_TIMED_STEPS = 8


def train(given: Mapping[str, Any], run: RunFolder, resume: bool) -> dict[str, Any] | None:
    """Train with the `given` settings. Return the results, on the chief worker only."""
    earlier = run.read_config() if resume and run.config_file.exists() else None
    if earlier is None and is_chief():
        run.require_free()
    settings = earlier.settings.resumed_with(given) if earlier else Settings(**given)
    if settings.tensorboard and importlib.util.find_spec("tensorboard") is None:
        raise UserError("--tensorboard needs TensorBoard: pip install tensorboard")
    cluster = Cluster(settings.devices)

    base = load_model(Path(settings.init_from)) if settings.init_from and not earlier else None
    if not earlier:
        require_compatible(settings, base)
    source = run_data.select(settings)
    fingerprint = source.fingerprint()
    if earlier and fingerprint != earlier.data_fingerprint:
        raise UserError(
            f"Cannot resume: {settings.dataset} does not hold the samples that {run.path} was "
            "trained on. Restore them, or start a new run with --init-from and another --out."
        )
    if settings.stop_at and "validation" not in source.parts:
        raise UserError("--stop-at needs validation samples: raise --validation-split.")
    assert base is None or isinstance(base, CapsNet)
    settings, splits = prepare_run(settings, source, base)
    with cluster.strategy.scope():
        settings, model = _compiled(settings, source, splits["train"], base, earlier)
    _announce(settings, source, splits, model)

    config = RunConfig(settings, fingerprint, model.get_config())
    with run.locked() if cluster.is_chief else nullcontext():
        if earlier is None and cluster.is_chief:
            run.require_free()  # Another trainer may have come and gone while the data was read.
        progress = _restore(run, model, settings, cluster) if resume else Progress()
        if cluster.is_chief:
            run.write_config(config)
        try:
            Loop(model, splits, settings, run, cluster, progress).train()
        except FloatingPointError as error:
            raise UserError(
                f"Training diverged at step {progress.step + 1:,}: {error}. Any checkpoints in "
                f"{run.path} are from before that. Start a new run with a lower --learning-rate."
            ) from None
        results = None
        if cluster.is_chief:
            results = _finish(run, model, splits["test"], progress, settings)
    cluster.gather(0)  # A worker that left early would bring the chief down.
    return results


def seconds_per_step(given: Mapping[str, Any]) -> float:
    """Time a few training steps of a run with the `given` settings."""
    settings = Settings(**{**given, "epoch_steps": _TIMED_STEPS + 2})
    require_compatible(settings, None)
    source = run_data.select(settings)
    settings, splits = prepare_run(settings, source, None)
    settings, model = _compiled(settings, source, splits["train"], None, None)
    ends: list[float] = []
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs=None: ends.append(time.monotonic())
    )
    data = feed_for(model, splits["train"], settings).epoch((settings.seed, 0))
    model.fit(data, shuffle=False, verbose=0, callbacks=[clock])
    return float(np.mean(np.diff(ends[1:])))  # The first steps trace and allocate.


def _compiled(
    settings: Settings,
    source: Source,
    samples: Readable,
    base: CapsNet | None,
    earlier: RunConfig | None,
) -> tuple[Settings, Classifier]:
    """Return the complete settings, and the model as it is before its first step."""
    keras.utils.set_random_seed(settings.seed)
    if earlier:
        model = earlier.build_model()
    else:
        model = new_model(settings, source, samples.read(np.arange(1))[0].shape[1:], base)
    settings = filled_from(settings, model)
    rate = schedule(settings, len(samples), model.objects)
    model.compile(FusedAdam(rate, weight_decay=settings.weight_decay or None))
    model.optimizer.build(model.trainable_variables)
    return settings, model


def _announce(
    settings: Settings, source: Source, splits: Mapping[str, Readable], model: Classifier
) -> None:
    sizes = ", ".join(
        f"{len(splits[s]):,} {s}" for s in ("train", "validation", "test") if s in splits
    )
    kind = "classes, several a picture" if model.multi_label else "classes"
    epochs = "epoch" if settings.epochs == 1 else "epochs"
    log.info(
        f"Data: {sizes}; {'×'.join(map(str, model.input_shape[1:]))}; "
        f"{model.num_classes} {kind}: {some(map(repr, source.class_names))}\n"
        f"Model: {settings.init_from or settings.preset}, {model.count_params():,} parameters; "
        f"{settings.epochs} {epochs} in batches of {settings.batch_size}, "
        f"at a learning rate of up to {settings.learning_rate:.2g}"
    )
    if not settings.recipe.scene:
        flip = "--flip" if settings.flip else "--no-flip"
        log.info(f"Augmentation: --shift {settings.shift} --warp {settings.warp or 0:g} {flip}")


def _restore(run: RunFolder, model: Classifier, settings: Settings, cluster: Cluster) -> Progress:
    checkpoint = run.checkpoints.latest()
    progress = checkpoint.progress if checkpoint else Progress()
    if len(set(cluster.gather(progress.step))) > 1:
        raise UserError(f"The workers see different checkpoints. They must all share {run.path}.")
    begun = len(progress.history) + bool(progress.step_in_epoch)
    if settings.epochs and settings.epochs < begun:
        raise UserError(f"--epochs is {settings.epochs}, but {run.path} has reached epoch {begun}.")
    if checkpoint is None and run.model_file.exists():
        raise UserError(
            f"{run.path} holds a finished model but no checkpoint to continue from. "
            f"To train on from its layers, start a new run with --init-from {run.path}."
        )
    if checkpoint:
        checkpoint.restore(model)
        log.info(f"Resuming from step {progress.step:,}.")
    else:
        log.info("There is no checkpoint yet: starting afresh.")
    return progress


def _finish(
    run: RunFolder, trained: Classifier, test: Readable, progress: Progress, settings: Settings
) -> dict[str, Any]:
    """Test, save and export. The results are written last, and mark the run as finished."""
    if (results := run.read_metrics()).get("steps") == progress.step and run.model_file.exists():
        return results
    # This copy belongs to no strategy, so the chief can use it alone.
    model = copy_of(trained)
    run.write_history(progress.history)
    run.write_model(model)
    version = export_saved_model(model, run.saved_models) if isinstance(model, CapsNet) else None
    scores = predict_scores(model, test)
    report = assess_model(model, scores, test.labels)
    if not settings.no_report:
        title = f"{run.name} on {Path(settings.dataset).name}"
        write_report(run.report_file, title, model, test, scores, report, progress.history)
    results = {
        "test_accuracy": report["accuracy"],
        "validation_accuracy": progress.history[-1].get("val_accuracy"),
        "train_seconds": round(progress.seconds, 1),
        "epochs": len(progress.history),
        "steps": progress.step,
        "saved_model": version and version.relative_to(run.path).as_posix(),
        "test": report,
    }
    run.write_metrics(results)
    return results
