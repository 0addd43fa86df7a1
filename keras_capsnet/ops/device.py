"""What the back end computes on, and what its kernels must be kept from."""

import logging
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any, Literal

import keras
import numpy as np
from keras import ops

from keras_capsnet import _compat
from keras_capsnet.utils.aliases import Tensor

log = logging.getLogger(__name__)

#: What a graph is for: "this machine", any "cpu", a "converter" to another format, or
#: one to "whole numbers".
Target = Literal["this machine", "cpu", "converter", "whole numbers"]

_target: ContextVar[Target] = ContextVar("target", default="this machine")
_wants_stock_ops = ContextVar("wants_stock_ops", default=False)


def on_tensorflow() -> bool:
    """Return whether Keras runs on TensorFlow."""
    return bool(keras.backend.backend() == "tensorflow")


def on_cpu() -> bool:
    """Return whether the back end has nothing but CPUs to compute on."""
    if _target.get() != "this machine":
        return _target.get() == "cpu"  # A converter's graph may end up on any device.
    if on_tensorflow():
        import tensorflow as tf

        return all(device.device_type == "CPU" for device in tf.config.get_visible_devices())
    if keras.backend.backend() == "torch":
        return bool(ops.zeros(()).device.type in ("cpu", "meta"))
    return all(name.startswith("cpu") for name in keras.distribution.list_devices())


def on_gpu_with_xla() -> bool:
    """Return whether this is JAX or TensorFlow on an accelerator, where Keras compiles with XLA."""
    return keras.backend.backend() in ("jax", "tensorflow") and not (on_cpu() or for_converter())


def may_call_python() -> bool:
    """Return whether what is computed now stays on this process's CPU, and may use the kernel.

    That holds for an eager call, for a step of `fit`, `evaluate` or `predict`, and for a graph that
    takes gradients. Any other graph may be on its way into an export, and so does not count.
    """
    if not (on_tensorflow() and _target.get() == "this machine" and on_cpu()):
        return False
    import numba
    import tensorflow as tf

    if _wants_stock_ops.get() or numba.config.DISABLE_JIT:
        return False
    if tf.executing_eagerly():
        return True
    is_remote = isinstance(tf.distribute.get_strategy(), tf.distribute.ParameterServerStrategy)
    if is_remote or _compat.is_tracing_for_xla() or _compat.is_saving():
        return False
    return _compat.is_tracing_a_keras_step() or _compat.is_taping()


def in_keras_step_on_cpu() -> bool:
    """Return whether this is a step of `fit`, `evaluate` or `predict` that may use the kernels."""
    return may_call_python() and _compat.is_tracing_a_keras_step()


def is_plain_eager_call(model: keras.Model, x: Any) -> bool:
    """Return whether `model` is called on an array, on a CPU, with nothing recording the ops."""
    if not on_tensorflow():
        return False
    import tensorflow as tf

    if not (isinstance(x, np.ndarray | tf.Tensor) and tf.executing_eagerly() and may_call_python()):
        return False
    is_debugged = model.run_eagerly or tf.config.functions_run_eagerly()
    is_watched = _compat.is_taping() or _compat.is_inside_a_call()
    return not (is_debugged or is_watched or tf.distribute.has_strategy())


def has_bfloat16_gpu() -> bool:
    """Return whether TensorFlow computes on GPUs that are made for bfloat16: Ampere or later."""
    import tensorflow as tf

    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    generations = [each.get("compute_capability", (0,))[0] for each in details]
    return min(generations, default=0) >= 8


def has_fast_bfloat16() -> bool:
    """Return whether TensorFlow computes here on a CPU that has instructions for bfloat16."""
    from llvmlite.binding import get_host_cpu_features

    if not (on_tensorflow() and on_cpu() and _compat.has_onednn()):
        return False
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper()
    if limit.startswith(("SSE", "AVX")) and not any(x in limit for x in ("16", "AMX", "AVX10")):
        return False
    return any(map(get_host_cpu_features().get, ("avx512bf16", "amx-bf16")))


@cache
def advise_on_onednn() -> None:
    """Say, once, that oneDNN is off where it would speed training up."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    if on_tensorflow() and on_cpu() and is_x86 and not _compat.has_onednn():
        log.warning(
            "TensorFlow's oneDNN kernels are off. Capsules train faster with them: "
            "set the environment variable TF_ENABLE_ONEDNN_OPTS=1 before importing TensorFlow."
        )


def serves_one(x: Tensor) -> bool:
    """Return whether `x` is the lone sample of a request to a SavedModel."""
    return _target.get() == "cpu" and x.shape[0] == 1


def for_converter() -> bool:
    """Return whether the graph will leave TensorFlow, and so must hold the plainest ops."""
    return _target.get() in ("converter", "whole numbers")


def for_whole_numbers() -> bool:
    """Return whether the graph will be rounded to int8, in which LiteRT has fewer ops."""
    return _target.get() == "whole numbers"


@contextmanager
def holding(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    """Give `variable` that value, inside the block and in this thread."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def tracing_for(target: Target) -> AbstractContextManager[None]:
    """Return a block in which the layers choose their methods for `target`."""
    return holding(_target, target)


def stock_ops() -> AbstractContextManager[None]:
    """Route without the fused kernel, in whatever is called or traced inside the block.

    Use it to export a function that takes gradients, such as a saliency map.

    Example:

    >>> with kc.stock_ops():
    ...     tuple(kc.CapsuleLayer(3, 4)(np.ones((2, 5, 8), "float32")).shape)
    (2, 3, 4)
    """
    return holding(_wants_stock_ops, True)


def exact_products() -> AbstractContextManager[None]:
    """Keep the block's ops on the CPU in an export. A server's GPU would round them to TF32."""
    return keras.device("cpu:0") if _target.get() == "cpu" else nullcontext()


def on_two_or_more(kernel: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Return `kernel(x)`, but fill a short batch up with blank images for the call.

    With oneDNN on AVX2, the convolution never returns for some single images, such as
    (1, 20, 20, 256) with a 9×9 filter. On an empty batch, which a replica may get, its result has
    the wrong shape, and the gradient of pooling ends the process.
    """
    if x.shape[0] not in (0, 1, None) or not (on_tensorflow() and on_cpu()):
        return kernel(x)
    import tensorflow as tf

    # On a batch that needs no filling, these two ops and their gradients copy nothing.
    batch = tf.shape(x)[0]
    others = len(x.shape) - 1
    filled = tf.pad(x, [(0, tf.maximum(2 - batch, 0)), *[(0, 0)] * others])
    # oneDNN would fuse the padding into the kernel, and lose it. An op between them prevents that.
    y = kernel(tf.ensure_shape(filled, (None, *x.shape[1:])))
    kept = tf.slice(y, [0] * len(y.shape), [batch, *[-1] * (len(y.shape) - 1)])
    kept.set_shape((x.shape[0], *y.shape[1:]))
    return kept


def as_written(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Have TensorFlow trace `function` as it is. AutoGraph would take seconds to rewrite it."""
    import tensorflow as tf

    return tf.autograph.experimental.do_not_convert(function)
