"""Large batches, a fixed number of samples at a time."""

from collections.abc import Callable

import tensorflow as tf

from keras_capsnet.aliases import Tensor

_CHUNK = 64


def in_chunks(function: Callable[[Tensor], Tensor], batch: Tensor, output: tf.TensorSpec) -> Tensor:
    """Return `function(batch)`, for a function that gives one `output` for each sample.

    Memory then hardly grows with the batch, and the allocator reuses its blocks. A chunk also has
    a known size, so its convolutions are chosen while tracing and the transposes between them
    cancel.
    """
    count = tf.shape(batch)[0]
    whole = count // _CHUNK * _CHUNK

    def one_chunk(start: Tensor) -> Tensor:
        return function(tf.ensure_shape(batch[start : start + _CHUNK], (_CHUNK, *batch.shape[1:])))

    chunks = tf.map_fn(
        one_chunk,
        tf.range(0, whole, _CHUNK),
        fn_output_signature=tf.TensorSpec((_CHUNK, *output.shape), output.dtype),
        parallel_iterations=1,
    )
    rest = tf.cond(
        whole < count,
        lambda: function(batch[whole:]),
        lambda: tf.zeros((0, *output.shape), output.dtype),
    )
    return tf.concat([tf.reshape(chunks, (-1, *output.shape)), rest], axis=0)
