"""Writing each export format, and calling it as a client would."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from contestants import Job, classifier, digits
from race import warmed_up

Client = Callable[[np.ndarray], np.ndarray]


def _exporter(function: str, suffix: str = "", **options: Any) -> Callable[[Any, Path], Path]:
    def export(model: Any, path: Path) -> Path:
        import keras_capsnet as kc

        return getattr(kc, function)(model, path.with_suffix(suffix), value_range=(0, 1), **options)

    return export


def _session(path: Path) -> Client:
    """The session loader is what TF Serving builds on."""
    import tensorflow as tf

    from keras_capsnet import _compat

    with tf.Graph().as_default():
        session = tf.compat.v1.Session()
        signature = _compat.load_into_session(session, str(path)).signature_def["serving_default"]
    scores, images = signature.outputs["scores"].name, signature.inputs["images"].name
    return lambda x: session.run(scores, {images: x})


def _onnx(path: Path) -> Client:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Others' turns.
    session = onnxruntime.InferenceSession(path, options)
    return lambda x: session.run(["scores"], {"images": x})[0]


def _litert(path: Path) -> Client:
    from ai_edge_litert.interpreter import Interpreter

    from keras_capsnet.utils.cores import usable_cores

    classify = Interpreter(str(path), num_threads=usable_cores()).get_signature_runner()
    return lambda x: classify(images=x)["scores"]


FORMATS = {
    "SavedModel": (_exporter("export_saved_model"), _session),
    "ONNX": (_exporter("export_onnx", ".onnx"), _onnx),
    "LiteRT": (_exporter("export_litert", ".tflite"), _litert),
    "quantized": (_exporter("export_litert", ".tflite", quantize=True), _litert),
}

_clients: dict[tuple[str, str], Client] = {}


def request(name: str, format_name: str, count: int) -> Job:
    """One request to a network's export. The textbook's SavedModel is plain, with no checks."""
    if (name, format_name) not in _clients:
        folder = Path(tempfile.mkdtemp())
        export, load = FORMATS[format_name]
        export = _plain if (name, format_name) == ("textbook", "SavedModel") else export
        _clients[name, format_name] = load(export(classifier(name), folder / "model"))
    client, (x, _) = _clients[name, format_name], digits(count)
    return warmed_up(lambda: client(x))


def _plain(model: Any, path: Path) -> Path:
    import tensorflow as tf

    root = tf.Module()
    root.weights = [weight.value for weight in model.weights]
    spec = tf.TensorSpec(model.input_shape, name="images")
    tf.saved_model.save(root, str(path), tf.function(lambda x: {"scores": model(x)}, [spec]))
    return path
