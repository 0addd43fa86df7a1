"""Refusing a run that cannot fit in memory. Out of memory, TensorFlow often just aborts."""

import math
from contextlib import suppress

import keras
import psutil

from keras_capsnet import _compat
from keras_capsnet.errors import UserError
from keras_capsnet.ops.device import on_cpu
from keras_capsnet.trainer.training.resolve import Job

REMEDY = "Lower `batch_size` or `image_size`, or use a machine with more memory."

# A step holds each layer's output, and about as much again for gradients and temporary copies.
_BYTES_AN_OUTPUT = 2 * 4
# Augmenting and prefetching a batch copy its pixels several times.
_BYTES_A_PIXEL = 5 * 4
# Each weight gains a gradient and Adam's two averages.
_BYTES_A_WEIGHT = 3 * 4


def require_enough(job: Job) -> None:
    """Raise if a low estimate of one training step is more than the process can get."""
    schedule = job.recipe.schedule
    model = job.model
    batch = schedule.batch_size
    if not schedule.epoch_steps:
        batch = min(batch, len(job.data.splits()["train"]))
    learning = [x for x in _compat.all_layers(model) if x.trainable or schedule.fine_tune]
    weights = sum(math.prod(weight.shape) for weight in model.trainable_weights)
    needed = (
        batch * sum(map(_output_values, learning)) * _BYTES_AN_OUTPUT + weights * _BYTES_A_WEIGHT
    )
    if schedule.fine_tune or not job.recipe.model.backbone:
        needed += batch * math.prod(job.data.splits()["train"].sample_shape) * _BYTES_A_PIXEL
    if on_cpu() and needed > (available := _available_bytes()):
        raise UserError(
            f"Out of memory: a step on {batch:,} samples needs at least {needed / 1e9:.1f} GB, "
            f"and {available / 1e9:.1f} GB is available. {REMEDY}"
        )


def _output_values(layer: keras.Layer) -> int:
    """Return the size of one sample's output, for a layer that is one step in a model's graph."""
    if isinstance(layer, keras.Model):
        return 0
    outputs = keras.tree.flatten(getattr(layer, "output", []))
    return sum(math.prod(size or 1 for size in output.shape[1:]) for output in outputs)


def _available_bytes() -> int:
    available = psutil.virtual_memory().total
    with suppress(RuntimeError, OSError):  # Windows may have its performance counters off.
        available += psutil.swap_memory().total
    if hasattr(psutil, "RLIMIT_AS"):  # `ulimit -v`, which cluster schedulers often set.
        process = psutil.Process()
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            available = min(available, limit - process.memory_info().vms)
    return int(available)
