"""What a model must do differently under `tf.distribute`. All of it is inert elsewhere."""

from typing import Any

import keras
from keras import ops

from keras_capsnet.errors import UserError
from keras_capsnet.ops.device import on_tensorflow
from keras_capsnet.utils.aliases import Tensor


def _strategy() -> Any:
    """Return the current strategy, if it has several replicas."""
    if not on_tensorflow():
        return None
    import tensorflow as tf

    strategy = tf.distribute.get_strategy()
    return strategy if strategy.num_replicas_in_sync > 1 else None


def count() -> int:
    """Return the number of replicas, by which Keras divides each replica's loss."""
    strategy = _strategy()
    return 1 if strategy is None else int(strategy.num_replicas_in_sync)


def is_distributed(model: keras.Model) -> bool:
    """Return whether `model` divides its batches among devices, on any back end."""
    strategy = getattr(model, "distribute_strategy", None)  # TensorFlow's models have one.
    is_mirrored = strategy is not None and strategy.num_replicas_in_sync > 1
    return is_mirrored or keras.distribution.distribution() is not None


def require_one_for_float16(replicas: int) -> None:
    """Keras checks only the first replica's gradients for overflow, and applies the others' NaN."""
    if replicas > 1:
        raise UserError("mixed_float16 trains on one device only. On several, use mixed_bfloat16.")


def weigh_by_share(loss: Tensor, batch: Tensor) -> Tensor:
    """Scale the gradient of a replica's mean loss by its share of the whole batch.

    Keras counts every replica alike, which is wrong when a batch does not divide evenly. The
    value is left alone, because Keras's logs already weigh it by the number of samples.
    """
    if _strategy() is None:
        return loss
    import tensorflow as tf

    context = tf.distribute.get_replica_context()
    if context is None:
        return loss
    own = ops.cast(ops.shape(batch)[0], loss.dtype)
    weight = count() * own / context.all_reduce("SUM", own)
    return loss + (weight - 1) * (loss - ops.stop_gradient(loss))


def reducible(logs: dict[str, Tensor]) -> dict[str, Tensor]:
    """Give scalar logs an axis on several workers, where Keras averages them along axis 0."""
    strategy = _strategy()
    if strategy is None or strategy.num_replicas_in_sync == len(strategy.extended.worker_devices):
        return logs
    return {name: ops.expand_dims(value, 0) for name, value in logs.items()}
