"""Keeping tf.data's autotuner out of pipelines that fix their own threads and buffers."""

from typing import Any

import tensorflow as tf


def without_autotuning(dataset: Any) -> Any:
    """Return `dataset` with no autotuner behind its iterators.

    Freeing an iterator waits for the autotuner's thread, which can sleep through the request to
    stop. After an epoch of a few minutes, that leaves the machine idle for tens of seconds.
    """
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)
