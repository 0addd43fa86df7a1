"""Export for ONNX Runtime, and whatever else reads ONNX."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_capsnet import _compat
from keras_capsnet.errors import NotExportable, UserError
from keras_capsnet.export.converting import (
    converter_input,
    file_path,
    metadata,
    require_same_on_trial,
    written,
)
from keras_capsnet.export.preparing import exportable
from keras_capsnet.models.classifier import Classifier

_OPSET = 17
_INSTALL = 'ONNX needs the onnx extra: pip install ".[onnx]"'


def export_onnx(
    model: keras.Model,
    path: str | os.PathLike[str],
    *,
    class_names: Sequence[str] | None = None,
    value_range: Sequence[float] | None = None,
) -> Path:
    """Write `model` as one ONNX file, and return its path.

    It maps float32 `images`, in a batch of any size, to `scores`. The file appears whole, in the
    place of an earlier export at `path`, and only after ONNX Runtime has agreed with `predict`.
    It needs the `onnx` extra.

    Args:
        model, class_names, value_range: As in `export_saved_model`.
        path: The file to write, such as `"digits.onnx"`.

    Example:

    >>> import tempfile
    >>> model = kc.CapsNet((20, 20, 1), 2, conv_filters=4, primary_types=2, decoder=False)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     kc.export_onnx(model, f"{folder}/digits.onnx").name
    'digits.onnx'
    """
    path = file_path(path, ".onnx")
    model = exportable(model, class_names, value_range)
    try:
        import onnx
        import tf2onnx  # noqa: F401
    except ImportError as error:
        raise UserError(_INSTALL) from error

    converted = _convert(model)
    onnx.helper.set_model_props(converted, metadata(model))
    content = converted.SerializeToString()

    def run(images: np.ndarray) -> np.ndarray:
        return np.asarray(onnx_session(content).run(["scores"], {"images": images})[0])

    require_same_on_trial(model, "ONNX Runtime", run)
    return written(path, content)


def onnx_session(content: bytes) -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise UserError(_INSTALL) from error
    return onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])


def _convert(model: Classifier) -> Any:
    import onnx
    import tf2onnx

    with converter_input(model) as (folder, function):
        graph, inputs, outputs = tf2onnx.tf_loader.from_saved_model(
            folder, None, None, tag="serve", signatures=["serving_default"]
        )
    handlers: dict[str, Any] = {"Erfc": (_erfc, [])}
    names = ["images", *sorted(function.structured_outputs)]
    has_open_sizes = not function.inputs[0].shape[1:].is_fully_defined()
    with _compat.without_onnx_reshaping() if has_open_sizes else nullcontext():
        converted, _ = tf2onnx.convert.from_graph_def(
            graph,
            input_names=inputs,
            output_names=outputs,
            tensors_to_rename=dict(zip([inputs[0], *outputs], names, strict=True)),
            opset=_OPSET,
            custom_op_handlers=handlers,
        )
    used = {node.op_type for node in converted.graph.node if not node.domain}
    lacking = sorted(op for op in used if not onnx.defs.has(op))
    if lacking:
        raise NotExportable(
            f"ONNX has no op for this model's {', '.join(lacking)}. Export a SavedModel instead."
        )
    return converted


def _erfc(graph: Any, node: Any, *_: Any) -> None:
    """Write erfc(x) as 1 − erf(x). GELU uses it, and ONNX lacks it."""
    dtype = graph.get_dtype(node.output[0])
    one = graph.make_const(f"{node.name}/one", np.ones((), "float32"))
    one = graph.make_node("Cast", one.output, {"to": dtype})
    erf = graph.make_node("Erf", node.input)
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])
