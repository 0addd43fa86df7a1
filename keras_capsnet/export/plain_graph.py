"""SavedModels that hold nothing but what a stock CPU server has."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from keras_capsnet import _compat
from keras_capsnet.errors import NotExportable

# These have CPU kernels here, but need a Python interpreter or XLA.
_NOT_IN_A_SERVER = ("PyFunc", "EagerPyFunc", "Xla")
# Without XLA or oneDNN, only the forward convolution on one or two axes takes groups.
_NO_GROUPS = ("Conv3D", "Conv2DBackprop")


def save_plain(signatures: dict[str, Any], folder: Path, for_server: bool, **tracked: Any) -> None:
    """Save concrete functions with the weights that they use, and what else is `tracked`."""
    root = tf.Module()  # Tracking the model itself would bring its optimizer and metrics along.
    used = {id(weight): weight for function in signatures.values() for weight in function.variables}
    root.weights = list(used.values())
    for name, value in tracked.items():
        setattr(root, name, value)
    tf.saved_model.save(root, str(folder), signatures)

    file = folder / "saved_model.pb"
    saved = SavedModel.FromString(file.read_bytes())
    graph = saved.meta_graphs[0].graph_def
    # Keras asks for XLA around grouped convolutions, and a server has it off. There they stay
    # functions of their own, because its optimiser would fuse them into an op without groups.
    for item in (*_nodes(graph), *graph.library.function):
        if _attribute(item, "_XlaMustCompile").b:
            del item.attr["_XlaMustCompile"]
            item.attr["_noinline"].b = for_server
    file.write_bytes(saved.SerializeToString())


def _nodes(graph: Any) -> Iterator[Any]:
    yield from graph.node
    for function in graph.library.function:
        yield from function.node_def


def require_server_ops(signatures: dict[str, Any]) -> None:
    """Raise if concrete functions hold an op that a stock CPU server cannot run."""
    graphs = [function.graph.as_graph_def() for function in signatures.values()]
    lacking = {op for graph in graphs for op in _lacking_ops(graph)}
    if lacking:
        raise NotExportable(
            f"The model uses {', '.join(sorted(lacking))}, which a stock CPU server cannot run. "
            "Nothing was written. Build the model from other layers, or from `keras.ops`."
        )


def _lacking_ops(graph: Any) -> Iterator[str]:
    functions = graph.library.function
    for op in {node.op for node in _nodes(graph)} - {each.signature.name for each in functions}:
        if op.startswith(_NOT_IN_A_SERVER) or not _compat.runs_on_cpu(op):
            yield op
    for node in _nodes(graph):
        if node.op.startswith("Conv") and _attribute(node, "data_format").s.startswith(b"NC"):
            yield f"{node.op} with channels first"
    for function in functions:
        if _attribute(function, "_XlaMustCompile").b:
            ops = (node.op for node in function.node_def)
            yield from (f"{op} with groups" for op in ops if op.startswith(_NO_GROUPS))


def _attribute(item: Any, name: str) -> Any:
    return item.attr.get(name, tf.compat.v1.AttrValue())  # Indexing would add an empty one.


def scores_in_session(folder: Path, request: np.ndarray) -> np.ndarray:
    """Load an export as a server does, into a session on the CPU, and return its scores."""
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
        graph = _compat.load_into_session(session, str(folder))
        signature = graph.signature_def["serving_default"]
        fed = {each.name: request for each in signature.inputs.values()}
        return np.asarray(session.run(signature.outputs["scores"].name, fed))
