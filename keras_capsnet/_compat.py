"""Every use of another library's private API, each with its reason.

The tests run on the oldest and the newest Keras, so a change there shows up here first.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import keras


def all_layers(layer: keras.Layer) -> list[keras.Layer]:
    """Return `layer` and all those inside it. The public `layers` is one level of models only."""
    return list(layer._flatten_layers())


def sharing_weights(model: keras.Model) -> Any:
    """Return a copy of `model` and of its layers, over the same weights.

    Keras's own ways to copy rebuild each layer from its config. That fails for many of users'
    layers, and takes the weights' memory again. The copy's symbolic tensors, such as `output`,
    still lead to the original layers.
    """
    from keras.src.ops.node import Node  # A functional model calls its layers through these.

    copies: dict[int, Any] = {}
    unfilled: list[Any] = []  # Not by recursion: a deep model is a long chain of layers and nodes.

    def copied(value: Any) -> Any:
        if isinstance(value, keras.Layer | Node):
            if id(value) not in copies:
                copies[id(value)] = object.__new__(type(value))
                unfilled.append(value)
            return copies[id(value)]
        if not holds_layers(value):
            return value
        if isinstance(value, dict):
            return {key: copied(item) for key, item in list(value.items())}
        return getattr(value, "_make", list)(map(copied, value))  # A named tuple stays one.

    def holds_layers(value: Any) -> bool:
        if isinstance(value, dict | list | tuple):
            return any(
                map(holds_layers, list(value.values() if isinstance(value, dict) else value))
            )
        return isinstance(value, keras.Layer | Node)

    copy = copied(model)
    while unfilled:
        original = unfilled.pop()
        vars(copies[id(original)]).update(copied(vars(original)))
    return copy


def leaves(layer: keras.Layer) -> list[keras.Layer]:
    """Return the innermost layers of `layer`, in order. Plain layers do not list their own."""
    inner = [each for each in layer._layers if not isinstance(each, keras.layers.InputLayer)]
    return [leaf for each in inner for leaf in leaves(each)] or [layer]


def track(model: keras.Model, layer: keras.Layer) -> None:
    """Count `layer` among a functional model's own. Keras 3.10 tracks only those in its graph."""
    if layer not in model._layers:
        model._layers.append(layer)


@contextmanager
def summarising(model: keras.Model, layers: list[keras.Layer]) -> Iterator[None]:
    """Have `summary` list `layers` too. It reads a functional model's graph, and not `layers`."""
    graph = model._operations
    vars(model)["_operations"] = [*graph, *layers]
    try:
        yield
    finally:
        vars(model)["_operations"] = graph


def is_called_by_another(layer: keras.Layer) -> bool:
    """Return, from inside `call`, whether an outer layer made the call. Nothing public tells."""
    return layer._get_call_context().entry_layer not in (None, layer)


def is_inside_a_call() -> bool:
    """Return whether a layer is being called, or weights are swapped. Nothing public tells."""
    from keras.src.backend.common.global_state import get_global_attribute

    return any(map(get_global_attribute, ("current_call_ctx", "stateless_scope")))


def excludes(optimizer: keras.Optimizer) -> bool:
    """Return whether `exclude_from_weight_decay` was called. An optimizer's config omits that."""
    return hasattr(optimizer, "_exclude_from_weight_decay")


def runs_on_cpu(op: str) -> bool:
    """Return whether TensorFlow has a CPU kernel for `op`. Nothing public lists the kernels."""
    from tensorflow.python.framework import kernels

    devices = {kernel.device_type for kernel in kernels.get_registered_kernels_for_op(op).kernel}
    return not devices.isdisjoint({"CPU", "DEFAULT"})


def load_into_session(session: Any, folder: str) -> Any:
    """Load a SavedModel. The public function does the same, and prints that it is deprecated."""
    from tensorflow.python.saved_model.loader_impl import SavedModelLoader

    return SavedModelLoader(folder).load(session, ["serve"])


def session_function(session: Any, feed: str, fetches: list[str]) -> Any:
    """Return a function for `session.run`, which takes 0.1 s to word each error that it raises."""
    from tensorflow.core.protobuf.config_pb2 import CallableOptions

    return session._make_callable_from_options(CallableOptions(feed=[feed], fetch=fetches))


def has_onednn() -> bool:
    """Return whether TensorFlow uses oneDNN. It decides by processor, and tells only in its log."""
    from tensorflow.python.util import _pywrap_util_port

    return bool(_pywrap_util_port.IsMklEnabled())


def is_tracing_for_xla() -> bool:
    """Return whether the graph that is being traced will be compiled by XLA."""
    from tensorflow.python.ops.control_flow_util import GraphOrParentsInXlaContext

    return any(map(GraphOrParentsInXlaContext, graphs_in_the_making()))


def is_tracing_a_keras_step() -> bool:
    """Return whether the function being traced is Keras's own step. Only its name tells.

    A user's function within that step is not: its trace is kept, and may be used elsewhere.
    """
    functions = (each for each in graphs_in_the_making() if not each.is_control_flow_graph)
    return any(x.name.startswith(("one_step_on_", "multi_step_on_")) for x in islice(functions, 1))


def is_vectorizing() -> bool:
    """Return whether `tf.vectorized_map` or a Jacobian traces the graph. Only its scope tells."""
    return any("loop_body" in graph.get_name_scope() for graph in graphs_in_the_making())


def graphs_in_the_making() -> Iterator[Any]:
    """Yield the function that is being traced, and then those around it."""
    import tensorflow as tf

    graph = tf.compat.v1.get_default_graph()
    while graph.building_function:
        yield graph
        graph = graph.outer_graph


def is_saving() -> bool:
    """Return whether `tf.saved_model.save` is at work in this thread."""
    from tensorflow.python.saved_model import save_context

    return bool(save_context.in_save_context())


def is_taping() -> bool:
    """Return whether a `GradientTape` is recording."""
    from tensorflow.python.eager import record

    return bool(record.could_possibly_record())


def has_tangents(tensors: list[Any]) -> bool:
    """Return whether a `ForwardAccumulator` follows any of these tensors."""
    from tensorflow.python.eager import forwardprop_util

    return bool(forwardprop_util.pack_tangents(tensors).tangents)


@contextmanager
def without_onnx_reshaping() -> Iterator[None]:
    """Keep tf2onnx from rewriting reshapes. With several open sizes, it takes one for another."""
    from unittest import mock

    from tf2onnx import optimizer

    others = {k: v for k, v in optimizer._optimizers.items() if k != "reshape_optimizer"}
    with mock.patch.object(optimizer, "_optimizers", others):
        yield


@contextmanager
def light_numba_optimisation() -> Iterator[None]:
    """Have Numba compile as with -O1. It has no such option for one function.

    Our kernels are vectorised by hand. They run as fast that way, and compile in half the time.
    """
    from numba import config

    usual = config.OPT
    config.OPT = type(usual)(1)
    try:
        yield
    finally:
        config.OPT = usual


def disable_tfds_bucket() -> None:
    """Stop TFDS from asking a cloud bucket about each data set. Offline, it retries for minutes."""
    from tensorflow_datasets.core.utils import gcs_utils

    gcs_utils._is_gcs_disabled = True


class ReplicaSafeModel(keras.Model):
    """A model that builds its loss and its metrics from one replica's part of the first batch.

    Keras would average the replicas' parts. That fails on several workers, and whenever the first
    batch does not divide evenly.
    """

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        strategy = getattr(self, "distribute_strategy", None)  # TensorFlow's models have one.
        if iterator is not None and strategy is not None and strategy.num_replicas_in_sync > 1:
            *_, batches = next(iter(iterator))
            data_batch = keras.tree.map_structure(
                lambda part: strategy.experimental_local_results(part)[0], next(batches)
            )
            iterator = None
        super()._maybe_symbolic_build(iterator=iterator, data_batch=data_batch)


class HigherIsBetter:
    """Tells `EarlyStopping` and `ModelCheckpoint` that a metric should rise."""

    _direction = "up"


def copy_direction(source: keras.Metric, target: keras.Metric) -> None:
    """Pass on which way is better, from a metric to its wrapper."""
    target._direction = getattr(source, "_direction", None)
