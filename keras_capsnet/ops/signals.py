"""Batches of signals, `(batch, steps, channels)`, whose ends may be padding."""

from keras import ops

from keras_capsnet.utils.aliases import Tensor


def step_numbers(signals: Tensor) -> Tensor:
    """Return 0, 1, 2 and so on, as `(1, steps, 1)`."""
    return ops.cast(ops.arange(ops.shape(signals)[1]), signals.dtype)[None, :, None]


def own_steps(signals: Tensor) -> Tensor:
    """Return each signal's length as `(batch, 1, 1)`, without the steps that only repeat its last.

    Those are padding, whether a run has added them or the data came with zeros at its end.
    """
    differs = ops.cast(signals != signals[:, -1:], signals.dtype)
    counts = differs * (step_numbers(signals) + 1)
    return ops.max(counts, axis=(1, 2), keepdims=True, initial=0) + 1


def changes(signals: Tensor, lag: int) -> Tensor:
    """Return each value less the one `lag` steps before, or 0 if there is none."""
    earlier = ops.concatenate([signals[:, :lag], signals[:, :-lag]], axis=1)
    return signals - earlier
